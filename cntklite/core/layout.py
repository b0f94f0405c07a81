"""Where each frame of a minibatch's sequences lies."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cntklite.core.errors import CntkError
from cntklite.core.types import INDEX, Array

NO_FRAME = -1

_SMALL_GRID = 4096  # steps by sequences. Up to here, masking a whole grid is the quickest way, as it takes few calls.


def starts_of(lengths: Array) -> Array:
    """Where each of several runs starts when they lie end to end, and then where the last one ends."""
    starts = np.zeros(len(lengths) + 1, INDEX)
    np.add.accumulate(lengths, out=starts[1:])
    return starts


def ranges(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each pair, end to end."""
    ends = starts_of(lengths)
    positions: Array = np.repeat(starts - ends[:-1], lengths) + np.arange(ends[-1])
    return positions


def _placements(slots: int, steps: int, sequences: Sequence[tuple[int, int, int]]) -> Array:
    """Returns the slots, the begins and the ends of a caller's sequences."""
    with suppress(TypeError, ValueError):
        table = np.array([(slots, steps, 0), *sequences])
        if table.dtype.kind in "iu":
            return table[1:].astype(INDEX).T
    raise CntkError("a layout takes integers: its slots, its steps, and each sequence's slot, begin and end.")


class Truncation(NamedTuple):
    """Where the sequences of a truncated minibatch lie, and how much of each the cuts leave out."""

    slots: int
    slot: Array
    steps_before: Array
    steps_so_far: Array  # with those of this minibatch
    steps_after: Array


