"""Nodes that pick elements by their index, or by their size."""

import math
from collections.abc import Sequence

from cntklite.core.shape import UNKNOWN_SHAPE, is_known
from cntklite.matrix import image_ops, ops
from cntklite.matrix.program import Program
from cntklite.matrix.requirements import forbid, require_exact_positions
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.reshaping import AXIS, resized
from cntklite.nodes.settings import BOOLEAN, Setting, integer


@register
class Gather(ComputationNode):
    """For each index, that slice of the table along the table's last axis. Indices count from 0.

    A table of [50 x 1000] and indices of [3] give [50 x 3]. The table must be the same for all samples.
    """

    input_names = ("indices", "table")

    def Validate(self, final: bool) -> None:
        indices, table = self.inputs
        self.axis = indices.axis
        self.shape = table.shape[:-1] + indices.shape if is_known(table.shape) else UNKNOWN_SHAPE
        if final and (table.axis or not table.shape):
            raise self.error(f"its table is {self.describe_all([table])}; expected a parameter or a constant.")

    @staticmethod
    def _choices(indices: Tensor, table: Tensor) -> Tensor:
        """A sparse matrix with a one-hot column for each index."""
        return ops.one_hot(indices.reshape((indices.size,)), table.shape[-1], 0)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        indices, table = inputs
        count = table.shape[-1]
        require_exact_positions(self.error, count, program.dtype)
        is_outside = ops.select(indices < count, indices < 0, 1)  # a NaN is, too
        forbid(self.error, {f"{{count}} of its indices are not from 0 to {count - 1}.": is_outside})
        return ops.matmul(table.reshape((table.size // count, count)), self._choices(*inputs)).reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        indices, table = inputs
        if index == 0:
            return None
        columns = gradient.reshape((gradient.size // indices.size, indices.size))
        return ops.matmul(columns, self._choices(*inputs), transpose_right=True).reshape(table.shape)


@register
class TopK(ComputationNode):
    """The `k` largest elements along an axis, largest first, or with `indices` their places along it.

    Of equal elements the earlier one comes first, and a NaN comes before any number.
    """

    input_names = ("input",)
    count = Setting("k", integer("Q", 1))
    sorted_axis = Setting("axis", AXIS, 1)
    gives_indices = Setting("indices", BOOLEAN, False)

    def Validate(self, final: bool) -> None:
        self.axis, old = self.axis_of_inputs(), self.inputs[0].shape
        self.shape = resized(old, self.sorted_axis, self.count) if is_known(old) else UNKNOWN_SHAPE
        if final and (self.sorted_axis > len(old) or self.count > old[self.sorted_axis - 1]):
            raise self.error(
                f"{self.describe_all(self.inputs)} has no {self.count} elements along axis {self.sorted_axis}."
            )
        if final and math.prod(old) > image_ops.MAX_PIXELS:
            raise self.error(f"{self.describe_all(self.inputs)} is past the limit of {image_ops.MAX_PIXELS} elements.")

    @property
    def _order(self) -> tuple[int, ...]:
        """The dimensions, with the sorted one first."""
        first = self.sorted_axis - 1
        return (first, *(dimension for dimension in range(len(self.shape)) if dimension != first))

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        x = inputs[0].transpose(self._order)
        values, indices, _ = image_ops.top_k(x, self.count)
        if self.gives_indices:
            require_exact_positions(self.error, x.shape[0], program.dtype)
        return (indices if self.gives_indices else values).transpose_back(self._order)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if self.gives_indices:
            return None
        x, row = inputs[0].transpose(self._order), (1, gradient.size)
        positions = image_ops.top_k(x, self.count)[2].reshape(row)
        spread = image_ops.region_unpool(gradient.transpose(self._order).reshape(row), positions, (x.size,))
        return spread.reshape(x.shape).transpose_back(self._order)
