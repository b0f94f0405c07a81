"""Cosines between samples."""

import math
from collections.abc import Sequence
from typing import ClassVar

from cntklite.core.shape import MAX_ELEMENTS
from cntklite.matrix import criterion_ops, ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.parameters import LearnableParameter


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return ops.reduce("sum", a * b, (1,))


def _inverse_norm(x: Tensor) -> Tensor:
    """Returns 1 over a sample's length, or 0 for a vector of zeros, which so gets cosines and a gradient of 0."""
    vector = x.reshape((x.size,))
    return ops.apply("reciprocal", ops.apply("sqrt", _dot(vector, vector)))


def _unit(x: Tensor) -> Tensor:
    return x.reshape((x.size,)) * _inverse_norm(x)


def _through_unit(gradient: Tensor, x: Tensor) -> Tensor:
    """The gradient of `x`, given that of `_unit(x)`."""
    return ((gradient - _unit(x) * _dot(gradient, _unit(x))) * _inverse_norm(x)).reshape(x.shape)


@register
class CosDistance(ComputationNode):
    """The cosine of the angle between two samples, or 0 if either is all zeros."""

    input_names: ClassVar[tuple[str, ...]] = ("aVectorSequence", "anotherVectorSequence")

    @property
    def operands(self) -> tuple[ComputationNode, ...]:
        return self.inputs[:2]

    def Validate(self, final: bool) -> None:
        self.axis, self.shape = self.axis_of_inputs(), (1,)
        self.broadcast_shape(self.operands, final=False)
        if final and len({math.prod(node.shape) for node in self.operands}) > 1:
            raise self.error(f"expected samples of one size, but found {self.describe_all(self.operands)}.")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return _dot(*map(_unit, inputs))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return _through_unit(gradient * _unit(inputs[1 - index]), inputs[index])


@register
class CosDistanceWithNegativeSamples(CosDistance):
    """The cosine of each pair, and then those with the `numNegSamples` second vectors from `numShifts` samples later.

    Those wrap around the minibatch. Both numbers are constants.
    """

    input_names = (*CosDistance.input_names, "numShifts", "numNegSamples")

    def _count(self, index: int) -> int:
        node = self.inputs[index]
        if not isinstance(node, LearnableParameter) or node.learning_rate_multiplier or math.prod(node.shape) != 1:
            raise self.error(f"{self.input_names[index]} is {self.describe_all([node])}; expected a constant number.")
        if not 0 <= node.elements[0] < MAX_ELEMENTS:
            raise self.error(f"{self.input_names[index]} is {node.elements[0]:g}; expected 0 to {MAX_ELEMENTS - 1}.")
        return int(node.elements[0])

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        self._count(2)
        self.shape = (1 + self._count(3),)
        if final:
            self.require_axis(self.operands)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return criterion_ops.rotated_dot(_unit(inputs[0]), _unit(inputs[1]), self._count(2), self.shape[0])

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        of_unit = criterion_ops.rotated_sum(gradient, _unit(inputs[1 - index]), self._count(2), backwards=index == 1)
        return _through_unit(of_unit, inputs[index])
