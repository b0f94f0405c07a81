"""The `readers` form: several readers whose sequences are joined by their places in the files."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import Array, DType
from cntklite.readers.base.reader import LazyDimensions, Reader
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.registry import configured_reader
from cntklite.system.log import Log

# The others make their samples as they go, or cut minibatches in a way of their own.
_JOINABLE = ("UCIFastReader", "CNTKTextFormatReader", "CNTKBinaryReader", "LibSVMBinaryReader", "SparsePCReader")


class SideBySideReader(Reader):
    """Holds all the data in memory, and serves it in the order of the first reader that is needed."""

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log)
        self._readers: list[Reader] = []
        for name in config.texts("readers"):
            section = config.section(name)
            reader_class = configured_reader(section)
            if reader_class.__name__ not in _JOINABLE:
                raise section.unsupported("readerType", f"{reader_class.__name__} as one of several readers")
            section.ignore("randomize")
            self._readers.append(reader_class(section, dtype, log, in_file_order=in_file_order))
            self._readers[-1].forbid_skipping()  # which would put the later rows beside the wrong ones
        if not self._readers:
            raise config.error("readers", "readers is empty; expected the names of sections, such as first:second.")
        self.path, self.path_location = self._readers[0].path, self._readers[0].path_location

    def _owners(self) -> dict[str, Reader]:
        owners: dict[str, Reader] = {}
        for reader in self._readers:
            for stream in reader.dimensions:
                if stream.lower() in map(str.lower, owners):
                    raise self.config.error("readers", f"two of the readers have the stream {quoted(stream)}.")
                owners[stream] = reader
        return owners

    @property
    def dimensions(self) -> LazyDimensions:
        return LazyDimensions(self._owners, self.sample_shape)

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        return self._owners()[stream].sample_shape(stream)

    def source_files(self) -> list[Path]:
        return [path for reader in self._readers for path in reader.source_files()]

    def output_files(self) -> list[Path]:
        return [path for reader in self._readers for path in reader.output_files()]

    def require_files(self) -> None:
        for reader in self._readers:
            reader.require_files()

    def prepare(self, streams: Collection[str] | None = None) -> None:
        for reader in self._readers:
            reader.purpose = self.purpose
            reader.prepare(streams)

    def label_mapping(self, stream: str) -> list[str]:
        return self._owners()[stream].label_mapping(stream)

    def set_label_mapping(self, stream: str, labels: list[str]) -> None:
        self._owners()[stream].set_label_mapping(stream, labels)
        self._corpus = None

    def _read(self, streams: Collection[str]) -> Corpus:
        wanted = {
            reader: {name: reader.dimensions[name] for name in reader.dimensions if name in streams}
            for reader in self._readers
        }
        loaded = [(reader.path, reader.load(sizes)) for reader, sizes in wanted.items() if sizes]
        first_path, first = loaded[0]
        for path, corpus in loaded:
            if corpus.sequence_count != first.sequence_count:
                problem = (
                    f"found {corpus.sequence_count} sequences; expected {first.sequence_count}, as in '{first_path}'."
                )
                raise CntkError(problem, Location(str(path)))
        parts = [corpus.take(np.arange(first.sequence_count)) for _, corpus in loaded]

        def order(sweep: int) -> Array:
            return next(first.selections(first.sample_count, sweep, 0))

        joined = {name: stream for part in parts for name, stream in part.streams.items()}
        lengths = np.max([part.lengths for part in parts], axis=0)
        return Corpus(joined, lengths, parts[0].keys, order, first.crosses_sweeps, first.drops_partial)
