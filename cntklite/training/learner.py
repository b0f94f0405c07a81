"""Momentum SGD, recorded into the Program after the backward pass."""

import math
from collections.abc import Sequence

from cntklite.common.resident import Resident
from cntklite.common.types import Array, DType, aligned_zeros
from cntklite.matrix import ops
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.parameters import LearnableParameter
from cntklite.training.options import EpochSettings, UpdateRule


class Learner:
    """A gradient is a sum over the minibatch's samples, and the momentum has unit gain."""

    def __init__(self, rule: UpdateRule, parameters: Sequence[LearnableParameter], dtype: DType) -> None:
        self.rule = rule
        carriers = parameters if rule.uses_momentum else ()
        self._velocities = {node.name: Resident(aligned_zeros(math.prod(node.shape), dtype)) for node in carriers}
        self._scalars = aligned_zeros(3, dtype)

    @property
    def velocities(self) -> dict[str, Array]:
        """By parameter. Writing to them takes effect."""
        return {name: velocity.array for name, velocity in self._velocities.items()}

    def prepare_step(self, settings: EpochSettings, samples: int) -> None:
        self._scalars[:] = settings.learning_rate, settings.momentum**samples, samples

    def record_update(self, node: LearnableParameter, gradient: Tensor, touched: Tensor | None) -> None:
        """For a sparse gradient, CNTK moves only the `touched` columns, and keeps the rate out of the velocity."""
        rule, program = self.rule, gradient.program
        scalars = program.state(self._scalars)
        rate, momentum, samples = (scalars.slice(0, index, index + 1) for index in range(3))
        rate *= node.learning_rate_multiplier
        weights = program.state(node.resident, node.shape)

        step = self._clipped(gradient, rule.clipping_threshold * samples)
        if rule.l2_weight:
            step = ops.apply("multiply_add", rule.l2_weight * samples, weights, step)
        if not rule.uses_momentum:
            step *= rate
        else:
            velocity = program.state(self._velocities[node.name], node.shape)
            push = step * ((1 - momentum) * rate if touched is None else (1 - momentum))
            new_velocity = ops.apply("multiply_add", momentum, velocity, push)
            step = ops.apply("multiply_add", momentum, new_velocity, push) if rule.nesterov else new_velocity
            if touched is not None:
                new_velocity, step = ops.select(touched, new_velocity, velocity), ops.select(touched, step * rate, 0)
            program.assign(velocity, new_velocity)
        new_weights = weights - step
        if rule.l1_weight:
            threshold = rate * rule.l1_weight * samples
            new_weights -= ops.apply("clip", new_weights, -threshold, threshold)
        program.assign(weights, new_weights)

    def _clipped(self, gradient: Tensor, limit: Tensor) -> Tensor:
        if math.isinf(self.rule.clipping_threshold):
            return gradient
        if self.rule.clips_elements:
            return ops.apply("clip", gradient, -limit, limit)
        norm = ops.apply("sqrt", ops.total(gradient * gradient))
        return gradient * ops.select(norm > limit, limit / norm, 1)
