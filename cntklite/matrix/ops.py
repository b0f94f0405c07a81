"""The operations that nodes and learners record, beyond a tensor's own arithmetic and views.

None of them computes anything: each adds instructions to a Program, and returns a symbolic tensor. A tensor's shape is
that of one sample, in config order, and its dimensions count from 0.
"""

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

__all__ = [
    "add_up",
    "apply",
    "argmax",
    "filled",
    "frame_count",
    "join",
    "log_softmax",
    "matmul",
    "one_hot",
    "rank",
    "reduce",
    "select",
    "shift",
    "tally",
    "total",
    "uniform",
]

REDUCTIONS = ("sum", "max", "min", "prod")


def apply(formula: str, first: Tensor | float, *others: Tensor | float) -> Tensor:
    """Applies an elementwise formula to tensors and numbers, which broadcast against each other.

    Of one argument there are copy, negate, abs, sign, floor, reciprocal, sqrt, exp, log, sigmoid, tanh, relu, sin, cos,
    tan, asin, acos, atan, sinh, cosh, asinh and atanh. Of two there are add, subtract, multiply, divide, power,
    log_add, maximum, less, less_equal, equal and not_equal. A comparison gives 1 or 0. Of three there are select, clip
    (x, low, high) and multiply_add (a * b + c).

    As in CNTK, reciprocal gives 0 at 0, sqrt gives 0 below 0, and log gives -85.1 below 1e-37.
    """
    for argument in (first, *others):
        if isinstance(argument, Tensor):
            return argument.program.apply(formula, first, *others)
    raise TypeError(f"'{formula}' got no tensor; note that x == y is no tensor, unlike ops.apply(\"equal\", x, y)")


def select(condition: Tensor, if_nonzero: Tensor | float, if_zero: Tensor | float) -> Tensor:
    """Takes `if_nonzero` where the condition is not 0, and `if_zero` elsewhere. All three broadcast.

    Use it in place of Python's `if`, since a tensor has no value while it is recorded. A NaN or an infinity on the side
    that is not taken does no harm.
    """
    return apply("select", condition, if_nonzero, if_zero)


def filled(like: Tensor, value: float) -> Tensor:
    """Returns a tensor with the shape and the dynamic axis of `like`, all of whose elements are `value`."""
    return like.program.constant(value).expand(like.shape, like.axis)


def reduce(kind: str, x: Tensor, shape: TensorShape, *, over_frames: bool = False) -> Tensor:
    """Takes the "sum", "max", "min" or "prod" along each dimension that is 1 or absent in `shape`.

    The result has that shape: `reduce("sum", x, (1,))` is the sum of each sample. With `over_frames` the minibatch's
    samples are reduced too, and the result has no dynamic axis.
    """
    if kind not in REDUCTIONS:
        raise ValueError(f"there is no reduction '{kind}'; there are {', '.join(REDUCTIONS)}")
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
    """Returns the sum of all elements of all samples in the minibatch, with the shape (1,) and no dynamic axis."""
    return reduce("sum", reduce("sum", x, (1,)), (1,), over_frames=True)


def frame_count(x: Tensor) -> Tensor:
    """Returns the number of samples that `x` has in the minibatch, or 1 if it has no dynamic axis.

    The shape is (1,).
    """
    return total(x.program.constant(1).expand((1,), x.axis))


