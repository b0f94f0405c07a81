"""The values of `gradUpdateType`. A new learner is a subclass of Rule, with its own options, and a row in RULES."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.matrix import ops
from cntklite.matrix.tensor import Tensor

_ADAGRAD_FLOOR, _RMSPROP_FLOOR = float(np.float32(1e-16)), float(np.float32(1e-6))
_FIRST_RMSPROP_WEIGHT = 0.02
_LARGEST_FSADAGRAD_FACTOR = 10


@dataclass
class Counts:
    """What a learner remembers apart from arrays."""

    steps: int = 0
    smoothed_samples: float = 0


class Scalars(NamedTuple):
    """The numbers that change between minibatches."""

    rate: Tensor  # per sample
    momentum: Tensor  # for this minibatch
    samples: Tensor
    memory: Tensor  # the weight of the past in the mean of squares
    correction: Tensor  # makes up for that mean's start from zero
    average_share: Tensor  # of this step's weights in their moving average


Step = tuple[Tensor, list[Tensor]]  # what is taken from the weights, and the new state


class Rule(ABC):
    """Turns a gradient and the rule's own state into a step and a new state.

    A gradient is a sum over the minibatch's samples, and momentum has unit gain. Where CNTK's gradient is sparse,
    `touched` is not 0 for the columns that it holds. The gradient of the other columns is 0.
    """

    state_names: ClassVar[tuple[str, ...]]  # the arrays that it keeps for each parameter, which start as zeros
    skips_untouched_columns: ClassVar[bool] = False  # whether their step is 0, and their state stays

    @abstractmethod
    def __init__(self, config: Section) -> None:
        """Reads the rule's options from the SGD section into attributes."""

    def needed_state(self, *, uses_momentum: bool) -> tuple[str, ...]:
        return self.state_names

    def averaging(self, counts: Counts, momentum: float, samples: int) -> tuple[float, float]:
        """Returns the scalars `memory` and `correction` for the step that `counts` has just counted."""
        return 0, 1

    @abstractmethod
    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step: ...


