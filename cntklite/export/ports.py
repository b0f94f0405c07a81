"""The graph's inputs and outputs: their names and shapes, and the way between those and frames."""

from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto

from cntklite.core.types import INDEX
from cntklite.export.building.graph import Value
from cntklite.export.building.scope import Axis, Scope
from cntklite.export.sequence_use import has_lengths_from_data, works_along_time
from cntklite.nodes.inputs import DEFAULT_AXIS, InputValue, is_without_time
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.packing import ToSequence, ToSequenceLike, UnpackBatchAxis
from cntklite.nodes.sequences import axis_of

_READERS_OF_SAMPLES = (ToSequence, ToSequenceLike, UnpackBatchAxis)


class Ports:
    """Collects the inputs and outputs. `axis_makers` has the input or other node that each dynamic axis starts at."""

    def __init__(
        self,
        scope: Scope,
        order: Sequence[ComputationNode],
        axis_makers: Mapping[str, ComputationNode],
        *,
        with_lengths: bool,
    ) -> None:
        self._scope, self._graph, self._axis_makers = scope, scope.graph, axis_makers
        self._with_lengths, self._has_time = with_lengths, with_lengths or any(map(works_along_time, order))
        of_samples = {node.inputs[0].axis for node in order if isinstance(node, _READERS_OF_SAMPLES)}
        self._axes_with_time = {
            axis
            for axis, maker in axis_makers.items()
            if not is_without_time(axis) and not (axis in of_samples and isinstance(maker, InputValue))
        }
        self._inputs: list[InputValue] = []
        self._length_inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    @property
    def needs_equal_lengths(self) -> bool:
        return not self._with_lengths and any(map(self._is_sequence, self._inputs))

    def add_input(self, node: InputValue) -> Value:
        graph, shape = self._graph, node.shape[::-1]
        graph.shared.origin = node.name
        self._inputs.append(node)
        if node.axis not in self._scope.axes:
            self._scope.axes[axis_of(node)] = self._axis_of_input(node)
        frames = node.name
        if self._is_sequence(node):
            graph.notice(Value(node.name, (1, *shape), True))
            frames = graph.reshape(node.name, (-1, *shape))
        positions = [len(shape) + 1 - axis for axis in node.free_axes]
        return graph.with_free_sizes(Value(frames, shape, True), positions, node.name)

    def add_output(self, node: ComputationNode, value: Value) -> None:
        graph = self._graph
        graph.shared.origin = node.name
        self._outputs.append(self._describe(node))
        if not node.axis:
            graph.publish(graph.plain(value, value.shape), node.name)
        elif not isinstance(node, InputValue):
            axis = self._scope.axis_of(node)
            graph.publish(axis.grid(axis.masked(value)) if self._is_sequence(node) else axis.masked(value), node.name)
            if self._needs_lengths(node):
                self._outputs.append(self._describe_lengths(node))
                graph.publish(graph.op("Expand", graph.reshape(axis.lengths, [-1]), axis.batch), self._outputs[-1].name)

    def finish(self) -> tuple[Sequence[ValueInfoProto], Sequence[ValueInfoProto]]:
        """Returns the descriptions of all inputs and of all outputs."""
        inputs, outputs = [*map(self._describe, self._inputs), *self._length_inputs], list(self._outputs)
        if state := self._scope.state:
            state.publish()
            inputs.append(self._graph.describe(state.input, ["batch", state.width]))
            outputs.append(self._graph.describe(state.output, ["batch", state.width]))
        return inputs, outputs

    def _is_sequence(self, node: ComputationNode) -> bool:
        return self._has_time and node.axis in self._axes_with_time

    def _needs_lengths(self, node: ComputationNode) -> bool:
        """Says whether the caller could not otherwise tell an output's steps from its padding."""
        if not self._is_sequence(node) or isinstance(self._axis_makers[axis_of(node)], InputValue):
            return False
        return self._with_lengths or has_lengths_from_data(axis_of(node), self._axis_makers)

    def _axis_of_input(self, node: InputValue) -> Axis:
        graph, batch = self._graph, self._graph.op("Shape", node.name, end=1)
        if not self._is_sequence(node):
            return Axis(graph, batch)
        steps = graph.op("Shape", node.name, start=1, end=2)
        if not self._with_lengths:
            return Axis(graph, batch, steps)
        self._length_inputs.append(self._describe_lengths(node))
        name = self._length_inputs[-1].name
        is_wrong = graph.op("Or", graph.op("Less", name, [0]), graph.op("Greater", name, steps))
        lengths = graph.checked(name, is_wrong, f"{name} must be from 0 to the number of steps of {node.name}")
        return Axis(graph, batch, steps, graph.reshape(lengths, graph.joined(batch, [1])))

    def _describe_lengths(self, node: ComputationNode) -> ValueInfoProto:
        return self._graph.describe(self._graph.shared.unique(f"{node.name}_lengths"), ["batch"], INDEX)

    def _describe(self, node: ComputationNode) -> ValueInfoProto:
        return self._graph.describe(node.name, [*self._dynamic_dimensions(node), *node.shape[::-1]])

    def _dynamic_dimensions(self, node: ComputationNode) -> list[str]:
        if not node.axis:
            return []
        suffix = "" if node.axis == DEFAULT_AXIS else f"_{self._axis_makers[node.axis].name}"
        if self._is_sequence(node):
            return ["batch", f"time{suffix}"]
        return ["batch" if self._has_time or len(self._axis_makers) == 1 else f"batch{suffix}"]
