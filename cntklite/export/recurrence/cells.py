"""Recognises a recurrence as an LSTM, a GRU or a plain RNN by its arithmetic, and exports it as that operator.

The equations and the order of the gates are those of ONNX's operators.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.graph import ordered_components
from cntklite.core.types import Array
from cntklite.export.building.graph import Value
from cntklite.export.recurrence.affine import (
    ACTIVATIONS,
    Activation,
    Affine,
    Algebra,
    Atom,
    Product,
    Unrecognised,
    as_matrix,
)
from cntklite.export.recurrence.cell_operators import CellOperator, run_cell
from cntklite.export.recurrence.loops import Export, Loop, Values
from cntklite.export.sequence_use import End
from cntklite.export.translators.sequences import initial_state, initial_steps
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.recurrent import DelayedValue

Wanted = dict[ComputationNode, set[End | None]]  # the steps at which each node is read; None is all


class _Match(NamedTuple):
    """A cell's equations. Each gate's sum is a function of the previous output and of nodes outside the loop."""

    kind: str
    states: list[DelayedValue]  # the output's delay, and then an LSTM's memory's
    sums: list[Affine]
    attributes: dict[str, Any]
    peepholes: Array | None = None
    bias_inside_reset: Array | None = None


def export_cell(loop: Loop, values: Values, wanted: Wanted, export: Export) -> Values | None:
    """Returns the values of the loop's wanted members, or None if ONNX has no operator that gives them."""
    scope, graph = loop.outer, loop.outer.graph
    if graph.dtype == np.float64:  # ONNX Runtime has those operators only in float, and a Scan loses nothing
        return None
    try:
        algebra = Algebra({*loop.delays, *loop.others}, values, _states(loop, values), graph.dtype)
        match = _recognised(algebra, list(dict.fromkeys(algebra.states.values())))
        inputs, operator = _operator(match)
        outputs = _members_equal_to(algebra, loop, match.states[0])
        # The operator gives an LSTM's memory only as it is in the end, which is all that an encoder hands on.
        final = {"last" if match.states[0].direction < 0 else "first"}
        memories = [node for state in match.states[1:] for node in _members_equal_to(algebra, loop, state)]
        memories = [node for node in memories if wanted.get(node) == final]
        derived = _derived(loop, outputs, wanted.keys() - memories)
    except Unrecognised:
        return None
    graph.shared.origin = match.states[0].inputs[0].name
    parts = [graph.reshaped(values[node], (values[node].size,)) for node in inputs]
    width = operator.input_weights.shape[-1]
    x = parts[0] if len(parts) == 1 else Value(graph.op("Concat", *parts, axis=1), (width,), True)
    result = run_cell(scope, loop.axis, operator, x, _initial_states(loop, match.states, values))
    found = {node: graph.reshaped(result.output, node.shape[::-1]) for node in outputs}
    for node in memories:
        memory = graph.op("Expand", result.last_states[1], graph.joined([1], loop.axis.steps, [1]))
        found[node] = Value(graph.reshape(memory, (-1, *node.shape[::-1])), node.shape[::-1], True)
    for node in derived:
        sources = loop.sources_of(node)
        found[node] = export(scope, node, [found[source] if source in found else values[source] for source in sources])
    return found


def _states(loop: Loop, values: Values) -> dict[ComputationNode, DelayedValue]:
    """Maps each delay to the first with the same input and initial state. NDL's cells have one for each gate."""
    first: dict[object, DelayedValue] = {}
    states: dict[ComputationNode, DelayedValue] = {}
    for delay in loop.delays:
        if delay.time_step != 1:
            raise Unrecognised
        start = initial_state(loop.outer.graph, delay, [values[source] for source in delay.inputs[1:]]).contents
        states[delay] = first.setdefault((delay.inputs[0], start if isinstance(start, str) else start.tobytes()), delay)
    return states


def _initial_states(loop: Loop, delays: Sequence[DelayedValue], values: Values) -> list[str]:
    """Gives the operator's initial states, or none if all are zeros."""
    graph, given = loop.outer.graph, {delay: [values[source] for source in delay.inputs[1:]] for delay in delays}
    starts = (initial_state(graph, delay, given[delay]).contents for delay in delays)
    if not any(isinstance(start, str) or start.any() for start in starts):
        return []
    shape = (-1, 1, math.prod(delays[0].shape))
    return [graph.reshape(initial_steps(loop.outer, delay, given[delay]), shape) for delay in delays]


