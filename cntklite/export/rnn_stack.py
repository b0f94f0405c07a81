"""OptimizedRNNStack as ONNX's LSTM, GRU or RNN, one for each layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.types import Array
from cntklite.export.graph import Value
from cntklite.export.scope import Scope, refusal
from cntklite.nodes.rnn_stack import OptimizedRNNStack


class _Operator(NamedTuple):
    name: str
    gate_order: list[int]  # cuDNN's number for each of ONNX's gates
    activation: str = ""


_OPERATORS = {
    "lstm": _Operator("LSTM", [0, 3, 1, 2]),
    "gru": _Operator("GRU", [1, 0, 2]),
    "rnnReLU": _Operator("RNN", [0], "Relu"),
    "rnnTanh": _Operator("RNN", [0], "Tanh"),
}


def export_stack(scope: Scope, node: OptimizedRNNStack, inputs: Sequence[Value]) -> Value:
    graph, axis, operator = scope.graph, scope.axis_of(node), _OPERATORS[node.recurrent_op]
    if isinstance(inputs[0].contents, str):
        raise refusal(node, "its weights depend on the data")
    directions, width = 1 + node.bidirectional, node.shape[0]
    attributes: dict[str, Any] = {"hidden_size": node.hidden_size, "integer_operands": [4]}
    attributes |= {"direction": "bidirectional"} if node.bidirectional else {}
    attributes |= {"linear_before_reset": 1} if operator.name == "GRU" else {}
    attributes |= {"activations": [operator.activation] * directions} if operator.activation else {}
    lengths = [graph.cast(graph.op("Reshape", axis.lengths, [-1]), np.dtype(np.int32))] if axis.is_padded else []
    x = graph.op("Transpose", axis.grid(axis.masked(graph.reshaped(inputs[1], (inputs[1].size,)))), perm=[1, 0, 2])
    for layer, weights in enumerate(_layers(node, inputs[0].contents.ravel(), operator.gate_order)):
        labelled = zip("WRB", weights, strict=True)
        names = [graph.plain(Value(w, w.shape, False, f"{node.name}/{part}{layer}"), w.shape) for part, w in labelled]
        by_direction = graph.op(operator.name, x, *names, *lengths, **attributes)
        x = graph.op("Reshape", graph.op("Transpose", by_direction, perm=[0, 2, 1, 3]), [0, 0, width])
    return Value(graph.op("Reshape", graph.op("Transpose", x, perm=[1, 0, 2]), [-1, width]), (width,), True)


def _layers(node: OptimizedRNNStack, packed: Array, gate_order: list[int]) -> list[list[Array]]:
    """For each layer, the weights of the input, those of the state and the biases, with a row for each direction."""
    hidden, sizes, directions = node.hidden_size, node.input_sizes(), 1 + node.bidirectional
    rows = len(gate_order) * hidden
    widths = [width for size in sizes for width in (size, hidden)] + [1, 1] * len(sizes)
    parts = np.split(packed, np.cumsum(widths)[:-1] * rows)
    parts = [part.reshape(len(gate_order), -1)[gate_order].reshape(rows, -1) for part in parts]
    matrices, biases = parts[: 2 * len(sizes)], np.reshape(parts[2 * len(sizes) :], (node.layers, directions, -1))
    of_layers = (matrices[start : start + 2 * directions] for start in range(0, len(matrices), 2 * directions))
    return [[np.stack(own[::2]), np.stack(own[1::2]), bias] for own, bias in zip(of_layers, biases, strict=True)]
