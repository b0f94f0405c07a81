"""Nodes that rearrange the dimensions of a sample. Axes count from 1, as in configs."""

import math
import sys
from collections.abc import Sequence

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.shape import (
    MAX_RANK,
    UNKNOWN_SHAPE,
    TensorShape,
    broadcast,
    can_broadcast,
    describe,
    is_known,
    padded,
)
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import SHAPE, Setting, integer, listed, one_or_more

AXIS = integer("i", 1, MAX_RANK)


def resized(shape: TensorShape, axis: int, size: int) -> TensorShape:
    shape = padded(shape, axis)
    return (*shape[: axis - 1], size, *shape[axis:])


def among_zeros(x: Tensor, axis: int, positions: range, length: int) -> Tensor:
    """Undoes a slice: along the axis, `x` is at the positions and the rest of `length` is 0."""
    zero = x.program.constant(0)
    if positions.step < 0:
        x, positions = x.slice(axis - 1, len(positions) - 1, -1, -1), positions[::-1]
    if positions.step > 1 and len(positions) > 1:
        inner, outer = math.prod(x.shape[: axis - 1]), math.prod(x.shape[axis - 1 :])
        parts = [x.reshape((inner, 1, outer)), zero.expand((1, positions.step - 1), None)]
        spaced = ops.join(parts, (inner, positions.step, outer), 1)
        x = spaced.reshape(resized(x.shape, axis, len(positions) * positions.step))
        x = x.slice(axis - 1, 0, positions[-1] - positions[0] + 1)
    before, after = (zero.expand(resized((), axis, size), None) for size in (positions[0], length - 1 - positions[-1]))
    return ops.join([part for part in (before, x, after) if part.size], resized(x.shape, axis, length), axis - 1)


class SameElements(ComputationNode):
    """A node whose value is its input's elements, in their order, in another shape."""

    input_names = ("input",)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[0].reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient.reshape(inputs[0].shape)


@register
class Reshape(SameElements):
    """Replaces the dimensions from `beginAxis` up to `endAxis` by `shape`. By default it replaces them all.

    One dimension of `shape` may be 0, and is then inferred.
    """

    begin_axis = Setting("beginAxis", integer("i", 0), 0)
    end_axis = Setting("endAxis", integer("i", 0), 0)
    replacement = Setting("shape", SHAPE)

    def Validate(self, final: bool) -> None:
        self.axis, old = self.axis_of_inputs(), self.inputs[0].shape
        begin, end = max(self.begin_axis - 1, 0), self.end_axis - 1 if self.end_axis else len(old)
        missing = math.prod(old[begin:end]) // math.prod(size for size in self.replacement if size)
        self.shape = old[:begin] + tuple(size or missing for size in self.replacement) + old[end:]
        if final and (math.prod(self.shape) != math.prod(old) or self.replacement.count(0) > 1):
            raise self.error(f"cannot turn {describe(old[begin:end])} into {describe(self.replacement)}.")


@register
class Squeeze(SameElements):
    """Drops `axes`, which must have the size 1. Negative ones count from the last, and 0 means all of that size."""

    axes = Setting("axes", one_or_more(integer("i", -MAX_RANK, MAX_RANK)), 0)

    def Validate(self, final: bool) -> None:
        self.axis, old = self.axis_of_inputs(), self.inputs[0].shape
        ones = {axis for axis, size in enumerate(old, 1) if size == 1}
        dropped = {axis if axis > 0 else len(old) + 1 + axis for axis in listed(self.axes)} if self.axes else ones
        kept = tuple(size for axis, size in enumerate(old, 1) if axis not in dropped)
        self.shape = kept if is_known(old) else UNKNOWN_SHAPE
        if final and not dropped <= ones:
            raise self.error(f"{self.describe_all(self.inputs)} has no axis {min(dropped - ones)} of size 1.")


@register
class TransposeDimensions(ComputationNode):
    """Swaps two axes. With a `permutation`, axis k of the result is axis `permutation[k]` of the input instead."""

    old_operations = ("Transpose",)
    input_names = ("_",)
    axis1 = Setting("axis1", AXIS, 1)
    axis2 = Setting("axis2", AXIS, 2)
    permutation = Setting("permutation", SHAPE, ())

    def order(self) -> tuple[int, ...]:
        if self.permutation:
            return tuple(axis - 1 for axis in self.permutation)
        order = list(range(max(len(self.inputs[0].shape), self.axis1, self.axis2)))
        order[self.axis1 - 1], order[self.axis2 - 1] = self.axis2 - 1, self.axis1 - 1
        return tuple(order)

    def Validate(self, final: bool) -> None:
        order = self.order()
        self.axis, old = self.axis_of_inputs(), padded(self.inputs[0].shape, len(order))
        if sorted(order) != list(range(len(old) if final else len(order))):
            raise self.error(
                f"the permutation is {describe(self.permutation)}; expected each axis of "
                f"{self.describe_all(self.inputs)} once, counting from 1."
            )
        self.shape = tuple(old[dimension] for dimension in order)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[0].transpose(self.order())

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        order = self.order()
        return gradient.transpose(tuple(map(order.index, range(len(order)))))

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("i", *((0, 0) if self.permutation else (self.axis1, self.axis2)))
        if self.permutation:
            writer.number("Q", len(self.permutation), *self.order())

    def Load(self, reader: BinaryReader, version: int) -> None:
        first, second = (reader.number("i"), reader.number("i")) if version >= 3 else (1, 2)
        if version >= 25 and first == second == 0:
            self.configure(permutation=[reader.number("Q") + 1 for _ in range(reader.count())] or 1)
        else:
            self.configure(axis1=first, axis2=second)


