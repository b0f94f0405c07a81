"""Training criteria, each a sum over the minibatch, and dropout."""

import math
from collections.abc import Sequence
from typing import ClassVar

from cntklite.core.binary import BinaryReader, encode_string
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.requirements import forbid
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, Ratio, register
from cntklite.nodes.nonlinearity import Softmax, log_softmax
from cntklite.nodes.sampling import RandomNode
from cntklite.nodes.settings import FLOAT64, Setting

SMALLEST_DIVISOR = 1e-30
_ROUNDING = 1e-4  # by which a probability or a label may lie outside 0 to 1


class Criterion(ComputationNode):
    """A node that gives one number for the minibatch, from inputs whose samples are equally large."""

    is_cross_entropy: ClassVar[bool] = False  # whether logs show its perplexity

    def compared_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs

    def Validate(self, final: bool) -> None:
        self.shape, operands = (1,), self.compared_inputs()
        self.broadcast_shape(operands, final=False)
        if final:
            self.require_axis(operands)
            if len({tuple(size for size in node.shape if size > 1) for node in operands}) > 1:
                raise self.error(f"expected samples of one shape, but found {self.describe_all(operands)}.")

    def flat(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The compared inputs as vectors, so that [1 x 3] and [3] meet element by element."""
        return [x.reshape((x.size,)) for x in inputs[: len(self.compared_inputs())]]

    def require_labelled_classes(self, labels: Tensor) -> None:
        """Refuses an index that OneHot has no class for. Its row of zeros would cost nothing, or pass for class 0."""
        if (index := labels.buffer.hot_index) is not None and labels.is_whole:
            problem = (
                f"{{count}} of the minibatch's labels in '{self.inputs[0].name}' name no class; "
                f"expected numbers from 0 to {labels.size - 1}."
            )
            forbid(self.error, {problem: ops.select(index >= 0, index >= labels.size, 1)})

    def require_several_classes(self, scores: Tensor) -> None:
        """Refuses a choice among one class, which every model gets right.

        It is called when the node is evaluated, so a stored model with such a node still loads and predicts.
        """
        if scores.size == 1:
            raise self.error(
                f"'{self.inputs[1].name}' has one output, so every answer would count as right. Give each class an "
                "output of its own. For one output, use Logistic over a Sigmoid, or SquareError."
            )


class RatioCriterion(Criterion):
    """A criterion whose figure is no mean over samples. As in CNTK, its value is that figure times the samples."""

    compares_samples = True

    def exact_figure(self, inputs: Sequence[Tensor]) -> Ratio:
        raise NotImplementedError

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return self.exact_figure(inputs).times_samples(inputs[0])


class ProbabilityCriterion(Criterion):
    """A criterion whose second input holds probabilities."""

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        labels, p, *_ = self.flat(inputs)
        if isinstance(self.inputs[1], Softmax):
            self.require_several_classes(p)
        self.require_labelled_classes(labels)
        problem = (
            f"{{count}} of the minibatch's values in '{self.inputs[1].name}' are not probabilities from 0 to 1. "
            "Pass the scores through Sigmoid or Softmax."
        )
        forbid(self.error, {problem: _is_no_probability(p)})
        return self.loss(inputs)

    def loss(self, inputs: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError


def _is_no_probability(x: Tensor) -> Tensor:
    return ops.apply("abs", x - 0.5) > 0.5 + _ROUNDING


@register
class CrossEntropyWithSoftmax(Criterion):
    """-sum(labels .* LogSoftmax(z)). The labels of a sample need not sum to 1."""

    input_names = ("labelSequence", "outProbVectorSequence")
    is_cross_entropy = True

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        labels, z = self.flat(inputs)
        self.require_several_classes(z)
        self.require_labelled_classes(labels)
        return -ops.total(labels * log_softmax(z))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        labels, z = self.flat(inputs)
        if index == 0:
            slope = -log_softmax(z)
        else:
            slope = ops.apply("exp", log_softmax(z)) * ops.reduce("sum", labels, (1,)) - labels
        return (gradient * slope).reshape(inputs[index].shape)


@register
class CrossEntropy(ProbabilityCriterion):
    """-sum(labels .* Log(p))."""

    input_names = ("refProbVectorSequence", "outProbVectorSequence")
    is_cross_entropy = True

    def loss(self, inputs: Sequence[Tensor]) -> Tensor:
        labels, p = self.flat(inputs)
        return -ops.total(labels * ops.apply("log", p))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        labels, p = self.flat(inputs)
        slope = labels / ops.apply("maximum", p, SMALLEST_DIVISOR) if index else ops.apply("log", p)
        return (-gradient * slope).reshape(inputs[index].shape)


@register
class SquareError(Criterion):
    """sum((a - b)²)."""

    input_names = ("aMatrix", "anotherMatrix")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        a, b = self.flat(inputs)
        return ops.total((a - b) * (a - b))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        a, b = self.flat(inputs)
        return (gradient * (-2 if index else 2) * (a - b)).reshape(inputs[index].shape)


@register
class Logistic(ProbabilityCriterion):
    """-sum(Log(p where the label is 1, and 1 - p where it is 0)), with weights as an optional third input.

    As in CNTK, the value is scaled as if the weights had a mean of 1, but the gradient is not.
    """

    input_names = ("label", "probability")
    optional_inputs = 1

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if final and len(self.inputs) == 3 and math.prod(self.inputs[0].shape) != 1:
            raise self.error(f"with weights, each sample must be one number; found {self.describe_all(self.inputs)}.")

    @staticmethod
    def _likelihood(label: Tensor, p: Tensor) -> Tensor:
        return label * p + (1 - label) * (1 - p)

    def loss(self, inputs: Sequence[Tensor]) -> Tensor:
        label, *_ = self.flat(inputs)
        problem = f"{{count}} of the minibatch's labels in '{self.inputs[0].name}' are not from 0 (no) to 1 (yes)."
        forbid(self.error, {problem: _is_no_probability(label)})
        weighted = self.exact_figure(inputs)
        return weighted.times_samples(label) if weighted else -ops.total(self._log_likelihood(inputs))

    def _log_likelihood(self, inputs: Sequence[Tensor]) -> Tensor:
        label, p, *_ = self.flat(inputs)
        return ops.apply("log", self._likelihood(label, p))

    def exact_figure(self, inputs: Sequence[Tensor]) -> Ratio | None:
        _, _, *weights = self.flat(inputs)
        if not weights:
            return None
        return Ratio(-ops.total(weights[0] * self._log_likelihood(inputs)), ops.total(weights[0]))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if index != 1:
            return super().BackpropTo(index, gradient, inputs, output)
        label, p, *weights = self.flat(inputs)
        slope = (1 - 2 * label) / ops.apply("maximum", self._likelihood(label, p), SMALLEST_DIVISOR)
        return (gradient * slope * (weights[0] if weights else 1)).reshape(inputs[1].shape)


@register
class DummyCriterion(Criterion):
    """A criterion that was computed elsewhere. Its value is sum(objectives).

    `derivatives` is taken as its gradient with respect to `prediction`. The first two inputs get no gradient.
    """

    input_names = ("objectives", "derivatives", "prediction")

    def compared_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs[1:]

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if final:
            self.require_axis(self.inputs)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.total(inputs[0])

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        return gradient * inputs[1].reshape(inputs[2].shape) if index == 2 else None


@register
class SumElements(ComputationNode):
    """The sum of every element of the minibatch."""

    input_names = ("matrix",)

    def Validate(self, final: bool) -> None:
        self.shape = (1,)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.total(inputs[0])

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient


@register
class MatrixL1Reg(SumElements):
    """The sum of the absolute values."""

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.total(ops.apply("abs", inputs[0]))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient * ops.apply("sign", inputs[0])


@register
class MatrixL2Reg(SumElements):
    """The square root of the sum of squares."""

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.apply("sqrt", ops.total(inputs[0] * inputs[0]))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient / (output + SMALLEST_DIVISOR) * inputs[0]


@register
class Dropout(RandomNode):
    """In training, zeroes elements at SGD's `dropoutRate` and scales the others up. Otherwise the input."""

    input_names = ("_",)
    own_rate = Setting("dropoutRate", FLOAT64, 0.0, saved=False, in_configs=False)  # of a protobuf model

    def _start(self, name: str) -> None:
        super()._start(name)
        self.rate = 0.0

    def start_epoch(self, rate: float | None, seed: int) -> None:
        """The seed takes effect at once, and the rate in Programs that are recorded from now on. None is its own."""
        self.rate = self.own_rate if rate is None else rate
        self.reseed(seed)

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if not 0 <= self.own_rate < 1:
            raise self.error(f"its rate is {self.own_rate:g}; expected 0 or more, and less than 1.")

    def Load(self, reader: BinaryReader, version: int) -> None:
        """Reads the payload. In version 16 the seed has 4 bytes if Windows wrote it, as what follows shows."""
        what_follows = tuple(map(encode_string, ("float", "double", "ENodeList")))
        if version == 16 and reader.data.startswith(what_follows, reader.position + 12):
            self.configure(rngSeed=reader.number("I"), rngOffset=reader.number("Q"))
        else:
            super().Load(reader, version)

    def _masked(self, x: Tensor) -> Tensor:
        if not (x.program.training and self.rate):
            return x
        return x * ops.select(ops.uniform(x, self.generator) <= self.rate, 0, 1 / (1 - self.rate))

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return self._masked(inputs[0])

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return self._masked(gradient)
