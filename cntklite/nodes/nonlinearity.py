"""Functions of one input: elementwise ones, and the softmax family."""

from collections.abc import Sequence
from typing import ClassVar

from cntklite.matrix import criterion_ops, image_ops, ops
from cntklite.matrix.program import Program
from cntklite.matrix.requirements import require_exact_positions
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.elementwise import FormulaNode
from cntklite.nodes.node import ComputationNode, register


class Nonlinearity(FormulaNode):
    input_names: ClassVar[tuple[str, ...]] = ("_",)

    def derivative(self, x: Tensor, y: Tensor) -> Tensor | float | None:
        """dy/dx at y = f(x), or None if it is 0. Using only `y` lets the pool free `x` early."""
        raise NotImplementedError

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        derivative = self.derivative(inputs[0], output)
        return None if derivative is None else gradient * derivative


@register
class Pass(Nonlinearity):
    """The input, unchanged."""

    formula = "copy"

    def derivative(self, x: Tensor, y: Tensor) -> float:
        return 1.0


@register
class StopGradient(Nonlinearity):
    """The input, unchanged, but no gradient flows back."""

    input_names = ("input",)
    formula = "copy"

    def derivative(self, x: Tensor, y: Tensor) -> None:
        return None


@register
class Negate(Nonlinearity):
    """-x."""

    input_names = ("input",)
    formula = "negate"

    def derivative(self, x: Tensor, y: Tensor) -> float:
        return -1.0


@register
class Abs(Nonlinearity):
    """The absolute value."""

    formula = "abs"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.apply("sign", x)


@register
class Floor(Nonlinearity):
    """Rounds down."""

    formula = "floor"

    def derivative(self, x: Tensor, y: Tensor) -> None:
        return None


@register
class Reciprocal(Nonlinearity):
    """1 / x, and 0 at 0."""

    input_names = ("z",)
    formula = "reciprocal"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return -(y * y)


@register
class Sqrt(Nonlinearity):
    """The square root, and 0 below 0."""

    input_names = ("z",)
    formula = "sqrt"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 0.5 / y


@register
class Exp(Nonlinearity):
    """The exponential."""

    formula = "exp"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return y


@register
class Log(Nonlinearity):
    """The natural logarithm, and -85.1 below 1e-37."""

    formula = "log"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.apply("exp", -y)


@register
class Sigmoid(Nonlinearity):
    """1 / (1 + exp(-x))."""

    formula = "sigmoid"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return y * (1 - y)


@register
class Tanh(Nonlinearity):
    """The hyperbolic tangent."""

    input_names = ("z",)
    formula = "tanh"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 - y * y


@register
class RectifiedLinear(Nonlinearity):
    """max(x, 0)."""

    formula = "relu"

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return image_ops.where_positive(gradient, output)


@register
class Sin(Nonlinearity):
    """The sine."""

    input_names = ("z",)
    formula = "sin"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.apply("cos", x)


@register
class Cosine(Nonlinearity):
    """The cosine."""

    input_names = ("x",)
    formula = "cos"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return -ops.apply("sin", x)


@register
class Tan(Nonlinearity):
    """The tangent."""

    input_names = ("x",)
    formula = "tan"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 + y * y


@register
class Asin(Nonlinearity):
    """The inverse sine."""

    input_names = ("x",)
    formula = "asin"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / ops.apply("sqrt", 1 - x * x)


@register
class Acos(Nonlinearity):
    """The inverse cosine."""

    input_names = ("x",)
    formula = "acos"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return -1 / ops.apply("sqrt", 1 - x * x)


@register
class Atan(Nonlinearity):
    """The inverse tangent."""

    input_names = ("x",)
    formula = "atan"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (1 + x * x)


@register
class Sinh(Nonlinearity):
    """The hyperbolic sine."""

    input_names = ("x",)
    formula = "sinh"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.apply("cosh", x)


@register
class Cosh(Nonlinearity):
    """The hyperbolic cosine."""

    input_names = ("x",)
    formula = "cosh"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.apply("sinh", x)


@register
class Asinh(Nonlinearity):
    """The inverse hyperbolic sine."""

    input_names = ("x",)
    formula = "asinh"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / ops.apply("sqrt", 1 + x * x)


@register
class Atanh(Nonlinearity):
    """The inverse hyperbolic tangent."""

    input_names = ("x",)
    formula = "atanh"

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return 1 / (1 - x * x)


@register
class StableSigmoid(Sigmoid):
    """The same as Sigmoid."""


@register
class ExponentialLinearUnit(Nonlinearity):
    """x from 0 up, and exp(x) - 1 below."""

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.select(inputs[0] >= 0, inputs[0], ops.apply("exp", inputs[0]) - 1)

    def derivative(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.select(y >= 0, 1, y + 1)


@register
class StraightThrough(Nonlinearity):
    """1 above 0, and otherwise -1. So that it can be trained through, the gradient passes where x is from -1 to 1."""

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.select(inputs[0] <= 0, -1, ops.apply("sign", inputs[0]))  # the sign of a NaN is NaN

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return ops.select(ops.apply("abs", inputs[0]) <= 1, gradient, 0)


def as_columns(x: Tensor) -> Tensor:
    """Returns a tensor as CNTK's matrix: a whole sample is one column, but a tensor with no dynamic axis keeps its
    columns.
    """
    rows = x.size if x.axis or not x.shape else x.shape[0]
    return x.reshape((rows, x.size // rows))


def log_softmax(x: Tensor) -> Tensor:
    return ops.log_softmax(as_columns(x)).reshape(x.shape)


def _column_sums(x: Tensor) -> Tensor:
    columns = as_columns(x)
    return ops.reduce("sum", columns, (1, columns.shape[1])).expand(columns.shape, None).reshape(x.shape)


@register
class LogSoftmax(ComputationNode):
    """z - log(sum(exp(z))), over the whole sample."""

    input_names = ("z",)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return log_softmax(inputs[0])

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient - ops.apply("exp", output) * _column_sums(gradient)


@register
class Softmax(ComputationNode):
    """exp(z) / sum(exp(z)), over the whole sample."""

    input_names = ("z",)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.apply("exp", log_softmax(inputs[0]))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return output * (gradient - _column_sums(gradient * output))


@register
class Hardmax(ComputationNode):
    """1 at the sample's first maximum, and 0 elsewhere. A sample with a NaN becomes all NaN."""

    input_names = ("z",)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        columns = as_columns(inputs[0])
        require_exact_positions(self.error, columns.shape[0], program.dtype)
        return criterion_ops.hardmax(columns).reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> None:
        return None
