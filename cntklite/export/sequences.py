"""The nodes that move values along a sequence or between axes, where they are not part of a loop."""

from collections.abc import Sequence

import numpy as np

from cntklite.core.types import INDEX
from cntklite.export.graph import Value
from cntklite.export.scope import Axis, Exporter, Scope, refusal
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.recurrent import DelayedValue
from cntklite.nodes.sequences import GatherPacked, PackedIndex, ReconcileDynamicAxis, ScatterPacked, Where


def _wanted_step(scope: Scope, node: DelayedValue) -> str:
    return scope.graph.op("Add", scope.axis_of(node).step, [node.direction * node.time_step])


def reaches_a_step(scope: Scope, node: DelayedValue) -> Value:
    """For each frame, whether the delay finds its input within the sequence."""
    graph, axis, wanted = scope.graph, scope.axis_of(node), _wanted_step(scope, node)
    found = graph.op("GreaterOrEqual", wanted, [0]) if node.direction < 0 else graph.op("Less", wanted, axis.lengths)
    return Value(axis.by_frame(found, len(node.shape)), (1,) * len(node.shape), True)


def boundary(scope: Scope, node: DelayedValue, initial: Sequence[Value]) -> Value:
    """What the delay gives where it does not."""
    graph = scope.graph
    state = initial[0] if initial else Value(np.array(node.default_hidden_activation, graph.dtype), (), False)
    if state.has_frames:  # its sequences go before or after the input's
        axis, source, wanted = scope.axis_of(node), scope.axis_of(node.inputs[1]), _wanted_step(scope, node)
        step = graph.op("Add", wanted, source.lengths) if node.direction < 0 else graph.op("Sub", wanted, axis.lengths)
        state = axis.taken(state, source, graph.op("Min", step, graph.op("Sub", source.lengths, [1])))
    return graph.aligned(state, len(node.shape))


def _delay(scope: Scope, node: DelayedValue, inputs: Sequence[Value]) -> Value:
    axis, otherwise = scope.axis_of(node), scope.graph.broadcastable(boundary(scope, node, inputs[1:]))
    shifted = axis.taken(inputs[0], axis, _wanted_step(scope, node))
    return Value(scope.graph.op("Where", reaches_a_step(scope, node), shifted, otherwise), shifted.shape, True)


def _reconcile(scope: Scope, node: ReconcileDynamicAxis, inputs: Sequence[Value]) -> Value:
    data, source = inputs[0], node.inputs[0]
    if source.axis in (None, node.axis) or scope.is_loop_body:
        return scope.graph.expanded(data, data.shape, scope.frames(node.axis))
    axis = scope.axis_of(node)
    return axis.taken(data, scope.axis_of(source), axis.step)


def _where(scope: Scope, node: Where, inputs: Sequence[Value]) -> Value:
    """Step j of the new axis is the first at which the condition has asked for more than j steps in all."""
    graph, old = scope.graph, scope.axis_of(node.inputs[0])
    condition = old.grid(old.masked(graph.reshaped(inputs[0], ())))
    sums = graph.op("CumSum", graph.cast(condition, np.dtype(np.float64)), np.array(1, INDEX))
    margin = np.array(1 - float(np.finfo(graph.dtype).eps))
    asked = graph.cast(graph.op("Ceil", graph.op("Mul", sums, margin)), INDEX)
    lengths = graph.op("ReduceMax", asked, [1])
    assert node.axis is not None
    new = scope.axes[node.axis] = Axis(graph, old.batch, graph.op("ReduceMax", lengths, [0], keepdims=0), lengths)
    is_reached = graph.op("Greater", graph.op("Unsqueeze", asked, [1]), graph.op("Unsqueeze", new.step, [2]))
    steps = graph.op("ArgMax", graph.cast(is_reached, np.dtype(np.int32)), axis=2, keepdims=0)
    return Value(graph.cast(new.by_frame(steps, 1)), (1,), True)


def _packed_index(scope: Scope, node: PackedIndex, inputs: Sequence[Value]) -> Value:
    """It passes the steps on. CNTK's columns depend on how it packs a minibatch, so nothing else may read them."""
    return inputs[1]


def _steps(scope: Scope, node: ComputationNode, indices: ComputationNode, value: Value) -> str:
    if not isinstance(indices, PackedIndex):
        raise refusal(node, f"its indices '{indices.name}' do not come from a PackedIndex")
    axis = scope.axis_of(indices)
    return scope.graph.cast(axis.grid(axis.masked(scope.graph.reshaped(value, ()))), INDEX)


def _gather(scope: Scope, node: GatherPacked, inputs: Sequence[Value]) -> Value:
    graph, (indices, data) = scope.graph, inputs
    if data.has_frames:
        steps = _steps(scope, node, node.inputs[0], indices)
        return scope.axis_of(node).taken(data, scope.axis_of(node.inputs[1]), steps)
    count, shape, wanted = data.shape[0], node.shape[::-1], graph.reshaped(indices, ())
    is_inside = graph.op("And", graph.op("GreaterOrEqual", wanted, 0.0), graph.op("Less", wanted, float(count)))
    safe = graph.cast(graph.op("Where", is_inside, wanted, 0.0), INDEX)
    rows = graph.op("Gather", graph.plain(data, (count, *shape)), safe)
    return Value(graph.op("Where", graph.op("Reshape", is_inside, [-1] + [1] * len(shape)), rows, 0.0), shape, True)


def _scatter(scope: Scope, node: ScatterPacked, inputs: Sequence[Value]) -> Value:
    graph, (_, indices, data) = scope.graph, inputs
    source, target = scope.axis_of(node.inputs[1]), scope.axis_of(node)
    frames = source.by_frame(target.frames_at(_steps(scope, node, node.inputs[1], indices)), 1)
    zeros = graph.op("Expand", 0.0, graph.joined(target.frames, data.shape))
    updates = source.masked(graph.expanded(data, data.shape, source.frames))
    return Value(graph.op("ScatterND", zeros, frames, updates, reduction="add"), data.shape, True)


def check_packed_indices(order: Sequence[ComputationNode], outputs: Sequence[ComputationNode]) -> None:
    read = list(outputs)
    for node in order:
        is_gather = isinstance(node, GatherPacked) and node.inputs[1].axis
        own = 0 if is_gather else 1 if isinstance(node, ScatterPacked) else None
        read += [source for index, source in enumerate(node.operands) if index != own]
    for node in read:
        if isinstance(node, PackedIndex):
            raise refusal(node, "its value depends on CNTK's packing, and only serves GatherPacked and ScatterPacked")


EXPORTERS: dict[type[ComputationNode], Exporter] = {
    DelayedValue: _delay,
    ReconcileDynamicAxis: _reconcile,
    Where: _where,
    PackedIndex: _packed_index,
    GatherPacked: _gather,
    ScatterPacked: _scatter,
}
