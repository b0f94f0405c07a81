"""Random chains of CNTK's operations, for the corners of ranks and axes. It runs under CNTK 2.7's Python 3.6."""

# ruff: noqa: UP006, UP035 (Python 3.6)
from contextlib import suppress
from typing import Any, Callable, List

import cntk as C
import numpy as np
from cntk import layers as L
from cntk import sequence as S
from protobuf_zoo import Inputs, Model, weights

STEPS, MAX_TRIES = 5, 100
Step = Callable[[], Any]


def static_steps(x: Any, other: Any, rng: np.random.RandomState) -> List[Step]:
    rank, size, flag = len(x.shape), int(rng.randint(1, 4)), bool(rng.randint(2))
    axis, second = (int(rng.randint(-rank, rank)) if rank else 0 for _ in range(2))
    reductions = [C.reduce_sum, C.reduce_mean, C.reduce_max, C.reduce_log_sum_exp, C.reduce_l2]
    reduce = reductions[rng.randint(len(reductions))]
    return [
        lambda: C.tanh(x) * other,
        lambda: C.element_max(x, other * 0.9),
        lambda: x * weights(*x.shape[rng.randint(rank + 1) :]) + weights(*(1,) * size),
        lambda: reduce(x, axis, keepdims=flag),
        lambda: reduce(x, sorted({axis % rank, second % rank}), keepdims=flag),
        lambda: reduce(x),
        lambda: C.softmax(x, axis),
        lambda: C.log_softmax(x),
        lambda: C.reshape(x, (size, -1)),
        lambda: C.reshape(x, (-1,), axis % rank, rank),
        lambda: C.expand_dims(x, axis),
        lambda: C.squeeze(x),
        lambda: C.flatten(x, axis % rank),
        lambda: C.swapaxes(x, axis, second),
        lambda: C.transpose(x, [int(each) for each in rng.permutation(rank)]),
        lambda: C.slice(x, axis, int(flag), 0, size),
        lambda: C.splice(x, C.sin(other), axis=axis),
        lambda: C.splice(x, C.sin(x), axis=-rank - 1),
        lambda: C.pad(x, [(int(flag), size - 1)] * rank),
        lambda: C.top_k(x, min(size, x.shape[axis]), axis).outputs[0],
        lambda: C.gather(weights(2, size), C.greater(x, 0)) * C.reduce_sum(x),
        lambda: C.times(x, weights(*x.shape[axis:], size)),
        lambda: C.times(weights(size, x.shape[0]), x),
        lambda: C.times_transpose(x, other),
        lambda: C.cosine_distance(x, other + 0.5),
        lambda: C.squared_error(x, C.sin(other)),
        lambda: C.cross_entropy_with_softmax(x, C.softmax(other), axis),
        lambda: L.Dense((size, 2) if flag else size, C.tanh)(x),
        lambda: L.Dense(size, map_rank=1)(x),
        lambda: L.Convolution((size,) * (rank - 1), 2, pad=flag, strides=int(rng.randint(1, 3)))(x),
        # CNTK's transposed convolution overwrites its input's gradient, so nothing else may read that input.
        lambda: L.ConvolutionTranspose((size,) * (rank - 1), 2, pad=flag, strides=int(rng.randint(1, 3)))(C.sin(x)),
        lambda: L.AveragePooling((size,) * (rank - 1), int(rng.randint(1, 3)), flag)(x),
        lambda: L.GlobalMaxPooling()(x),
        lambda: L.Stabilizer()(x),
    ]


def sequence_steps(x: Any, other: Any, rng: np.random.RandomState) -> List[Step]:
    size, flag = int(rng.randint(1, 4)), bool(rng.randint(2))
    return [
        lambda: S.past_value(x, 0.5, size),
        lambda: S.future_value(x, weights(*x.shape)),
        lambda: (S.first if flag else S.last)(x),
        lambda: (S.reduce_sum if flag else S.reduce_max)(x),
        lambda: S.softmax(x),
        lambda: S.slice(x, 1, 0),
        lambda: S.broadcast_as(x, other),
        lambda: C.to_sequence(x),
        lambda: C.reduce_sum(S.unpack(x, 0, True), 0, keepdims=flag),
        lambda: C.to_sequence_like(C.sin(S.unpack(x, 0, True)), x),
        lambda: L.Recurrence(L.GRU(size), go_backwards=flag)(x),
        lambda: L.Fold(L.LSTM(size))(x),
        lambda: L.Recurrence(C.plus)(x),
    ]


def chain(given: Inputs) -> Model:
    """Steps that CNTK refuses are left out."""
    rng = given.rng
    shape = [int(size) for size in rng.randint(1, 5, rng.randint(4))]
    has_time = bool(rng.randint(2))
    values = [(given.sequences(*shape, lengths=(5, 4, 7)) if has_time else given.batch(*shape)) * weights(*shape)]
    for _ in range(MAX_TRIES):
        x, other = values[-1], values[rng.randint(len(values))]
        steps = sequence_steps(x, other, rng) if has_time and rng.rand() < 0.4 else static_steps(x, other, rng)
        with suppress(Exception):
            new = steps[rng.randint(len(steps))]()
            if all(size > 0 for size in new.shape) and np.prod(new.shape) < 1000:
                values.append(new)
        if len(values) > STEPS:
            break
    return values[:0:-1]
