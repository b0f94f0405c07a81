"""Writes a model's predictions for a table as CSV."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cntklite.core.errors import CntkError, quoted
from cntklite.core.types import Array
from cntklite.preprocessing.cells import Distinct, Rows
from cntklite.preprocessing.target import Target
from cntklite.readers.named_table.matching import MatchedTable
from cntklite.system.files import atomic_write, encode
from cntklite.system.log import Log
from cntklite.tabular.prediction import Predictor, probability_names
from cntklite.tabular.scores import new_score

Write = Callable[[str], object]

# A signed number is no formula, and neither is a lone sign.
_FORMULA = re.compile(r"[\t\r]|\s*+(?![-+][\d.,]*+(?:[eE][-+]?\d+)?%?\s*\Z)[-+=@\uff0b\uff0d\uff1d\uff20]")
_NEEDS_CARE = re.compile(r'[",;\t\r\n=@+\-\uff0b\uff0d\uff1d\uff20]')
_DECIMALS = 6  # of a probability


def csv_cell(text: str) -> str:
    """The text as one cell that no spreadsheet takes for a formula."""
    if not _NEEDS_CARE.search(text):
        return text
    # A spreadsheet may split at semicolons or tabs, so those are quoted too.
    line = io.StringIO()
    writer = csv.writer(line, quoting=csv.QUOTE_ALL if ";" in text or "\t" in text else csv.QUOTE_MINIMAL)
    writer.writerow([f"'{text}" if _FORMULA.match(text) else text])
    return line.getvalue().removesuffix("\r\n")


def _probabilities(outputs: Array) -> list[str]:
    """Each row's probabilities with commas between them. Writing the digits as an array is ten times as fast."""
    units = np.rint(outputs * 10**_DECIMALS).astype(np.int32)
    characters = np.empty((*outputs.shape, _DECIMALS + 3), np.uint8)
    for place in (*range(_DECIMALS + 1, 1, -1), 0):
        units, digits = np.divmod(units, 10)
        characters[..., place] = digits + ord("0")
    characters[..., 1], characters[..., -1], characters[:, -1, -1] = ord("."), ord(","), ord("\n")
    return characters.tobytes().decode().splitlines()


def _predictions(outputs: Array, target: Target, classes: list[str]) -> list[str]:
    if classes:
        return list(map(classes.__getitem__, outputs.argmax(axis=1).tolist()))
    # Labels that vary only in their last digits need more of them.
    digits = min(17, 7 + int(math.log10(max(1, abs(target.mean) / target.deviation))))
    return list(map(f"%.{digits}g".__mod__, outputs[:, 0].tolist()))


def _kept(rows: Rows, name: str) -> list[str]:
    cells = Distinct.of(rows.columns[name])
    texts = list(map(csv_cell, cells.texts)) if _NEEDS_CARE.search("".join(cells.texts)) else cells.texts
    return list(map(texts.__getitem__, cells.codes.tolist()))


def _lines(columns: Iterable[Sequence[str]]) -> str:
    return "\n".join(map(",".join, zip(*columns, strict=True))) + "\n"


@contextmanager
def writing(path: Path, table: Path) -> Iterator[Write]:
    """Opens a file for predictions, which are as private as their table."""
    with atomic_write(path, copy_of=[table]) as file:
        yield lambda text: file.write(encode(text))


def write_predictions(
    predictor: Predictor,
    matched: MatchedTable,
    keep: Sequence[str],
    write: Write,
    write_bare: Write | None = None,
    *,
    log: Log | None,
) -> int:
    """Writes a line for each row, and returns their number. `write_bare` gets the predictions alone.

    With a `log`, it also scores the rows that have a label.
    """
    table, target = matched.table, predictor.target
    names = list(dict.fromkeys(table.named(text, "a column to keep") for text in keep))
    # A key that no input has, since the model may know a column by another spelling.
    kept = {f"\0{name}": table.names.index(name) for name in names}
    results = ["prediction", *probability_names(target.classes)]
    if clashes := set(names) & set(results):
        raise CntkError(f"the kept column {quoted(min(clashes))} has the name of a result. Rename it in the table.")
    write(_lines([csv_cell(name)] for name in names + results))

    count, classes = 0, list(map(csv_cell, target.classes))
    score = new_score(target) if log and matched.has_labels else None
    for rows, outputs in predictor.for_table(matched, kept):
        columns = [*(_kept(rows, key) for key in kept), _predictions(outputs, target, classes)]
        write(_lines([*columns, _probabilities(outputs)] if classes else columns))
        if write_bare:
            write_bare(_lines([_predictions(outputs, target, target.classes)]))
        count += len(outputs)
        try:
            if score:
                score.add(matched.labels(rows), outputs)
        except CntkError as error:  # predicting needs no labels
            score = None
            if log:
                log.warn(f"{error.message} The predictions are not scored.", error.location)
    if log and score and score.count:
        log.line(f"On the {score.count} rows that have a label:")
        for line in score.lines():
            log.line(line)
    return count
