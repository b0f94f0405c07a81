"""The nodes that move values along a sequence or between axes, where they are not part of a loop."""

from collections.abc import Sequence

import numpy as np

from cntklite.core.types import INDEX
from cntklite.export.building.graph import Graph, Value
from cntklite.export.building.scope import Axis, Exporter, Scope, counting, longest_of, refusal
from cntklite.export.sequence_use import selected_end
from cntklite.export.translators.recorded import export_recorded
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.recurrent import DelayedValue
from cntklite.nodes.sequences import GatherPacked, PackedIndex, ReconcileDynamicAxis, ScatterPacked, Where, axis_of


def _wanted_step(scope: Scope, node: DelayedValue) -> str:
    return scope.graph.op("Add", scope.axis_of(node).step, [node.direction * node.time_step])


def reaches_a_step(scope: Scope, node: DelayedValue) -> Value:
    """Says for each frame whether the delay finds its input within the sequence."""
    graph, axis, wanted = scope.graph, scope.axis_of(node), _wanted_step(scope, node)
    found = graph.op("GreaterOrEqual", wanted, [0]) if node.direction < 0 else graph.op("Less", wanted, axis.lengths)
    return Value(axis.by_frame(found, len(node.shape)), (1,) * len(node.shape), True)


def initial_state(graph: Graph, node: DelayedValue, initial: Sequence[Value]) -> Value:
    """Returns the delay's second input, or else its default, with the rank of the delay."""
    state = initial[0] if initial else Value(np.array(node.default_hidden_activation, graph.dtype), (), False)
    return graph.aligned(state, len(node.shape))


def boundary(scope: Scope, node: DelayedValue, initial: Sequence[Value]) -> Value:
    """Gives each frame the value that the delay has if it does not find its input within the sequence."""
    graph, state = scope.graph, initial_state(scope.graph, node, initial)
    if state.has_frames:  # its sequences go before or after the input's
        axis, source, wanted = scope.axis_of(node), scope.axis_of(node.inputs[1]), _wanted_step(scope, node)
        step = graph.op("Add", wanted, source.lengths) if node.direction < 0 else graph.op("Sub", wanted, axis.lengths)
        state = axis.taken(state, source, graph.op("Min", step, graph.op("Sub", source.lengths, [1])))
    return state


def initial_steps(scope: Scope, node: DelayedValue, initial: Sequence[Value]) -> str:
    """Gives the steps that the delay sees beyond the edge of each sequence, as [batch, timeStep, *sample]."""
    graph, state = scope.graph, initial_state(scope.graph, node, initial)
    if state.has_frames:
        source, steps = scope.axis_of(node.inputs[1]), np.arange(node.time_step)[None]
        wanted = graph.op("Add", source.lengths, steps - node.time_step) if node.direction < 0 else steps
        name = graph.op("Gather", source.with_spare_frames(state), source.frames_at(wanted))
    else:
        name = graph.broadcastable(state)
    return graph.op("Expand", name, graph.joined(scope.axis_of(node).batch, (node.time_step, *node.shape[::-1])))


class History:
    """The steps before this call's that a PastValue needs, in a graph that streams."""

    def __init__(self, scope: Scope, node: DelayedValue, initial: Sequence[Value]) -> None:
        assert scope.state is not None
        self._graph, self._axis, self._count = scope.graph, scope.axis_of(node), node.time_step
        self._slot = scope.state.slot((node.time_step, *node.shape[::-1]), initial_steps(scope, node, initial))
        self.steps = self._slot.previous

    def extend(self, x: Value) -> str:
        """Appends this call's frames, and keeps the latest for the next call. Returns [batch, all steps, *sample]."""
        graph, axis = self._graph, self._axis
        extended = graph.op("Concat", self.steps, axis.grid(x), axis=1)
        starts = graph.op("Mul", counting(graph, axis.batch), graph.op("Add", axis.steps, [self._count]))
        ends = graph.op("Add", graph.op("Unsqueeze", starts, [1]), axis.lengths)
        latest = graph.op("Add", ends, counting(graph, [self._count]))
        self._slot.following = graph.op("Gather", graph.reshape(extended, (-1, *x.shape)), latest)
        return extended


def _delay(scope: Scope, node: DelayedValue, inputs: Sequence[Value]) -> Value:
    if scope.state:
        extended = History(scope, node, inputs[1:]).extend(inputs[0])
        delayed = scope.graph.op("Slice", extended, [0], scope.axis_of(node).steps, [1])
        return Value(scope.graph.reshape(delayed, (-1, *inputs[0].shape)), inputs[0].shape, True)
    axis, otherwise = scope.axis_of(node), scope.graph.broadcastable(boundary(scope, node, inputs[1:]))
    shifted = axis.taken(inputs[0], axis, _wanted_step(scope, node))
    return Value(scope.graph.op("Where", reaches_a_step(scope, node), shifted, otherwise), shifted.shape, True)


