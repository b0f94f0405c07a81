"""A whole network as an ONNX model: its inputs, the order of its nodes and loops, and its outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from cntklite.core.errors import CntkError
from cntklite.core.graph import ordered_components
from cntklite.core.types import INDEX
from cntklite.export import images, layers, sequences
from cntklite.export.graph import Graph, Shared, Value
from cntklite.export.loops import Loop, Values
from cntklite.export.outputs import readers_of
from cntklite.export.recorded import export_recorded
from cntklite.export.rnn_stack import export_stack
from cntklite.export.scope import Axis, Exporter, Scope
from cntklite.network.network import Network
from cntklite.network.validation import evaluation_order
from cntklite.nodes.inputs import DEFAULT_AXIS, InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.nodes.rnn_stack import OptimizedRNNStack
from cntklite.nodes.sequences import GatherPacked, ReconcileDynamicAxis, Where

OPSET, IR_VERSION = 18, 8
LARGEST_FILE = 2**31 - 1  # protobuf's limit

_EXPORTERS: dict[type, Exporter] = {
    **layers.EXPORTERS,
    **images.EXPORTERS,
    **sequences.EXPORTERS,
    OptimizedRNNStack: export_stack,
}


class Exported(NamedTuple):
    model: ModelProto
    narrowed: list[str]  # the operators that a double model computes in float
    needs_equal_lengths: bool


def export(network: Network, outputs: Sequence[ComputationNode], *, with_lengths: bool = False) -> Exported:
    """`with_lengths` adds an input of each axis' sequence lengths, so that a batch may be padded."""
    return _Export(network, list(dict.fromkeys(outputs)), with_lengths).run()


def _export_node(scope: Scope, node: ComputationNode, inputs: Sequence[Value]) -> Value:
    """A subclass with arithmetic of its own does not inherit an exporter."""
    scope.graph.shared.origin = node.name
    author = next(base for base in type(node).__mro__ if "ForwardProp" in vars(base))
    return scope.graph.reshaped(_EXPORTERS.get(author, export_recorded)(scope, node, inputs), node.shape[::-1])


def _works_along_time(node: ComputationNode) -> bool:
    if isinstance(node, GatherPacked):
        return bool(node.inputs[1].axis)
    if isinstance(node, ReconcileDynamicAxis):
        return node.inputs[0].axis not in (None, node.axis)
    return node.delays_input or bool(node.whole_inputs) or isinstance(node, OptimizedRNNStack)


class _Export:
    def __init__(self, network: Network, outputs: list[ComputationNode], with_lengths: bool) -> None:
        self.network, self.outputs, self.with_lengths = network, outputs, with_lengths
        self.order = evaluation_order(outputs)
        self.inputs = [node for node in self.order if isinstance(node, InputValue)]
        self.has_time = with_lengths or any(map(_works_along_time, self.order))
        self.graph = Graph(Shared(network.dtype, (node.name for node in [*self.inputs, *outputs])))
        self.scope = Scope(self.graph, {})
        self.axis_makers = {node.axis: node for node in self.order[::-1] if isinstance(node, InputValue | Where)}
        self.length_inputs: list[ValueInfoProto] = []

    def run(self) -> Exported:
        sequences.check_packed_indices(self.order, self.outputs)
        varying = readers_of([node for node in self.order if node.axis], self.order)
        values = self._constants(varying) | {node: self._input(node) for node in self.inputs}
        components = ordered_components(self.outputs, lambda node: () if node in values else self._sources(node))
        place = {node: index for index, members in enumerate(components) for node in members}
        computed = [node for node in place if node not in values]
        wanted = {source for node in computed for source in self._sources(node) if place[source] != place[node]}
        for first, *rest in components:
            if rest:
                loop = Loop(self.scope, [first, *rest], self._sources)
                values |= loop.export(values, wanted.union(self.outputs), _export_node)
            elif first not in values:
                values[first] = _export_node(self.scope, first, [values[source] for source in self._sources(first)])
        return self._model([info for node in self.outputs for info in self._output(node, values[node])])

    def _sources(self, node: ComputationNode) -> Sequence[ComputationNode]:
        """ReconcileDynamicAxis needs only the axis of its second input, so that one does not tie it into a loop."""
        if isinstance(node, ReconcileDynamicAxis):
            return [node.inputs[0], self.axis_makers[node.axis]]
        return node.operands

    def _constants(self, varying: set[ComputationNode]) -> Values:
        """What depends on no input is computed now."""
        read = [*self.outputs, *(source for node in self.order if node in varying for source in node.operands)]
        fixed = [node for node in dict.fromkeys(read) if node not in varying]
        if sum(np.prod(node.shape) for node in fixed) * self.network.dtype.itemsize > LARGEST_FILE:
            raise CntkError("the model's weights are past the limit of 2 GiB for an ONNX file.")
        derived = [node for node in fixed if not isinstance(node, LearnableParameter)]
        results = self.network.evaluate({}, derived) if derived else {}
        arrays = {node: node.value if isinstance(node, LearnableParameter) else results[node.name] for node in fixed}
        return {node: Value(np.asarray(array), node.shape[::-1], False, node.name) for node, array in arrays.items()}

    def _input(self, node: InputValue) -> Value:
        graph, shape = self.graph, node.shape[::-1]
        graph.shared.origin = node.name
        assert node.axis is not None
        if node.axis not in self.scope.axes:
            batch, lengths = graph.op("Shape", node.name, end=1), None
            steps = graph.op("Shape", node.name, start=1, end=2) if self.has_time else graph.name([1])
            if self.with_lengths:
                self.length_inputs.append(self._lengths_of(node))
                lengths = graph.op("Unsqueeze", self.length_inputs[-1].name, [1])
            self.scope.axes[node.axis] = Axis(graph, batch, steps, lengths)
        return Value(graph.op("Reshape", node.name, (-1, *shape)) if self.has_time else node.name, shape, True)

    def _lengths_of(self, node: ComputationNode) -> ValueInfoProto:
        return self.graph.describe(self.graph.shared.unique(f"{node.name}_lengths"), ["batch"], INDEX)

    def _describe(self, node: ComputationNode) -> ValueInfoProto:
        dynamic: list[str] = []
        if node.axis:
            suffix = "" if node.axis == DEFAULT_AXIS else f"_{self.axis_makers[node.axis].name}"
            is_only_axis = len(self.scope.axes) == 1
            dynamic = ["batch", f"time{suffix}"] if self.has_time else ["batch" + suffix * (not is_only_axis)]
        return self.graph.describe(node.name, [*dynamic, *node.shape[::-1]])

    def _output(self, node: ComputationNode, value: Value) -> list[ValueInfoProto]:
        graph, described = self.graph, [self._describe(node)]
        graph.shared.origin = node.name
        if not node.axis:
            graph.publish(graph.plain(value, value.shape), node.name)
        elif not isinstance(node, InputValue):
            axis = self.scope.axis_of(node)
            graph.publish(axis.grid(axis.masked(value)) if self.has_time else value, node.name)
            if self.with_lengths and isinstance(self.axis_makers[node.axis], Where):
                described.append(self._lengths_of(node))
                graph.publish(graph.op("Squeeze", axis.lengths, [1]), described[-1].name)
        return described

    def _model(self, outputs: list[ValueInfoProto]) -> Exported:
        inputs = [*map(self._describe, self.inputs), *self.length_inputs]
        model = helper.make_model(
            self.graph.finish("network", inputs, outputs),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="cntklite",
        )
        return Exported(model, sorted(self.graph.shared.narrowed), self.has_time and not self.with_lengths)
