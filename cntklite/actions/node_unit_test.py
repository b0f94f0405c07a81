"""The write action's nodeUnitTest, which writes gradients beside the value of one node."""

from collections.abc import Sequence

from cntklite.config.section import Section
from cntklite.network.answers import Query
from cntklite.network.network import Network
from cntklite.network.recording import Recording
from cntklite.network.resizing import compiled
from cntklite.network.validation import evaluation_order
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode


def unit_test_query(config: Section, network: Network, nodes: Sequence[ComputationNode]) -> Query:
    """Asks for the node's value as in training, and for the gradient of its sum for each input and parameter.

    A copy of that input or parameter, called NAME.grad, stands for each gradient.
    """
    if len(nodes) != 1 or config.has("writer"):
        raise config.error("nodeUnitTest", "nodeUnitTest needs exactly one output node, and no writer section.")
    (output,) = nodes
    inputs = [node for node in evaluation_order(nodes) if isinstance(node, InputValue)]
    sources = [*inputs, *network.learnable_parameters(output)]

    def record() -> Recording:
        recording = Recording(nodes, network.dtype, training=True)
        for tensor in (recording.values[output], *recording.gradients(output, sources)):
            recording.program.keep(tensor)
        return recording

    plan = compiled(record, network.backend)
    written = [output, *(node.CopyTo(name=f"{node.name}.grad") for node in sources)]
    return Query(plan, dict(zip(written, plan.answers, strict=True)))
