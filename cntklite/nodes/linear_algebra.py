"""Matrix products."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import ClassVar

from cntklite.core.errors import UnsupportedError
from cntklite.core.shape import TensorShape, is_known, padded
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import Setting, integer

_SUMS_EACH_SEQUENCE = -2


@register
class Times(ComputationNode):
    """A matrix product.

    The result keeps the left input's first `outputRank` dimensions. Its other dimensions must match the right input's
    first ones, and are summed over.
    """

    input_names: ClassVar[tuple[str, ...]] = ("x", "y")
    transposes: ClassVar[bool] = False

    output_rank = Setting("outputRank", integer("Q", 0), 1, since=3)
    infer_input_rank_to_map = Setting("inferInputRankToMap", integer("i"), -1, since=12)

    def Validate(self, final: bool) -> None:
        left, right = self.inputs
        self.axis = self.axis_of_inputs()
        if self.transposes and (len(left.shape) > 2 or self.output_rank != 1):
            raise self.error(f"only a matrix or a vector can be transposed, not {self.describe_all([left])}.")
        if self.infer_input_rank_to_map == _SUMS_EACH_SEQUENCE:
            problem = "inferInputRankToMap=-2 is not supported; sum the product with ReduceElements along axis=-2."
            raise self.error(problem, UnsupportedError)
        shape = padded(left.shape, 2)[::-1] if self.transposes else left.shape
        outer, inner = shape[: self.output_rank], shape[self.output_rank :]
        if not is_known(right.shape):
            self.shape = outer
            return
        inner = self._matched(inner, right.shape)
        self.shape = outer + right.shape[len(inner) :]
        left.infer_shape((outer + inner)[::-1] if self.transposes else outer + inner)
        if final and (len(outer) < self.output_rank or inner != right.shape[: len(inner)]):
            raise self.error(
                f"cannot multiply {self.describe_all(self.inputs)}: expected the right one to start with the "
                f"dimensions that the left one {'starts' if self.transposes else 'ends'} with."
            )

    def _matched(self, inner: TensorShape, right: TensorShape) -> TensorShape:
        """The left input's inner dimensions, with those that it leaves open taken from the right input."""
        if len(inner) == 1 and inner[0] in (sizes := list(accumulate(right, mul))):
            return right[: sizes.index(inner[0]) + 1]  # a plain matrix may flatten an image
        if self.infer_input_rank_to_map >= 0 and inner[-1:] == (0,):
            inner += (0,) * (len(right) - self.infer_input_rank_to_map - len(inner))
        return tuple(size or offered for size, offered in zip(inner, padded(right, len(inner)), strict=False))

    def _matrices(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor, int]:
        """The inputs as matrices, the left one as stored, and the rows of their product."""
        left, right = inputs
        rows = math.prod(self.shape[: self.output_rank])
        inner = left.size // rows
        stored = (inner, rows) if self.transposes else (rows, inner)
        return left.reshape(stored), right.reshape((inner, right.size // inner)), rows

    def _per_frame(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        """Views that broadcast to [rows x inner x columns], for when each frame has a left matrix of its own."""
        return left.transpose((1, 0)) if self.transposes else left, right.reshape((1, *right.shape))

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        left, right, rows = self._matrices(inputs)
        if left.axis:
            left, right = self._per_frame(left, right)
            return ops.reduce("sum", left * right, (rows, 1, right.shape[2])).reshape(self.shape)
        return ops.matmul(left, right, transpose_left=self.transposes).reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        left, right, rows = self._matrices(inputs)
        if left.axis:
            factors = self._per_frame(left, right)
            terms = gradient.reshape((rows, 1, right.shape[1])) * factors[1 - index]
            result = ops.reduce("sum", terms, factors[index].shape)
            result = result.transpose((1, 0)) if self.transposes and index == 0 else result
        else:
            gradient = gradient.reshape((rows, right.shape[1]))
            if index == 1:
                result = ops.matmul(left, gradient, transpose_left=not self.transposes)
            elif self.transposes:
                result = ops.matmul(right, gradient, transpose_right=True)
            else:
                result = ops.matmul(gradient, right, transpose_right=True)
        return result.reshape(inputs[index].shape)

    def column_sums(self, inputs: Sequence[Tensor]) -> Tensor:
        """For each column of the left input, the sum of all that it multiplies. A sparse right input stays sparse."""
        left, right, _ = self._matrices(inputs)
        ones = left.program.constant(1).expand((1, right.shape[1]), right.axis)
        shape = (1,) * self.output_rank + inputs[0].shape[self.output_rank :]
        return ops.matmul(ones, right, transpose_right=True).reshape(shape)


@register
class TransposeTimes(Times):
    """The transpose of the left input, times the right."""

    input_names = ("leftMatrix", "rightMatrix")
    transposes = True


@register
class KhatriRaoProduct(ComputationNode):
    """The outer product of two samples, as one vector in which the left one's index varies fastest."""

    input_names = ("leftMatrix", "rightMatrix")

    def Validate(self, final: bool) -> None:
        self.axis, self.shape = self.axis_of_inputs(), (math.prod(math.prod(node.shape) for node in self.inputs),)

    @staticmethod
    def _factors(inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return inputs[0].reshape((inputs[0].size, 1)), inputs[1].reshape((1, inputs[1].size))

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        column, row = self._factors(inputs)
        return (column * row).reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        factors = self._factors(inputs)
        terms = gradient.reshape((inputs[0].size, inputs[1].size)) * factors[1 - index]
        return ops.reduce("sum", terms, factors[index].shape).reshape(inputs[index].shape)
