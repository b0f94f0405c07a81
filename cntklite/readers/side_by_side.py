"""The `readers` form: several readers whose sequences are joined by their places in the files."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import Array, DType
from cntklite.readers.base.reader import LazyDimensions, Reader
from cntklite.readers.batching.chunks import StreamedCorpus
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.batching.sequences import Batch, Sequences
from cntklite.readers.batching.timeline import Epoch, Timeline
from cntklite.readers.registry import configured_reader
from cntklite.system.log import Log


class _JoinedCorpus(Timeline):
    """Asks each part for the same sequences, in the first part's order."""

    def __init__(self, parts: Sequence[Timeline]) -> None:
        super().__init__()
        self._first = parts[0]
        # Reading a file's chunks in another file's order would parse each of them over and over.
        self._parts = [
            self._first,
            *(_in_memory(part) if isinstance(part, StreamedCorpus) else part for part in parts[1:]),
        ]
        self._lengths: Array = np.max([part.sequence_lengths() for part in self._parts], axis=0)
        self.sample_count, self.sequence_count = int(self._lengths.sum()), len(self._lengths)
        self.has_sequences = any(part.has_sequences for part in self._parts)
        self.crosses_sweeps, self.drops_partial = self._first.crosses_sweeps, self._first.drops_partial

    def stream_names(self) -> Collection[str]:
        return [name for part in self._parts for name in part.stream_names()]

    def take(self, numbers: Array) -> Sequences:
        taken = [part.take(numbers) for part in self._parts]
        streams = {name: stream for each in taken for name, stream in each.streams.items()}
        return Sequences(streams, self._lengths[numbers], taken[0].keys)

    def batches(self, selections: Iterator[Array], streams: Collection[str]) -> Iterator[Batch]:
        return self.epoch_batches(selections, streams, Epoch(0, self.sample_count, self.sample_count))

    def epoch_batches(self, selections: Iterator[Array], streams: Collection[str], epoch: Epoch) -> Iterator[Batch]:
        sources = []
        for part, own in zip(self._parts, _copies(selections, len(self._parts)), strict=True):
            part.groups = self.groups  # so that all cut a rank's share alike
            wanted = [name for name in part.stream_names() if name in streams]
            sources.append(part.epoch_batches(own, wanted, epoch._replace(may_skip=False)))
        for batches in zip(*sources, strict=True):
            yield batches[0]._replace(
                streams={name: stream for each in batches for name, stream in each.streams.items()}
            )

    def sequence_lengths(self) -> Array:
        return self._lengths

    def _order(self, sweep: int) -> Iterable[tuple[Array, Array]]:
        lengths = self._lengths  # a bookmark keeps the generator, so it must not refer to self
        return ((order, lengths[order]) for order, _ in self._first._order(sweep))

    def _is_shuffled(self) -> bool:
        return self._first._is_shuffled()


def _copies(selections: Iterator[Array], count: int) -> list[Iterator[Array]]:
    """Splits an iterator as `tee` does, but for several threads: images are decoded ahead on one of their own."""
    lock = threading.Lock()

    def advance(branch: Iterator[Array]) -> Iterator[Array]:
        while True:
            with lock:
                numbers = next(branch, None)
            if numbers is None:
                return
            yield numbers

    return [advance(branch) for branch in tee(selections, count)]


def _in_memory(corpus: Timeline) -> Corpus:
    return Corpus(*corpus.take(np.arange(corpus.sequence_count)), shuffle=None)


class SideBySideReader(Reader):
    """Serves the data in the order of the first reader that is needed."""

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log)
        self._readers: list[Reader] = []
        for name in config.texts("readers"):
            section = config.section(name)
            reader_class = configured_reader(section)
            if reader_class.__name__ == "TableReader":  # it holds rows out, and a model keeps only one table's columns
                raise section.unsupported("readerType", "TableReader as one of several readers")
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

    def named_files(self) -> list[Path]:
        return [path for reader in self._readers for path in reader.named_files()]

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

    def _read(self, streams: Collection[str]) -> Timeline:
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
        return _JoinedCorpus([corpus for _, corpus in loaded])
