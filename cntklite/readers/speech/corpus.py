"""Utterances as a timeline, whose items are either single frames or whole utterances."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import MBLayout, ranges, starts_of
from cntklite.core.minibatch import Minibatch, Stream
from cntklite.core.types import INDEX, Array
from cntklite.readers.batching.run_index import RunIndex
from cntklite.readers.batching.sequences import Batch, Sequences, StoredStream
from cntklite.readers.batching.shuffling import BlockRandomizer
from cntklite.readers.batching.timeline import Epoch, Timeline
from cntklite.readers.speech.sources import Frames, Paging

CHUNK_FRAMES = 90_000  # 15 minutes. The shuffled order depends on it.

_SPARE_CHUNKS = 3  # beyond a window, for utterances that are still in their slots when it moves on


class Shuffling(NamedTuple):
    window: int = 0  # 0 keeps the file's order
    in_samples: bool = True
    seed: int = 0


def _chunk_starts(frame_starts: Array) -> Array:
    """Returns the first utterance of each chunk, which closes once it has more than CHUNK_FRAMES, and their number."""
    count, starts = len(frame_starts) - 1, [0]
    while starts[-1] < count:
        starts.append(min(int(frame_starts.searchsorted(frame_starts[starts[-1]] + CHUNK_FRAMES, "right")), count))
    return np.array(starts, INDEX)


class SpeechCorpus(Timeline):
    """Orders utterances or their frames as CNTK does. Its reader fills in `streams`, with the help of `paging`."""

    crosses_sweeps = drops_partial = False

    def __init__(self, keys: Array, frames: Array, sizes: Array, shuffling: Shuffling, *, is_frame_mode: bool) -> None:
        """`frames` has the length of each utterance, and `sizes` how many samples it counts for."""
        super().__init__()
        self.keys, self.lengths, self._sizes, self._shuffling = keys, frames, sizes, shuffling
        self.streams: dict[str, Frames] = {}
        frame_starts = starts_of(frames)
        chunk_starts = _chunk_starts(frame_starts)
        self.has_sequences, self.sample_count = not is_frame_mode, int(sizes.sum())
        self._frame_index = RunIndex(frame_starts) if is_frame_mode else None
        self._item_starts = frame_starts[chunk_starts] if is_frame_mode else chunk_starts
        self.sequence_count = int(self._item_starts[-1])
        samples = np.add.reduceat(sizes, chunk_starts[:-1])
        self._randomizer = BlockRandomizer(self._item_starts, samples, shuffling.window, shuffling.in_samples)
        self.paging = Paging(chunk_starts, self._randomizer.most_chunks() + _SPARE_CHUNKS)

    def stream_names(self) -> Collection[str]:
        return self.streams.keys()

    def sequence_lengths(self) -> Array:
        return self._sizes if self.has_sequences else np.broadcast_to(INDEX.type(1), self.sequence_count)

    def take(self, numbers: Array) -> Sequences:
        if self._frame_index:
            utterances, steps = self._frame_index.locate(numbers)
            stored = {name: StoredStream(frames.rows(utterances, steps)) for name, frames in self.streams.items()}
            return Sequences(stored, np.ones_like(numbers), self.keys[utterances])
        stored = {}
        for name, frames in self.streams.items():
            lengths = (self.lengths if frames.lengths is None else frames.lengths)[numbers]
            rows = frames.rows(numbers.repeat(lengths), ranges(np.zeros_like(lengths), lengths))
            stored[name] = StoredStream(rows, starts_of(lengths))
        return Sequences(stored, self._sizes[numbers], self.keys[numbers])

    def batches(self, selections: Iterator[Array], streams: Collection[str]) -> Iterator[Batch]:
        for numbers in selections:
            if not len(numbers):
                yield Batch({}, numbers, numbers)
            elif self._frame_index:
                located, layout = self._frame_index.locate(numbers), MBLayout.of_samples(len(numbers))
                found = {name: Stream(self.streams[name].rows(*located), layout) for name in streams}
                yield Batch(found, numbers, self.keys.take(located[0]))
            else:
                yield self.placed(numbers, MBLayout(self.lengths[numbers]), streams)

    def placed(self, utterances: Array, layout: MBLayout, streams: Collection[str]) -> Batch:
        """Returns a batch whose sequences are these utterances, or the pieces of them that a truncated layout has."""
        found: Minibatch = {}
        for name in streams:
            frames = self.streams[name]
            own = layout if frames.lengths is None else MBLayout(frames.lengths[utterances])
            steps = own.step_of_frame
            if own.window:
                steps = steps + own.window.steps_before[own.sequence_of_frame]
            found[name] = Stream(frames.rows(utterances[own.sequence_of_frame], steps), own)
        return Batch(found, utterances, self.keys[utterances])

    def own_selections(self, epoch: Epoch, min_items: int = 1) -> Iterator[Array]:
        """Yields this rank's part of each minibatch that has at least `min_items`.

        As in CNTK, the shuffled chunks are dealt out in turn, so that a rank reads and holds only its own. Where that
        would leave a rank without any, each takes an even share of every minibatch.
        """
        (rank, ranks), chunk_count = epoch.subset, len(self._item_starts) - 1
        if ranks == 1 or ranks > chunk_count or self.groups or not self._is_shuffled():
            for numbers in self.selections(epoch.minibatch_size, epoch.number, epoch.samples):
                if len(numbers) >= min_items:
                    yield numbers[self.share(numbers, epoch)]
            return
        start, end, total = epoch.number * epoch.samples, (epoch.number + 1) * epoch.samples, self.sample_count
        for sweep in range(start // total, (end - 1) // total + 1):
            is_own = np.zeros(chunk_count, bool)
            is_own[self._randomizer.chunk_order(self._shuffling.seed + sweep)[rank::ranks]] = True
            for numbers in self._pick(epoch.minibatch_size, max(start, sweep * total), min(end, (sweep + 1) * total)):
                if len(numbers) >= min_items:
                    yield numbers[is_own[self._item_starts[1:].searchsorted(numbers, "right")]]

    def _order(self, sweep: int) -> Iterator[tuple[Array, Array]]:
        orders: Iterator[Array] = (np.arange(*bounds) for bounds in pairwise(self._item_starts.tolist()))
        if self._is_shuffled():
            orders = self._randomizer.order(self._shuffling.seed + sweep)
        lengths = self.sequence_lengths()  # a bookmark keeps the generator, so it must not refer to self
        return ((order, lengths[order]) for order in orders)

    def _is_shuffled(self) -> bool:
        return self._shuffling.window > 0
