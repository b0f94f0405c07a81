"""The instructions that only the GPU has. They let several maps and reductions share a launch.

A task is work that needs no result from another block: a map, a reduction, or one of the classes below. A Batch runs
independent tasks side by side, each on some of its blocks.
"""

from collections.abc import Sequence

import numpy as np

from cntklite.backends.cuda.compiler import THREADS
from cntklite.core.shape import TensorShape
from cntklite.core.types import DType
from cntklite.matrix.instructions import Instruction, Op
from cntklite.matrix.tensor import Buffer, Tensor

DOUBLE = np.dtype(np.float64)
WARP = 32
PAIRED_SUMS = (Op.MOMENTS, Op.CENTRED_SUMS)
OPS_ON_RUNS = (Op.LOG_SOFTMAX, Op.ARGMAX)  # each is a function of that name in reduce.cuh
TASK_OPS = (Op.MAP, Op.REDUCE, Op.TALLY, *OPS_ON_RUNS, *PAIRED_SUMS)


def temporary(owner: Instruction, shape: TensorShape, dtype: DType | None = None) -> Tensor:
    """Returns a new temporary without an axis, for a stage of the owner's work."""
    tensor = owner.outputs[0].program.temporary(shape, None, dtype)
    tensor.buffer.name = owner.origin
    return tensor


def room_for_parts(owner: Instruction, results: int, most_parts: int, dtype: DType = DOUBLE) -> Tensor:
    """Returns a temporary for partial results. How many parts are used is decided for each shape of minibatch."""
    return temporary(owner, (results, most_parts), dtype)


def largest_team(inner: int) -> int:
    """Returns the most threads for one reduction. Where results alternate, a warp reads neighbouring ones."""
    return THREADS // min(WARP, 1 << (inner - 1).bit_length())


class Parts(Instruction):
    """The first stage of a long reduction of [outer, length, inner] along its middle, which frames extend.

    `kind` is one of `ops.REDUCTIONS` or of PAIRED_SUMS. Each part covers some of the length.
    """

    def __init__(
        self, inputs: Sequence[Tensor], partial: Tensor, kind: str, sizes: tuple[int, int, int], origin: str
    ) -> None:
        super().__init__(Op.REDUCE, inputs, [partial], {}, origin)
        self.partial, self.kind = partial, kind
        self.outer, self.length, self.inner = sizes


class Combine(Instruction):
    """The second stage, which reduces the parts in a fixed order. Moments also need the `values` that they are of."""

    def __init__(
        self, partial: Tensor, outputs: Sequence[Tensor], kind: str, origin: str, values: Sequence[Tensor] = ()
    ) -> None:
        super().__init__(Op.REDUCE, [partial, *values], outputs, {}, origin)
        self.partial, self.kind = partial, kind


class Group(Instruction):
    """Several instructions as one. The `unstored` buffers exist only in registers."""

    def __init__(self, members: Sequence[Instruction], unstored: frozenset[Buffer] = frozenset()) -> None:
        self.members = list(members)
        inputs = [tensor for member in members for tensor in member.inputs if tensor.buffer not in unstored]
        outputs = [tensor for member in members for tensor in member.outputs if tensor.buffer not in unstored]
        super().__init__(members[0].op, inputs, outputs, {}, members[-1].origin)


class Chain(Group):
    """A task in which one thread takes an element through maps and tallies. A Combine may come first."""


class Rows(Group):
    """A task in which a team of threads takes a frame through maps, and through ops on the whole frame."""


class Batch(Group):
    """Independent tasks in one launch. They have one axis at most."""


def leaves(item: Instruction) -> list[Instruction]:
    """Returns the instructions that a group is made of, or the instruction itself."""
    return [leaf for member in item.members for leaf in leaves(member)] if isinstance(item, Group) else [item]
