"""The values of `gradUpdateType`. Each is a function from a gradient and its own state to a step and a new state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from cntklite.matrix import ops
from cntklite.matrix.tensor import Tensor
from cntklite.training.options import UpdateRule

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
    correction: Tensor  # of that mean's start from zero


Step = tuple[Tensor, list[Tensor]]  # what is taken from the weights, and the new state


class Rule(ABC):
    """A gradient is a sum over the minibatch's samples, and momentum has unit gain.

    Where CNTK's gradient is sparse, `touched` is not 0 for the columns that it holds. The others' gradient is 0.
    """

    skips_untouched_columns: ClassVar[bool] = False  # whether their step is 0, and their state stays

    def __init__(self, options: UpdateRule) -> None:
        self.options = options

    @property
    @abstractmethod
    def state_names(self) -> tuple[str, ...]:
        """The arrays that it keeps for each parameter. They start as zeros."""

    def averaging(self, counts: Counts, momentum: float, samples: int) -> tuple[float, float]:
        """`memory` and `correction` for the step that `counts` has just counted."""
        return 0, 1

    @abstractmethod
    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step: ...

    def _variance_memory(self, samples: int) -> float:
        time_constant = self.options.variance_time_constant
        return math.exp(-samples / time_constant) if time_constant else 0

    def _scaled(self, gradient: Tensor, factors: Tensor, rate: Tensor, touched: Tensor | None) -> Tensor:
        """With `normWithAveMultiplier`, the factors are divided by their mean."""
        if self.options.normalises_factors and touched is None:
            rate = rate * gradient.size / ops.total(factors)
        elif self.options.normalises_factors and touched is not None:
            elements = ops.total(ops.select(touched, gradient.size // touched.size, 0))
            rate = rate * elements * ops.apply("reciprocal", ops.total(ops.select(touched, factors, 0)))
        return gradient * factors * rate


def _averaged(memory: Tensor, past: Tensor, present: Tensor) -> Tensor:
    return ops.apply("multiply_add", memory, past, (1 - memory) * present)


class Momentum(Rule):
    """For a sparse gradient, CNTK keeps the rate out of the velocity, which an epoch without momentum leaves alone."""

    skips_untouched_columns = True

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("velocity",) if self.options.uses_momentum else ()

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        rate, momentum = scalars.rate, scalars.momentum
        if not state:
            return gradient * rate, []
        push = gradient * ((1 - momentum) * rate if touched is None else (1 - momentum))
        velocity = ops.apply("multiply_add", momentum, state[0], push)
        step = ops.apply("multiply_add", momentum, velocity, push) if self.options.nesterov else velocity
        if touched is None:
            return step, [velocity]
        return ops.select(touched, step * rate, 0), [ops.select(ops.select(momentum, touched, 0), velocity, state[0])]


class AdaGrad(Rule):
    skips_untouched_columns = True
    state_names = ("sum_of_squares",)

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        squares = ops.apply("multiply_add", gradient, gradient, state[0])
        factors = 1 / ops.apply("sqrt", squares + _ADAGRAD_FLOOR)
        return self._scaled(gradient, factors, scalars.rate, touched), [squares]


class RmsProp(Rule):
    """Each element also has a weight, which grows while its gradient keeps its sign, and otherwise shrinks."""

    state_names = ("mean_square", "sign", "weight")

    def averaging(self, counts: Counts, momentum: float, samples: int) -> tuple[float, float]:
        """The first gradient starts the mean, and a correction of 0 marks it."""
        return (0, 0) if counts.steps == 1 else (self.options.rms_gamma, 1)

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        options, sign = self.options, ops.apply("sign", gradient)
        squares = _averaged(scalars.memory, state[0], gradient * gradient)
        weight = ops.select(scalars.correction, state[2], _FIRST_RMSPROP_WEIGHT)
        grown = ops.apply("clip", weight * options.rms_increase, 0, options.rms_highest)
        shrunk = ops.apply("maximum", weight * options.rms_decrease, options.rms_lowest)
        weight = ops.select(state[1] * sign > 0, grown, shrunk)
        factors = weight / ops.apply("sqrt", squares + _RMSPROP_FLOOR)
        return self._scaled(gradient, factors, scalars.rate, None), [squares, sign, weight]


class FSAdaGrad(Rule):
    """Momentum over the gradient divided by its root mean square. An epoch without momentum leaves that alone."""

    state_names = ("mean_square", "velocity")

    def averaging(self, counts: Counts, momentum: float, samples: int) -> tuple[float, float]:
        memory = self._variance_memory(samples)
        counts.smoothed_samples = memory * counts.smoothed_samples + (1 - memory) * samples
        return memory, self.options.target_denominator * math.sqrt(counts.smoothed_samples)

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        squares = _averaged(scalars.memory, state[0], gradient * gradient)
        factors = ops.apply("clip", scalars.correction / ops.apply("sqrt", squares), 0, _LARGEST_FSADAGRAD_FACTOR)
        velocity = _averaged(scalars.momentum, state[1], gradient * ops.select(squares, factors, 1))
        return velocity * scalars.rate, [squares, ops.select(scalars.momentum, velocity, state[1])]


class Adam(Rule):
    """As in CNTK's Python API. Its configs have no Adam."""

    state_names = ("mean_square", "velocity")

    def averaging(self, counts: Counts, momentum: float, samples: int) -> tuple[float, float]:
        memory, start = self._variance_memory(samples), 1 - momentum**counts.steps
        return memory, math.sqrt(1 - memory**counts.steps) / start if start else 0

    def step(self, gradient: Tensor, state: Sequence[Tensor], scalars: Scalars, touched: Tensor | None) -> Step:
        squares = _averaged(scalars.memory, state[0], gradient * gradient)
        velocity = _averaged(scalars.momentum, state[1], gradient)
        factors = ops.apply("reciprocal", ops.apply("sqrt", squares) + self.options.adam_epsilon)
        return velocity * factors * (scalars.correction * scalars.rate), [squares, velocity]


RULES: dict[str, type[Rule]] = {
    "None": Momentum,
    "AdaGrad": AdaGrad,
    "RmsProp": RmsProp,
    "FSAdaGrad": FSAdaGrad,
    "Adam": Adam,
}
