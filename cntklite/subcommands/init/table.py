"""Finds a table's header, its rows and the label's column."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cntklite.core.errors import CntkError, Location, quoted, suggestion
from cntklite.readers.text.lines import marked_lines
from cntklite.readers.text.text_file import Mark, TextFile, quoted_bytes, to_number
from cntklite.subcommands.init.separators import DTYPE, choose_dialect, usual_width
from cntklite.system.files import decode, encode

MISSING = frozenset([b"", b"?", b"-", b"NA", b"N/A", b"n/a", b"#N/A", b"nan", b"NaN", b"null", b"NULL", b"None"])

_SAMPLED_LINES = 200
_COLUMN_NUMBER = re.compile(r"-?[0-9]{1,9}")
_MAX_LISTED_NAMES = 30
_THOUSANDS = re.compile(rb"[+-]?[1-9]\d{0,2},\d{3}")


class Row(NamedTuple):
    start: Mark
    text: bytes
    cells: list[bytes]


class Table:
    """`label` is the name or number of a column. A name also shows which line is the header."""

    def __init__(self, path: Path, label: str) -> None:
        self.file = TextFile(path, DTYPE, None)
        filled = ((mark, line) for mark, line in marked_lines(self.file) if line.strip(b' \t\r,;|"'))
        lines = list(islice(filled, _SAMPLED_LINES))
        self.dialect = choose_dialect([line for _, line in lines])
        sample = [row for mark, line in lines if any((row := Row(mark, line, self.dialect.fields(line))).cells)]
        self.width = usual_width([row.cells for row in sample])
        if self.width < 2:
            found = f"one column in {quoted_bytes(sample[0].text)}" if sample else "no rows"
            problem = f"found {found}; expected columns with commas, semicolons, tabs, bars or blanks between them."
            raise CntkError(problem, Location(self.file.name))
        # A separator that ends every line does not make a column.
        while self.width > 2 and not any(any(row.cells[self.width - 1 :]) for row in sample):
            self.width -= 1
        self._confirm_decimal_commas(sample)
        self.header = self._find_header(sample, label)
        names = [decode(cell) for cell in self.header.cells] if self.header else []
        self.names = ([""] * (self.width - len(names)) + names)[: self.width]  # R gives the row names no heading
        self.label = self._column(label)
        # Any lines in front are a title, which fills few cells even where a spreadsheet has padded it.
        first_rows = (row for row in sample if len(row.cells) >= self.width and sum(map(bool, row.cells)) > 1)
        self._start = (self.header or next(first_rows, sample[0])).start

    def number(self, cell: bytes) -> float | None:
        return to_number(cell, DTYPE, self.dialect.decimal_point)

    def is_number(self, cell: bytes) -> bool:
        return self.number(cell) is not None

    def describe(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({quoted(self.names[column])})" if self.names[column] else "")

    def reader_marks(self) -> tuple[bytes, bytes]:
        """The customDelimiter and customDecimalPoint to set: one that says what a comma means, and a bar if need be.

        Other delimiters are left for the reader to find, since setting one makes blanks split cells too.
        """
        delimiter, point = self.dialect.delimiter, self.dialect.decimal_point
        return delimiter * (delimiter == b"|"), point * (b"," in (delimiter, point))

    def rows(self) -> Iterator[Row]:
        for mark, line in marked_lines(self.file, self._start):
            cells = self.dialect.fields(line)
            if not any(cells) or (self.header and mark == self.header.start):
                continue
            if len(cells) < self.width or any(cells[self.width :]):
                problem = f"found {len(cells)} columns in {quoted_bytes(line)}; expected {self.width}."
                hint = " A cell may not have a line break." * (line.count(b'"') % 2)
                raise CntkError(problem + hint, Location(self.file.name, mark.line))
            yield Row(mark, line, cells[: self.width])

    def _confirm_decimal_commas(self, sample: list[Row]) -> None:
        doubtful = [(row, cell) for row in sample for cell in row.cells if b"," in cell and self.is_number(cell)]
        if doubtful and self.dialect.delimiter != b";" and all(_THOUSANDS.fullmatch(cell) for _, cell in doubtful):
            row, cell = doubtful[0]
            problem = (
                f"found {quoted_bytes(cell)}; it is unclear what its comma means. Write it without, or with a point."
            )
            raise CntkError(problem, Location(self.file.name, row.start.line))

    def _find_header(self, sample: list[Row], label: str) -> Row | None:
        rows = [row for row in sample if len(row.cells) >= self.width]
        columns = enumerate(zip(*(row.cells[: self.width] for row in rows[len(rows) // 2 :]), strict=False))
        numeric = [column for column, cells in columns if 2 * sum(map(self.is_number, cells)) > len(cells)]

        def is_data(row: Row) -> bool:
            if not numeric:
                return 2 * _filled(row) > self.width
            return 2 * sum(self.is_number(row.cells[column]) for column in numeric) >= len(numeric)

        def lacks_numbers(row: Row) -> bool:
            return bool(numeric) and len(row.cells) >= self.width and all(row.cells[at] in MISSING for at in numeric)

        first = next(filter(is_data, rows), rows[0])
        above = [row for row in sample if row.start < first.start and 2 * _filled(row) > self.width]
        above = [row for row in above if len(row.cells) >= self.width - 1 and not any(row.cells[self.width :])]
        if above := [row for row in above if not lacks_numbers(row)]:
            return max(reversed(above), key=lambda row: (bool(_matches(label, row.cells)), _filled(row)))

        # A header of numbers, or one over columns of text, looks like a row.
        later = [row.cells for row in rows if row.start > first.start]
        is_unique = [
            all(cells[column] != cell for cells in later) for column, cell in enumerate(first.cells[: self.width])
        ]
        names_label = not _COLUMN_NUMBER.fullmatch(label) and any(is_unique[at] for at in _matches(label, first.cells))
        numbers = [cell for cell in first.cells if self.is_number(cell)]
        counts_columns = len(numbers) > 2 and numbers == [b"%d" % number for number in range(len(numbers))]
        counts_columns &= any(is_unique) and all(is_unique[at] for at in range(self.width) if at not in numeric)
        return first if names_label or counts_columns or (not numeric and all(is_unique)) else None

    def _column(self, label: str) -> int:
        where = Location(self.file.name, self.header.start.line if self.header else 0)
        named = _matches(label, [encode(name) for name in self.names])
        if len(named) > 1:
            both = " and ".join(str(column + 1) for column in named)
            raise CntkError(
                f"the columns {both} are all called {quoted(label)}; give --label the number of one.", where
            )
        if named:
            return named[0]
        if _COLUMN_NUMBER.fullmatch(label) and 1 <= abs(int(label)) <= self.width:
            return int(label) - 1 if int(label) > 0 else self.width + int(label)
        expected = f"a number from 1 to {self.width}, or -1 for the last"
        if not self.header:
            raise CntkError(f"--label is {quoted(label)}, and the table has no header; expected {expected}.", where)
        names = ", ".join(map(quoted, self.names[:_MAX_LISTED_NAMES])) + ", ..." * (self.width > _MAX_LISTED_NAMES)
        hint = suggestion(label, self.names)
        raise CntkError(f"--label is {quoted(label)}; expected one of {names}, or {expected}.{hint}", where)


def _matches(name: str, cells: list[bytes]) -> list[int]:
    """The cells that have this text, or else those that have it in another letter case."""
    texts = list(map(decode, cells))
    exact = [place for place, text in enumerate(texts) if text and text == name]
    return exact or [
        place for place, text in enumerate(texts) if text and text.strip().casefold() == name.strip().casefold()
    ]


def _filled(row: Row) -> int:
    return sum(cell not in MISSING for cell in row.cells)
