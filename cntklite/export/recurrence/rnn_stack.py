"""OptimizedRNNStack as ONNX's LSTM, GRU or RNN, one for each layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.types import Array
from cntklite.export.building.graph import Value
from cntklite.export.building.scope import Axis, Scope, refusal
from cntklite.export.recurrence.cell_operators import CellOperator, run_cell
from cntklite.export.sequence_use import works_along_time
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
    operator = _OPERATORS[node.recurrent_op]
    if isinstance(inputs[0].contents, str):
        raise refusal(node, "its weights depend on the data")
    attributes: dict[str, Any] = {"direction": "bidirectional" if node.bidirectional else "forward"}
    if operator.name == "GRU":
        attributes["linear_before_reset"] = 1
    if operator.activation:
        attributes["activations"] = [operator.activation] * _directions(node)
    x, axis = inputs[1], scope.axis_of(node)
    if not works_along_time(node):  # each sample is a sequence of its columns
        steps, frames = node.shape[1], scope.frames(node.axis)
        assert frames is not None
        scope, axis = scope._replace(state=None), Axis(scope.graph, frames, scope.graph.name([steps]))
        x = scope.graph.reshaped(x, (x.size // steps,))
    for of_input, of_state, biases in _layers(node, inputs[0].contents.ravel(), operator.gate_order):
        x = run_cell(scope, axis, CellOperator(operator.name, of_input, of_state, biases, attributes), x).output
    return x


def _directions(node: OptimizedRNNStack) -> int:
    return 2 if node.bidirectional else 1


def _layers(node: OptimizedRNNStack, packed: Array, gate_order: list[int]) -> list[list[Array]]:
    """Unpacks each layer's input weights, state weights and biases, with a row for each direction."""
    hidden, sizes, directions = node.hidden_size, node.input_sizes(), _directions(node)
    rows = len(gate_order) * hidden
    widths = [width for size in sizes for width in (size, hidden)] + [1, 1] * len(sizes)
    parts = np.split(packed, np.cumsum(widths)[:-1] * rows)
    parts = [part.reshape(len(gate_order), -1)[gate_order].reshape(rows, -1) for part in parts]
    matrices, biases = parts[: 2 * len(sizes)], np.reshape(parts[2 * len(sizes) :], (node.layers, directions, -1))
    of_layers = (matrices[start : start + 2 * directions] for start in range(0, len(matrices), 2 * directions))
    return [[np.stack(own[::2]), np.stack(own[1::2]), bias] for own, bias in zip(of_layers, biases, strict=True)]