def _members_equal_to(algebra: Algebra, loop: Loop, state: DelayedValue) -> list[ComputationNode]:
    """Finds the nodes that compute a state's new value: the delay's input, and any that pass that on."""
    following = algebra.function_of(state.inputs[0])
    return [node for node in loop.others if algebra.function_of(node).equals(following)]


def _derived(loop: Loop, outputs: list[ComputationNode], wanted: set[ComputationNode]) -> list[ComputationNode]:
    """Orders the other members that are needed, which must follow from the cell's output without a loop."""
    others = {*loop.delays, *loop.others}.difference(outputs)
    roots = [node for node in [*loop.delays, *loop.others] if node in others and node in wanted]
    components = ordered_components(roots, lambda node: [x for x in loop.sources_of(node) if x in others])
    if any(len(component) > 1 for component in components):
        raise Unrecognised
    return [node for (node,) in components]


def _recognised(algebra: Algebra, states: list[DelayedValue]) -> _Match:
    following = [algebra.function_of(state.inputs[0]) for state in states]
    if len({math.prod(state.shape) for state in states}) != 1 or len(states) > 2:
        raise Unrecognised
    if len(states) == 2:
        is_memory = any(states[0] in part.terms for part in _gated(following[0]).values())
        order = slice(None, None, -1 if is_memory else 1)
        return _lstm(states[order], *following[order])
    if isinstance(cell := following[0].atom, Activation):
        return _Match("RNN", states, [cell.argument], {"activations": [ACTIVATIONS[cell.formula]]})
    return _gru(states[0], following[0])


def _gated(value: Affine) -> dict[Activation | None, Affine]:
    """Splits a sum of products by their gates. What no gate multiplies is under None.

    So `(1 - z) * a` gives `a` under None, and `-a` under z.
    """
    products = {atom: part for atom, part in value.terms.items() if isinstance(atom, Product)}
    zero = Affine({}, np.zeros_like(value.constant))
    parts: dict[Activation | None, Affine] = {None: value.without(products)}
    for product, scale in products.items():
        opening, other = sorted(product.factors, key=lambda factor: _gate_in(factor) is None)
        gate = _gate_in(opening)
        if gate is None or scale.ndim != 1:
            raise Unrecognised
        parts[None] += other.scaled(scale * opening.constant)
        parts[gate] = parts.get(gate, zero) + other.scaled(scale * opening.terms[gate])
    return parts


def _gate_in(factor: Affine) -> Activation | None:
    """Finds the sigmoid that a factor scales and shifts, if that is all it does."""
    if len(factor.terms) != 1:
        return None
    ((atom, part),) = factor.terms.items()
    return atom if isinstance(atom, Activation) and atom.formula == "sigmoid" and part.ndim == 1 else None


def _activation(value: Affine) -> Activation:
    if not isinstance(value.atom, Activation):
        raise Unrecognised
    return value.atom


def _only_gate(value: Affine) -> tuple[Activation, Affine, Affine]:
    """Splits `ungated + gate * gated` into the gate, what it multiplies, and the rest."""
    parts = _gated(value)
    gates = [gate for gate in parts if gate]
    if len(gates) != 1:
        raise Unrecognised
    return gates[0], parts[gates[0]], parts[None]


def _mixture(value: Affine, previous: ComputationNode) -> tuple[Affine, Activation]:
    """Matches `z * previous + (1 - z) * candidate`. Returns the sum whose sigmoid is z, and the candidate."""
    gate, gated, closed = _only_gate(value)
    opened = closed + gated
    if opened.atom is previous:
        return gate.argument, _activation(closed)
    if closed.atom is previous:  # 1 - sigmoid(a) is sigmoid(-a)
        return -gate.argument, _activation(opened)
    raise Unrecognised


