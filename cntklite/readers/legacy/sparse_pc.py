"""SparsePCReader: a "parallel corpus" without a header, whose records have several sparse samples and one number."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.core.types import Array, DType
from cntklite.readers.base.samples import Samples
from cntklite.readers.batching.sequences import StoredStream
from cntklite.readers.legacy.base import LegacyReader, SparseStream, dense_samples
from cntklite.system.log import Log


class SparsePCReader(LegacyReader):
    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        self.path, self.path_location = config.path("file"), config.where("file")
        features, label = self._features_and_label()
        self._sizes, self._label = {each.name: each.integer("dim", lowest=1) for each in features}, label.name
        self._sequence_length = config.integer("microbatchSize", 1, lowest=1)
        self._most_bytes = config.integer("maxReadData", 0) or math.inf
        self._code = config.integer("verificationCode", 0, lowest=-(2**31)) % 2**32
        config.ignore("sparsenessFactor", "returnDense", "gradientCheck")  # they only choose CNTK's buffers

    def stream_names(self) -> list[str]:
        return [*self._sizes, self._label]

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        return (self._sizes.get(stream, 1),)

    def _read_samples(self, streams: Collection[str]) -> dict[str, Samples]:
        file, labels, count = self._open(self.path, self.path_location), bytearray(), 0
        features = {name: SparseStream(name, size, self.dtype) for name, size in self._sizes.items()}
        while not file.is_at_end and (file.position < self._most_bytes or count % self._sequence_length):
            count += 1
            for stream in features.values():
                stream.add_row(file)
            labels += file.take(self.dtype.itemsize, "a label")
            if self._code and (code := file.integer("the verificationCode", signed=False)) != self._code:
                raise file.error(f"row {count} ends with {code}; expected the verificationCode {self._code}")
        if not count:
            raise CntkError("found no rows of data.", Location(str(self.path)))
        if not file.is_at_end:
            self.log.warn(f"only the first {count} rows are read.", self.config.where("maxReadData"))
        found = {name: stream.samples(self.path) for name, stream in features.items()}
        found[self._label] = dense_samples(self._label, np.frombuffer(labels, self.dtype)[:, None], self.path)
        return {name: found[name] for name in streams}

    def _sequence_starts(self, streams: Mapping[str, StoredStream]) -> Array | None:
        count, length = next(iter(streams.values())).rows.shape[0], self._sequence_length
        if count % length:
            problem = f"'{self.path}' has {count} rows; expected a multiple of microbatchSize, which is {length}."
            raise self.config.error("microbatchSize", problem)
        return np.arange(0, count + 1, length) if length > 1 else None
