"""Compiles a request for values or gradients, and gives its answers the form in which the data came."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cntklite.backends import Backend
from cntklite.core.layout import MBLayout
from cntklite.core.types import Array, DType
from cntklite.matrix.tensor import Tensor
from cntklite.network import arrays
from cntklite.network.plan import CompiledNetwork
from cntklite.network.recording import Recording
from cntklite.network.resizing import compiled
from cntklite.nodes.inputs import is_without_time
from cntklite.nodes.node import ComputationNode

Results = dict[str, Array | list[Array]]


class Query(NamedTuple):
    """A compiled network, and the tensor that holds the answer for each node that was asked about."""

    plan: CompiledNetwork
    answers: dict[ComputationNode, Tensor]

    @staticmethod
    def compile(
        nodes: Sequence[ComputationNode], criterion: ComputationNode | None, dtype: DType, backend: Backend
    ) -> "Query":
        """Compiles the nodes' values, or with a criterion their gradients."""

        def record() -> Recording:
            recording = Recording([*nodes, criterion] if criterion else nodes, dtype, training=bool(criterion))
            tensors = recording.gradients(criterion, nodes) if criterion else [recording.values[node] for node in nodes]
            for tensor in tensors:
                recording.program.keep(tensor)
            return recording

        plan = compiled(record, backend)
        return Query(plan, dict(zip(nodes, plan.answers, strict=True)))

    def answer(self, given: Mapping[str, arrays.Given], layout: MBLayout | None) -> Results:
        """Runs the data. An answer is a list if its axis's data was, or if the network makes its sequences."""
        layouts = self.plan.run({name: stream for name, (stream, _) in given.items()})
        listed = {node.axis for node in self.plan.inputs if given[node.name].is_listed}
        given_axes = {node.axis for node in self.plan.inputs}
        results: Results = {}
        for node, tensor in self.answers.items():
            values = results[node.name] = self.plan.read(tensor)
            if node.axis in given_axes and layout:
                results[node.name] = arrays.in_columns(values, layout)
            elif node.axis and (node.axis in listed or not (node.axis in given_axes or is_without_time(node.axis))):
                results[node.name] = layouts[node.axis].split(values)
        return results
