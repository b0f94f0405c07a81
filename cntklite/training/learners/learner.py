"""The update of the parameters, recorded into the Program after the backward pass."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cntklite.core.random import MersenneTwister64
from cntklite.core.resident import Resident
from cntklite.core.types import Array, DType, aligned_zeros
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.parameters import LearnableParameter
from cntklite.training.learners.rules import Counts, Scalars
from cntklite.training.learners.sparse_gradients import TouchedColumns
from cntklite.training.options import EpochSettings, UpdateRule

_FIRST_NOISE_SEED = 2**32  # beyond the seeds of dropout and of the parameters


class Learner:
    """Clips a gradient and adds L2, takes the rule's step, decays the weights, adds noise, and then applies L1."""

    def __init__(self, options: UpdateRule, parameters: Sequence[LearnableParameter], dtype: DType) -> None:
        self.options, self.rule, self.counts = options, options.rule, Counts()
        self.parameters = parameters
        self.unregularised: set[str] = set()  # the parameters that L1, L2 and the decay spare
        state_names = self.rule.needed_state(uses_momentum=options.uses_momentum)
        self.state = {
            node.name: {name: Resident(aligned_zeros(math.prod(node.shape), dtype)) for name in state_names}
            for node in parameters
        }
        self.averages: dict[LearnableParameter, Resident] = {}  # the moving average of each one's values
        for node in parameters if options.averaging_time_constant else ():
            self.averages[node] = Resident(aligned_zeros(math.prod(node.shape), dtype))
            self.averages[node].array[:] = node.elements
        self.block_velocity: Array | None = None  # of BlockMomentumSGD, for all the parameters in a row
        noisy = parameters if options.noise_deviation else ()
        self.generators = {node.name: Resident(MersenneTwister64.seeded(0).state) for node in noisy}
        self._scalars = aligned_zeros(len(Scalars._fields), dtype)

    def start_epoch(self, epoch: int) -> None:
        for seed, generator in enumerate(self.generators.values(), _FIRST_NOISE_SEED * (epoch + 1)):
            generator.array[:] = MersenneTwister64.seeded(seed).state

    def prepare_step(self, settings: EpochSettings, samples: int) -> None:
        """Sets the numbers that the recorded update reads. Call it once before each step."""
        self.counts.steps += 1
        momentum = settings.momentum**samples
        memory, correction = self.rule.averaging(self.counts, momentum, samples)
        average_share = 0.0
        if self.averages:  # at first it is the plain mean of all steps, which holds nothing of the initial weights
            average_share = max(-math.expm1(-samples / self.options.averaging_time_constant), 1 / self.counts.steps)
        self._scalars[:] = settings.learning_rate, momentum, samples, memory, correction, average_share

    @contextmanager
    def averaged_weights(self) -> Iterator[None]:
        """Gives the network its averaged weights for a while, if it has any, so that it can be validated or saved."""
        trained = {node: node.elements.copy() for node in self.averages}
        for node, average in self.averages.items():
            node.elements[:] = average.array
        try:
            yield
        finally:
            for node, values in trained.items():
                node.elements[:] = values

    def moves_only_touched_columns(self, node: LearnableParameter) -> bool:
        """Whether a sparse gradient leaves the other columns of the weights, and of their state, as they are."""
        moves_all = self.options.noise_deviation or self.averages or any(self._penalties(node))
        return self.rule.skips_untouched_columns and not moves_all

    def record_update(self, node: LearnableParameter, gradient: Tensor, touched: Tensor | None) -> None:
        """`touched` is given where CNTK's gradient is sparse, and is not 0 for the columns that it holds."""
        program = gradient.program
        weights = program.state(node.resident, node.shape)
        state = [program.state(resident, node.shape) for resident in self.state[node.name].values()]
        new_weights, new_state = self.updated(node, weights, state, gradient, touched)
        for old, new in zip([*state, weights], [*new_state, new_weights], strict=True):
            program.assign(old, new)
        if node in self.averages:
            average, share = program.state(self.averages[node], node.shape), self._scalars_in(program).average_share
            program.assign(average, ops.apply("multiply_add", share, new_weights - average, average))

    def record_update_of_columns(self, node: LearnableParameter, columns: TouchedColumns) -> None:
        program = columns.gradient.program
        arrays = [program.state(resident) for resident in (node.resident, *self.state[node.name].values())]
        weights, *state = map(columns.of, arrays)
        touched = program.constant(1).expand((1,), weights.axis)
        new_weights, new_state = self.updated(node, weights, state, columns.gradient, touched)
        for array, new in zip(arrays, [new_weights, *new_state], strict=True):
            columns.assign(array, new)

    def updated(
        self,
        node: LearnableParameter,
        weights: Tensor,
        state: Sequence[Tensor],
        gradient: Tensor,
        touched: Tensor | None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Computes the new weights and the rule's new state, and assigns nothing."""
        scalars = self._scalars_in(gradient.program)
        scalars = scalars._replace(rate=scalars.rate * node.learning_rate_multiplier)
        l1_weight, l2_weight, decay = self._penalties(node)

        gradient = self._clipped(gradient, self.options.clipping_threshold * scalars.samples)
        if l2_weight:
            gradient = ops.apply("multiply_add", l2_weight * scalars.samples, weights, gradient)
            touched = None if touched is None else gradient.program.constant(1)  # every column has a gradient now
        step, new_state = self.rule.step(gradient, state, scalars, touched)
        weights -= step
        if decay:
            weights *= 1 - scalars.rate * decay
        if self.options.noise_deviation:
            weights += self.options.noise_deviation * _standard_normal(weights, self.generators[node.name])
        if l1_weight:
            threshold = scalars.rate * l1_weight * scalars.samples
            weights -= ops.apply("clip", weights, -threshold, threshold)
        return weights, new_state

    def _scalars_in(self, program: Program) -> Scalars:
        numbers = program.state(self._scalars)
        return Scalars(*(numbers.slice(0, index, index + 1) for index in range(numbers.size)))

    def _penalties(self, node: LearnableParameter) -> tuple[float, float, float]:
        if node.name in self.unregularised:
            return 0, 0, 0
        return self.options.l1_weight, self.options.l2_weight, self.options.weight_decay

    def _clipped(self, gradient: Tensor, limit: Tensor) -> Tensor:
        if math.isinf(self.options.clipping_threshold):
            return gradient
        if self.options.clips_elements:
            return ops.apply("clip", gradient, -limit, limit)
        norm = ops.apply("sqrt", ops.total(gradient * gradient))
        return gradient * ops.select(norm > limit, limit / norm, 1)


def _standard_normal(like: Tensor, generator: Resident) -> Tensor:
    """Draws normal noise in the shape of `like`, by Box and Muller's transform."""
    pairs = ops.uniform(like.program.constant(0).expand((like.size, 2), None), generator)
    radius, turn = (pairs.slice(1, index, index + 1).reshape(like.shape) for index in range(2))
    return ops.apply("sqrt", -2 * ops.apply("log", radius)) * ops.apply("cos", 2 * math.pi * turn)
