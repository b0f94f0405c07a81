"""Reads chosen columns of a text table, once its first lines have shown its dialect and where its data starts."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cntklite.core.errors import CntkError, Location, located
from cntklite.core.types import Array
from cntklite.readers.tables.block import BlockParser
from cntklite.readers.tables.columns import Columns, LabelColumn
from cntklite.readers.tables.detection import choose_dialect
from cntklite.readers.tables.dialect import Dialect
from cntklite.readers.tables.heading import find_heading
from cntklite.readers.tables.widths import RowWidths
from cntklite.readers.text.growing import GrowingArray
from cntklite.readers.text.text_file import Mark, TextFile, marked_lines
from cntklite.system.log import Log

_SAMPLED_LINES = 100  # to choose a dialect by, and the most that a title and a header may take
_SAMPLED_BLOCKS = 8
_FILLED_LINE = re.compile(rb"^[ \t\r]*+[^\n]++", re.MULTILINE)


class _Line(NamedTuple):
    start: Mark
    text: bytes


class TableParser:
    """Parses these columns of a table. With `is_exact`, a row may have no others.

    `empty_row` is the line of the first row of empty cells between the data that has been parsed, or 0. Such rows are
    skipped.
    """

    def __init__(
        self,
        file: TextFile,
        numeric: Sequence[int],
        labels: Sequence[LabelColumn],
        dialects: list[Dialect],
        log: Log,
        *,
        is_exact: bool = False,
    ) -> None:
        self.file, columns = file, Columns(numeric, labels, file.dtype)
        sample = list(islice(self._filled_lines(), _SAMPLED_LINES))
        lines = [line.text for line in sample]
        with located(Location(file.name)):
            self.dialect = dialect = choose_dialect(lines, dialects, columns)

        heading = find_heading(lines, dialect, columns)
        self.start = sample[heading.lines].start if sample else file.start
        self.empty_row = 0 if heading.doubtful is None else sample[heading.doubtful].start.line
        if any(map(self._has_data, lines[: heading.lines])):
            log.line(f"{file.name}: the data starts at line {self.start.line}, after a title or header.")

        rows = [line for line in lines[heading.lines :] if self._has_data(line)]
        widths = RowWidths(rows, heading.header_width, dialect, columns, is_exact=is_exact)
        self._parser = BlockParser(dialect, columns, widths)
        self._label_slots = [self._parser.labels.index(label) for label in labels]
        self._empty_row_pattern: re.Pattern[bytes] | None = _empty_row_pattern(dialect, rows[0]) if rows else None
        if heading.header_width and not self.empty_row:
            self._find_empty_row(sample[heading.lines - 1].start, self.start)

    def parse(self, start: Mark | None = None, end: Mark | None = None) -> tuple[Array, list[Array]]:
        """Returns the numbers as a matrix, maybe of bytes, and each label column's classes: of these lines, or all."""
        start = start or self.start
        size = (end.offset if end else self.file.size) - start.offset
        numbers, classes = GrowingArray(), GrowingArray()
        for block_end, (block_numbers, block_classes) in self._blocks(start, end):
            share_read = min(1, (block_end.offset - start.offset) / max(1, size))
            numbers.append(block_numbers, share_read)
            classes.append(block_classes, share_read)
        return numbers.result(), [classes.result()[:, slot] for slot in self._label_slots]

    def count_rows(self) -> list[tuple[Mark, int]]:
        """Checks every row, and keeps only the end of each block and its number of rows."""
        return [(end, len(numbers)) for end, (numbers, _) in self._blocks(self.start, self.file.marks[-1])]

    def _blocks(self, start: Mark, end: Mark | None) -> Iterator[tuple[Mark, tuple[Array, Array]]]:
        rows = 0
        for block_end, (numbers, classes) in self.file.parse_with_ends(self._parser.parse, start, end):
            if len(numbers) < block_end.line - start.line:
                self._find_empty_row(start, block_end)
            rows, start = rows + len(numbers), block_end
            yield block_end, (numbers, classes)
        if not rows:
            raise CntkError("the file has no rows of data.", Location(self.file.name))

    def _has_data(self, line: bytes) -> bool:
        return any(self.dialect.each_field(line))

    def _find_empty_row(self, start: Mark, end: Mark) -> None:
        """Looks for the first row of empty cells, and notes it if data follows."""
        if self.empty_row or not self._empty_row_pattern:
            return
        block = self.file.block(start, end)
        text = b"\n" + block.text[: block.size]
        if match := self._empty_row_pattern.search(text):
            self._empty_row_pattern = None  # if no data follows this one, none follows a later one
            row = Mark(start.offset + match.start(), start.line + text.count(b"\n", 0, match.start()))
            if any(self._has_data(line) for _, line in marked_lines(self.file, row)):
                self.empty_row = row.line

    def _filled_lines(self) -> Iterator[_Line]:
        start = self.file.start
        for end, block in islice(self.file.parse_with_ends(lambda block: block, start, None, 1), _SAMPLED_BLOCKS):
            line, counted = start.line, 0
            for match in _FILLED_LINE.finditer(block.text, 0, block.size):
                line, counted = line + block.text.count(b"\n", counted, match.start()), match.start()
                yield _Line(Mark(start.offset + counted, line), match[0])
            start = end


def _empty_row_pattern(dialect: Dialect, first_row: bytes) -> re.Pattern[bytes]:
    """Returns what matches a row of empty cells, with the newline before it.

    A blank line is one only in a table of one column, where a spreadsheet writes an empty cell so.
    """
    separator = dialect.delimiter or (b"\t" if b"\t" in first_row.strip() else b"")
    has_mark = b"" if dialect.count_fields(first_row) == 1 else rb'(?=[ \t\r]*?["%b])' % re.escape(separator)
    return re.compile(rb'\n%b[ \t\r"%b]*+(?=\n)' % (has_mark, re.escape(separator)))
