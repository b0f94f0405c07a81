"""A table that comes as rows of texts, as CSV and spreadsheets do, with whatever people put around it."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import Array
from cntklite.preprocessing.cells import Rows
from cntklite.readers.named_table.header import Expected, Row, find_start, is_remark
from cntklite.readers.named_table.table import Table
from cntklite.readers.tables.dialect import MAX_COLUMNS
from cntklite.system.log import Log

SAMPLED_ROWS = 200

_TOTAL = re.compile(r"(?i)\s*((grand )?totals?|sum):?\s*")
_NOTE = re.compile(r"[^\W\d][\w ]*: ")


class Lines(NamedTuple):
    """Rows as the file has them, with the line that each starts on."""

    rows: list[Row]
    numbers: Array

    def part(self, start: int, stop: int | None = None) -> "Lines":
        return Lines(self.rows[start:stop], self.numbers[start:stop])

    def then(self, later: "Lines") -> "Lines":
        return Lines(self.rows + later.rows, np.concatenate([self.numbers, later.numbers])) if self.rows else later


class Block(NamedTuple):
    """Rows of data with the table's number of cells, as columns."""

    columns: list[list[str]]
    numbers: Array

    @staticmethod
    def of(rows: Iterable[Row], numbers: Array) -> "Block":
        return Block(list(map(list, zip(*rows, strict=True))), numbers)


class GridTable(Table):
    has_lines = True

    def __init__(self, source: str, expected: Expected, log: Log) -> None:
        self.source, self._log = source, log
        head = self._next_lines(SAMPLED_ROWS)
        if not any(cell.strip() for row in head.rows for cell in row):
            raise CntkError("found no rows; expected a table.", Location(source))
        if (widest := max(map(len, head.rows))) > MAX_COLUMNS:
            raise CntkError(f"found {widest} columns, which is past the limit of {MAX_COLUMNS}.", Location(source))
        start = find_start(head.rows, expected)
        self.names, self._header, self._head = start.names, start.header, head.part(start.row)
        self.has_header, self._pads = start.header is not None, False

    @abstractmethod
    def _next_lines(self, count: int) -> Lines:
        """Reads so many more rows, or fewer at the end."""

    def _next_block(self, count: int) -> Lines | Block:
        """Reads as `_next_lines` does, but may give rows that are all regular as a Block."""
        return self._next_lines(count)

    def batches(self, places: Mapping[str, int]) -> Iterator[Rows]:
        for columns, numbers in self._blocks():
            if columns:
                yield Rows(self.source, {name: columns[place] for name, place in places.items()}, numbers)

    def _blocks(self) -> Iterator[Block]:
        held, at_end = self._head, False  # rows at the bottom wait, in case they are no part of the table
        while not at_end:
            count = max(self.rows_at_once, len(held.rows))  # so that a long wait takes linear time
            # Whether a short row is a mistake depends on the rows after it.
            has_short_row = any(len(row) < len(self.names) for row in held.rows)
            lines = self._next_lines(count) if has_short_row else self._next_block(count)
            if isinstance(lines, Block):
                yield from (self._regular(held), lines)
                held = held.part(0, 0)
                continue
            at_end, lines = len(lines.rows) < count, held.then(lines)
            end = len(lines.rows)
            while end and self._may_be_footer(lines.rows[end - 1]):
                end -= 1
            if at_end:
                end = self._end_of_data(lines, end)
            held = lines.part(end)
            yield self._regular(lines.part(0, end))

    def _may_be_footer(self, row: Row) -> bool:
        filled = [cell for cell in row if cell.strip()]
        if not filled or is_remark(row):
            return True
        if len(filled) == 1 and len(self.names) > 2 and row[0] and (len(row) == 1 or _NOTE.match(row[0])):
            return True
        if not _TOTAL.fullmatch(filled[0]):
            return False
        return not any(filled[0] in other and other is not row for other in self._head.rows)  # or it is a category

    def _end_of_data(self, lines: Lines, end: int) -> int:
        """One row of empty cells at the end is a row of gaps. Several are a spreadsheet's padding."""
        footer = [place for place in range(end, len(lines.rows)) if lines.rows[place]]
        notes = [place for place in footer if any(map(str.strip, lines.rows[place]))]
        if notes:
            text = self.delimiter.join(lines.rows[notes[0]])
            self._log.line(f"{self.source}: the table ends above line {lines.numbers[notes[0]]}, {quoted(text)}.")
        is_row = len(footer) == 1 and not notes and len(lines.rows[footer[0]]) >= len(self.names)
        return footer[0] + 1 if is_row else end

    def _regular(self, lines: Lines) -> Block:
        """The rows that have data."""
        width, lengths = len(self.names), set(map(len, lines.rows))
        if lengths == {width} and self._header not in lines.rows:
            return Block.of(*lines)
        kept = [place for place, row in enumerate(lines.rows) if not self._is_skipped(row)]
        rows, numbers = [lines.rows[place] for place in kept], lines.numbers[kept]
        short = [place for place, row in enumerate(rows) if len(row) < width]
        wrong = [place for place, row in enumerate(rows) if any(map(str.strip, row[width:]))]
        if not self._omits_last_cells(rows, short):
            wrong += short
        if wrong:
            row = rows[min(wrong)]
            problem = f"found {len(row)} columns in {quoted(self.delimiter.join(row))}; expected {width}."
            advice = "A cell with a separator or a line break in it needs quotes."
            raise CntkError(f"{problem} {advice}", Location(self.source, int(numbers[min(wrong)])))
        return Block.of((row[:width] + [""] * (width - len(row)) for row in rows), numbers)

    def _is_skipped(self, row: Row) -> bool:
        """Blank lines and comments are, and the headers that repeat where files were joined."""
        if len(self.names) == 1:
            return row == self._header
        is_blank = len(row) < len(self.names) and not any(map(str.strip, row))
        return is_blank or row == self._header or (len(row) == 1 and is_remark(row))

    def _omits_last_cells(self, rows: list[Row], short: list[int]) -> bool:
        """Some programs end a row at its last value. A lone short row, or one broken in two, is a mistake."""
        width = len(self.names)
        halves = [at for at in short if at + 1 < len(rows) and len(rows[at]) + len(rows[at + 1]) == width + 1]
        is_habit = len(short) > max(1, 2 * len(halves)) or len(short) == len(rows)
        self._pads = self._pads or width == 1 or (bool(short) and is_habit and self.delimiter != " ")
        return self._pads
