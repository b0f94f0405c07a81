"""The operations that nodes and learners record, beyond a tensor's own arithmetic and views."""

import functools
import math
import operator
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from cntklite.core.resident import Resident
from cntklite.core.shape import TensorShape, padded
from cntklite.core.types import INDEX, Array
from cntklite.matrix.instructions import Instruction, MatMul, Op
from cntklite.matrix.program import Program, Result
from cntklite.matrix.tensor import SparseParts, Tensor

REDUCTIONS = ("sum", "max", "min", "prod")


def apply(formula: str, first: Tensor, *others: Tensor | float) -> Tensor:
    """Any formula of `instructions.FORMULAS`."""
    return first.program.apply(formula, first, *others)


def select(condition: Tensor, if_nonzero: Tensor | float, if_zero: Tensor | float) -> Tensor:
    return apply("select", condition, if_nonzero, if_zero)


def filled(like: Tensor, value: float) -> Tensor:
    return like.program.constant(value).expand(like.shape, like.axis)


def reduce(kind: str, x: Tensor, shape: TensorShape, *, over_frames: bool = False) -> Tensor:
    """Reduces each dimension that is 1 or absent in `shape`, and if asked the frames too."""
    if x.lends_order_to(x.shape) and not x.is_whole and len(shape) <= len(x.shape):
        order, wanted = x.storage_order, padded(shape, len(x.shape))
        stored = reduce(kind, x.transpose(order).whole(), tuple(wanted[k] for k in order), over_frames=over_frames)
        return stored.transpose_back(order).reshape(shape)
    unpooled = x.buffer.unpooled if kind == "sum" and x.is_whole else None
    if unpooled and math.prod(shape[1:]) == 1 and x.shape[:1] == unpooled.values.shape[:1]:
        x = unpooled.values  # which has the same sum for each channel
    rank = max(len(shape), len(x.shape))
    sizes, wanted = list(padded(x.shape, rank)), padded(shape, rank)
    if over_frames and x.axis:
        x = x.program.emit(Op.REDUCE, [x.whole()], [Result(x.shape, None)], kind=kind, inner=x.size, length=None)[0]
    end = rank
    for dimension in reversed(range(rank)):
        if wanted[dimension] != 1:
            end = dimension
        elif dimension == 0 or wanted[dimension - 1] != 1:  # neighbouring dimensions are reduced together
            inner, length = math.prod(sizes[:dimension]), math.prod(sizes[dimension:end])
            sizes[dimension:end] = [1] * (end - dimension)
            if length > 1:
                result = Result(tuple(sizes), x.axis)
                x = x.program.emit(Op.REDUCE, [x.whole()], [result], kind=kind, inner=inner, length=length)[0]
    return x.reshape(shape)


def total(x: Tensor) -> Tensor:
    """The sum of every element of every frame."""
    return reduce("sum", reduce("sum", x, (1,)), (1,), over_frames=True)


def frame_count(x: Tensor) -> Tensor:
    return total(x.program.constant(1).expand((1,), x.axis))


def join(parts: Sequence[Tensor], shape: TensorShape, dimension: int) -> Tensor:
    """The parts one after another along a dimension. In the other dimensions they broadcast."""
    program = parts[0].program
    model = next((part for part in parts if part.lends_order_to(part.shape) and len(part.shape) == len(shape)), None)
    joined = program.temporary_like(model, shape, next((part.axis for part in parts if part.axis), None))
    pieces, begin = [], 0
    for part in parts:
        end = begin + padded(part.shape, dimension + 1)[dimension]
        program.define(joined.slice(dimension, begin, end), part)
        pieces.append((begin, end, part))
        begin = end
    program.joins[joined] = dimension, pieces
    return joined


def add_up(terms: Sequence[Tensor]) -> Tensor:
    """The sum of tensors of one shape. Joins are added piece by piece, which spares the zeros around slices."""
    joins = terms[0].program.joins
    dimension = next((joins[term][0] for term in terms if term in joins), None)
    joined = [term for term in terms if term in joins and joins[term][0] == dimension]
    if len(joined) < 2 or dimension is None:
        return functools.reduce(operator.add, terms)
    pieces = [piece for term in joined for piece in joins[term][1] if piece[2].buffer.constant != 0]
    shape, zero = joined[0].shape, terms[0].program.constant(0)
    cuts = sorted({0, shape[dimension], *(cut for piece in pieces for cut in piece[:2])})
    between: dict[int, list[Tensor]] = {cut: [] for cut in cuts[:-1]}
    for begin, end, piece in pieces:
        full = piece.expand((*shape[:dimension], end - begin, *shape[dimension + 1 :]), None)
        for low, high in pairwise(cuts[bisect_left(cuts, begin) : bisect_left(cuts, end) + 1]):
            between[low].append(full.slice(dimension, low - begin, high - begin))
    sums = [
        functools.reduce(operator.add, between[low] or [zero.expand((1,) * dimension + (high - low,), None)])
        for low, high in pairwise(cuts)
    ]
    merged = set(joined)
    return functools.reduce(operator.add, [join(sums, shape, dimension), *(t for t in terms if t not in merged)])


