"""The base class of all readers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar, Literal

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, located, quoted
from cntklite.core.minibatch import Minibatch
from cntklite.core.types import Array, DType
from cntklite.readers.batching.queries import group_by_query
from cntklite.readers.batching.sequences import Batch
from cntklite.readers.batching.timeline import Epoch, Timeline
from cntklite.readers.batching.truncation import truncated
from cntklite.readers.text.threads import prefetched
from cntklite.system import progress
from cntklite.system.cores import thread_count
from cntklite.system.files import require_file
from cntklite.system.log import Log

Purpose = Literal["train", "validate", "test", "write"]

FEATURES, LABELS = "features", "labels"  # the streams that a DataIter gives by default

_MAX_THREADS = 8  # one thread joins what they parse, and cannot keep up with more


class LazyDimensions(Mapping[str, int]):
    """Gives each stream's size when asked. It may be in a file, which need not exist unless the stream is used."""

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
    """Cuts a data set into minibatches. Making one reads only its config.

    In its methods, `inputs` maps the names of a network's inputs to their sizes.
    """

    path: Path  # of the data file, or of the first of several
    path_location: Location  # where the config names it
    purpose: Purpose = "train"

    # Where a DataIter's behaviour, which is MXNet's, differs from that of the same reader in a config.
    iterator_defaults: ClassVar[Mapping[str, object]] = {}
    iterator_drops_last_batch = False

    def __init__(self, config: Section, dtype: DType, log: Log) -> None:
        self.config, self.dtype, self.log = config, dtype, log
        self.seed = _configured_seed(config)
        self.truncation_length = self._configured_truncation()
        config.ignore("verbosity", "precision", "nbruttsineachrecurrentiter")
        self.trace_level = config.integer("traceLevel", 0, lowest=-(2**31))
        self.prefetches = config.boolean("prefetch", False)
        self.parallel_sequences = 1
        threads = config.integer("numCPUThreads", 0, lowest=-(2**31))
        self.threads = min(thread_count(threads), _MAX_THREADS)
        self._corpus: Timeline | None = None
        self._query_ids: set[tuple[str, int]] = set()

    def _configured_truncation(self) -> int:
        """Returns the steps of a truncated minibatch, or 0 for whole sequences."""
        is_truncated, steps = self.config.boolean("truncated", False), self.config.integer("truncationLength", 0)
        if is_truncated and not steps:
            problem = "truncated=true needs a truncationLength; whole sequences are read."
            self.log.warn(problem, self.config.where("truncated"))
        return steps if is_truncated else 0

    def truncated_slots(self) -> list[int]:
        """Returns, by epoch, how many times `minibatchSize` a minibatch holds, where that option counts only steps."""
        return [1]

    @property
    @abstractmethod
    def dimensions(self) -> Mapping[str, int]:
        """The number of values in a sample of each stream.

        Do not store a LazyDimensions: that makes a cycle, which keeps a dropped reader's data alive.
        """

    @abstractmethod
    def _read(self, streams: Collection[str]) -> Timeline:
        """Reads the data, and returns a corpus with at least these streams."""

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        """Returns the shape of one of a stream's samples, in NumPy's order."""
        return (self.dimensions[stream],)

    def source_files(self) -> list[Path]:
        """Returns the files that the reader reads, which need not exist."""
        return [self.path]

    def named_files(self) -> list[Path]:
        """Returns the files that the source files name, such as the images in a map file. It reads those first."""
        return []

    def output_files(self) -> list[Path]:
        """Returns the files that the reader may replace, such as a cache."""
        return []

    def model_records(self) -> Mapping[str, object]:
        """Returns what a model that is trained on this data must keep, as named JSON values."""
        return {}

    def use_model_records(self, records: Mapping[str, object]) -> None:  # noqa: B027 (most readers need none)
        """Takes the records of the model that the reader is about to serve."""

    def forbid_skipping(self) -> None:  # noqa: B027 (most readers skip nothing)
        """Makes an error of each row that `maxErrors` would skip. Call it before anything is read."""

    def keep_queries_together(self, ids: Iterable[tuple[str, int]]) -> None:
        """From now on, neither shuffling nor a minibatch parts adjacent rows with the same query id.

        `ids` has the name of each input that holds such ids, and the place of the id in its sample.
        """
        if (query_ids := set(ids)) != self._query_ids:
            self._query_ids, self._corpus = query_ids, None

    def require_files(self) -> None:
        require_file(self.path, "data file", self.path_location)

    def prepare(self, streams: Collection[str] | None = None) -> None:
        """Reads or writes whatever `dimensions` waits for, to read these streams or all."""
        self.require_files()

    def label_mapping(self, stream: str) -> list[str]:
        """Returns the name of each of a stream's classes."""
        raise self._no_labels(stream)

    def set_label_mapping(self, stream: str, labels: list[str]) -> None:
        raise self._no_labels(stream)

    def _no_labels(self, stream: str) -> CntkError:
        return CntkError(f"the stream {quoted(stream)} has no label mapping.", self.config.location)

    def note_empty_row(self, location: Location) -> None:
        """Takes note of a row of empty cells between the data, which may be skipped unless it needs a prediction."""
        if self.purpose == "write":
            raise CntkError(
                "the row has no values, and skipping it would put later predictions beside the wrong rows. "
                "Fill it in, or delete it.",
                location,
            )

    def minibatch_size(self, asked: int) -> int:
        return asked

    def streams_for(self, inputs: Mapping[str, int]) -> dict[str, str]:
        """Returns the name of the stream that feeds each input."""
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
            query_ids = self._query_streams()
            if self._corpus is None or not wanted.issubset(self._corpus.stream_names()):
                self._corpus = None  # or both would be in memory at once
                corpus = self._read(wanted | {stream for stream, _ in query_ids})
                if query_ids:
                    self._group_by_query(corpus, query_ids)
                self._corpus = corpus
        return self._corpus

    def _query_streams(self) -> list[tuple[str, int]]:
        by_name = {name.lower(): name for name in self.dimensions} if self._query_ids else {}
        return [(by_name[name.lower()], place) for name, place in sorted(self._query_ids) if name.lower() in by_name]

    def _group_by_query(self, corpus: Timeline, ids: list[tuple[str, int]]) -> None:
        if self.truncation_length and corpus.has_sequences:
            raise self.config.error("truncated", "truncated=true would cut queries apart; expected truncated=false.")
        with located(Location(str(self.path))):
            corpus.groups = group_by_query(corpus, ids)

    def batches(
        self,
        inputs: Mapping[str, int],
        size: int,
        epoch: int = 0,
        epoch_size: int = 0,
        subset: tuple[int, int] = (0, 1),
    ) -> Iterator[Batch]:
        """Yields an epoch's minibatches. The `subset` (k, n) is the kth of n even shares of each."""
        corpus, streams = self.load(inputs), self.streams_for(inputs)
        cut = Epoch(epoch, epoch_size or corpus.sample_count, self.minibatch_size(size), subset)
        batches = self._epoch_batches(corpus, set(streams.values()), cut)
        for found, numbers, keys in prefetched(batches) if self.prefetches else batches:
            yield Batch(found and {name: found[stream] for name, stream in streams.items()}, numbers, keys)

    def _epoch_batches(self, corpus: Timeline, streams: Collection[str], epoch: Epoch) -> Iterator[Batch]:
        selections = corpus.selections(epoch.minibatch_size, epoch.number, epoch.samples)
        batches = corpus.epoch_batches(selections, streams, epoch)
        if self.truncation_length and corpus.has_sequences:
            slots = epoch.own_slots(epoch.minibatch_size // self.truncation_length)
            batches = truncated(batches, slots, self.truncation_length)
        return batches

    def minibatches(
        self, inputs: Mapping[str, int], size: int, epoch: int = 0, epoch_size: int = 0
    ) -> Iterator[tuple[Minibatch, Array]]:
        """Yields each minibatch of an epoch, with the numbers of its sequences in the corpus."""
        for batch in self.batches(inputs, size, epoch, epoch_size):
            yield batch.streams, batch.numbers


def _configured_seed(config: Section) -> int:
    """Returns the seed of the shuffling: CNTK's `randomizationSeed`, or `randomSeed`. The reader's own comes first."""
    keys = ("randomizationSeed", "randomSeed")
    given = [key for key in keys if config.has_own(key)] or [key for key in keys if config.has(key)]
    seeds = {config.integer(key) for key in given}
    if len(seeds) > 1:
        raise config.error(given[1], "randomizationSeed and randomSeed differ; expected only one of them.")
    return seeds.pop() if seeds else 0
