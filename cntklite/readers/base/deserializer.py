"""One of the files whose streams a reader joins."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import Location
from cntklite.core.layout import starts_of
from cntklite.core.types import INDEX, Array
from cntklite.readers.batching.chunks import Chunks
from cntklite.readers.batching.sequences import Sequences
from cntklite.readers.batching.timeline import Timeline
from cntklite.system.files import require_file

DEFAULT_CHUNK_BYTES = 32 << 20

InMemorySequences = tuple[Sequences, Array]  # with the first sequence of each chunk, and then their number


class InputFiles:
    """The files of one of the parts that a reader joins. Its methods answer for the Reader's of the same names."""

    path: Path
    path_location: Location
    may_skip = True  # whether `maxErrors` is obeyed

    def source_files(self) -> list[Path]:
        return [self.path]

    def named_files(self) -> list[Path]:
        return []

    def require_files(self) -> None:
        require_file(self.path, "data file", self.path_location)


class Deserializer(InputFiles, ABC):
    """Reads the streams of one file for a BlockReader. Making one reads only its config.

    A class in the registry is made with `(config, reader, is_first=...)`.
    """

    stream_names: list[str]
    sizing_stream = ""  # whose samples alone count, if any
    has_ids = False  # whether the file gives its sequences ids, in place of their numbers. `open` sets it.
    empty_row: Location | None = None  # the first row of empty cells between its data. `open` sets it.
    has_chunk_per_sample = False
    window_counts_chunks = False  # whether the default randomization window does, rather than samples

    def __init__(self, config: Section) -> None:
        self.config = config
        self.path, self.path_location = config.path("file"), config.where("file")
        self.max_errors = config.integer("maxErrors", 0)
        config.ignore("cacheIndex", "multiThreadedDeserialization", "numChunksToCache", "traceLevel")

    @abstractmethod
    def sample_shape(self, stream: str) -> tuple[int, ...]:
        """Returns the shape of one of a stream's samples, in NumPy's order."""

    @abstractmethod
    def open(self, streams: Collection[str], *, is_shuffled: bool) -> InMemorySequences | Chunks:
        """Opens the file and returns its sequences, with only the requested streams."""

    def finished(self, corpus: Timeline, streams: Collection[str]) -> Timeline:
        """Adds any work that is left until a minibatch is due, to the corpus that has what `open` last gave."""
        return corpus


def chunk_starts(sizes: Array, chunk_bytes: int) -> Array:
    """Returns the first sequence of each chunk, which takes as many as fit and at least one, and then their number."""
    offsets, starts = starts_of(sizes), [0]
    while starts[-1] < len(sizes):
        fitting = int(offsets.searchsorted(offsets[starts[-1]] + min(chunk_bytes, offsets[-1]), "right")) - 1
        starts.append(max(fitting, starts[-1] + 1))
    return np.array(starts, INDEX)