def matmul(left: Tensor, right: Tensor, *, transpose_left: bool = False, transpose_right: bool = False) -> Tensor:
    """The product of two tensors of rank 2, whose frames extend their columns.

    Frames may run along the right factor's columns, which gives a result with frames, or along the inner
    dimension of both, which sums over them.
    """
    program, sparse = left.program, right.buffer.sparse if right.is_whole else None
    rows, inner = left.shape[::-1] if transpose_left else left.shape
    right_inner, columns = right.shape[::-1] if transpose_right else right.shape
    sums_frames = bool(left.axis and right.axis) and transpose_right and not transpose_left
    if inner != right_inner or not (sums_frames or not (left.axis or (right.axis and transpose_right))):
        raise ValueError(f"cannot multiply {left.shape} on axis {left.axis} by {right.shape} on axis {right.axis}")
    result = Result((rows, columns), None if sums_frames else right.axis)
    if sparse and not transpose_left:
        op = Op.SPARSE_OUTER if transpose_right else Op.SPARSE_MATMUL
        return program.emit(op, [*sparse, left.whole()], [result])[0]

    def record() -> list[Tensor]:
        factors, product = (left.whole(), right.whole()), program.temporary(*result)
        program.instructions.append(MatMul(factors, (transpose_left, transpose_right), product, program.origin))
        return [product]

    return program.once((Op.MATMUL, left, right, transpose_left, transpose_right), record)[0]


def log_softmax(x: Tensor) -> Tensor:
    """Normalises along the first dimension."""
    return x.program.emit(Op.LOG_SOFTMAX, [x.whole()], [Result(x.shape, x.axis)])[0]


def shift(x: Tensor, offset: int, boundary: Tensor) -> Tensor:
    """For each frame, `x` at `offset` steps later in the same sequence, or `boundary` if there is no such step.

    The boundary may have frames too.
    """
    inputs = [x.whole(), _table(x, "neighbours", offset), boundary.expand(x.shape, None).whole()]
    return x.program.emit(Op.SHIFT, inputs, [Result(x.shape, x.axis)], offset=offset)[0]


def argmax(x: Tensor) -> Tensor:
    """The position of the first maximum along the first dimension, or NaN where there is a NaN."""
    result = Result((1, *x.shape[1:]), x.axis)
    if x.buffer.hot_index is not None and x.is_whole and x.shape[0] == x.size:
        index = x.buffer.hot_index
        return select((index < 0) + (index >= x.size), 0, apply("floor", index)).reshape(result.shape)
    if x.buffer.sparse and x.is_whole and x.shape[0] == x.size:
        return x.program.emit(Op.SPARSE_ARGMAX, x.buffer.sparse, [result, Result(x.shape, None)])[0]
    return x.program.emit(Op.ARGMAX, [x.whole()], [result])[0]


def rank(scores: Tensor, position: Tensor) -> Tensor:
    """How many of a frame's scores `argmax` would pick before the one at `position`. A NaN in either gives NaN."""
    return scores.program.emit(Op.RANK, [scores.whole(), position.whole()], [Result((1,), scores.axis)])[0]


def from_sparse(parts: SparseParts, shape: TensorShape) -> Tensor:
    """An ordinary tensor. `matmul` and `argmax` use its parts, and unless another op reads it, it is never built."""
    dense = parts.spans.program.emit(Op.DENSIFY, parts, [Result(shape, parts.spans.axis)])[0]
    dense.buffer.sparse = parts
    return dense


def one_hot(indices: Tensor, classes: int, dimension: int) -> Tensor:
    """Inserts a dimension of `classes`, with a 1 at each index. Fractions truncate; out of range gives zeros."""
    count, axis = (indices.size,), indices.axis
    results = [Result((2,), axis, INDEX), Result(count, axis, INDEX), Result(count, axis)]
    inner = math.prod(indices.shape[:dimension])
    parts = indices.program.emit(Op.ONE_HOT, [indices.whole()], results, classes=classes, inner=inner)
    result = from_sparse(SparseParts(*parts), (*indices.shape[:dimension], classes, *indices.shape[dimension:]))
    result.buffer.hot_index = indices if indices.size == 1 else None
    return result


def uniform(like: Tensor, generator_state: Array | Resident) -> Tensor:
    """Fresh numbers in [0, 1] for each run, drawn as CNTK does: column by column, gaps included."""
    inputs = [like.program.state(generator_state), *([_table(like, "frame_of_column")] if like.axis else [])]
    return like.program.emit(Op.UNIFORM, inputs, [Result(like.shape, like.axis)])[0]


def tally(program: Program, sums: Array | Resident, index: int, x: Tensor) -> None:
    """Adds everything in `x` to `sums[index]`, which is a double whatever the precision."""
    target = program.state(sums).slice(0, index, index + 1)
    program.instructions.append(Instruction(Op.TALLY, [x.whole()], [target], {}, program.origin))


def _table(x: Tensor, name: str, *arguments: int) -> Tensor:
    if x.axis is None:
        raise ValueError("this op needs a tensor with a dynamic axis")
    return x.program.table(x.axis, name, *arguments)
