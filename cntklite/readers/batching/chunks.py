"""A data file that is too large to hold, of which only the chunks in the randomization window are in memory."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise

import numpy as np

from cntklite.core.layout import starts_of
from cntklite.core.types import INDEX, Array
from cntklite.readers.batching.corpus import sharing_starts
from cntklite.readers.batching.sequences import Batch, Sequences
from cntklite.readers.batching.timeline import Timeline

MAX_HELD_BYTES = 256 << 20
MAX_HELD_LINES = 4_000_000  # each takes tens of bytes, however short it is
CHUNK_BYTES, CHUNK_ROWS = 16 << 20, 1 << 18  # where the config has no say


def is_large(size: int, lines: int) -> bool:
    return size > MAX_HELD_BYTES or lines > MAX_HELD_LINES


def compact(lengths: Array) -> Array:
    """Returns the same lengths in little memory, or in none where all are 1."""
    longest = lengths.max()
    return np.broadcast_to(np.uint8(1), len(lengths)) if longest == 1 else lengths.astype(np.min_scalar_type(longest))


class Chunks:
    """Loads chunks when they are needed, and keeps the `capacity` that were used last. No chunk is empty."""

    def __init__(self, lengths: list[Array], load: Callable[[int], Sequences], *, has_sequences: bool) -> None:
        self.lengths, self.load, self.has_sequences = lengths, load, has_sequences
        self.starts = starts_of(np.array([len(chunk) for chunk in lengths], INDEX))
        self.sample_counts = np.array([chunk.sum(dtype=INDEX) for chunk in lengths], INDEX)
        self.capacity = 2
        self._held: dict[int, Sequences] = {}
        self._lock = threading.Lock()  # a prefetching thread may still be at work when the next epoch starts

    @staticmethod
    def of_samples(counts: Iterable[int], load: Callable[[int], Sequences]) -> "Chunks":
        return Chunks([np.broadcast_to(np.uint8(1), count) for count in counts], load, has_sequences=False)

    def _get(self, chunk: int) -> Sequences:
        with self._lock:
            if chunk not in self._held and len(self._held) >= self.capacity:
                del self._held[next(iter(self._held))]
            self._held[chunk] = self._held.pop(chunk) if chunk in self._held else self.load(chunk)
            return self._held[chunk]

    def _by_chunk(self, numbers: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yields each chunk that has some of these sequences, their places among `numbers`, and their places in it."""
        chunks = self.starts.searchsorted(numbers, "right") - 1
        by_chunk = np.argsort(chunks.astype(np.min_scalar_type(len(self.starts))), kind="stable")  # a radix sort
        for places in np.split(by_chunk, np.flatnonzero(np.diff(chunks[by_chunk])) + 1):
            chunk = int(chunks[places[0]])
            yield chunk, places, numbers[places] - self.starts[chunk]

    def lengths_of(self, numbers: Array) -> Array:
        lengths = np.ones(len(numbers), INDEX)
        if self.has_sequences:
            for chunk, places, own_places in self._by_chunk(numbers):
                lengths[places] = self.lengths[chunk][own_places]
        return lengths

    def take(self, numbers: Array) -> Sequences:
        # Those that are held go first, or loading another could push them out.
        groups = sorted(self._by_chunk(numbers), key=lambda group: group[0] not in self._held)
        parts = [self._get(chunk).take(own_places) for chunk, _, own_places in groups]
        if len(parts) == 1:
            return parts[0]
        order = np.empty(len(numbers), INDEX)
        order[np.concatenate([places for _, places, _ in groups])] = np.arange(len(numbers))
        return Sequences.joined(parts).take(order)


class StreamedCorpus(Timeline):
    """A corpus that is loaded chunk by chunk.

    `shuffle` gives a sweep's order in parts. `window` is the most chunks from which it draws at one time.
    """

    def __init__(
        self,
        chunks: Chunks,
        streams: Collection[str],
        shuffle: Callable[[int], Iterable[Array]] | None,
        window: int,
        *,
        crosses_sweeps: bool = True,
        drops_partial: bool = False,
    ) -> None:
        super().__init__()
        self._chunks, self._streams, self._shuffle = chunks, streams, shuffle
        self.crosses_sweeps, self.drops_partial = crosses_sweeps, drops_partial
        self.sample_count, self.sequence_count = int(chunks.sample_counts.sum()), int(chunks.starts[-1])
        self.has_sequences = chunks.has_sequences
        chunks.capacity = window + 1
        # Gathering visits every chunk of the window, so it is done for many minibatches at once.
        self._gathered_at_once = self.sequence_count / len(chunks.lengths) * max(1 / 8, window / 64)

    def stream_names(self) -> Collection[str]:
        return self._streams

    def take(self, numbers: Array) -> Sequences:
        return self._chunks.take(numbers)

    def sequence_lengths(self) -> Array:
        return np.concatenate(self._chunks.lengths)

    def batches(self, selections: Iterator[Array], streams: Collection[str]) -> Iterator[Batch]:
        group, count = [], 0
        for numbers in selections:
            group.append(numbers)
            count += len(numbers)
            if count >= self._gathered_at_once:
                yield from self._gather(group, streams)
                group, count = [], 0
        if group:
            yield from self._gather(group, streams)

    def _gather(self, group: list[Array], streams: Collection[str]) -> Iterator[Batch]:
        every = np.concatenate(group)
        sequences = sharing_starts(self.take(every)) if len(every) else Sequences({}, every, every)
        bounds = starts_of(np.array([len(numbers) for numbers in group])).tolist()
        for numbers, (start, stop) in zip(group, pairwise(bounds), strict=True):
            yield sequences.batch(slice(start, stop), numbers, streams)

    def _order(self, sweep: int) -> Iterator[tuple[Array, Array]]:
        in_file_order = (np.arange(*bounds) for bounds in pairwise(self._chunks.starts.tolist()))
        orders = self._shuffle(sweep) if self._shuffle else in_file_order
        lengths_of = self._chunks.lengths_of  # a bookmark keeps the generator, so it must not refer to self
        return ((order, lengths_of(order)) for order in orders)

    def _is_shuffled(self) -> bool:
        return self._shuffle is not None
