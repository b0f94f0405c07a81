"""The ops other than maps, products and loops."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cntklite.backends.reference import criteria, edit_distance, images, ranking
from cntklite.core.layout import NO_FRAME
from cntklite.core.minibatch import SparseRows
from cntklite.core.random import MersenneTwister64
from cntklite.core.types import Array
from cntklite.matrix.instructions import Instruction, Op


class Call(NamedTuple):
    """One execution of an instruction. The operands hold every frame; in a loop, `frames` is one time step of them."""

    instruction: Instruction
    inputs: list[Array]
    outputs: list[Array]
    frames: slice

    def input(self, index: int) -> Array:
        return self._current(self.inputs[index])

    def output(self, index: int = 0) -> Array:
        return self._current(self.outputs[index])

    def _current(self, operand: Array) -> Array:
        return operand[self.frames] if operand.ndim == 2 else operand[None]

    def write(self, result: Array | float, index: int = 0) -> None:
        target = self.output(index)
        target[...] = np.reshape(result, target.shape)

    def columns(self) -> Array:
        """The first input, cut into runs along its first dimension."""
        return self.input(0).reshape(-1, self.instruction.inputs[0].shape[0])

    def dense(self, width: int) -> Array:
        """Returns as dense rows the sparse tensor whose parts are the first three inputs."""
        return SparseRows(self.input(0), self.inputs[1].ravel(), self.inputs[2].ravel(), width).to_dense()


def _reduce(call: Call) -> None:
    settings = call.instruction.settings
    runs = call.input(0).reshape(-1, settings["length"] or len(call.input(0)), settings["inner"])
    call.write(getattr(runs.astype(np.float64), settings["kind"])(axis=1))


def _log_softmax(call: Call) -> None:
    shifted = call.columns() - call.columns().max(axis=1, keepdims=True)
    call.write(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def _shift(call: Call) -> None:
    source, neighbours, _ = call.inputs
    wanted = neighbours[call.frames]
    call.write(np.where((wanted == NO_FRAME)[:, None], call.input(2), source[wanted]))


def _gather(call: Call) -> None:
    source, table, weights = call.inputs
    columns = source.reshape(-1, call.instruction.settings["width"])
    runs = call.output().shape[1] // columns.shape[1]
    spans = pairwise(table[call.frames.start * runs : call.frames.stop * runs + 1])
    call.write(np.array([weights[a - table[0] : b - table[0]] @ columns[table[a:b]] for a, b in spans]))


def _top_k(call: Call) -> None:
    runs, count = call.columns(), call.instruction.outputs[0].shape[0]
    indices = np.lexsort((-runs, ~np.isnan(runs)))[:, :count]
    run_starts = np.arange(0, runs.size, runs.shape[1]) % call.instruction.inputs[0].size
    call.write(np.take_along_axis(runs, indices, axis=1), 0)
    call.write(indices, 1)
    call.write(indices + run_starts[:, None], 2)


def _put(call: Call) -> None:
    frames, columns = call.input(0), call.input(1).ravel()
    call.outputs[0].reshape(-1, frames.shape[1])[columns[columns != NO_FRAME]] = frames[columns != NO_FRAME]


def _uniform(call: Call) -> None:
    target = call.output()
    frame_of_column = call.inputs[1] if len(call.inputs) > 1 else np.zeros(1, int)
    drawn = MersenneTwister64(call.inputs[0]).uniform(len(frame_of_column) * target.shape[1])
    real = frame_of_column != NO_FRAME
    target[frame_of_column[real]] = drawn.reshape(len(frame_of_column), -1)[real]


def _tally(call: Call) -> None:
    call.outputs[0][0] += call.input(0).sum(dtype=np.float64)


def _one_hot(call: Call) -> None:
    classes, inner = call.instruction.settings["classes"], call.instruction.settings["inner"]
    ids = call.input(0).astype(np.float64)
    valid = (ids >= 0) & (ids < classes)
    outer, within = np.divmod(np.arange(ids.shape[1]), inner)
    frames = np.arange(call.frames.start, call.frames.stop)
    call.write(np.stack([frames, frames + 1], axis=1) * ids.shape[1], 0)
    call.write(within + inner * (np.where(valid, ids, 0).astype(int) + classes * outer), 1)
    call.write(valid, 2)


def _densify(call: Call) -> None:
    call.write(call.dense(call.output().shape[1]))


def _sparse_argmax(call: Call) -> None:
    call.write(ranking.first_maxima(call.dense(call.instruction.outputs[1].size)))


def _sparse_matmul(call: Call) -> None:
    rows, inner = call.instruction.inputs[3].shape
    columns = call.instruction.outputs[0].shape[1]
    call.write(call.dense(inner * columns).reshape(-1, inner) @ call.inputs[3].reshape(inner, rows))


def _sparse_outer(call: Call) -> None:
    rows, inner = call.instruction.inputs[3].shape
    columns = call.instruction.outputs[0].shape[1]
    call.write(call.dense(columns * inner).reshape(-1, columns).T @ call.input(3).reshape(-1, rows))


KERNELS: dict[Op, Callable[[Call], None]] = {
    Op.REDUCE: _reduce,
    Op.LOG_SOFTMAX: _log_softmax,
    Op.SHIFT: _shift,
    Op.GATHER: _gather,
    Op.PUT: _put,
    Op.TOP_K: _top_k,
    **ranking.KERNELS,
    **edit_distance.KERNELS,
    **criteria.KERNELS,
    **images.KERNELS,
    Op.UNIFORM: _uniform,
    Op.TALLY: _tally,
    Op.ONE_HOT: _one_hot,
    Op.DENSIFY: _densify,
    Op.SPARSE_ARGMAX: _sparse_argmax,
    Op.SPARSE_MATMUL: _sparse_matmul,
    Op.SPARSE_OUTER: _sparse_outer,
}
