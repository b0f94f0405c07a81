"""Elementwise operations on several inputs, which broadcast against each other."""

import math
from collections.abc import Sequence
from typing import ClassVar

from cntklite.core.shape import covers
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register


class FormulaNode(ComputationNode):
    """One of the op table's formulas, applied to the inputs in order."""

    input_names: ClassVar[tuple[str, ...]] = ("_", "y")
    formula: ClassVar[str]

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return program.apply(self.formula, *inputs)


@register
class Plus(FormulaNode):
    """a + b."""

    formula = "add"

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient


@register
class Minus(FormulaNode):
    """a - b."""

    formula = "subtract"

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return -gradient if index else gradient


@register
class ElementTimes(FormulaNode):
    """a .* b."""

    old_operations = ("Scale", "RowElementTimes", "ColumnElementTimes")
    formula = "multiply"

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient * inputs[1 - index]


@register
class DiagTimes(ElementTimes):
    """A diagonal matrix, given as a vector, times the second input."""

    input_names = ("diagonalMatrixAsColumnVector", "matrix")


@register
class LogPlus(FormulaNode):
    """log(exp(a) + exp(b))."""

    input_names = ("leftMatrix", "rightMatrix")
    formula = "log_add"

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient * ops.apply("sigmoid", inputs[index] - inputs[1 - index])


@register
class Pow(FormulaNode):
    """a to the power b."""

    input_names = ("base", "exponent")
    formula = "power"

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        base, exponent = inputs
        if index == 0:
            return gradient * exponent * ops.apply("power", base, exponent - 1)
        return ops.select(base > 0, gradient * output * ops.apply("log", base), 0)


class Comparison(FormulaNode):
    swapped: ClassVar[bool] = False

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return super().ForwardProp(program, inputs[::-1] if self.swapped else inputs)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> None:
        return None


@register
class Less(Comparison):
    """1 where a < b, else 0."""

    formula = "less"


@register
class LessEqual(Comparison):
    """1 where a <= b, else 0."""

    formula = "less_equal"


@register
class Greater(Comparison):
    """1 where a > b, else 0."""

    formula, swapped = "less", True


@register
class GreaterEqual(Comparison):
    """1 where a >= b, else 0."""

    formula, swapped = "less_equal", True


@register
class Equal(Comparison):
    """1 where a == b, else 0."""

    formula = "equal"


@register
class NotEqual(Comparison):
    """1 where a != b, else 0."""

    formula = "not_equal"


@register
class If(FormulaNode):
    """The second input where the first is not 0, else the third."""

    input_names = ("cond", "thenVal", "elseVal")
    formula = "select"

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if index == 0:
            return None
        return ops.select(inputs[0], gradient, 0) if index == 1 else ops.select(inputs[0], 0, gradient)


@register
class Clip(ComputationNode):
    """The third input, held between the first two. As in CNTK, the bounds get no gradient."""

    input_names = ("minValue", "maxValue", "x")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        low, high, x = inputs
        return program.apply("clip", x, low, high)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        return ops.select(ops.apply("equal", inputs[2], output), gradient, 0) if index == 2 else None


class Normalization(ComputationNode):
    """A node that shifts and scales by statistics.

    Only the sizes must agree, since old models give an input the shape [1 x 1 x N] and its statistics [N x 1].
    """

    input_names = ("dataVectorSequence", "meanVector", "invStdDevVector")

    def Validate(self, final: bool) -> None:
        self.axis, self.shape = self.axis_of_inputs(), self.inputs[0].shape
        for statistic in self.inputs[1:]:
            statistic.infer_shape(self.shape)
            if (
                final
                and math.prod(statistic.shape) != math.prod(self.shape)
                and not covers(self.shape, statistic.shape)
            ):
                raise self.error(f"the shapes of {self.describe_all(self.inputs)} are not compatible.")

    def aligned(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [x.reshape(self.shape) if x.size == inputs[0].size else x for x in inputs]

    def slopes(self, x: Tensor, mean: Tensor, scale: Tensor) -> Sequence[Tensor | float]:
        """The derivative with respect to each input."""
        raise NotImplementedError

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        share = gradient * self.slopes(*self.aligned(inputs))[index]
        return share.reshape(inputs[index].shape) if share.size == inputs[index].size else share


@register
class PerDimMeanVarNormalization(Normalization):
    """(x - mean) .* invStdDev."""

    old_operations = ("PerDimMeanVarNormalizationNode",)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        x, mean, scale = self.aligned(inputs)
        return (x - mean) * scale

    def slopes(self, x: Tensor, mean: Tensor, scale: Tensor) -> Sequence[Tensor | float]:
        return scale, -scale, x - mean


@register
class PerDimMeanVarDeNormalization(Normalization):
    """x / invStdDev + mean."""

    old_operations = ("PerDimMeanVarDeNormalizationNode",)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        x, mean, scale = self.aligned(inputs)
        return x / scale + mean

    def slopes(self, x: Tensor, mean: Tensor, scale: Tensor) -> Sequence[Tensor | float]:
        return 1 / scale, 1, -x / (scale * scale)
