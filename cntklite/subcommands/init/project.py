"""Writes the config and its folder. Nothing is left behind unless all of it is, and nothing is ever replaced."""

import os
import re
import shutil
from pathlib import Path

from cntklite.core.errors import CntkError, Location
from cntklite.readers.base.label_map import write_label_mapping
from cntklite.readers.tables.dialect import candidate_dialects
from cntklite.readers.tables.parser import LabelColumn, TableParser
from cntklite.readers.text.lines import marked_lines
from cntklite.readers.text.text_file import TextFile, quoted_bytes
from cntklite.subcommands.init.config_text import TRAINING_FILE, VALIDATION_FILE, Places, config_text, map_name
from cntklite.subcommands.init.plan import TablePlan
from cntklite.subcommands.init.separators import DTYPE
from cntklite.subcommands.init.table import Row, Table
from cntklite.system.files import atomic_write, encode
from cntklite.system.log import Log

_PLAIN_PATH = re.compile(r"[\w./][\w ./,+@=~()-]*(?<! )")  # which a config takes between quotes as it is
_LINK = "data"
_LONGEST_NAME = 60


class _QuietLog(Log):
    def line(self, text: str = "") -> None:
        pass


def free_places(data: Path) -> Places:
    """In the working directory, and named after the data."""
    stem = Path(data.name.removesuffix(".gz")).stem[:_LONGEST_NAME]
    name = re.sub(r"[^\w.-]+", "_", stem).strip("._-") or "table"
    places = Places(Path(f"{name}.cntk"), Path(f"{name}-model"), "")
    for path in (places.config, places.folder):
        if os.path.lexists(path):
            raise CntkError(f"'{path}' exists already. Move or remove it, or run init in another folder.")
    return places


def write_project(table: Table, plan: TablePlan, places: Places, log: Log) -> None:
    data = Path(table.file.name)
    notes = [f"It leaves out {table.describe(column)}, which {reason}." for column, reason in plan.left_out.items()]
    is_plain = _PLAIN_PATH.fullmatch(str(data)) and str(data) != "default"
    predict_file = str(data) if is_plain else f"$folder$/{_LINK}"
    if not data.is_file() or _misreading(table.file, table, plan, len(plan.training_rows), with_labels=False):
        notes.append("It predicts for the held-out rows, since the table has lines that cannot be read as they are.")
        predict_file = f"$folder$/{VALIDATION_FILE}"

    folder = Path(f"{places.folder}.{os.getpid()}.tmp")
    try:
        _write_folder(folder, table, plan)
        if predict_file.endswith(f"$/{_LINK}"):
            (folder / _LINK).symlink_to(data.resolve())
        free_places(data)  # a large table takes a while
        folder = folder.rename(places.folder)
        with atomic_write(places.config) as file:
            file.write(encode(config_text(table, plan, places._replace(predict_file=predict_file), notes)))
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, OSError):
            raise CntkError(f"cannot write '{places.folder}': {error.strerror}.") from None
        raise
    for note in notes:
        log.line(note)


def _label_maps(table: Table, plan: TablePlan, *, with_labels: bool = True) -> dict[int, list[bytes]]:
    return plan.categories | ({table.label: plan.classes} if plan.classes and with_labels else {})


def _write_folder(folder: Path, table: Table, plan: TablePlan) -> None:
    for column, names in _label_maps(table, plan).items():
        write_label_mapping(folder / map_name(table, column), names)
    with atomic_write(folder / TRAINING_FILE) as training, atomic_write(folder / VALIDATION_FILE) as validation:
        for row, is_training, is_validation in zip(table.rows(), plan.training_rows, plan.validation_rows, strict=True):
            if is_training or is_validation:
                (training if is_training else validation).write(_line(table, row))
    for name, rows, with_labels in (
        (TRAINING_FILE, plan.training_rows, True),
        (VALIDATION_FILE, plan.validation_rows, True),
        (VALIDATION_FILE, plan.validation_rows, False),
    ):
        file = TextFile(folder / name, DTYPE, None)
        if problem := _misreading(file, table, plan, rows.sum(), with_labels=with_labels):
            raise CntkError(f"UCIFastReader cannot read this table: {problem}", Location(table.file.name))


def _line(table: Table, row: Row) -> bytes:
    """UCIFastReader may split at blanks as well as at tabs or bars, so there quotes keep the cells apart."""
    if table.dialect.delimiter not in (b"\t", b"|") or (b" " not in row.text and all(row.cells)):
        return row.text + b"\n"
    cells = (cell if table.is_number(cell) else b'"%b"' % cell.replace(b'"', b'""') for cell in row.cells)
    return table.dialect.delimiter.join(cells) + b"\n"


def _misreading(file: TextFile, table: Table, plan: TablePlan, row_count: int, *, with_labels: bool) -> str:
    """Reads a file as the config will. Returns what goes wrong, or nothing."""
    numeric = sorted(plan.numeric + [table.label] * (with_labels and not plan.classes))
    labels = [
        LabelColumn(column, {name: index for index, name in enumerate(names)}, map_name(table, column))
        for column, names in _label_maps(table, plan, with_labels=with_labels).items()
    ]
    try:
        parser = TableParser(file, numeric, labels, candidate_dialects(*table.reader_marks()), _QuietLog())
        if (found := sum(count for _, count in parser.count_rows())) != row_count:
            return f"it finds {found} rows; expected {row_count}."
    except CntkError as error:
        return error.message
    used = max([*numeric, *(label.column for label in labels)]) + 1
    for _, line in marked_lines(file, parser.start) if parser.dialect != table.dialect else ():
        if any(cells := table.dialect.fields(line)) and parser.dialect.fields(line)[:used] != cells[:used]:
            return f"it finds other cells in {quoted_bytes(line)}."
    return ""
