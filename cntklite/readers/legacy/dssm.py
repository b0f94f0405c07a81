"""DSSMReader: a file of sparse queries, and one of the documents that belong to them."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.types import DType
from cntklite.readers.base.samples import Samples
from cntklite.readers.legacy.base import PairReader, SparseStream, expect_offset
from cntklite.system.files import require_file
from cntklite.system.log import Log


class DSSMReader(PairReader):
    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        features, label = self._features_and_label()
        self._files = {each.name: (each.path("file"), each.where("file")) for each in features}
        self._sizes = {each.name: each.integer("dim", lowest=1) for each in features}
        self.path, self.path_location = self._files[features[0].name]
        self.label_name = label.name

    def source_files(self) -> list[Path]:
        return [path for path, _ in self._files.values()]

    def require_files(self) -> None:
        for path, named_at in self._files.values():
            require_file(path, "data file", named_at)

    def stream_names(self) -> list[str]:
        return [*self._sizes, self.label_name]

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        return (self._sizes.get(stream, self._class_count),)

    def _read_samples(self, streams: Collection[str]) -> dict[str, Samples]:
        names = [name for name in streams if name in self._sizes] or list(self._sizes)
        found = {name: self._read_file(name) for name in names}
        return found | {self.label_name: self._first_classes(found[names[0]].rows.shape[0])}

    def _read_file(self, name: str) -> Samples:
        file, stream = self._open(*self._files[name]), SparseStream(name, self._sizes[name], self.dtype)
        row_count = file.integer("the number of rows", 8, lowest=1)
        file.take(12, "the header")  # the numbers of columns and of entries, which CNTK does not use either
        offsets = file.array(np.int64, row_count, "offsets").tolist()
        data_start = file.position
        for number, offset in enumerate(offsets, 1):
            expect_offset(file, data_start, offset, f"row {number}")
            stream.add_row(file)
        file.expect_end()
        return stream.samples(file.path)
