"""The nodes that turn a dynamic axis into the first dimension of a sample, and back."""

from collections.abc import Sequence
from dataclasses import replace

from cntklite.core.types import INDEX
from cntklite.export.building.graph import Graph, Value
from cntklite.export.building.scope import Axis, Exporter, Scope, longest_of
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.packing import (
    ToBatchAxis,
    ToSequence,
    ToSequenceLike,
    UnpackBatchAxis,
    UnpackingNode,
    UnpackSequence,
)
from cntklite.nodes.sequences import axis_of


def _unpack_sequence(scope: Scope, node: UnpackSequence, inputs: Sequence[Value]) -> Value:
    """Pads to the longest sequence, whatever padding the caller has added, and to at least one step."""
    graph, source = scope.graph, scope.axis_of(node.inputs[0])
    scope.add_sequences_axis(node)
    x, filler = inputs[0], float(node.padding_value)
    if node.gives_mask:
        x, filler = Value(source.by_frame(graph.name(1.0)), (), True), 0.0
    added = graph.op("Sub", graph.op("Max", longest_of(graph, source.lengths), [1]), source.steps)
    margins = graph.joined([0] * (3 + len(x.shape)), added, [0] * len(x.shape))
    padded = graph.op("Pad", source.grid(source.masked(x, filler)), margins, filler)
    return _sized(graph, node, Value(padded, node.shape[::-1], True))


def _unpack_batch(scope: Scope, node: UnpackBatchAxis, inputs: Sequence[Value]) -> Value:
    samples = Value(scope.graph.op("Unsqueeze", _samples(scope, node, inputs[0]), [0]), node.shape[::-1], False)
    return _sized(scope.graph, node, samples)


def _sized(graph: Graph, node: UnpackingNode, x: Value) -> Value:
    """Takes the unpacked size as a free one, or checks it if the network accepts only one."""
    if node.measured_size:
        return graph.with_free_sizes(x, [1], node.name)
    differs = graph.op("Not", graph.op("Equal", graph.op("Shape", x, start=1, end=2), [node.nominal_size]))
    message = f"the model works only if {node.name} unpacks exactly {node.nominal_size}"
    return replace(x, contents=graph.checked(x, differs, message, graph.dtype))


def _to_batch(scope: Scope, node: ToBatchAxis, inputs: Sequence[Value]) -> Value:
    graph, (x,) = scope.graph, inputs
    scope.axes[axis_of(node)] = Axis(graph, graph.name(x.shape[:1]))
    return Value(graph.plain(x, x.shape), x.shape[1:], True)


def _to_sequence(scope: Scope, node: ToSequence, inputs: Sequence[Value]) -> Value:
    graph, (x, *given) = scope.graph, inputs
    steps, lengths = graph.name(x.shape[:1]), None
    if given:
        lengths = graph.cast(graph.reshaped(given[0], (1,)), INDEX)
        is_wrong = graph.op("Or", graph.op("Less", lengths, [0]), graph.op("Greater", lengths, steps))
        lengths = graph.checked(lengths, is_wrong, f"the lengths of {node.name} must be from 0 to its number of steps")
    scope.axes[axis_of(node)] = Axis(graph, scope.axis_of(node.inputs[0]).batch, steps, lengths)
    return Value(graph.reshape(_samples(scope, node, x), (-1, *x.shape[1:])), x.shape[1:], True)


def _to_sequence_like(scope: Scope, node: ToSequenceLike, inputs: Sequence[Value]) -> Value:
    graph, axis, x = scope.graph, scope.axis_of(node), inputs[0]
    rank, size = len(x.shape) - 1, graph.name(x.shape[:1])
    is_wrong = graph.op("Greater", axis.lengths, size)
    added = graph.checked(graph.op("Sub", axis.steps, size), is_wrong, f"the data of {node.name} has too few steps")
    grid = graph.op("Pad", _samples(scope, node, x), graph.joined([0] * (3 + rank), added, [0] * rank))
    return Value(graph.reshape(grid, (-1, *x.shape[1:])), x.shape[1:], True)


def _samples(scope: Scope, node: ComputationNode, x: Value) -> str:
    """Names the node's first input, which must have one frame for each sequence."""
    graph, axis = scope.graph, scope.axis_of(node.inputs[0])
    if not axis.has_steps:
        return graph.name(x)
    is_single = graph.op("And", graph.op("Equal", axis.steps, [1]), graph.op("Equal", axis.lengths, [1]))
    return graph.checked(x, graph.op("Not", is_single), f"{node.name} needs samples, not sequences", graph.dtype)


EXPORTERS: dict[type[ComputationNode], Exporter] = {
    UnpackSequence: _unpack_sequence,
    UnpackBatchAxis: _unpack_batch,
    ToBatchAxis: _to_batch,
    ToSequence: _to_sequence,
    ToSequenceLike: _to_sequence_like,
}
