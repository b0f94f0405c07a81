"""The streams of a table, whole or in chunks."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from cntklite.core.types import Array, DType
from cntklite.readers.base.label_map import Category
from cntklite.readers.batching import chunks
from cntklite.readers.batching.chunks import Chunks
from cntklite.readers.batching.sequences import OneHot, Sequences, StoredStream
from cntklite.readers.tables.columns import LabelColumn
from cntklite.readers.tables.dialect import Dialect
from cntklite.readers.tables.parser import TableParser
from cntklite.readers.text.text_file import Mark, TextFile
from cntklite.system.log import Log


class TableStreams(NamedTuple):
    numeric: Mapping[str, range]
    categories: Mapping[str, Category]
    dtype: DType

    def numeric_columns(self) -> list[int]:
        return sorted({column for columns in self.numeric.values() for column in columns})

    def sequences(self, arrays: Mapping[str, Array], first_row: int) -> Sequences:
        """Makes sequences from a matrix for each numeric stream, and the classes for each stream of labels."""
        one_hots = {name: OneHot(category.dimension, self.dtype) for name, category in self.categories.items()}
        streams = {name: StoredStream(rows, None, one_hots.get(name), self.dtype) for name, rows in arrays.items()}
        return Sequences.of_samples(streams, first_row)


class Rows(Protocol):
    """A table's text, or its cache."""

    is_large: bool

    @property
    def empty_row(self) -> int:
        """The line of the first row of empty cells between the data, or 0. It is known once the rows are read."""

    def whole(self) -> Sequences: ...

    def chunks(self) -> Chunks: ...


class TableRows:
    def __init__(self, file: TextFile, streams: TableStreams, dialects: list[Dialect], log: Log) -> None:
        self._streams, self._columns = streams, streams.numeric_columns()
        labels = [LabelColumn(c.column, c.classes, str(c.mapping_file)) for c in streams.categories.values()]
        self._parser = TableParser(file, self._columns, labels, dialects, log)
        most_rows = file.size // max(1, len(self._columns))  # which often saves a pass to count the lines
        self.is_large = chunks.is_large(file.size, most_rows) and chunks.is_large(*file.marks[-1])

    @property
    def empty_row(self) -> int:
        return self._parser.empty_row

    def _parse(self, start: Mark | None, end: Mark | None, first_row: int) -> Sequences:
        numbers, classes = self._parser.parse(start, end)
        arrays = dict(zip(self._streams.categories, classes, strict=True))
        for name, columns in self._streams.numeric.items():
            first = self._columns.index(columns.start)
            arrays[name] = numbers[:, first : first + len(columns)]
        return self._streams.sequences(arrays, first_row)

    def whole(self) -> Sequences:
        return self._parse(None, None, 0)

    def chunks(self) -> Chunks:
        """Cuts the file into chunks. All of it is checked first, so that a bad row shows before any training."""
        marks, starts, rows = [self._parser.start], [0], 0
        blocks = [(end, count) for end, count in self._parser.count_rows() if count]
        for end, count in blocks:
            rows += count
            is_full = end.offset - marks[-1].offset >= chunks.CHUNK_BYTES or rows - starts[-1] >= chunks.CHUNK_ROWS
            if is_full or end == blocks[-1][0]:
                marks.append(end)
                starts.append(rows)
        return Chunks.of_samples(np.diff(starts), lambda at: self._parse(marks[at], marks[at + 1], starts[at]))
