"""Values that depend only on an input's shape."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.types import Array
from cntklite.matrix import ops
from cntklite.matrix.program import Program, Result
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import BOOLEAN, FLOAT64, Setting


@register
class ConstantLike(ComputationNode):
    """The input's shape and dynamic axis, filled with `value`.

    With `diagonal`, all but the diagonal is 0. The input is then a matrix, or vectors that are a minibatch's columns.
    """

    input_names = ("input",)
    fill_value = Setting("value", FLOAT64, 0.0)
    diagonal = Setting("diagonal", BOOLEAN, False)

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if final and self.diagonal and len(self.shape) != (1 if self.axis else 2):
            raise self.error(f"{self.describe_all(self.inputs)} is not a matrix.")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        if not self.diagonal:
            return ops.filled(inputs[0], self.fill_value)
        rows = program.state(np.arange(self.shape[0], dtype=program.dtype))
        if self.axis:
            (columns,) = program.on_host(self, [], [Result((1,), self.axis)], partial(_sample_numbers, self.axis))
        else:
            columns = program.state(np.arange(self.shape[1], dtype=program.dtype), (1, self.shape[1]))
        return ops.select(ops.apply("equal", rows, columns), self.fill_value, 0)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> None:
        return None


def _sample_numbers(axis: str, layouts: dict[str, MBLayout]) -> list[Array]:
    return [layouts[axis].interleave(np.arange(layouts[axis].frame_count))]