class MBLayout:
    """The sequences of one minibatch, and two ways to arrange their frames.

    *Columns* are CNTK's arrangement: a grid of time steps by parallel slots, column `t * slots + s`, in which a
    slot holds one or more sequences and the rest are gaps.

    *Frames* are the engine's: all first steps, then all second steps, and so on, longest sequence first. It has no
    gaps, so no kernel masks anything, and each time step is one dense run.
    """

    def __init__(self, lengths: ArrayLike) -> None:
        self.lengths: Array = np.asarray(lengths, INDEX)
        if self.lengths.ndim != 1 or not self.lengths.size or self.lengths.min() < 1:
            raise CntkError("a minibatch needs at least one sequence, and each sequence at least one sample.")
        self.frame_count = int(self.lengths.sum())
        self.is_frame_mode = self.frame_count == len(self.lengths)
        self.window: Truncation | None = None
        self._neighbours: dict[int, Array] = {}

    @staticmethod
    @lru_cache(maxsize=64)
    def of_samples(count: int) -> "MBLayout":
        """Returns the layout of independent samples, which are sequences of one step. CNTK calls this frame mode."""
        return MBLayout(np.ones(count, INDEX))

    @staticmethod
    def of_slots(slots: int, steps: int, sequences: Sequence[tuple[int, int, int]]) -> "MBLayout":
        """Returns the layout of a grid with sequences placed as (slot, begin, end).

        Frames outside the grid do not count.
        """
        slot, begin, end = _placements(slots, steps, sequences)
        begin, end = np.maximum(begin, 0), np.minimum(end, steps)
        layout = MBLayout(end - begin)
        layout._grid = (slots, steps, slot, begin)
        if slot.min() < 0 or slot.max() >= slots or len(np.unique(layout.columns)) < layout.frame_count:
            raise CntkError(f"the sequences overlap, or lie outside the layout's {slots} slots.")
        return layout

    @staticmethod
    def of_window(slots: int, steps: int, sequences: Sequence[tuple[int, int, int]]) -> "MBLayout":
        """As `of_slots`, but a sequence that overhangs goes on from the last minibatch, or into the next."""
        layout = MBLayout.of_slots(slots, steps, sequences)
        slot, begin, end = _placements(slots, steps, sequences)
        before = np.maximum(-begin, 0)
        layout.window = Truncation(slots, slot, before, before + layout.lengths, np.maximum(end - steps, 0))
        return layout

    def describe(self) -> str:
        """Returns the first few lengths as text, for a message."""
        shown = ", ".join(map(str, self.lengths[:8]))
        return f"({shown})" if len(self.lengths) <= 8 else f"({shown}, ... {len(self.lengths)} sequences)"

    def matches(self, other: "MBLayout") -> bool:
        return self is other or np.array_equal(self.lengths, other.lengths)

    @cached_property
    def sequence_starts(self) -> Array:
        """Where each sequence starts in `frames_by_sequence`, and where the last one ends."""
        return starts_of(self.lengths)

    @cached_property
    def step_starts(self) -> Array:
        """The first frame of each time step, and then the number of frames."""
        ended_by_step = np.cumsum(np.bincount(self.lengths))[:-1]
        return starts_of(len(self.lengths) - ended_by_step)

    @cached_property
    def frames_by_sequence(self) -> Array:
        """The frames of the first sequence in time order, then those of the second, and so on."""
        rank = np.empty_like(self.lengths)
        rank[np.argsort(-self.lengths, kind="stable")] = np.arange(len(rank))
        frames: Array = self.step_starts.take(self._steps_by_sequence) + rank.repeat(self.lengths)
        return frames

    @cached_property
    def sequence_of_frame(self) -> Array:
        return self.interleave(np.repeat(np.arange(len(self.lengths)), self.lengths))

    @cached_property
    def step_of_frame(self) -> Array:
        return self.interleave(self._steps_by_sequence)

    def neighbours(self, offset: int) -> Array:
        """For each frame, the one `offset` steps later in its sequence, or NO_FRAME."""
        if offset not in self._neighbours:
            step = self._steps_by_sequence + offset
            inside = np.flatnonzero((step >= 0) & (step < np.repeat(self.lengths, self.lengths)))
            table = np.full(self.frame_count, NO_FRAME, INDEX)
            table[self.frames_by_sequence[inside]] = self.frames_by_sequence[inside + offset]
            self._neighbours[offset] = table
        return self._neighbours[offset]

    def interleave(self, by_sequence: Array) -> Array:
        """Reorders rows that lie sequence after sequence into frames."""
        if self.is_frame_mode:
            return by_sequence
        frames = np.empty_like(by_sequence)
        frames[self.frames_by_sequence] = by_sequence
        return frames

    def rows_from(self, starts: Array) -> Array:
        """Returns each frame's row in an array where each sequence has consecutive rows from its start."""
        order = (-self.lengths).argsort(kind="stable")
        lengths = self.lengths[order]
        if lengths[0] * len(lengths) > _SMALL_GRID:
            return self.interleave(starts.repeat(self.lengths) + self._steps_by_sequence)
        steps = np.arange(lengths[0])[:, None]
        rows: Array = (starts[order] + steps)[steps < lengths]
        return rows

    def split(self, frames: Array) -> list[Array]:
        """Splits the rows of all frames into one array for each sequence."""
        return self.cut(frames.take(self.frames_by_sequence, 0))

    def cut(self, by_sequence: Array) -> list[Array]:
        """Splits rows that lie sequence after sequence into one array for each sequence."""
        return [by_sequence[rows] for rows in self._rows_of_sequences]

    @property
    def column_count(self) -> int:
        slots, steps, _, _ = self._grid
        return slots * steps

    @cached_property
    def columns(self) -> Array:
        """The column of each frame."""
        slots, _, slot, begin = self._grid
        return self.interleave(ranges(begin, self.lengths) * slots + np.repeat(slot, self.lengths))

    @cached_property
    def frame_of_column(self) -> Array:
        """The frame in each column, or NO_FRAME in a gap."""
        frames = np.full(self.column_count, NO_FRAME, INDEX)
        frames[self.columns] = np.arange(self.frame_count)
        return frames

    @cached_property
    def _rows_of_sequences(self) -> list[slice]:
        return list(starmap(slice, pairwise(self.sequence_starts.tolist())))

    @cached_property
    def _steps_by_sequence(self) -> Array:
        return np.arange(self.frame_count) - self.sequence_starts[:-1].repeat(self.lengths)

    @cached_property
    def _grid(self) -> tuple[int, int, Array, Array]:
        """The number of slots and of steps, and each sequence's slot and first step.

        As in CNTK, a sequence takes the first slot with room.
        """
        count, steps = len(self.lengths), int(self.lengths.max())
        if self.is_frame_mode:
            return count, 1, np.arange(count), np.zeros(count, INDEX)
        used, slot, begin = np.zeros((3, count), INDEX)
        # Slots only fill up, so the search for a given length resumes where it last ended.
        first_with_room: dict[int, int] = {}
        for sequence, length in enumerate(self.lengths.tolist()):
            chosen = first_with_room.get(length, 0)
            while used[chosen] + length > steps:
                chosen += 1
            first_with_room[length] = slot[sequence] = chosen
            begin[sequence] = used[chosen]
            used[chosen] += length
        return int(slot.max()) + 1, steps, slot, begin