def _gru(state: DelayedValue, output: Affine) -> _Match:
    keep, candidate = _mixture(output, state)
    products = {atom: part for atom, part in candidate.argument.terms.items() if isinstance(atom, Product)}
    if len(products) != 1 or state in candidate.argument.terms:
        raise Unrecognised
    ((product, outer),) = products.items()
    reset, recalled, ungated = _only_gate(Affine.of(product, product.factors[0].constant))
    if not ungated.is_zero or list(recalled.terms) != [state] or len(recalled.constant) != len(keep.constant):
        raise Unrecognised
    resets_product = outer.ndim == 1  # as in cuDNN; CNTK's layers reset the state before its product
    if not resets_product and (recalled.terms[state].ndim == 2 or recalled.constant.any()):
        raise Unrecognised
    recalled = recalled.scaled(outer) if resets_product else recalled.multiplied_by(outer)
    rest = candidate.argument.without(products)
    sums = [keep, reset.argument, Affine({**rest.terms, **recalled.terms}, rest.constant)]
    activations = ["Sigmoid", ACTIVATIONS[candidate.formula]]
    attributes = {"activations": activations, "linear_before_reset": int(resets_product)}
    return _Match("GRU", [state], sums, attributes, bias_inside_reset=recalled.constant)


def _lstm(states: list[DelayedValue], output: Affine, memory: Affine) -> _Match:
    emit, squashed, ungated = _only_gate(output)
    squashing = _activation(squashed)
    if not ungated.is_zero or not squashing.argument.equals(memory):
        raise Unrecognised
    admit, keep, candidate = _memory_gates(memory, states[1])
    previous = Affine.of(states[1], memory.constant)
    sums, peepholes = zip(
        *map(_without_peephole, (admit, emit.argument, keep), (previous, memory, previous)), strict=True
    )
    activations = ["Sigmoid", ACTIVATIONS[candidate.formula], ACTIVATIONS[squashing.formula]]
    joined = np.concatenate(peepholes)[None] if np.any(peepholes) else None
    return _Match("LSTM", states, [*sums, candidate.argument], {"activations": activations}, joined)


def _memory_gates(memory: Affine, previous: ComputationNode) -> tuple[Affine, Affine, Activation]:
    """Matches `f * previous + i * candidate`. Returns the sums of i and f, and the candidate. i may be 1 - f."""
    parts = _gated(memory)
    gates = sorted((gate for gate in parts if gate), key=lambda gate: parts[gate].atom is previous)
    if len(gates) == 1:
        keep, candidate = _mixture(memory, previous)
        return -keep, keep, candidate
    if len(gates) != 2 or not parts[None].is_zero or parts[gates[1]].atom is not previous:
        raise Unrecognised
    return gates[0].argument, gates[1].argument, _activation(parts[gates[0]])


def _without_peephole(total: Affine, memory: Affine) -> tuple[Affine, Array]:
    """Takes `weights * memory` out of a gate's sum, and returns the rest and the weights."""
    atom, scale = next(iter(memory.terms.items()))
    weights = total.terms.get(atom, np.zeros_like(scale))
    if weights.ndim != 1 or not (np.abs(scale) == 1).all():
        raise Unrecognised
    return total - memory.scaled(weights * scale), weights * scale


def _operator(match: _Match) -> tuple[list[ComputationNode], CellOperator]:
    """Returns the nodes whose values, side by side, are the operator's input, and the operator."""
    output, size = match.states[0], len(match.sums[0].constant)
    atoms: list[Atom] = [atom for total in match.sums for atom in total.terms if atom is not output]
    inputs = [atom for atom in dict.fromkeys(atoms) if isinstance(atom, ComputationNode) and atom not in match.states]
    if not inputs or len(inputs) != len(set(atoms)):
        raise Unrecognised
    biases = np.concatenate([total.constant for total in match.sums])
    biases = np.concatenate([biases, np.zeros_like(biases)])  # one for the input's product, and one for the state's
    if match.bias_inside_reset is not None:
        biases[-size:] = match.bias_inside_reset

    def weights_of(nodes: Sequence[ComputationNode]) -> Array:
        absent = {node: np.zeros((size, math.prod(node.shape)), biases.dtype) for node in nodes}
        return np.block([[as_matrix(total.terms.get(node, absent[node])) for node in nodes] for total in match.sums])

    attributes = match.attributes | {"direction": "forward" if output.direction < 0 else "reverse"}
    arrays = weights_of(inputs)[None], weights_of([output])[None], biases[None]
    return inputs, CellOperator(match.kind, *arrays, attributes, match.peepholes)
