"""What each column of a table holds."""

import math
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from cntklite.core.types import INDEX, Array
from cntklite.subcommands.init.table import MISSING, Table
from cntklite.system.files import decode

MAX_CATEGORIES = 100  # of an input
MAX_CLASSES = 10_000

_CELLS_AT_ONCE = 500_000
_UNKNOWN_LABELS = MISSING - {b"-", b"None"}  # which are the names of classes as often as not


class Gaps:
    """The rows in which a column has nothing to use."""

    def __init__(self) -> None:
        self.count = 0
        self.first_row, self.first_text = 0, b""
        self._masks: list[tuple[int, Array]] = []

    def add(self, first_row: int, cells: Sequence[bytes], unusable: set[bytes]) -> None:
        if not unusable:
            return
        mask = np.fromiter(map(unusable.__contains__, cells), bool, len(cells))
        if not self.count:
            self.first_row, self.first_text = first_row + int(mask.argmax()), cells[int(mask.argmax())]
        self.count += int(mask.sum())
        self._masks.append((first_row, mask))

    def mark(self, rows: Array) -> None:
        for first_row, mask in self._masks:
            rows[first_row : first_row + len(mask)] |= mask


class Column:
    def __init__(self, table: Table, index: int) -> None:
        self.index, self._table = index, table
        self.non_numbers, self.non_names = Gaps(), Gaps()
        self.missing = 0
        self.counts_rows = True
        self.values: Counter[bytes] | None = Counter()  # None once there are too many
        self._most_values = MAX_CLASSES if index == table.label else MAX_CATEGORIES
        self._first_number = 0
        # Too short to overflow, so that only what this leaves needs to be converted to be sure.
        point = re.escape(table.dialect.decimal_point)
        self._numbers = re.compile(rb"(?:[-+]?\d{1,18}+(?:%b\d*+)?(?:[eE](?:-\d++|\+?[01]?\d))?\n)*+" % point)

    def add(self, first_row: int, cells: Sequence[bytes]) -> None:
        counts = Counter(cells)
        self.missing += sum(counts[text] for text in MISSING)
        present = counts.keys() - MISSING
        joined = b"".join([b"\n".join(present), b"\n" * bool(present)])
        if self._numbers.fullmatch(joined):
            self.non_numbers.add(first_row, cells, counts.keys() & MISSING)
        else:
            self.non_numbers.add(first_row, cells, {cell for cell in counts if not self._table.is_number(cell)})
        if self.counts_rows:
            self._first_number = self._first_number if first_row else int(cells[0] != b"0")
            numbered = enumerate(cells, self._first_number + first_row)
            self.counts_rows = all(cell == b"%d" % number for number, cell in numbered)
        if self.values is not None:
            self.values.update(counts)
            if len(self.values) > self._most_values:
                self.values = None
            else:
                self.non_names.add(first_row, cells, {cell for cell in counts if not _is_name(cell, self._is_label)})

    @property
    def _is_label(self) -> bool:
        return self.index == self._table.label

    def names(self) -> list[bytes]:
        """The values that can be listed in a label map. Numbers go by their size."""
        names = sorted(name for name in self.values or () if _is_name(name, self._is_label))
        return sorted(names, key=lambda name: math.inf if (number := self._table.number(name)) is None else number)


def _is_name(cell: bytes, is_label: bool) -> bool:
    """A map has one on each line. To an input, "unknown" is a category like any other, but it is no class to learn."""
    text = decode(cell)
    fills_a_line = bool(text) and text == text.strip() and b"\r" not in cell and not cell.startswith(BOM_UTF8)
    return fills_a_line and not (is_label and cell in _UNKNOWN_LABELS)


class Profile(NamedTuple):
    columns: list[Column]
    lines: Array  # that each row is on


def profile(table: Table) -> Profile:
    columns, lines = [Column(table, index) for index in range(table.width)], [np.empty(0, INDEX)]
    rows, count = table.rows(), 0
    while batch := list(islice(rows, max(64, _CELLS_AT_ONCE // table.width))):
        for column, cells in zip(columns, zip(*(row.cells for row in batch), strict=True), strict=True):
            column.add(count, cells)
        lines.append(np.array([row.start.line for row in batch], INDEX))
        count += len(batch)
    return Profile(columns, np.concatenate(lines))
