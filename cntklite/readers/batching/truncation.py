"""Truncated backpropagation through time: sequences follow each other in slots, and minibatches cut across them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import SparseRows, Stream, joined_rows
from cntklite.core.types import Array
from cntklite.readers.batching.sequences import Batch

# Slots that the data never reaches count towards momentum, as in CNTK. Each also takes memory for its state.
_MAX_IDLE_SLOTS = 4096


@dataclass
class _Sequence:
    rows: dict[str, Array | SparseRows]
    length: int
    number: int
    key: int | str
    done: int = 0  # steps that earlier minibatches took


def truncated(batches: Iterator[Batch], slots: int, steps: int) -> Iterator[Batch]:
    """Cuts sequences into windows. As in CNTK, each slot in turn takes sequences until it has more than `steps`."""
    sequences = _one_by_one(batches)
    queues: list[deque[_Sequence]] = []
    while True:
        pieces: list[tuple[_Sequence, slice]] = []
        places = []
        for slot in range(slots):
            if slot == len(queues):
                queues.append(deque())
            queue, step = queues[slot], 0
            waiting = sum(sequence.length - sequence.done for sequence in queue)
            while waiting <= steps and (following := next(sequences, None)):
                queue.append(following)
                waiting += following.length
            if not queue and slot + 1 == len(queues):
                break  # the data ended before the slots did
            while queue and step < steps:
                sequence = queue[0]
                count = min(sequence.length - sequence.done, steps - step)
                pieces.append((sequence, slice(sequence.done, sequence.done + count)))
                places.append((slot, step - sequence.done, step - sequence.done + sequence.length))
                sequence.done += count
                step += count
                if sequence.done == sequence.length:
                    queue.popleft()
        if not pieces:
            return
        yield _batch(pieces, MBLayout.of_window(max(len(queues), min(slots, _MAX_IDLE_SLOTS)), steps, places))


def _one_by_one(batches: Iterator[Batch]) -> Iterator[_Sequence]:
    for streams, numbers, keys in batches:
        if not streams:
            continue
        (first, (_, layout)), *others = streams.items()
        for name, stream in others:
            if not stream.layout.matches(layout):
                raise CntkError(
                    f"truncated=true needs equally long sequences in all streams, but '{first}' has "
                    f"{layout.describe()} and '{name}' has {stream.layout.describe()}."
                )
        frames = np.split(layout.frames_by_sequence, layout.sequence_starts[1:-1])
        for own, number, key in zip(frames, numbers.tolist(), keys.tolist(), strict=True):
            yield _Sequence({name: stream.rows[own] for name, stream in streams.items()}, len(own), number, key)


def _batch(pieces: list[tuple[_Sequence, slice]], layout: MBLayout) -> Batch:
    order = layout.interleave(np.arange(layout.frame_count))
    streams = {
        name: Stream(joined_rows([sequence.rows[name][part] for sequence, part in pieces])[order], layout)
        for name in pieces[0][0].rows
    }
    numbers, keys = zip(*((sequence.number, sequence.key) for sequence, _ in pieces), strict=True)
    return Batch(streams, np.array(numbers), np.array(keys))
