"""Reads chosen columns of a text table, once its first lines have shown its dialect and where its data starts."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cntklite.core.errors import CntkError, Location
from cntklite.core.types import Array
from cntklite.readers.tables.block import BlockParser, LabelColumn
from cntklite.readers.tables.dialect import Dialect
from cntklite.readers.text.growing import GrowingArray
from cntklite.readers.text.numbers import to_number
from cntklite.readers.text.text_file import Mark, TextFile, quoted_bytes
from cntklite.system.log import Log

__all__ = ["LabelColumn", "TableParser"]

_SAMPLED_LINES = 100  # to choose a dialect by, and the most that a title and a header may take
_SAMPLED_BLOCKS = 8
_SAMPLED_COLUMNS = 32
_THOUSANDS = re.compile(rb"[+-]?[1-9]\d{0,2},\d{3}")
_SEMICOLONS, _SEMICOLONS_AND_COMMAS = (Dialect(b";", point, blanks_split=False) for point in (b".", b","))
_FILLED_LINE = re.compile(rb"^[ \t\r]*+[^\n]++", re.MULTILINE)


class _Line(NamedTuple):
    start: Mark
    text: bytes


class TableParser:
    """Columns count from 0, as `start` does in configs. `numeric` is in ascending order."""

    def __init__(
        self, file: TextFile, numeric: Sequence[int], labels: Sequence[LabelColumn], dialects: list[Dialect], log: Log
    ) -> None:
        self.file, self.numeric, self.labels = file, numeric, labels
        self._columns = max([*numeric[-1:], *(label.column for label in labels)]) + 1
        sample = list(islice(self._filled_lines(), _SAMPLED_LINES))
        self.dialect = self._choose(dialects, [line.text for line in sample])

        # Leading lines with no number in any numeric column, and no known label, are a title or a header.
        fits = (self._fitting_fields(self.dialect, line.text, numeric) for line in sample)
        skipped = next((index for index, count in enumerate(fits) if count), 0)
        self.start = sample[skipped].start if sample else file.marks[0]
        if any(any(self.dialect.each_field(line.text)) for line in sample[:skipped]):
            log.line(f"{file.name}: the data starts at line {self.start.line}, after a title or header.")

        by_column = sorted(range(len(labels)), key=lambda index: labels[index].column)
        self._label_slots = [by_column.index(index) for index in range(len(labels))]
        first_rows = [self.dialect.count_fields(line.text) for line in sample[skipped:][:10]]
        self._parser = BlockParser(
            self.dialect, self._columns, numeric, [labels[index] for index in by_column], first_rows
        )

    def parse(self, start: Mark | None = None, end: Mark | None = None) -> tuple[Array, list[Array]]:
        """The numeric columns as a matrix, maybe of bytes, and each label column's classes: of these lines, or all."""
        start, end = start or self.start, end or self.file.marks[-1]
        numbers, classes = GrowingArray(), GrowingArray()
        for block_end, (block_numbers, block_classes) in self._blocks(start, end):
            share_read = (block_end.offset - start.offset) / (end.offset - start.offset)
            numbers.append(block_numbers, share_read)
            classes.append(block_classes, share_read)
        return numbers.result(), [classes.result()[:, slot] for slot in self._label_slots]

    def count_rows(self) -> list[tuple[Mark, int]]:
        """Checks every row, and keeps only the end of each block and its number of rows."""
        return [(end, len(numbers)) for end, (numbers, _) in self._blocks(self.start, self.file.marks[-1])]

    def _blocks(self, start: Mark, end: Mark) -> Iterator[tuple[Mark, tuple[Array, Array]]]:
        rows, parsed = 0, self.file.parse_blocks(self._parser.parse, start, end)
        for (_, block_end), (numbers, classes) in zip(self.file.spans(start, end), parsed, strict=True):
            rows += len(numbers)
            yield block_end, (numbers, classes)
        if not rows:
            raise CntkError("the file has no rows of data.", Location(self.file.name))

    def _filled_lines(self) -> Iterator[_Line]:
        for start, end in self.file.spans(self.file.marks[0], self.file.marks[-1])[:_SAMPLED_BLOCKS]:
            block, line, counted = self.file.block(start, end), start.line, 0
            for match in _FILLED_LINE.finditer(block.text, 0, block.size):
                line, counted = line + block.text.count(b"\n", counted, match.start()), match.start()
                yield _Line(Mark(start.offset + counted, line), match[0])

    def _fitting_fields(self, dialect: Dialect, line: bytes, numeric: Sequence[int]) -> int:
        """How many of the wanted columns hold what they should."""
        fields = dialect.fields(line, self._columns)
        present = [fields[column] for column in numeric if column < len(fields)]
        numbers = sum(to_number(field, self.file.dtype, dialect.decimal_point) is not None for field in present)
        may_be_data = numbers or not numeric  # or a header would give a new label
        return numbers + sum(
            bool(fields[label.column] in label.classes or (label.grows and may_be_data))
            for label in self.labels
            if label.column < len(fields)
        )

    def _choose(self, dialects: list[Dialect], sample: list[bytes]) -> Dialect:
        """The first under which the most of the sample makes sense."""
        lines = sample[:: len(sample) // 16 + 1]
        numeric = self.numeric[:: len(self.numeric) // _SAMPLED_COLUMNS + 1]
        if numeric and any(label.grows for label in self.labels):
            # No known label can show that a blank in a tab-separated file is part of a cell.
            dialects = sorted(dialects, key=lambda dialect: dialect.delimiter != b"\t")
        fits = []
        for dialect in dialects:
            fits.append([self._fitting_fields(dialect, line, numeric) for line in lines])
            if sum(fits[0]) == len(lines) * (len(numeric) + len(self.labels)):
                break
        best = max(fits, key=sum)
        dialect = dialects[fits.index(best)]
        if dialect == _SEMICOLONS and _SEMICOLONS_AND_COMMAS in dialects:
            # The few cells that were tried may all be whole numbers.
            return max(dialect, _SEMICOLONS_AND_COMMAS, key=lambda each: self._has_fractions(each, sample))
        if dialect.decimal_point != dialects[0].decimal_point:
            self._confirm_decimal_commas(dialect, [line for line, count in zip(lines, best, strict=True) if count])
        tabs = Dialect(b"\t", dialect.decimal_point, blanks_split=False)
        rows = [line for line, count in zip(lines, best, strict=True) if count]
        return tabs if tabs in dialects and self._has_free_text(tabs, dialect, rows) else dialect

    def _has_free_text(self, tabs: Dialect, chosen: Dialect, lines: list[bytes]) -> bool:
        """Whether these are cells between tabs, with words in one that is skipped.

        Further down, that cell may hold a blank or nothing, and splitting at blanks would shift the columns unnoticed.
        """
        rows = [tabs.fields(line, self._columns) for line in lines]
        if rows != [chosen.fields(line, self._columns) for line in lines]:
            return False
        wanted = {*self.numeric, *(label.column for label in self.labels)}
        skipped = (cell for row in rows for column, cell in enumerate(row) if column not in wanted)
        return any(to_number(cell, self.file.dtype, tabs.decimal_point) is None for cell in skipped)

    def _has_fractions(self, dialect: Dialect, lines: list[bytes]) -> bool:
        point = dialect.decimal_point
        rows = (dialect.fields(line, self._columns) for line in lines if point in line)
        cells = (row[column] for row in rows for column in self.numeric if column < len(row) and point in row[column])
        return any(to_number(cell, self.file.dtype, point) is not None for cell in cells)

    def _confirm_decimal_commas(self, dialect: Dialect, lines: list[bytes]) -> None:
        """A lone 1,5 may be two columns, and away from semicolons 1,500 may be one and a half thousand."""
        rows = [dialect.fields(line, self._columns + 1) for line in lines]
        doubtful = [
            row[column] for row in rows for column in self.numeric if b"," in b"".join(row[column : column + 1])
        ]
        is_lone = all(len(row) == 1 for row in rows) and dialect.delimiter == b""
        if doubtful and (is_lone or (dialect.delimiter != b";" and all(map(_THOUSANDS.fullmatch, doubtful)))):
            raise CntkError(
                f"found {quoted_bytes(doubtful[0])}; it is unclear what its comma means. "
                'Set customDecimalPoint="," or customDelimiter=",", or remove any thousands separators.',
                Location(self.file.name),
            )
