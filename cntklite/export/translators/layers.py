"""The nodes that have an ONNX operator of their own, which other tools know better than its arithmetic."""

import math
from collections.abc import Sequence
from functools import partial

from cntklite.export.building.graph import Value
from cntklite.export.building.scope import Exporter, Scope, counting, refusal
from cntklite.export.translators.recorded import export_recorded
from cntklite.nodes.filling import ConstantLike
from cntklite.nodes.linear_algebra import Times
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.nonlinearity import LogSoftmax, Softmax
from cntklite.nodes.normalization import BatchNormalization
from cntklite.nodes.padding import Padding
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
    graph, values = scope.graph, dict(zip(node.input_names, inputs, strict=False))
    x, variance = values["input"], values["runVariance"]
    if isinstance(variance.contents, str) or not (variance.contents + node.epsilon > 0).all():
        return export_recorded(scope, node, inputs)  # where the operator would divide by zero, CNTK gives the bias
    x = x if node.spatial and x.shape else graph.reshaped(x, (math.prod(x.shape),))
    per_channel = [graph.plain(values[name], x.shape[:1]) for name in ("scale", "bias", "runMean", "runVariance")]
    return Value(graph.op("BatchNormalization", x, *per_channel, epsilon=float(node.epsilon)), x.shape, x.has_frames)


def _times(scope: Scope, node: Times, inputs: Sequence[Value]) -> Value:
    """Multiplies each frame's own matrices. The recorded form of that would hold every product of two elements."""
    graph, (left, right) = scope.graph, inputs
    if not left.has_frames:
        return export_recorded(scope, node, inputs)
    rows = math.prod(node.shape[: node.output_rank])
    inner = left.size // rows
    if node.transposes:
        left = graph.transposed(graph.reshaped(left, (rows, inner)), (1, 0))
    shape = (right.size // inner, inner)
    factor = graph.reshaped(right, shape) if right.has_frames else graph.plain(right, shape)
    return Value(graph.op("MatMul", factor, graph.reshaped(left, (inner, rows))), (shape[0], rows), True)


def _padding(scope: Scope, node: Padding, inputs: Sequence[Value]) -> Value:
    if node.mode == "symmetric":
        return export_recorded(scope, node, inputs)
    x, unpadded = scope.graph.aligned(inputs[0], len(node.shape)), [0] * (1 + len(node.shape) - len(node.head))
    margins = [*unpadded, *node.head[::-1], *unpadded, *node.foot[::-1]]
    name = scope.graph.op("Pad", x, margins, float(node.fill_value), mode=node.mode)
    return Value(name, node.shape[::-1], x.has_frames)


def _constant_like(scope: Scope, node: ConstantLike, inputs: Sequence[Value]) -> Value:
    if not (node.diagonal and node.axis):
        return export_recorded(scope, node, inputs)
    if scope.is_loop_body:
        raise refusal(node, "a Scan cannot compute it step by step")
    graph, numbers = scope.graph, scope.axis_of(node).frame_numbers()
    is_diagonal = graph.op("Equal", numbers, graph.cast(counting(graph, node.shape)))
    return Value(graph.op("Where", is_diagonal, float(node.fill_value), 0.0), node.shape, True)


EXPORTERS: dict[type[ComputationNode], Exporter] = {
    Softmax: partial(_softmax, "Softmax"),
    LogSoftmax: partial(_softmax, "LogSoftmax"),
    Times: _times,
    Padding: _padding,
    ConstantLike: _constant_like,
    Slice: _slice,
    TransposeDimensions: _transpose,
    BatchNormalization: _batch_normalization,
}
