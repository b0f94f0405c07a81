"""LibSVMBinaryReader: one file of named streams, sparse and dense, in blocks of rows."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.cursor import Cursor
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.base.samples import Samples
from cntklite.readers.legacy.base import PairReader, SparseStream, dense_samples, expect_offset
from cntklite.system.files import decode
from cntklite.system.log import Log


class _Header(NamedTuple):
    row_count: int
    block_count: int
    sparse_count: int  # these streams come first
    sizes: dict[str, int]


class LibSVMBinaryReader(PairReader):
    label_name = "DSSMLabel"

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        self.path, self.path_location = config.path("file"), config.where("file")
        self._renamed = {section.name.lower(): section for section in config.subsections() if section.has_own("rename")}
        self._new_names = {name: section.text("rename") for name, section in self._renamed.items()}
        config.ignore("minibatch")  # the rows of a block, on which nothing depends here

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return self._header(self._open(self.path, self.path_location)).sizes

    def stream_names(self) -> list[str]:
        has_own_label = self.label_name.lower() in map(str.lower, self._sizes)
        return list(self._sizes) if has_own_label else [*self._sizes, self.label_name]

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        return (self._sizes.get(stream, self._class_count),)

    def _header(self, file: Cursor) -> _Header:
        rows, blocks = (file.integer(f"the number of {what}", 8, lowest=1) for what in ("rows", "blocks"))
        sparse, dense = (file.integer(f"the number of {what} streams") for what in ("sparse", "dense"))
        if not sparse + dense:
            raise file.error("found no streams")
        sizes, names, unused = {}, set(), dict(self._renamed)
        for _ in range(sparse + dense):
            stored = decode(file.take(file.integer("the length of a name", lowest=1), "a name"))
            unused.pop(stored.lower(), None)
            name = self._new_names.get(stored.lower(), stored)
            if name.lower() in names:
                raise CntkError(f"two streams have the name {quoted(name)}; rename one.", Location(str(self.path)))
            names.add(name.lower())
            sizes[name] = file.integer(f"the size of {quoted(name)}", lowest=1)
        for section in unused.values():
            raise section.error("rename", f"'{self.path}' has no stream {quoted(section.name)} to rename.")
        return _Header(rows, blocks, sparse, sizes)

    def _read_samples(self, streams: Collection[str]) -> dict[str, Samples]:
        file = self._open(self.path, self.path_location)
        header = self._header(file)
        sizes = list(header.sizes.items())
        sparse = {name: SparseStream(name, size, self.dtype) for name, size in sizes[: header.sparse_count]}
        dense: dict[str, list[Array]] = {name: [] for name, _ in sizes[header.sparse_count :]}
        offsets = file.array(np.int64, header.block_count, "offsets").tolist()
        data_start, total = file.position, 0
        for number, offset in enumerate(offsets, 1):
            expect_offset(file, data_start, offset, f"block {number}")
            rows = file.integer("the number of rows in a block")
            total += rows
            for stream in sparse.values():
                _add_block(stream, file, rows)
            for name, parts in dense.items():
                size = header.sizes[name]
                parts.append(file.array(self.dtype, rows * size, "values").reshape(rows, size))
        file.expect_end()
        if total != header.row_count:
            raise file.error(f"the blocks end after {total} rows; expected {header.row_count}, as the header says")
        found = {self.label_name: self._first_classes(total)}
        found |= {name: stream.samples(self.path) for name, stream in sparse.items()}
        found |= {name: dense_samples(name, np.concatenate(parts), self.path) for name, parts in dense.items()}
        return {name: found[name] for name in streams}


def _add_block(stream: SparseStream, file: Cursor, rows: int) -> None:
    count = stream.add_entries(file)
    starts = file.array(np.int32, rows + 1, "the rows' starts").astype(INDEX)
    counts = np.diff(starts)
    if starts[0] != 0 or starts[-1] != count or (counts < 0).any():
        raise file.error(f"the rows' starts are out of order; expected them to rise from 0 to {count}")
    stream.counts += counts.tolist()
