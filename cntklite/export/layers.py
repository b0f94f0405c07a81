"""The nodes that have an ONNX operator of their own, which other tools know better than its arithmetic."""

import math
from collections.abc import Sequence
from functools import partial

from cntklite.export.graph import Value
from cntklite.export.recorded import export_recorded
from cntklite.export.scope import Exporter, Scope
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.nonlinearity import LogSoftmax, Softmax
from cntklite.nodes.normalization import BatchNormalization
from cntklite.nodes.reshaping import Slice, TransposeDimensions

_BEFORE_THE_FIRST = -(2**63)  # the end of a slice that runs backwards to the start


def _softmax(operator: str, scope: Scope, node: ComputationNode, inputs: Sequence[Value]) -> Value:
    if not node.axis:
        return export_recorded(scope, node, inputs)
    x = scope.graph.reshaped(inputs[0], (inputs[0].size,))
    return Value(scope.graph.op(operator, x, axis=-1), x.shape, True)


def _slice(scope: Scope, node: Slice, inputs: Sequence[Value]) -> Value:
    cuts = [
        (positions.start, positions.stop if positions.stop >= 0 else _BEFORE_THE_FIRST, -axis, positions.step)
        for axis, positions in node.positions().items()
    ]
    return Value(scope.graph.op("Slice", inputs[0], *zip(*cuts, strict=True)), node.shape[::-1], inputs[0].has_frames)


def _transpose(scope: Scope, node: TransposeDimensions, inputs: Sequence[Value]) -> Value:
    order = node.order()
    return scope.graph.transposed(scope.graph.aligned(inputs[0], len(order)), [len(order) - 1 - k for k in order[::-1]])


def _batch_normalization(scope: Scope, node: BatchNormalization, inputs: Sequence[Value]) -> Value:
    graph, (x, *per_channel, variance, _) = scope.graph, inputs
    if isinstance(variance.contents, str) or not (variance.contents + node.epsilon > 0).all():
        return export_recorded(scope, node, inputs)  # where the operator would divide by zero, CNTK gives the bias
    x = x if node.spatial and x.shape else graph.reshaped(x, (math.prod(x.shape),))
    statistics = [graph.plain(value, x.shape[:1]) for value in (*per_channel, variance)]
    return Value(graph.op("BatchNormalization", x, *statistics, epsilon=float(node.epsilon)), x.shape, x.has_frames)


EXPORTERS: dict[type[ComputationNode], Exporter] = {
    Softmax: partial(_softmax, "Softmax"),
    LogSoftmax: partial(_softmax, "LogSoftmax"),
    Slice: _slice,
    TransposeDimensions: _transpose,
    BatchNormalization: _batch_normalization,
}
