"""CSVIter: a table of numbers with a sample in each row, and optionally another with their labels."""

import math
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import ClassVar

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.core.types import Array, DType
from cntklite.readers.base.reader import FEATURES, LABELS
from cntklite.readers.base.samples import Samples, joined_rows, parts_of
from cntklite.readers.mxnet.labelled import LabelledReader
from cntklite.readers.tables.dialect import MAX_COLUMNS, configured_dialects
from cntklite.readers.tables.parser import TableParser
from cntklite.readers.text.text_file import TextFile, marked_lines, quoted_bytes
from cntklite.system.log import Log


class CSVIter(LabelledReader):
    file_keys = ("data_csv", "label_csv")
    iterator_defaults: ClassVar = {"randomize": "none"}

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        self._data_shape = self._shape("data_shape")
        if math.prod(self._data_shape) > MAX_COLUMNS or math.prod(self._stored_label_shape) > MAX_COLUMNS:
            raise config.error("data_shape", f"a row is past the limit of {MAX_COLUMNS} columns.")
        self._dialects = configured_dialects(config)
        self._empty_rows: dict[int, Location] = {}  # each file's first, by its place among the rows

    def _feature_shape(self) -> tuple[int, ...]:
        return self._data_shape

    def _read_samples(self, streams: Collection[str]) -> dict[str, Samples]:
        found = {}
        self._empty_rows.clear()
        if FEATURES in streams:
            found[FEATURES] = self._table(self.path, self.path_location, "data_shape", self._data_shape)
        if LABELS in streams and self.label_path:
            table = self._table(self.label_path, self.label_location, "label_shape", self._stored_label_shape)
            found[LABELS] = self._as_labels(table)
            if len(self._empty_rows) > 1 and self.path.is_file():
                problem = "the row is empty, but not in the other file, so later labels would go with the wrong rows."
                raise CntkError(f"{problem} Fill it in, or delete it in both.", self._empty_rows[min(self._empty_rows)])
        return found

    def _table(self, path: Path, named_at: Location, shape_key: str, shape: tuple[int, ...]) -> Samples:
        files = (TextFile(part, self.dtype, named_at, self.threads) for part in parts_of(path))
        return Samples(joined_rows([self._parse(file, shape_key, math.prod(shape)) for file in files]), path)

    def _parse(self, file: TextFile, shape_key: str, columns: int) -> Array:
        """Parses one file. Unlike UCIFastReader it takes every column, so one that is left over shows a wrong shape."""
        parser = TableParser(file, range(columns), [], self._dialects, self.log, is_exact=True)
        for mark, line in islice(marked_lines(file, parser.start), 1):
            cells = parser.dialect.fields(line)
            if any(cells[columns:]):
                problem = (
                    f"found {len(cells)} columns in {quoted_bytes(line)}; expected {columns}, as {shape_key} says."
                )
                raise CntkError(problem, Location(file.name, mark.line))
        numbers, _ = parser.parse()
        if parser.empty_row:
            location = self._empty_rows[parser.empty_row - parser.start.line] = Location(file.name, parser.empty_row)
            self.note_empty_row(location)
        return numbers.astype(self.dtype, copy=False)