def _reconcile(scope: Scope, node: ReconcileDynamicAxis, inputs: Sequence[Value]) -> Value:
    data, source = inputs[0], node.inputs[0]
    if source.axis in (None, node.axis) or scope.is_loop_body:
        return scope.graph.expanded(data, data.shape, scope.frames(node.axis))
    graph, axis, origin = scope.graph, scope.axis_of(node), scope.axis_of(source)
    differs = graph.op("Not", graph.op("Equal", origin.lengths, axis.lengths))
    is_wrong = graph.op("And", differs, graph.op("Greater", origin.lengths, [1]))
    steps = graph.checked(axis.step, is_wrong, f"the inputs of {node.name} must have sequences of the same lengths")
    return axis.taken(data, origin, steps)


def _where(scope: Scope, node: Where, inputs: Sequence[Value]) -> Value:
    graph, old = scope.graph, scope.axis_of(node.inputs[0])
    if end := selected_end(node):
        new = scope.axes[axis_of(node)] = Axis.of_one_step(graph, old)
        step = graph.op("Sub", old.lengths, [1]) if end == "last" else graph.name([0])
        return Value(graph.cast(new.by_frame(step, 1)), (1,), True)

    condition = old.grid(old.masked(graph.reshaped(inputs[0], ())))
    sums = graph.op("CumSum", graph.cast(condition, np.dtype(np.float64)), np.array(1, INDEX))
    margin = np.array(1 - float(np.finfo(graph.dtype).eps))
    asked = graph.cast(graph.op("Ceil", graph.op("Mul", sums, margin)), INDEX)  # how many steps, up to each one
    asked = graph.checked(asked, graph.op("Less", condition, 0.0), f"the condition of {node.name} must not be negative")
    lengths = graph.op("ReduceMax", graph.op("Pad", asked, [0, 0, 0, 1]), [1])
    longest = longest_of(graph, lengths)
    new = scope.axes[axis_of(node)] = Axis(graph, old.batch, longest, lengths)
    # Step j of the new axis comes after all the old steps that have asked for no more than j.
    zeros = graph.op("Expand", [0], graph.joined(old.batch, graph.op("Add", longest, [1])))
    ones = graph.op("Expand", [1], graph.op("Shape", asked))
    counts = graph.op("ScatterElements", zeros, asked, ones, axis=1, reduction="add")
    steps = graph.op("Slice", graph.op("CumSum", counts, np.array(1, INDEX)), [0], longest, [1])
    return Value(graph.cast(new.by_frame(steps, 1)), (1,), True)


def _packed_index(scope: Scope, node: PackedIndex, inputs: Sequence[Value]) -> Value:
    """Passes the steps on. CNTK's columns depend on how it packs a minibatch, so nothing else may read them."""
    return inputs[1]


def _steps(scope: Scope, node: ComputationNode, indices: ComputationNode, value: Value) -> str:
    if not isinstance(indices, PackedIndex):
        raise refusal(node, f"its indices '{indices.name}' do not come from a PackedIndex")
    axis = scope.axis_of(indices)
    return scope.graph.cast(axis.grid(axis.masked(scope.graph.reshaped(value, ()))), INDEX)


def _gather(scope: Scope, node: GatherPacked, inputs: Sequence[Value]) -> Value:
    indices, data = inputs
    if not data.has_frames:
        return export_recorded(scope, node, inputs)
    steps = _steps(scope, node, node.inputs[0], indices)
    return scope.axis_of(node).taken(data, scope.axis_of(node.inputs[1]), steps)


def _scatter(scope: Scope, node: ScatterPacked, inputs: Sequence[Value]) -> Value:
    graph, (_, indices, data) = scope.graph, inputs
    source, target = scope.axis_of(node.inputs[1]), scope.axis_of(node)
    frames = source.by_frame(target.frames_at(_steps(scope, node, node.inputs[1], indices)), 1)
    count = graph.op("Max", target.frames, [1])  # ScatterND refuses an empty tensor
    zeros = graph.op("Expand", 0.0, graph.joined(count, data.shape))
    updates = source.masked(graph.expanded(data, data.shape, source.frames))
    sums = graph.op("ScatterND", zeros, frames, updates, reduction="add")
    return Value(graph.op("Slice", sums, [0], target.frames), data.shape, True)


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
