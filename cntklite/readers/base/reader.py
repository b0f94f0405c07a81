"""What every reader does."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.minibatch import Minibatch
from cntklite.core.types import Array, DType
from cntklite.readers.batching.sequences import Batch
from cntklite.readers.batching.timeline import Epoch, Timeline
from cntklite.readers.batching.truncation import truncated
from cntklite.readers.text.threads import prefetched
from cntklite.system import progress
from cntklite.system.cores import thread_count
from cntklite.system.files import require_file
from cntklite.system.log import Log

_MAX_THREADS = 8  # one thread joins what they parse, and cannot keep up with more


class LazyDimensions(Mapping[str, int]):
    """A stream's size may be in its file, which need not exist unless the stream is used."""

    def __init__(self, names: Callable[[], Collection[str]], shape: Callable[[str], tuple[int, ...]]) -> None:
        self._names, self._shape = names, shape

    def __getitem__(self, stream: str) -> int:
        if stream not in self._names():
            raise KeyError(stream)
        return math.prod(self._shape(stream))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())


class Reader(ABC):
    """Making one reads only its config. `inputs` maps the names of a network's inputs to their sizes."""

    path: Path
    path_location: Location

    def __init__(self, config: Section, dtype: DType, log: Log) -> None:
        self.config, self.dtype, self.log = config, dtype, log
        self.seed = config.integer("randomSeed", 0)
        is_truncated, steps = config.boolean("truncated", False), config.integer("truncationLength", 0)
        self.truncation_length = steps if is_truncated else 0
        if is_truncated and not steps:
            log.warn("truncated=true needs a truncationLength; whole sequences are read.", config.where("truncated"))
        config.ignore("verbosity", "precision", "nbruttsineachrecurrentiter")
        self.trace_level = config.integer("traceLevel", 0, lowest=-(2**31))
        self.prefetches = config.boolean("prefetch", False)
        self.parallel_sequences = 1
        threads = config.integer("numCPUThreads", 0, lowest=-(2**31))
        self.threads = min(thread_count(threads), _MAX_THREADS)
        self._corpus: Timeline | None = None

    @property
    @abstractmethod
    def dimensions(self) -> Mapping[str, int]:
        """Of each stream. Storing a LazyDimensions would make a cycle, which keeps a dropped reader's data alive."""

    @abstractmethod
    def _read(self, streams: Collection[str]) -> Timeline:
        """A corpus with at least these streams."""

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        """In NumPy's order."""
        return (self.dimensions[stream],)

    def require_files(self) -> None:
        require_file(self.path, "data file", self.path_location)

    def prepare(self, streams: Collection[str] | None = None) -> None:
        """Reads or writes whatever `dimensions` waits for, to read these streams or all."""
        self.require_files()

    def label_mapping(self, stream: str) -> list[str]:
        """The name of each class."""
        raise self._no_labels(stream)

    def set_label_mapping(self, stream: str, labels: list[str]) -> None:
        raise self._no_labels(stream)

    def _no_labels(self, stream: str) -> CntkError:
        return CntkError(f"the stream {quoted(stream)} has no label mapping.", self.config.location)

    def minibatch_size(self, asked: int) -> int:
        return asked

    def streams_for(self, inputs: Mapping[str, int]) -> dict[str, str]:
        """The stream that feeds each input."""
        by_name = {name.lower(): name for name in self.dimensions}
        for name, size in inputs.items():
            if name.lower() not in by_name:
                offered = ", ".join(self.dimensions) or "none"
                raise CntkError(
                    f"nothing feeds the input '{name}'; the reader's streams are: {offered}.", self.config.location
                )
            found = self.dimensions[by_name[name.lower()]]
            if found != size:
                problem = f"the reader gives {found} numbers for each sample of '{name}'; the network expects {size}."
                raise CntkError(problem, self.config.where(name))
        return {name: by_name[name.lower()] for name in inputs}

    def load(self, inputs: Mapping[str, int]) -> Timeline:
        """Parses the file, unless it has been parsed for these inputs."""
        if not inputs:
            raise CntkError("nothing that is asked for depends on an Input, so there is no data to read.")
        with progress.task(f"Reading {self.path.name}", "B"):
            self.prepare(inputs)
            wanted = set(self.streams_for(inputs).values())
            if self._corpus is None or not wanted.issubset(self._corpus.stream_names()):
                self._corpus = None  # or both would be in memory at once
                self._corpus = self._read(wanted)
        return self._corpus

    def batches(
        self,
        inputs: Mapping[str, int],
        size: int,
        epoch: int = 0,
        epoch_size: int = 0,
        subset: tuple[int, int] = (0, 1),
    ) -> Iterator[Batch]:
        """Each minibatch of an epoch. The `subset` (k, n) is the kth of n even shares of each one's sequences."""
        corpus, streams = self.load(inputs), self.streams_for(inputs)
        cut = Epoch(epoch, epoch_size or corpus.sample_count, self.minibatch_size(size), subset)
        selections = corpus.selections(cut.minibatch_size, epoch, epoch_size)
        batches = corpus.epoch_batches(selections, set(streams.values()), cut)
        share, shares = subset
        if self.truncation_length and corpus.has_sequences:
            slots = len(range(share, max(shares, size // self.truncation_length), shares))
            batches = truncated(batches, slots, self.truncation_length)
        for found, numbers, keys in prefetched(batches) if self.prefetches else batches:
            yield Batch(found and {name: found[stream] for name, stream in streams.items()}, numbers, keys)

    def minibatches(
        self, inputs: Mapping[str, int], size: int, epoch: int = 0, epoch_size: int = 0
    ) -> Iterator[tuple[Minibatch, Array]]:
        """Each minibatch of an epoch, with the numbers of its sequences in the corpus."""
        for batch in self.batches(inputs, size, epoch, epoch_size):
            yield batch.streams, batch.numbers
