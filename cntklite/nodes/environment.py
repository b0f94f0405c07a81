"""What a network can learn about the run that it is part of."""

from collections.abc import Sequence

from cntklite.core.errors import quoted
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import TEXT, Setting


@register
class EnvironmentInput(ComputationNode):
    """The only `propertyName` is isTraining, which is 1 in training and 0 otherwise."""

    property_name = Setting("propertyName", TEXT)

    def Validate(self, final: bool) -> None:
        if self.property_name != "isTraining":
            raise self.error(f"propertyName is {quoted(self.property_name)}; expected isTraining.")
        self.shape = (1,)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return program.constant(float(program.training))
