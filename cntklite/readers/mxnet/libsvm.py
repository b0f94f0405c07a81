"""LibSVMIter: a label, optionally a query's id, and a sparse sample on each line."""

import math
import re
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import ClassVar

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import Array, DType
from cntklite.readers.base.reader import FEATURES, LABELS
from cntklite.readers.base.samples import Samples, joined_rows, parts_of
from cntklite.readers.batching.sequences import StoredStream
from cntklite.readers.mxnet.labelled import LabelledReader
from cntklite.readers.mxnet.libsvm_block import LibSVMBlockParser, Rows, has_query, words_of
from cntklite.readers.text.growing import GrowingArray
from cntklite.readers.text.text_file import Mark, TextFile, marked_lines
from cntklite.system.log import Log

QUERIES = "qid"

_MAX_TITLE_LINES = 100
# A line that starts like a number or has an entry is data, even if it is faulty.
_DATA = re.compile(rb'^\s*"?[-+.]*\d|^\s*[-+]?(nan|inf)\b|\s\d+:\S', re.IGNORECASE)


class LibSVMIter(LabelledReader):
    file_keys = ("data_libsvm", "label_libsvm")
    iterator_defaults: ClassVar = {"randomize": "none", "frameMode": True}

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        self._data_shape = (math.prod(self._shape("data_shape")),)
        self._stored_label_shape = (math.prod(self._stored_label_shape),)
        self._groups_queries = not config.boolean("frameMode", False)
        self._has_queries: bool | None = None  # until the file has been looked at
        self._opened: dict[Path, TextFile] = {}  # and not yet parsed. Opening unpacks gzip, and drains a pipe.
        if not self.label_path and self._stored_label_shape != (1,):
            raise config.error("label_shape", "label_shape is more than 1, so label_libsvm must name a file of labels.")

    def _feature_shape(self) -> tuple[int, ...]:
        return self._data_shape

    def stream_names(self) -> list[str]:
        return [FEATURES, LABELS] if self._has_queries is False else [FEATURES, LABELS, QUERIES]

    def prepare(self, streams: Collection[str] | None = None) -> None:
        """Looks at the first row, since only that shows whether "all streams" includes the queries."""
        super().prepare(streams)
        if streams is None and self._has_queries is None:
            first = parts_of(self.path)[0]
            self._opened[first] = self._open(first, self.path_location)
            self._has_queries = has_query(_first_row(self._opened[first])[1])

    def _open(self, path: Path, named_at: Location) -> TextFile:
        return self._opened.pop(path, None) or TextFile(path, self.dtype, named_at, self.threads)

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        return (1,) if stream == QUERIES else super().sample_shape(stream)

    def _read_samples(self, streams: Collection[str]) -> dict[str, Samples]:
        rows = self._parse(self.path, self.path_location, self._data_shape[0], "data_shape")
        found = {FEATURES: Samples(_matrix(rows, self._data_shape[0]), self.path)}
        if LABELS in streams:
            found[LABELS] = self._as_labels(self._labels(rows))
        if QUERIES in streams:
            found[QUERIES] = Samples(self._queries(rows)[:, None], self.path)
        return found

    def _labels(self, data: Rows) -> Samples:
        """Returns the labels. In a file of their own, single numbers start the lines, and larger ones are sparse."""
        if not self.label_path:
            return Samples(data.labels[:, None], self.path)
        (width,) = self._stored_label_shape
        rows = self._parse(self.label_path, self.label_location, width, "label_shape")
        if width == 1 and len(rows.values):
            problem = "the lines have index:number entries; expected a number alone, since label_shape is 1."
            raise CntkError(problem, Location(str(self.label_path)))
        return Samples(_matrix(rows, width) if width > 1 else rows.labels[:, None], self.label_path)

    def _queries(self, rows: Rows) -> Array:
        if len(rows.queries) < len(rows.labels):
            raise CntkError(f"found rows with no qid: for the stream '{QUERIES}'.", Location(str(self.path)))
        largest_exact = 2 ** (np.finfo(self.dtype).nmant + 1)
        if rows.queries.max() > largest_exact:
            problem = (
                f"found qid:{rows.queries.max()}; expected at most {largest_exact}, which {self.dtype} holds exactly."
            )
            hint = " Set precision=double, or for a DataIter dtype=float64." if self.dtype == np.float32 else ""
            raise CntkError(problem + hint, Location(str(self.path)))
        return rows.queries.astype(self.dtype)

    def _sequence_starts(self, streams: Mapping[str, StoredStream]) -> Array | None:
        """Makes each query a sequence, unless `frameMode` is set."""
        if not (self._groups_queries and QUERIES in streams):
            return None
        return np.flatnonzero(np.diff(np.asarray(streams[QUERIES].rows).ravel(), prepend=-1, append=-1))

    def _parse(self, path: Path, named_at: Location, dimension: int, shape_key: str) -> Rows:
        files = (self._open(part, named_at) for part in parts_of(path))
        parts = [self._parse_file(file, dimension, shape_key) for file in files]
        rows = Rows(*(joined_rows(arrays) for arrays in zip(*parts, strict=True)))
        if not len(rows.labels):
            raise CntkError("found no rows of data.", Location(str(path)))
        return rows

    def _parse_file(self, file: TextFile, dimension: int, shape_key: str) -> Rows:
        (start, words, has_title), end = _first_row(file), file.marks[-1]
        if has_title:
            self.log.line(f"{file.name}: the data starts at line {start.line}, after a title or header.")
        blocks = file.parse_blocks(LibSVMBlockParser(dimension, shape_key, has_query(words)).parse, start, end)
        arrays = [GrowingArray() for _ in Rows._fields]
        for (_, block_end), rows in zip(file.spans(start, end), blocks, strict=True):
            for array, more in zip(arrays, rows, strict=True):
                array.append(more, (block_end.offset - start.offset) / (end.offset - start.offset))
        return Rows(*(array.result() for array in arrays))


def _first_row(file: TextFile) -> tuple[Mark, list[bytes], bool]:
    """Returns where the data starts, the words there, and whether a title comes before."""
    filled = ((mark, words) for mark, line in marked_lines(file) if (words := words_of(line)))
    for skipped, (mark, words) in enumerate(islice(filled, _MAX_TITLE_LINES)):
        if _DATA.search(b" ".join(words)):
            return mark, words, skipped > 0
    return file.marks[0], [], False


def _matrix(rows: Rows, width: int) -> SparseRows:
    return SparseRows.from_starts(starts_of(rows.counts), rows.indices, rows.values, width)