class _ScalingRule(Rule):
    """Multiplies each element of the gradient by a factor of its own."""

    def __init__(self, config: Section) -> None:
        self.normalises_factors = config.boolean("normWithAveMultiplier", True)  # divides them by their mean

    def _scaled(self, gradient: Tensor, factors: Tensor, rate: Tensor, touched: Tensor | None) -> Tensor:
        if self.normalises_factors and touched is None:
            rate = rate * gradient.size / ops.total(factors)
        elif self.normalises_factors and touched is not None:
            elements = ops.total(ops.select(touched, gradient.size // touched.size, 0))
            rate = rate * elements * ops.apply("reciprocal", ops.total(ops.select(touched, factors, 0)))
        return gradient * factors * rate


class _VarianceRule(Rule):
    """Keeps moving means of the gradient and of its square."""

    state_names = ("mean_square", "velocity")

    def __init__(self, config: Section) -> None:
        self.variance_time_constant = config.number("varianceTimeConstant", 720_000)

    def _variance_memory(self, samples: int) -> float:
        return math.exp(-samples / self.variance_time_constant) if self.variance_time_constant else 0


def read_fraction(config: Section, key: str, default: float) -> float:
    value = config.number(key, default)
    if value > 1:
        raise config.error(key, f"{key} is {value:g}; expected a number from 0 to 1.")
    return value


def _averaged(memory: Tensor, past: Tensor, present: Tensor) -> Tensor:
    return ops.apply("multiply_add", memory, past, (1 - memory) * present)


class Momentum(Rule):
    """Plain SGD, with or without momentum.

    For a sparse gradient, CNTK keeps the rate out of the velocity, and an epoch without momentum leaves that alone.
    """

    state_names = ("velocity",)
    skips_untouched_columns = True

    def __init__(self, config: Section) -> None:
        self.nesterov = config.boolean("useNAG", False)

    def needed_state(self, *, uses_momentum: bool) -> tuple[str, ...]:
        return self.state_names if uses_momentum else ()

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        rate, momentum = scalars.rate, scalars.momentum
        if not state:
            return gradient * rate, []
        push = gradient * ((1 - momentum) * rate if touched is None else (1 - momentum))
        velocity = ops.apply("multiply_add", momentum, state[0], push)
        step = ops.apply("multiply_add", momentum, velocity, push) if self.nesterov else velocity
        if touched is None:
            return step, [velocity]
        return ops.select(touched, step * rate, 0), [ops.select(ops.select(momentum, touched, 0), velocity, state[0])]


class AdaGrad(_ScalingRule):
    """Divides each element of the gradient by the root of the sum of its squares so far."""

    skips_untouched_columns = True
    state_names = ("sum_of_squares",)

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        squares = ops.apply("multiply_add", gradient, gradient, state[0])
        factors = 1 / ops.apply("sqrt", squares + _ADAGRAD_FLOOR)
        return self._scaled(gradient, factors, scalars.rate, touched), [squares]


class RmsProp(_ScalingRule):
    """Divides the gradient by its root mean square, and multiplies each element by a weight.

    The weight grows while the element's gradient keeps its sign, and otherwise shrinks.
    """

    state_names = ("mean_square", "sign", "weight")

    def __init__(self, config: Section) -> None:
        super().__init__(config)
        self.gamma = read_fraction(config, "rms_gamma", 0.99)
        self.increase = config.number("rms_wgt_inc", 1.2)
        self.decrease = config.number("rms_wgt_dec", 0.75)
        self.lowest = config.number("rms_wgt_min", 0.1)
        self.highest = config.number("rms_wgt_max", 10)

    def averaging(self, counts: Counts, momentum: float, samples: int) -> tuple[float, float]:
        """The first gradient starts the mean, and a correction of 0 marks it."""
        return (0, 0) if counts.steps == 1 else (self.gamma, 1)

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        sign = ops.apply("sign", gradient)
        squares = _averaged(scalars.memory, state[0], gradient * gradient)
        weight = ops.select(scalars.correction, state[2], _FIRST_RMSPROP_WEIGHT)
        grown = ops.apply("clip", weight * self.increase, 0, self.highest)
        shrunk = ops.apply("maximum", weight * self.decrease, self.lowest)
        weight = ops.select(state[1] * sign > 0, grown, shrunk)
        factors = weight / ops.apply("sqrt", squares + _RMSPROP_FLOOR)
        return self._scaled(gradient, factors, scalars.rate, None), [squares, sign, weight]


class FSAdaGrad(_VarianceRule):
    """Momentum over the gradient divided by its root mean square. An epoch without momentum leaves that alone."""

    def __init__(self, config: Section) -> None:
        super().__init__(config)
        self.target_denominator = config.number("fsAdagradTargetAvDenom", 1)

    def averaging(self, counts: Counts, momentum: float, samples: int) -> tuple[float, float]:
        memory = self._variance_memory(samples)
        counts.smoothed_samples = memory * counts.smoothed_samples + (1 - memory) * samples
        return memory, self.target_denominator * math.sqrt(counts.smoothed_samples)

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        squares = _averaged(scalars.memory, state[0], gradient * gradient)
        factors = ops.apply("clip", scalars.correction / ops.apply("sqrt", squares), 0, _LARGEST_FSADAGRAD_FACTOR)
        velocity = _averaged(scalars.momentum, state[1], gradient * ops.select(squares, factors, 1))
        return velocity * scalars.rate, [squares, ops.select(scalars.momentum, velocity, state[1])]


class Adam(_VarianceRule):
    """Adam as CNTK's Python API computes it. CNTK's configs have no such learner."""

    def __init__(self, config: Section) -> None:
        super().__init__(config)
        self.epsilon = config.number("adamEpsilon", 1e-8)

    def averaging(self, counts: Counts, momentum: float, samples: int) -> tuple[float, float]:
        memory, start = self._variance_memory(samples), 1 - momentum**counts.steps
        return memory, math.sqrt(1 - memory**counts.steps) / start if start else 0

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        squares = _averaged(scalars.memory, state[0], gradient * gradient)
        velocity = _averaged(scalars.momentum, state[1], gradient)
        factors = ops.apply("reciprocal", ops.apply("sqrt", squares) + self.epsilon)
        return velocity * factors * (scalars.correction * scalars.rate), [squares, velocity]


RULES: dict[str, type[Rule]] = {
    "None": Momentum,
    "AdaGrad": AdaGrad,
    "RmsProp": RmsProp,
    "FSAdaGrad": FSAdaGrad,
    "Adam": Adam,
}
