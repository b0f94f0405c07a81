"""Everything that changes from step to step, as one block of bytes: sizes, tables, data and the learner's rates."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cntklite.backends.base import Executable
from cntklite.core.layout import ranges, starts_of
from cntklite.core.types import INDEX, Array
from cntklite.matrix.instructions import Loop, Op
from cntklite.matrix.tensor import Buffer, Role

ALIGNMENT = 256  # bytes, as of an allocation, which cuBLAS's fastest kernels want
RANGE_BYTES = 2 * INDEX.itemsize
_SPARSE_OPS = (Op.DENSIFY, Op.SPARSE_ARGMAX, Op.SPARSE_MATMUL, Op.SPARSE_OUTER)


def bucket(count: int, bits: int) -> int:
    """`count` rounded up to this many significant bits: by less than an eighth for 4, and to a power of two for 1."""
    unit = 1 << max(0, count.bit_length() - bits)
    return count + -count % unit


class Steps(NamedTuple):
    number: int
    widest: int  # the frames in the first, which has the most


class Shape(NamedTuple):
    """The rounded sizes of a minibatch. All minibatches of one shape are served by the same launches."""

    frames: tuple[int, ...]  # for each axis
    is_exact: bool  # whether no frames were added
    lengths: tuple[int, ...]  # for each input that has no axis
    steps: tuple[Steps, ...]  # for each table of time steps


class Inputs:
    """The data that a Program is fed, sent as one block.

    It starts with a range for no axis, for each axis, and for each input that has none.
    """

    def __init__(self, executable: Executable, staged_state: list[Buffer]) -> None:
        fed = [buffer for buffer in executable.buffers if buffer.role is Role.FED]
        loops = [item for item in executable.instructions if isinstance(item, Loop)]
        members = executable.instructions + [member for loop in loops for member in loop.body]
        sparse = [tuple(part.buffer for part in item.inputs[:3]) for item in members if item.op in _SPARSE_OPS]
        self.axes, self.state = executable.axes, staged_state
        self.step_tables = list(dict.fromkeys(loop.step_starts.buffer for loop in loops))
        self.with_axis = [buffer for buffer in fed if buffer.axis]
        self.without_axis = [buffer for buffer in fed if not buffer.axis and buffer not in self.step_tables]
        self._sparse = [parts for parts in dict.fromkeys(sparse) if parts[0].role is Role.FED]

    def compacted(self, fed: Mapping[Buffer, Array]) -> Mapping[Buffer, Array]:
        """Returns the fed arrays with sparse rows cut down to their own entries.

        A reader's rows are spans into all its data.
        """
        if not self._sparse:
            return fed
        fed = dict(fed)
        for spans, *entries in self._sparse:
            begins, counts = fed[spans][:, 0], fed[spans][:, 1] - fed[spans][:, 0]
            positions, starts = ranges(begins, counts), starts_of(counts)
            fed[spans] = np.stack([starts[:-1], starts[1:]], axis=1)
            fed.update({part: fed[part][positions] for part in entries})
        return fed

    def shape(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> Shape:
        """Rounds a minibatch's sizes up. The more that a size costs, the finer its buckets."""
        counts = tuple(frames[axis] for axis in self.axes)
        rounded = tuple(bucket(count, 4) for count in counts)
        lengths = tuple(bucket(fed[buffer].size, 1) for buffer in self.without_axis)
        tables = (fed[table] for table in self.step_tables)
        steps = tuple(Steps(bucket(len(starts) - 1, 3), bucket(int(starts[1]), 1)) for starts in tables)
        return Shape(rounded, rounded == counts, lengths, steps)


class Block:
    """Where the inputs of one shape lie."""

    def __init__(self, inputs: Inputs, shape: Shape) -> None:
        self._inputs, self.is_exact = inputs, shape.is_exact
        self.frames = dict(zip(inputs.axes, shape.frames, strict=True))
        self.steps = dict(zip(inputs.step_tables, shape.steps, strict=True))
        self.lengths = dict(zip(inputs.without_axis, shape.lengths, strict=True))
        ranged: list[Buffer | str | None] = [None, *inputs.axes, *inputs.without_axis]
        self.range_offsets = {subject: number * RANGE_BYTES for number, subject in enumerate(ranged)}
        self._ranges = struct.Struct("=" + "8xq" * len(ranged))  # each begins at 0

        counts = {buffer: buffer.count(self.frames) for buffer in inputs.state + inputs.with_axis} | self.lengths
        counts |= {table: steps.number + 1 for table, steps in self.steps.items()}
        self.offsets: dict[Buffer, int] = {}
        self.size = self._ranges.size
        for buffer, count in counts.items():
            self.offsets[buffer] = self.size + -self.size % ALIGNMENT
            self.size = self.offsets[buffer] + count * buffer.dtype.itemsize

    def fill(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array], block: Array) -> None:
        inputs = self._inputs
        ends = [frames[axis] for axis in inputs.axes] + [fed[buffer].size for buffer in inputs.without_axis]
        self._ranges.pack_into(block.data, 0, 1, *ends)
        for table, steps in self.steps.items():  # the steps that were added have no frames
            np.ndarray(steps.number + 1, INDEX, block, self.offsets[table])[:] = fed[table][-1]
        for buffer, offset in self.offsets.items():
            array = fed[buffer] if buffer.array is None else buffer.array
            np.ndarray(array.shape, buffer.dtype, block, offset)[...] = array
