"""The node that writes to a parameter."""

import math
from collections.abc import Sequence

from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.parameters import LearnableParameter


@register
class Assign(ComputationNode):
    """The value, which also overwrites the target parameter after each minibatch for which the node is evaluated.

    Within that minibatch, every node reads the target's old value.
    """

    input_names = ("target", "value")

    @property
    def running_statistics(self) -> Sequence[ComputationNode]:
        return self.inputs[:1]

    def Validate(self, final: bool) -> None:
        target, value = self.inputs
        self.shape = self.broadcast_shape(self.inputs, final)
        if not final:
            return
        if not isinstance(target, LearnableParameter):
            raise self.error(f"its target '{target.name}' is a {target.operation}; expected a parameter or a constant.")
        if value.axis:
            raise self.error(f"its value '{value.name}' is minibatch data; reduce it over the samples first.")
        if math.prod(target.shape) != math.prod(self.shape):
            raise self.error(f"the value does not fit the target: {self.describe_all([value, target])}.")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        target, value = inputs
        parameter = self.inputs[0]
        if program.training and isinstance(parameter, LearnableParameter) and parameter.learning_rate_multiplier:
            name = parameter.name
            raise self.error(f"it would overwrite what training teaches '{name}'. Give that learningRateMultiplier=0.")
        program.assign(target.reshape(self.shape), value)
        return value

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        return gradient if index == 1 else None
