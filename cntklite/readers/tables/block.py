"""Reads the rows in one block of a table. It is the twin of native/table.c."""

import ctypes

import numpy as np

from cntklite.core.errors import CntkError, suggestion
from cntklite.core.layout import starts_of
from cntklite.core.types import INDEX, Array
from cntklite.readers.native import library as native
from cntklite.readers.native.structures import NO_DELIMITER, UNUSED, Cursor, Labels, Table
from cntklite.readers.tables.columns import Columns, LabelColumn
from cntklite.readers.tables.dialect import Dialect
from cntklite.readers.tables.widths import RowWidths, describe_column
from cntklite.readers.text.numbers import narrowed, to_number
from cntklite.readers.text.text_file import Block, quoted_bytes
from cntklite.system.files import decode

_MAX_SUGGESTED_FROM = 10_000
_MIN_COLUMNS_AS_BYTES = 64  # shorter rows are narrowed sooner all together


class BlockParser:
    """Parses blocks of one table. Several threads may do so at once, unless a column of labels grows."""

    def __init__(self, dialect: Dialect, columns: Columns, widths: RowWidths) -> None:
        self.dialect, self.columns, self.numeric, self._widths = dialect, columns.count, columns.numeric, widths
        self.labels = labels = sorted(columns.labels, key=lambda label: label.column)

        self._slots = np.full(self.columns, UNUSED, INDEX)
        self._slots[self.numeric] = np.arange(len(self.numeric))
        breaks = np.append(self._slots == UNUSED, True)
        breaks[[label.column for label in labels]] = True
        following, break_columns = np.arange(1, self.columns + 1), np.flatnonzero(breaks)
        self._run_lengths = (break_columns[break_columns.searchsorted(following)] - following).astype(INDEX)

        self._label_tables = (Labels * len(labels))()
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
        """Returns the numbers, which may be narrowed to bytes, and the classes, in the order of their columns."""
        cursor, dialect = block.cursor, self.dialect
        capacity = min(block.line_count, block.size // self.columns + 1)
        numbers = block.empty_rows(capacity, len(self.numeric))
        classes = np.empty((capacity, len(self.labels)), INDEX)
        table = Table(
            delimiter=dialect.delimiter[0] if dialect.delimiter else NO_DELIMITER,
            decimal_point=dialect.decimal_point[0],
            blanks_split=dialect.blanks_split,
            columns=self.columns,
            min_fields=self._widths.min_fields,
            max_fields=self._widths.max_fields,
            number_slots=self._slots.ctypes.data,
            run_lengths=self._run_lengths.ctypes.data,
            numbers_per_row=len(self.numeric),
            labels_per_row=len(self.labels),
            labels=ctypes.addressof(self._label_tables),
            capacity=capacity,
            numbers=numbers.ctypes.data,
            classes=classes.ctypes.data,
        )
        if len(self.numeric) >= _MIN_COLUMNS_AS_BYTES and (small := _parse_as_bytes(block, table)) is not None:
            return small, classes[: len(small)]

        def parse_line(line: bytes) -> bool:
            fields = dialect.fields(line, self.columns)
            if not (any(fields) or any(dialect.each_field(line))):
                return False
            self._widths.check(line, fields)
            numbers[cursor.rows] = [self._number(fields, column, block) for column in self.numeric]
            classes[cursor.rows] = [self._class(fields[label.column], label) for label in self.labels]
            return True

        try:
            block.parse(lambda library: library.parse_table(ctypes.byref(cursor), ctypes.byref(table)), parse_line)
        except CntkError as error:
            quotes = block.text.count(b'"', cursor.position, block.text.index(b"\n", cursor.position))
            hint = (
                " The line has an unpaired quote, and a quoted field may not hold a line break." if quotes % 2 else ""
            )
            raise CntkError(error.message + hint, block.location()) from None
        return narrowed(numbers[: cursor.rows]), classes[: cursor.rows]

    def _number(self, fields: list[bytes], column: int, block: Block) -> float:
        number = to_number(fields[column], block.dtype, self.dialect.decimal_point)
        if number is None:
            may_be_decimal = to_number(fields[column], block.dtype, b",") is not None
            hint = ' If its comma is a decimal point, set customDecimalPoint=",", or else remove it.'
            problem = f"found {quoted_bytes(fields[column])} in {describe_column(column)}; expected a number."
            raise CntkError(problem + hint if may_be_decimal else problem)
        return number

    def _class(self, name: bytes, label: LabelColumn) -> int:
        if label.grows:
            if not name or name != name.strip() or b"\r" in name:  # which a mapping file cannot hold
                problem = f"found {quoted_bytes(name)} in {describe_column(label.column)}"
                raise CntkError(f"{problem}; expected a label with no blank at either end.")
            label.classes.setdefault(name, len(label.classes))
            self._unlisted_uses += 1
            if 8 * self._unlisted_uses > len(label.classes):  # listing them for C each time would be quadratic
                self._list_labels()
        if name not in label.classes:
            known = label.classes if len(label.classes) <= _MAX_SUGGESTED_FROM else {}
            raise CntkError(
                f"found the label {quoted_bytes(name)} in {describe_column(label.column)}; "
                f"expected one from {label.mapping_file}." + suggestion(decode(name), map(decode, known))
            )
        return label.classes[name]


def _parse_as_bytes(block: Block, table: Table) -> Array | None:
    """Returns a block of plain rows whose numbers all fit bytes. As floats, such pixels would overflow the cache."""
    if not (library := native.parser_library()):
        return None
    rows = np.empty((table.capacity, table.numbers_per_row), np.uint8)
    cursor, table = Cursor.from_buffer_copy(block.cursor), Table.from_buffer_copy(table)
    table.bytes = rows.ctypes.data
    library.parse_table(ctypes.byref(cursor), ctypes.byref(table))
    return rows[: cursor.rows] if cursor.position == block.size else None
