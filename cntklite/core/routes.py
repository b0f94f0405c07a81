"""Which frames of one layout go to which of another. Each function returns the source frames and their targets."""

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.layout import NO_FRAME, MBLayout, ranges
from cntklite.core.types import INDEX, Array

Pairs = tuple[Array, Array]


def gather_table(pairs: Pairs, target_count: int) -> tuple[Array, Array]:
    """The table of the gather op, and the order in which it lists the pairs.

    The sources of target t are `table[table[t]:table[t + 1]]`.
    """
    sources, targets = pairs
    order = targets.argsort(kind="stable")
    starts = targets[order].searchsorted(np.arange(target_count + 1)) + (target_count + 1)
    return np.concatenate([starts, sources[order]]), order


def require_same_sequences(first: MBLayout, second: MBLayout) -> None:
    if len(first.lengths) != len(second.lengths):
        counts = f"{len(first.lengths)} and {len(second.lengths)}"
        raise CntkError(f"its inputs must have equally many sequences, but have {counts}.")


def frames_at(layout: MBLayout, sequences: Array, steps: Array) -> Array:
    frames: Array = layout.frames_by_sequence[layout.sequence_starts[sequences] + steps]
    return frames


def reconciled(source: MBLayout, target: MBLayout) -> Pairs:
    """Pairs frame with frame if the lengths match, or else a sequence's only frame with all its counterpart's."""
    frames = np.arange(target.frame_count)
    if source.matches(target):
        return frames, frames
    if not source.is_frame_mode or source.frame_count != len(target.lengths):
        raise CntkError(
            f"the data's sequences have the lengths {source.describe()}; expected those of the layout, "
            f"{target.describe()}, or one step each."
        )
    return target.sequence_of_frame, frames


def last_steps(source: MBLayout, target: MBLayout) -> Pairs:
    """Pairs the last frame of each sequence with that sequence's only frame in the target."""
    sequences = np.arange(target.frame_count)
    return frames_at(source, sequences, source.lengths - 1), sequences


def initial_states(source: MBLayout, target: MBLayout, offset: int) -> Pairs:
    """Pairs initial states with the frames that take them.

    They lie before a sequence, or for a positive offset after it. A state of one step is repeated.
    """
    require_same_sequences(source, target)
    delay = abs(offset)
    if ((source.lengths > 1) & (source.lengths < delay)).any():
        problem = f"the initial states have the lengths {source.describe()}; expected 1, or at least {delay}."
        raise CntkError(problem)
    counts = np.minimum(target.lengths, delay)
    sequences, depths = np.repeat(np.arange(len(counts)), counts), ranges(np.zeros_like(counts), counts)
    own, given = target.lengths[sequences], source.lengths[sequences]
    steps, taken = (depths, given - delay + depths) if offset < 0 else (own - 1 - depths, delay - 1 - depths)
    return frames_at(source, sequences, np.where(given > 1, taken, 0)), frames_at(target, sequences, steps)


def from_columns(source: MBLayout, target: MBLayout, columns: Array) -> Pairs:
    """Pairs each target frame with the column of the source's grid that it names. A negative number names none."""
    columns = columns.ravel()
    targets = np.flatnonzero(~(columns < 0))
    named = columns[targets]
    if (named < source.column_count).all():
        sources = source.frame_of_column[named.astype(INDEX)]
        if (sources != NO_FRAME).all():
            return sources, targets
    raise CntkError("an index names no frame of the minibatch; expected the indices that PackedIndex gives.")