@register
class Slice(ComputationNode):
    """Positions `beginIndex` up to `endIndex` along an axis. Negative ones, and an end of 0, count from the end.

    It takes every `strideMultiplier`th, from the last if that is negative. Each setting may list several axes' values.
    """

    old_operations = ("RowSlice",)
    input_names = ("input",)
    begin_index = Setting("beginIndex", one_or_more(integer("q")))
    end_index = Setting("endIndex", one_or_more(integer("q")))
    slice_axis = Setting("axis", one_or_more(AXIS), 1)
    stride = Setting("strideMultiplier", one_or_more(integer("i")), 1)

    def _cuts(self) -> list[tuple[int, int, int, int]]:
        """Returns the begin, end, axis and stride of each cut."""
        axes = listed(self.slice_axis)
        strides = self.stride if isinstance(self.stride, tuple) else (self.stride,) * len(axes)
        columns = listed(self.begin_index), listed(self.end_index), axes, strides
        if {len(column) for column in columns} != {len(set(axes))} or 0 in strides:
            raise self.error("expected a beginIndex, an endIndex and a stride other than 0 for each distinct axis.")
        return list(zip(*columns, strict=True))

    def positions(self) -> dict[int, range]:
        """Returns the positions that are kept along each axis that is cut."""
        positions = {}
        for begin, end, axis, stride in self._cuts():
            length = padded(self.inputs[0].shape, axis)[axis - 1]
            start, stop = begin if begin >= 0 else length + begin, end if end > 0 else length + end
            positions[axis] = range(start, stop)[::stride]
        return positions

    def Validate(self, final: bool) -> None:
        self.axis, self.shape = self.axis_of_inputs(), (old := self.inputs[0].shape)
        for begin, end, axis, _ in self._cuts():
            length = padded(old, axis)[axis - 1]
            self.shape = resized(self.shape, axis, len(self.positions()[axis]))
            if final and not (self.shape[axis - 1] and axis <= len(old) and begin >= -length and end <= length):
                raise self.error(
                    f"positions {begin} up to {end} along axis {axis} are not within {self.describe_all(self.inputs)}."
                )

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        (x,) = inputs
        for axis, positions in self.positions().items():
            x = x.slice(axis - 1, positions.start, positions.stop, positions.step)
        return x

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        gradient = gradient.expand(self.shape, None)
        for axis, positions in self.positions().items():
            gradient = among_zeros(gradient, axis, positions, inputs[0].shape[axis - 1])
        return gradient

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("i", len(self._cuts()))
        for begin, end, axis, stride in self._cuts():
            writer.number("q", begin, end - begin)
            writer.number("i", axis, stride)

    def Load(self, reader: BinaryReader, version: int) -> None:
        begins, ends, axes, strides = [], [], [], []
        for _ in range(reader.count("i") if version >= 22 else 1):
            begins.append(reader.number("q"))
            ends.append(begins[-1] + reader.number("q"))
            axes.append(reader.number("i") if version >= 3 else 1)
            strides.append(reader.number("i") if version >= 27 else 1)
        self.configure(beginIndex=begins, endIndex=ends, axis=axes, strideMultiplier=strides)


@register
class RowStack(ComputationNode):
    """Any number of inputs, one after another along an axis."""

    input_names = ("inputs",)
    optional_inputs = sys.maxsize
    splice_axis = Setting("axis", AXIS, 1, since=3)

    def _lengths(self) -> list[int]:
        return [padded(node.shape, self.splice_axis)[self.splice_axis - 1] for node in self.inputs]

    def Validate(self, final: bool) -> None:
        self.axis, lengths = self.axis_of_inputs(), self._lengths()
        sections = [resized(node.shape, self.splice_axis, 1) for node in self.inputs]
        self.shape = resized(broadcast(*sections), self.splice_axis, sum(lengths) if all(lengths) else 0)
        if final and not can_broadcast(*sections):
            raise self.error(f"{self.describe_all(self.inputs)} differ along other axes than {self.splice_axis}.")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.join(inputs, self.shape, self.splice_axis - 1)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        lengths = self._lengths()
        return gradient.slice(self.splice_axis - 1, sum(lengths[:index]), sum(lengths[: index + 1]))


@register
class RowRepeat(ComputationNode):
    """The input `numRepeats` times over, along its last axis."""

    input_names = ("input",)
    repeats = Setting("numRepeats", integer("Q", 1))

    def Validate(self, final: bool) -> None:
        self.axis, old = self.axis_of_inputs(), padded(self.inputs[0].shape, 1)
        self.shape = (*old[:-1], old[-1] * self.repeats)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        (x,) = inputs
        return x.reshape((x.size,)).expand((x.size, self.repeats), None).reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        (x,) = inputs
        return ops.reduce("sum", gradient.reshape((x.size, self.repeats)), (x.size,)).reshape(x.shape)
