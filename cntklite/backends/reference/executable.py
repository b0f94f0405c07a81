"""Replays a Program in NumPy."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from cntklite.backends.host import HostExecutable
from cntklite.backends.reference.formulas import FORMULAS
from cntklite.backends.reference.kernels import KERNELS, Call
from cntklite.core.types import Array
from cntklite.matrix.instructions import Instruction, Loop, Map, MatMul, Product, Step
from cntklite.matrix.tensor import Buffer, Role, Tensor


class ReferenceExecutable(HostExecutable):
    def _replay(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> None:
        self._memory = {buffer: array.reshape(-1) for buffer, array in fed.items()}
        for buffer in self.buffers:
            if buffer.role is not Role.FED:
                self._memory[buffer] = self._temporary(buffer) if buffer.array is None else buffer.array
        with np.errstate(all="ignore"):
            for instruction in self.instructions:
                self._execute(instruction, slice(0, frames[instruction.axis] if instruction.axis else 1))
                # All ones is a NaN, so a value that is read after the pool has freed it shows in the results.
                for buffer in self.pool.freed_after(instruction):
                    self._memory[buffer].view(np.uint8).fill(0xFF)

    def _execute(self, instruction: Instruction, frames: slice) -> None:
        if isinstance(instruction, Loop):
            steps = list(pairwise(self._memory[instruction.step_starts.buffer].tolist()))
            for begin, end in steps if instruction.forwards else reversed(steps):
                for member in instruction.body:
                    self._execute(member, slice(begin, end))
        elif isinstance(instruction, Map):
            self._map(instruction, frames, {})
        elif isinstance(instruction, MatMul):
            self._matmul(instruction, frames)
        elif isinstance(instruction, Product) and instruction.epilogue:
            product, inputs = instruction.product, [self._rows(factor) for factor in instruction.factors]
            rows = np.empty((frames.stop, product.size), product.buffer.dtype)
            KERNELS[instruction.op](Call(instruction, inputs, [rows], frames))
            self._map(instruction.epilogue, frames, {product.buffer: rows[frames]})
        else:
            inputs, outputs = (
                [self._rows(tensor) for tensor in tensors] for tensors in (instruction.inputs, instruction.outputs)
            )
            KERNELS[instruction.op](Call(instruction, inputs, outputs, frames))

    def _rows(self, tensor: Tensor) -> Array:
        """A row for each of the minibatch's frames, or the flat contents of a tensor that has none."""
        memory = self._memory[tensor.buffer][tensor.offset :]
        return memory.reshape(-1, tensor.size) if tensor.axis else memory

    def _view(self, tensor: Tensor, frames: slice) -> Array:
        """Returns a tensor's memory, indexed by frame and then by its dimensions, last first.

        NumPy checks the bounds.
        """
        memory = self._memory[tensor.buffer]
        shape = (frames.stop - frames.start if tensor.axis else 1, *tensor.shape[::-1])
        strides = [stride * memory.itemsize for stride in (tensor.frame_stride, *tensor.strides[::-1])]
        start = (tensor.offset + frames.start * tensor.frame_stride) * memory.itemsize
        return np.ndarray(shape, memory.dtype, memory, start, strides)

    def _map(self, instruction: Map, frames: slice, given: Mapping[Buffer, Array]) -> None:
        targets = [self._view(output, frames) for output in instruction.outputs]
        values: dict[Step | Tensor, Array] = {
            load: given[load.buffer].reshape(targets[0].shape) if load.buffer in given else self._view(load, frames)
            for load in instruction.inputs
        }
        for step in instruction.steps:
            result = FORMULAS[step.formula](*(values[argument] for argument in step.arguments))
            values[step] = result.astype(targets[0].dtype, copy=False)
        for target, step in zip(targets, instruction.stores.values(), strict=True):
            target[...] = values[step]

    def _matmul(self, instruction: MatMul, frames: slice) -> None:
        left, right = (self._view(factor, frames).reshape(-1, factor.shape[0]).T for factor in instruction.factors)
        transpose_left, transpose_right = instruction.transposed
        product = ((left.T if transpose_left else left) @ (right.T if transpose_right else right)).T
        if instruction.epilogue:
            self._map(instruction.epilogue, frames, {instruction.product.buffer: product})
        else:
            target = self._view(instruction.product, frames)
            target[...] = product.reshape(target.shape)
