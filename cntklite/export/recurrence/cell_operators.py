"""Runs ONNX's LSTM, GRU or RNN operator over the frames of an axis."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cntklite.core.types import Array
from cntklite.export.building.graph import Operand, Value
from cntklite.export.building.scope import Axis, Scope


class CellOperator(NamedTuple):
    """One layer. Its arrays have a row for each direction, and the gates in ONNX's order."""

    kind: str
    input_weights: Array
    state_weights: Array
    biases: Array
    attributes: Mapping[str, Any]
    peepholes: Array | None = None


class CellResult(NamedTuple):
    output: Value
    last_states: list[str]  # h, and then an LSTM's c, as [batch, directions, size]


def run_cell(scope: Scope, axis: Axis, cell: CellOperator, x: Value, initial: Sequence[str] = ()) -> CellResult:
    """Adds the operator. `initial` has h, and then an LSTM's c, as [batch, 1, size]. By default they are 0."""
    graph, (directions, _, size) = scope.graph, cell.state_weights.shape
    state_count = 2 if cell.kind == "LSTM" else 1
    slots = []
    if scope.state:
        starts: Sequence[Operand] = initial if initial else [0.0] * state_count
        slots = [scope.state.slot((1, size), start) for start in starts]
        initial = [slot.previous for slot in slots]
    weights = zip("WRB", (cell.input_weights, cell.state_weights, cell.biases), strict=True)
    operands = [
        axis.time_major(axis.masked(graph.reshaped(x, (x.size,)))),
        *(graph.weights(array, f"{graph.shared.origin}/{label}") for label, array in weights),
        axis.lengths_for_cells() if axis.is_padded else "",
        *(axis.batch_second(start) for start in initial),
    ]
    if cell.peepholes is not None:
        operands += [""] * (state_count - len(initial))
        operands.append(graph.weights(cell.peepholes, f"{graph.shared.origin}/P"))
    output, *last = graph.several(cell.kind, 1 + state_count, *operands, hidden_size=size, **cell.attributes)
    last = [graph.op("Slice", graph.op("Transpose", state, perm=[1, 0, 2]), [0], axis.batch) for state in last]
    for slot, state in zip(slots, last, strict=False):
        # For an empty sequence the operator returns zeros, and not the state that it was given.
        has_steps = graph.reshape(graph.op("Greater", axis.lengths, [0]), [-1, 1, 1])
        slot.following = graph.op("Where", has_steps, state, slot.previous)
    real = graph.op("Slice", output, [0, 0], graph.joined(axis.steps, axis.batch), [0, 2])
    frames = graph.reshape(graph.op("Transpose", real, perm=[2, 0, 1, 3]), (-1, directions * size))
    return CellResult(Value(frames, (directions * size,), True), last)