def join(parts: Sequence[Tensor], shape: TensorShape, dimension: int) -> Tensor:
    """Puts the parts one after another along a dimension, which counts from 0.

    `shape` is that of the result. In the other dimensions the parts broadcast to it.
    """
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
    """Adds tensors of one shape.

    The result is that of `+`, but results of `join` are added piece by piece, which spares the zeros that surround the
    gradients of slices.
    """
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
    """Multiplies two tensors of rank 2, either of which may be transposed first.

    If only `right` has a dynamic axis, each of its samples is multiplied by `left`, as in a dense layer. If both have
    one, `transpose_right` must be set, and the samples' products are summed, as in the gradient of that layer's
    weights. A sparse `right` is never made dense, unless `left` is transposed.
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
    """Returns `x - log(sum(exp(x)))`, where the sum is along the first dimension. Large values do not overflow."""
    return x.program.emit(Op.LOG_SOFTMAX, [x.whole()], [Result(x.shape, x.axis)])[0]


def shift(x: Tensor, offset: int, boundary: Tensor) -> Tensor:
    """Gives each sample the value of `x` at `offset` steps later in its sequence, or earlier if that is negative.

    Where there is no such step it gives `boundary`, which broadcasts to `x` and may have a dynamic axis.
    """
    inputs = [x.whole(), _table(x, "neighbours", offset), boundary.expand(x.shape, None).whole()]
    return x.program.emit(Op.SHIFT, inputs, [Result(x.shape, x.axis)], offset=offset)[0]


def argmax(x: Tensor) -> Tensor:
    """Returns the position of the first maximum along the first dimension, counted from 0, or NaN where there is a NaN.

    The result has the shape of `x`, with 1 as its first dimension.
    """
    result = Result((1, *x.shape[1:]), x.axis)
    if x.buffer.hot_index is not None and x.is_whole and x.shape[0] == x.size:
        index = x.buffer.hot_index
        is_outside = select(index < 0, 1, index >= x.size)
        return select(is_outside, 0, apply("floor", index)).reshape(result.shape)
    if x.buffer.sparse and x.is_whole and x.shape[0] == x.size:
        return x.program.emit(Op.SPARSE_ARGMAX, x.buffer.sparse, [result, Result(x.shape, None)])[0]
    return x.program.emit(Op.ARGMAX, [x.whole()], [result])[0]


def rank(scores: Tensor, position: Tensor) -> Tensor:
    """Returns, for each sample, how many of its scores come before the one at `position`, when the best comes first.

    Of equal scores the earlier one comes first. A NaN in either input gives NaN. The shape is (1,).
    """
    return scores.program.emit(Op.RANK, [scores.whole(), position.whole()], [Result((1,), scores.axis)])[0]


def from_sparse(parts: SparseParts, shape: TensorShape) -> Tensor:
    """Returns the tensor that these sparse parts stand for.

    `matmul` and `argmax` use the parts, and unless another op reads the tensor, it is never made dense.
    """
    dense = parts.spans.program.emit(Op.DENSIFY, parts, [Result(shape, parts.spans.axis)])[0]
    dense.buffer.sparse = parts
    return dense


def one_hot(indices: Tensor, classes: int, dimension: int) -> Tensor:
    """Inserts a dimension of `classes` elements before `dimension`, with a 1 at each index and 0 elsewhere.

    Fractions are dropped, and an index out of range gives only zeros. The result is sparse for `matmul`.
    """
    count, axis = (indices.size,), indices.axis
    results = [Result((2,), axis, INDEX), Result(count, axis, INDEX), Result(count, axis)]
    inner = math.prod(indices.shape[:dimension])
    parts = indices.program.emit(Op.ONE_HOT, [indices.whole()], results, classes=classes, inner=inner)
    result = from_sparse(SparseParts(*parts), (*indices.shape[:dimension], classes, *indices.shape[dimension:]))
    result.buffer.hot_index = indices if indices.size == 1 else None
    return result


def uniform(like: Tensor, generator_state: Array | Resident) -> Tensor:
    """Draws fresh numbers from 0 to 1 for each minibatch, in the shape and on the dynamic axis of `like`.

    `generator_state` is the `state` of a MersenneTwister64, and each run moves it on. The numbers are drawn in CNTK's
    order. Asking again with the same shape and generator gives the same tensor, which is how `BackpropTo` finds the
    numbers that `ForwardProp` used.
    """
    inputs = [like.program.state(generator_state), *([_table(like, "frame_of_column")] if like.axis else [])]
    return like.program.emit(Op.UNIFORM, inputs, [Result(like.shape, like.axis)])[0]


def tally(program: Program, sums: Array | Resident, index: int, x: Tensor) -> None:
    """Makes each run add all elements of `x`, over all samples, to `sums[index]`.

    `sums` is an array of doubles, whatever the network's precision. The caller owns it, and reads or resets it between
    runs.
    """
    target = program.state(sums).slice(0, index, index + 1)
    program.instructions.append(Instruction(Op.TALLY, [x.whole()], [target], {}, program.origin))


def _table(x: Tensor, name: str, *arguments: int) -> Tensor:
    if x.axis is None:
        raise ValueError("this op needs a tensor with a dynamic axis")
    return x.program.table(x.axis, name, *arguments)
