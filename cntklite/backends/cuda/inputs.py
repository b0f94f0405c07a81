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
_LEAST_WIDTH = 8  # narrower loops are launched as if they had this many sequences
_LEAST_TABLE_ROOM = 64  # entries
_GAP_WORTH_SKIPPING = 128 << 10  # bytes, which take as long to send as another pair of copies takes to start
_SPARSE_OPS = (Op.DENSIFY, Op.SPARSE_ARGMAX, Op.SPARSE_MATMUL, Op.SPARSE_OUTER)
_OPS_WITH_COUNTED_TABLES = (*_SPARSE_OPS, Op.EDIT_DISTANCE, Op.CTC, Op.VITERBI, Op.UNIFORM)


def bucket(count: int, bits: int) -> int:
    """`count` rounded up to this many significant bits: by less than an eighth for 4, and to a power of two for 1."""
    unit = 1 << max(0, count.bit_length() - bits)
    return count + -count % unit


def _frame_bits(width: int) -> int:
    """Returns how finely frames are counted beside loops over this many sequences.

    The fewer they are, the more the number of frames varies, and the less the added ones cost beside the time steps.
    """
    if width <= 8:
        return 2
    return 3 if width <= 32 else 4


class Shape(NamedTuple):
    """The rounded sizes of a minibatch. Outside loops, all minibatches of one shape are served by the same launches."""

    frames: tuple[int, ...]  # for each axis
    is_exact: bool  # whether it is certain that no frames were added
    lengths: tuple[int, ...]  # for each table whose length decides a grid


class Block(NamedTuple):
    """What the launches for one shape know of their inputs."""

    frames: Mapping[str, int]
    is_exact: bool
    lengths: Mapping[Buffer, int]
    offsets: Mapping[Buffer, int]
    range_offsets: Mapping[Buffer | str | None, int]


class Inputs:
    """The data that a Program is fed, sent as one block.

    It starts with a range for no axis, for each axis, and for each table, which is an input without an axis. Then comes
    a 0 for each loop, where the device counts its steps. Each input keeps its place for as long as it has room there,
    so the launches of a loop serve any number of frames.
    """

    def __init__(self, executable: Executable, staged_state: list[Buffer]) -> None:
        fed = [buffer for buffer in executable.buffers if buffer.role is Role.FED]
        loops = [item for item in executable.instructions if isinstance(item, Loop)]
        members = executable.instructions + [member for loop in loops for member in loop.body]
        sparse = [tuple(part.buffer for part in item.inputs[:3]) for item in members if item.op in _SPARSE_OPS]
        counted = {part.buffer for item in members if item.op in _OPS_WITH_COUNTED_TABLES for part in item.inputs}
        self._axes = executable.axes
        self._step_tables = [loop.step_starts.buffer for loop in loops]
        self._with_axis = sorted((buffer for buffer in fed if buffer.axis), key=lambda buffer: buffer.width)
        self._table_room = {buffer: 0 for buffer in fed if not buffer.axis}
        self._counted = [table for table in self._table_room if table in counted]
        self._sparse = [parts for parts in dict.fromkeys(sparse) if parts[0].role is Role.FED]

        ranged: list[Buffer | str | None] = [None, *self._axes, *self._table_room]
        self._range_offsets = {subject: number * RANGE_BYTES for number, subject in enumerate(ranged)}
        self.counter_offsets = [len(ranged) * RANGE_BYTES + number * INDEX.itemsize for number in range(len(loops))]
        self._header = struct.Struct("=" + "8xq" * len(ranged) + "8x" * len(loops))  # each range begins at 0
        self.offsets: dict[Buffer, int] = {}
        self._end_of_state = self._place({buffer: buffer.width for buffer in staged_state}, self._header.size)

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

    def widths(self, fed: Mapping[Buffer, Array]) -> tuple[int, ...]:
        """Returns for each loop the rounded number of frames in the first time step, which has the most."""
        return tuple([max(_LEAST_WIDTH, bucket(int(fed[table][1]), 1)) for table in self._step_tables])

    def shape(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array], widths: tuple[int, ...]) -> Shape:
        """Rounds a minibatch's sizes up. Earlier minibatches have no say, since sizes decide the order of sums."""
        counts = [frames[axis] for axis in self._axes]
        bits = _frame_bits(max(widths)) if widths else 4
        rounded = [bucket(count, bits) for count in counts]
        lengths = [bucket(fed[table].size, 1) for table in self._counted]
        # Sequences seldom fill their bucket, and a shape that seldom comes would find no graph.
        return Shape(tuple(rounded), rounded == counts and not widths, tuple(lengths))

    def block(self, shape: Shape) -> Block:
        lengths = dict(zip(self._counted, shape.lengths, strict=True))
        return Block(self.frames(shape), shape.is_exact, lengths, self.offsets, self._range_offsets)

    def frames(self, shape: Shape) -> dict[str, int]:
        return dict(zip(self._axes, shape.frames, strict=True))

    def has_room_for_tables(self, fed: Mapping[Buffer, Array]) -> bool:
        return all(fed[table].size <= room for table, room in self._table_room.items())

    def arrange(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array], *, afresh: bool) -> int:
        """Makes room for these frames and for tables twice as long as these, and returns the block's bytes."""
        for table, room in self._table_room.items():
            self._table_room[table] = max(_LEAST_TABLE_ROOM, 2 * fed[table].size, 0 if afresh else room)
        counts = self._table_room | {buffer: buffer.count(frames) for buffer in self._with_axis}
        return self._place(counts, self._end_of_state)

    def _place(self, counts: Mapping[Buffer, int], end: int) -> int:
        for buffer, count in counts.items():
            self.offsets[buffer] = end + -end % ALIGNMENT
            end = self.offsets[buffer] + count * buffer.dtype.itemsize
        return end

    def spans(self, fed: Mapping[Buffer, Array]) -> list[tuple[int, int]]:
        """Returns where each stretch of the block that must be sent begins and ends."""
        spans, begin, end = [], 0, self._header.size
        for buffer, offset in self.offsets.items():
            if offset - end > _GAP_WORTH_SKIPPING:
                spans.append((begin, end))
                begin = offset
            end = offset + buffer.dtype.itemsize * (fed[buffer].size if buffer.array is None else buffer.width)
        return [*spans, (begin, end)]

    def fill(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array], block: Array) -> None:
        ends = [frames[axis] for axis in self._axes] + [fed[table].size for table in self._table_room]
        self._header.pack_into(block.data, 0, 1, *ends)
        for buffer, offset in self.offsets.items():
            array = fed[buffer] if buffer.array is None else buffer.array
            np.ndarray(array.shape, buffer.dtype, block, offset)[...] = array
