"""Reads the rows in one block of a table. It is the twin of native/table.c."""

import ctypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from cntklite.core.errors import CntkError, suggestion
from cntklite.core.layout import starts_of
from cntklite.core.types import INDEX, Array
from cntklite.readers.tables.dialect import Dialect
from cntklite.readers.text.numbers import narrowed, to_number
from cntklite.readers.text.text_file import Block, quoted_bytes
from cntklite.system.files import decode

_UNUSED, _NO_DELIMITER = -1, 0x100
_EMPTY_CELL = re.compile(rb"^\t|\t\t")
_MAX_SUGGESTED_FROM = 10_000


@dataclass(frozen=True)
class LabelColumn:
    column: int
    classes: dict[bytes, int]
    mapping_file: str
    grows: bool = False  # whether a new label is added to `classes`, rather than refused


class _Labels(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("column", "count")),
        ("names", ctypes.c_char_p),
        *((name, ctypes.c_void_p) for name in ("name_starts", "classes")),
    )


class _Table(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("delimiter", "decimal_point", "blanks_split", "columns", "max_fields")),
        *((name, ctypes.c_void_p) for name in ("number_slots", "run_lengths")),
        *((name, ctypes.c_int64) for name in ("numbers_per_row", "labels_per_row")),
        ("labels", ctypes.c_void_p),
        ("capacity", ctypes.c_int64),
        *((name, ctypes.c_void_p) for name in ("numbers", "classes")),
    )


class BlockParser:
    """`numeric` and `labels` are in the order of their columns. `first_rows` are the sizes of the table's first rows.

    Several threads may parse at once, unless a column of labels grows.
    """

    def __init__(
        self,
        dialect: Dialect,
        columns: int,
        numeric: Sequence[int],
        labels: Sequence[LabelColumn],
        first_rows: list[int],
    ) -> None:
        self.dialect, self.columns, self.numeric, self.labels = dialect, columns, numeric, labels
        self._usual_fields = max(first_rows, default=0)
        # In a spreadsheet's file, a cell too many means that a delimiter inside a value has shifted the others.
        self._max_fields = 0 if dialect.blanks_split else max([*first_rows[:1], self.columns])

        self._slots = np.full(self.columns, _UNUSED, INDEX)
        self._slots[numeric] = np.arange(len(numeric))
        breaks = np.append(self._slots == _UNUSED, True)
        breaks[[label.column for label in labels]] = True
        following, break_columns = np.arange(1, self.columns + 1), np.flatnonzero(breaks)
        self._run_lengths = (break_columns[break_columns.searchsorted(following)] - following).astype(INDEX)

        self._label_tables = (_Labels * len(labels))()
        self._list_labels()

    def _list_labels(self) -> None:
        self._label_arrays, self._unlisted_uses = [], 0
        for label, table in zip(self.labels, self._label_tables, strict=True):
            names = sorted(filter(None, label.classes), key=lambda name: (len(name), name))
            starts = starts_of(np.array([len(name) for name in names], INDEX))
            classes = np.array([label.classes[name] for name in names], INDEX)
            self._label_arrays += [starts, classes]
            table.column, table.count, table.names = label.column, len(names), b"".join(names)
            table.name_starts, table.classes = starts.ctypes.data, classes.ctypes.data

    def parse(self, block: Block) -> tuple[Array, Array]:
        """A row of numbers, which may be narrowed to bytes, and a row of classes for each row of the block."""
        cursor, dialect = block.cursor, self.dialect
        capacity = min(block.line_count, block.size // self.columns + 1)
        numbers = block.empty_rows(capacity, len(self.numeric))
        classes = np.empty((capacity, len(self.labels)), INDEX)
        table = _Table(
            dialect.delimiter[0] if dialect.delimiter else _NO_DELIMITER,
            dialect.decimal_point[0],
            dialect.blanks_split,
            self.columns,
            self._max_fields,
            self._slots.ctypes.data,
            self._run_lengths.ctypes.data,
            len(self.numeric),
            len(self.labels),
            ctypes.addressof(self._label_tables),
            capacity,
            numbers.ctypes.data,
            classes.ctypes.data,
        )

        def parse_line(line: bytes) -> bool:
            fields = dialect.fields(line, self.columns)
            if not (any(fields) or any(dialect.each_field(line))):
                return False
            self._check_size(line, fields)
            numbers[cursor.rows] = [self._number(fields, column, block) for column in self.numeric]
            classes[cursor.rows] = [self._class(fields[label.column], label) for label in self.labels]
            return True

        try:
            block.parse(lambda library: library.parse_table(ctypes.byref(cursor), ctypes.byref(table)), parse_line)
        except CntkError as error:
            quotes = block.text.count(b'"', cursor.position, block.text.index(b"\n", cursor.position))
            hint = " The line has an unpaired quote, and a quoted field may not hold a line break." * (quotes % 2)
            raise CntkError(error.message + hint, block.location()) from None
        return narrowed(numbers[: cursor.rows]), classes[: cursor.rows]

    def _check_size(self, line: bytes, fields: list[bytes]) -> None:
        if len(fields) < self.columns:
            missing = _column(len(fields))
            raise CntkError(
                f"found {len(fields)} columns in {quoted_bytes(line)}; expected {self.columns}. It lacks {missing}."
            )
        dialect = self.dialect
        if self._max_fields and (count := dialect.count_fields(line)) > self._max_fields:
            if any(islice(dialect.each_field(line), self._max_fields, None)):
                problem = f"found {count} columns; expected {self._max_fields}, as in the first row."
                raise CntkError(f"{problem} Quote any value with a {quoted_bytes(dialect.delimiter)} in it.")
        elif not dialect.delimiter and _EMPTY_CELL.search(line) and dialect.count_fields(line) < self._usual_fields:
            gap_start = 0
            for column, (start, end) in enumerate(islice(dialect.spans(line), self.columns)):
                if _EMPTY_CELL.search(line, gap_start, start):
                    problem = f"the row has an empty cell at {_column(column)}"
                    raise CntkError(f"{problem}, so it is unclear which columns its values are in.")
                gap_start = end

    def _number(self, fields: list[bytes], column: int, block: Block) -> float:
        number = to_number(fields[column], block.dtype, self.dialect.decimal_point)
        if number is None:
            may_be_decimal = to_number(fields[column], block.dtype, b",") is not None
            hint = ' If its comma is a decimal point, set customDecimalPoint=",", or else remove it.' * may_be_decimal
            raise CntkError(f"found {quoted_bytes(fields[column])} in {_column(column)}; expected a number.{hint}")
        return number

    def _class(self, name: bytes, label: LabelColumn) -> int:
        if label.grows:
            if not name or name != name.strip() or b"\r" in name:  # which a mapping file cannot hold
                problem = f"found {quoted_bytes(name)} in {_column(label.column)}"
                raise CntkError(f"{problem}; expected a label with no blank at either end.")
            label.classes.setdefault(name, len(label.classes))
            self._unlisted_uses += 1
            if 8 * self._unlisted_uses > len(label.classes):  # listing them for C each time would be quadratic
                self._list_labels()
        if name not in label.classes:
            known = label.classes if len(label.classes) <= _MAX_SUGGESTED_FROM else {}
            raise CntkError(
                f"found the label {quoted_bytes(name)} in {_column(label.column)}; "
                f"expected one from {label.mapping_file}." + suggestion(decode(name), map(decode, known))
            )
        return label.classes[name]


def _column(index: int) -> str:
    return f"column {index + 1} (start={index})"
