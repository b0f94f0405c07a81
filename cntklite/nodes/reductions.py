"""Nodes that reduce a sample along some of its axes, which count from 1 as in configs."""

import math
from collections.abc import Sequence

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.errors import quoted
from cntklite.core.shape import MAX_RANK, TensorShape, is_known, padded
from cntklite.matrix import ops, per_sequence
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import BOOLEAN, TEXT, Setting, integer, listed, one_or_more

_WHOLE_SAMPLE, _EVERYTHING, _EACH_SEQUENCE, _ALL_SAMPLES = 0, -1, -2, -3
_AXES = one_or_more(integer("i", _ALL_SAMPLES))
_SEARCHES = ("Argmax", "Argmin")
_REDUCTIONS = ("Sum", "Plus", "Mean", "LogSum", "Max", "Min", "Prod", *_SEARCHES)


@register
class ReduceElements(ComputationNode):
    """Sum, Mean, LogSum, Max, Min, Prod, Argmax or Argmin along one or more axes, which stay as 1s unless `dropAxes`.

    Axis 0 is the whole sample and -1 the whole minibatch; those give [1] unless `keepDimensions`. Axis -3 is the
    minibatch's samples. Axis -2 is each sequence's steps, and gives one sample for each sequence.
    """

    input_names = ("_",)
    reduction_op = Setting("reductionOp", TEXT)
    reduced_axis = Setting("axis", _AXES, 0)
    keep_dimensions = Setting("keepDimensions", BOOLEAN, False)
    drop_axes = Setting("dropAxes", BOOLEAN, False)

    @property
    def _over_frames(self) -> bool:
        return self.reduced_axis in (_EVERYTHING, _ALL_SAMPLES)

    @property
    def _over_sample(self) -> bool:
        return self.reduced_axis in (_EVERYTHING, _WHOLE_SAMPLE)

    @property
    def whole_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs if self.reduced_axis == _EACH_SEQUENCE else ()

    def _reduced_shape(self) -> TensorShape:
        """Returns the input's shape, with a 1 for each axis that is reduced."""
        axes = listed(self.reduced_axis)
        old = padded(self.inputs[0].shape, max(axes))
        return tuple(1 if self._over_sample or axis in axes else size for axis, size in enumerate(old, 1))

    def Validate(self, final: bool) -> None:
        old, axes = self.inputs[0].shape, listed(self.reduced_axis)
        if self.reduction_op not in _REDUCTIONS:
            raise self.error(f"reductionOp is {quoted(self.reduction_op)}; expected {', '.join(_REDUCTIONS)}.")
        if self.reduction_op in _SEARCHES and (len(axes) > 1 or min(axes) < 0):
            raise self.error(f"{self.reduction_op} takes one axis of a sample, or 0 for all of it.")
        for axis in axes:
            if axis > MAX_RANK or (final and axis > len(old)) or (axis < 1 and len(axes) > 1):
                raise self.error(f"{self.describe_all(self.inputs)} has no axis {axis}.")
        self.axis, self.shape = None if self._over_frames else self.axis_of_inputs(), self._reduced_shape()
        if self.whole_inputs:
            self.axis = self.axis and per_sequence.axis_for(self.axis)
            if final:
                self.require_axis(self.inputs)
        if self._over_sample and not (self.keep_dimensions and is_known(old)):
            self.shape = (1,)
        elif self.drop_axes:
            self.shape = tuple(size for axis, size in enumerate(self.shape, 1) if axis not in axes) or (1,)

    def _reduce(self, kind: str, x: Tensor) -> Tensor:
        if self.whole_inputs:
            return per_sequence.reduce(kind, x)
        return ops.reduce(kind, x, self._reduced_shape(), over_frames=self._over_frames)

    def _spread(self, reduced: Tensor, x: Tensor) -> Tensor:
        """A result of `_reduce`, in a form that broadcasts against the input."""
        return per_sequence.spread(reduced, x) if self.whole_inputs else reduced.reshape(self._reduced_shape())

    def _count(self, x: Tensor) -> Tensor | float:
        if self.whole_inputs:
            return per_sequence.reduce("sum", x.program.constant(1).expand((1,), x.axis))
        per_frame = x.size / math.prod(self.shape)
        return per_frame * ops.frame_count(x) if self._over_frames else per_frame

    def _product_of_others(self, x: Tensor) -> Tensor:
        """The derivative of a product. CNTK divides the product by each factor, which fails for one that is 0."""
        is_zero, nonzero = ops.apply("equal", x, 0), ops.select(x, x, 1)
        other_zeros = self._spread(self._reduce("sum", is_zero), x) - is_zero
        return ops.select(other_zeros, 0, self._spread(self._reduce("prod", nonzero), x) / nonzero)

    def _position_of_maximum(self, x: Tensor) -> Tensor:
        (axis,) = listed(self.reduced_axis)
        inner, length = (1, x.size) if self._over_sample else (math.prod(x.shape[: axis - 1]), x.shape[axis - 1])
        return ops.argmax(x.reshape((inner, length, x.size // (inner * length))).transpose((1, 0, 2)))

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        (x,) = inputs
        match self.reduction_op:
            case "Sum" | "Plus":
                result = self._reduce("sum", x)
            case "Mean":
                result = self._reduce("sum", x) / self._count(x)
            case "LogSum":
                top = self._reduce("max", x)
                result = top + ops.apply("log", self._reduce("sum", ops.apply("exp", x - self._spread(top, x))))
            case "Argmax" | "Argmin":
                result = self._position_of_maximum(x if self.reduction_op == "Argmax" else -x)
            case _:
                result = self._reduce(self.reduction_op.lower(), x)
        return result.reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        (x,) = inputs
        if self.reduction_op == "Mean":
            return self._spread(gradient / self._count(x), x)
        gradient, output = self._spread(gradient, x), self._spread(output, x)
        match self.reduction_op:
            case "Sum" | "Plus":
                return gradient
            case "LogSum":
                return gradient * ops.apply("exp", x - output)
            case "Prod":
                return gradient * self._product_of_others(x)
            case "Max" | "Min":
                return gradient * ops.apply("equal", x, output)
        return None

    def Save(self, writer: BinaryWriter) -> None:
        _AXES.write(writer, self.reduced_axis)
        writer.string(self.reduction_op)
        writer.number("?", self.keep_dimensions if self._over_sample else not self.drop_axes)

    def Load(self, reader: BinaryReader, version: int) -> None:
        self.configure(axis=_AXES.read(reader) if version >= 27 else reader.number("i"), reductionOp=reader.string())
        if version >= 24:
            keeps = reader.number("?")
            self.configure(keepDimensions=keeps and self._over_sample, dropAxes=not (keeps or self._over_sample))


@register
class SumColumnElements(ComputationNode):
    """The sum of each sample."""

    input_names = ("z",)

    def Validate(self, final: bool) -> None:
        self.axis, self.shape = self.axis_of_inputs(), (1,)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.reduce("sum", inputs[0], (1,))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient
