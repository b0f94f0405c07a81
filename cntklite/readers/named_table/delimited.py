"""A table in a text file, with commas, semicolons, tabs, bars or blanks between its cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TextIO

import numpy as np

from cntklite.core.errors import CntkError, Location
from cntklite.core.layout import starts_of
from cntklite.preprocessing.cells import Distinct, name_key
from cntklite.readers.named_table.cutting import cut_into_columns
from cntklite.readers.named_table.grid import SAMPLED_ROWS, Block, GridTable, Lines
from cntklite.readers.named_table.header import REMARK, Expected, Row
from cntklite.readers.tables.detection import choose_dialect
from cntklite.readers.text.text_file import MAX_LINE_BYTES
from cntklite.system.files import encode
from cntklite.system.log import Log

_DELIMITERS = ",;\t| "
_QUOTED = re.compile(r'(?<![^,;\t| \r\n])"[^"]*+(?:""[^"]*+)*+"')
_LINE_BREAK = re.compile(r"\r\n?|\n")


def _delimiter(head: list[str], expected: Expected) -> str:
    """The mark that cuts a line into most of the expected names, or else the one that suits the rows best."""
    keys = set(map(name_key, expected.names))
    if expected.has_header:
        counts = {
            mark: max(len(keys & {name_key(cell.strip(' "')) for cell in line.split(mark)}) for line in head[:20])
            for mark in _DELIMITERS
        }
        best = max(counts, key=counts.__getitem__)
        if counts[best] > 1:
            return best
        if expected.width == 1 and any(name_key(line.strip().strip('"')) in keys for line in head[:20]):
            return "\t"  # one column, whose cells may have commas and blanks
    # What is between quotes says nothing of the separator, and may span lines.
    lines = _LINE_BREAK.split(_QUOTED.sub("x", "".join(head)))
    lines = [line for line in lines if line.strip(_DELIMITERS)]
    lines = [line for line in lines if not REMARK.match(line)] or lines
    return choose_dialect(list(map(encode, lines))).delimiter.decode() or " "


class DelimitedTable(GridTable):
    def __init__(self, file: TextIO, source: str, expected: Expected, log: Log) -> None:
        head = list(islice(iter(lambda: file.readline(MAX_LINE_BYTES), ""), SAMPLED_ROWS))
        if any(len(line) == MAX_LINE_BYTES for line in head):
            raise CntkError(f"a line is past the limit of {MAX_LINE_BYTES >> 20} MiB.", Location(source))
        if head and head[0].count("\0") > len(head[0]) // 4:
            raise CntkError("the file is not text; expected a table in UTF-8, or Unicode text.", Location(source))
        self.delimiter = _delimiter(head or [""], expected)
        self._lines: Iterator[str] = chain(head, file)
        if self.delimiter == " ":
            self._lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in self._lines)
        self._lines_read = 0
        super().__init__(source, expected, log)

    def _next_block(self, count: int) -> Lines | Block:
        lines = list(islice(self._lines, count))
        if columns := cut_into_columns(lines, self.delimiter, len(self.names)):
            may_repeat_header = self._header and self._header[0] in Distinct.of(columns[0]).texts
            if not (may_repeat_header or self._may_be_footer([column[-1] for column in columns])):
                self._lines_read += len(lines)
                return Block(columns, np.arange(self._lines_read - len(lines), self._lines_read) + 1)
        return self._next_lines(count, lines)

    def _next_lines(self, count: int, ahead: Iterable[str] = ()) -> Lines:
        reader = csv.reader(chain(ahead, self._lines), delimiter=self.delimiter, skipinitialspace=True, strict=True)
        first, rows = self._lines_read + 1, list[Row]()
        try:
            rows.extend(islice(reader, count))
        except csv.Error as error:
            problem = (
                f"cannot read this row: {error}. A cell that starts with a quote must end with one, "
                "and a quote inside it is written twice."
            )
            raise CntkError(problem, Location(self.source, first + sum(map(_line_count, rows)))) from None
        self._lines_read += reader.line_num
        if reader.line_num == len(rows):
            return Lines(rows, np.arange(first, first + len(rows)))
        return Lines(rows, first + starts_of(np.array(list(map(_line_count, rows))))[:-1])


def _line_count(row: Row) -> int:
    return 1 + len(_LINE_BREAK.findall(" ".join(row)))
