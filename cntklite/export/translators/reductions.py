"""ReduceElements as one of ONNX's reductions, over a sample's axes or over each sequence's steps."""

import math
from collections.abc import Sequence

from cntklite.export.building.graph import Value
from cntklite.export.building.scope import Exporter, Scope
from cntklite.export.translators.recorded import REDUCTIONS, export_recorded
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.reductions import ReduceElements
from cntklite.nodes.settings import listed

# Each reduction's operator, and the number that leaves its result alone.
_OPERATORS = {
    **{kind.capitalize(): operator for kind, operator in REDUCTIONS.items()},
    "Plus": REDUCTIONS["sum"],
    "Mean": ("ReduceMean", 0.0),
    "LogSum": ("ReduceLogSumExp", -math.inf),
}


def _reduce(scope: Scope, node: ReduceElements, inputs: Sequence[Value]) -> Value:
    (x,), axes = inputs, listed(node.reduced_axis)
    if node.whole_inputs:
        return _over_steps(scope, node, x)
    if node.reduction_op not in _OPERATORS or min(axes) < 0 or not x.shape:
        return export_recorded(scope, node, inputs)
    reduced = [len(x.shape) + 1 - axis for axis in (range(1, len(x.shape) + 1) if axes == (0,) else axes)]
    shape = tuple(1 if dimension in reduced else size for dimension, size in enumerate(x.shape, 1))
    return Value(scope.graph.op(_OPERATORS[node.reduction_op][0], x, sorted(reduced)), shape, x.has_frames)


def _over_steps(scope: Scope, node: ReduceElements, x: Value) -> Value:
    graph, source = scope.graph, scope.axis_of(node.inputs[0])
    scope.add_sequences_axis(node)
    operator, neutral = _OPERATORS[node.reduction_op]
    grid = source.grid(source.masked(x, neutral))
    if node.reduction_op != "Mean":
        return Value(graph.op(operator, grid, [1], keepdims=0), x.shape, True)
    lengths = graph.reshape(graph.cast(source.lengths), [-1] + [1] * len(x.shape))
    return Value(graph.op("Div", graph.op("ReduceSum", grid, [1], keepdims=0), lengths), x.shape, True)


EXPORTERS: dict[type[ComputationNode], Exporter] = {ReduceElements: _reduce}
