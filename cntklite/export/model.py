"""A whole network as an ONNX model: its constants, and the order of its nodes and loops."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, helper

from cntklite.core.errors import CntkError
from cntklite.core.graph import ordered_components
from cntklite.core.types import Array
from cntklite.export import onnx_file
from cntklite.export.building.free_sizes import DependsOnSize, Rehearsal
from cntklite.export.building.graph import Graph, Shared, Value
from cntklite.export.building.scope import Exporter, Scope, refusal
from cntklite.export.building.state import CarriedState
from cntklite.export.outputs import readers_of
from cntklite.export.ports import Ports
from cntklite.export.recurrence.cells import Wanted, export_cell
from cntklite.export.recurrence.loops import Loop, Values
from cntklite.export.recurrence.rnn_stack import export_stack
from cntklite.export.sequence_use import gathered_end, selected_end
from cntklite.export.stand_ins import with_two_sizes
from cntklite.export.streaming import require_streamable
from cntklite.export.translators import images, layers, packing, reductions, sequences
from cntklite.export.translators.recorded import export_recorded
from cntklite.network.free_inputs import free_inputs
from cntklite.network.network import Network
from cntklite.network.validation import evaluation_order
from cntklite.nodes.assignment import Assign
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.packing import ToSequenceLike
from cntklite.nodes.parameters import LearnableParameter
from cntklite.nodes.rnn_stack import OptimizedRNNStack
from cntklite.nodes.sampling import RandomDistribution, RandomSample
from cntklite.nodes.sequences import PackedIndex, ReconcileDynamicAxis, Where, axis_of

OPSET, IR_VERSION = 18, 8

_EXPORTERS: dict[type, Exporter] = {
    **layers.EXPORTERS,
    **reductions.EXPORTERS,
    **packing.EXPORTERS,
    **images.EXPORTERS,
    **sequences.EXPORTERS,
    OptimizedRNNStack: export_stack,
}


class Exported(NamedTuple):
    outline: ModelProto  # without its constants, which may be more than protobuf can hold
    constants: dict[str, Array]
    narrowed: list[str]  # the operators that a double model computes in float
    needs_equal_lengths: bool

    @property
    def model(self) -> ModelProto:
        return onnx_file.with_constants(self.outline, self.constants)


def export(
    network: Network, outputs: Sequence[ComputationNode], *, with_lengths: bool = False, with_state: bool = False
) -> Exported:
    """Makes the ONNX model that computes the outputs.

    `with_lengths` adds an input of each axis' sequence lengths, so that a batch may be padded. `with_state` adds an
    input and an output for the recurrences' state, so that sequences may come in pieces.
    """
    outputs = list(dict.fromkeys(outputs))
    if not (copies := with_two_sizes(outputs)):
        return _Export(network, outputs, with_lengths, with_state, None).run()
    rehearsed, final = copies
    rehearsal = Rehearsal()
    _Export(network, rehearsed, with_lengths, with_state, rehearsal).run()
    rehearsal.finish()
    second = _Export(network, final, with_lengths, with_state, rehearsal)
    try:
        return second.run()
    except DependsOnSize:
        advice = "; fix it with --shape" if free_inputs(second.inputs) else ""
        reason = f"ONNX cannot compute it for every size of a free dimension{advice}"
        raise refusal(network[second.graph.shared.origin], reason) from None


def _export_node(scope: Scope, node: ComputationNode, inputs: Sequence[Value]) -> Value:
    """Adds one node's operators. A subclass with arithmetic of its own does not inherit an exporter."""
    scope.graph.shared.origin = node.name
    for x in inputs:
        scope.graph.notice(x)
    author = next(base for base in type(node).__mro__ if "ForwardProp" in vars(base))
    return scope.graph.reshaped(_EXPORTERS.get(author, export_recorded)(scope, node, inputs), node.shape[::-1])


def _makes_axis(node: ComputationNode) -> bool:
    return all(source.axis != node.axis for source in node.operands)


def _require_repeatable(order: Sequence[ComputationNode]) -> None:
    """Refuses the nodes that make a second call on the same data give another result."""
    reads = Counter(source for node in order for source in node.operands)
    for node in order:
        if isinstance(node, RandomDistribution | RandomSample):
            raise refusal(node, "it draws random numbers")
        if isinstance(node, Assign) and reads[node.inputs[0]] > 1:
            raise refusal(node, f"it changes '{node.inputs[0].name}' for the next call")


class _Export:
    def __init__(
        self,
        network: Network,
        outputs: Sequence[ComputationNode],
        with_lengths: bool,
        with_state: bool,
        rehearsal: Rehearsal | None,
    ) -> None:
        self.network, self.outputs = network, outputs
        self.order = evaluation_order(outputs)
        self.inputs = [node for node in self.order if isinstance(node, InputValue)]
        self.axis_makers = {node.axis: node for node in self.order[::-1] if node.axis and _makes_axis(node)}
        self.graph = Graph(Shared(network.dtype, (node.name for node in [*self.inputs, *outputs]), rehearsal))
        self.scope = Scope(self.graph, {}, CarriedState(self.graph) if with_state else None)
        self.ports = Ports(self.scope, self.order, self.axis_makers, with_lengths=with_lengths)

    def run(self) -> Exported:
        _require_repeatable(self.order)
        sequences.check_packed_indices(self.order, self.outputs)
        values = self._constants() | {node: self.ports.add_input(node) for node in self.inputs}
        components = ordered_components(self.outputs, lambda node: () if node in values else self._sources(node))
        place = {node: index for index, members in enumerate(components) for node in members}
        computed = [node for node in place if node not in values]
        if self.scope.state:
            require_streamable([*self.inputs, *computed])
        wanted: Wanted = {node: {None} for node in self.outputs}
        for node in computed:
            for source in self._sources(node):
                if place[source] != place[node]:
                    wanted.setdefault(source, set()).add(gathered_end(node))
        for first, *rest in components:
            if rest:
                loop = Loop(self.scope, [first, *rest], self._sources)
                values |= export_cell(loop, values, wanted, _export_node) or loop.export(values, wanted, _export_node)
            elif first not in values:
                values[first] = _export_node(self.scope, first, [values[source] for source in self._sources(first)])
        if self.scope.state and self.scope.state.is_empty:
            raise CntkError("the model keeps nothing from one step to the next, so it has no state; leave out --state.")
        for node in self.outputs:
            self.ports.add_output(node, values[node])
        return self._finished()

    def _sources(self, node: ComputationNode) -> Sequence[ComputationNode]:
        """Lists the nodes that a node's exporter reads.

        Where only an operand's axis matters, the node that makes the axis stands for it. That leaves the operand
        out of the graph, or the node out of a loop.
        """
        if isinstance(node, ReconcileDynamicAxis | ToSequenceLike):
            return [node.inputs[0], self._axis_maker(node)]
        if isinstance(node, PackedIndex):
            return [self._axis_maker(node.inputs[0]), node.inputs[1]]
        if isinstance(node, Where) and selected_end(node):
            return [self._axis_maker(node.inputs[0])]
        return node.operands

    def _axis_maker(self, node: ComputationNode) -> ComputationNode:
        return self.axis_makers[axis_of(node)]

    def _constants(self) -> Values:
        """Computes the values that depend on no input."""
        varying = readers_of([node for node in self.order if node.axis], self.order)
        read = [*self.outputs, *(source for node in self.order if node in varying for source in node.operands)]
        fixed = [node for node in dict.fromkeys(read) if node not in varying]
        derived = [node for node in fixed if not isinstance(node, LearnableParameter)]
        results = self.network.evaluate({}, derived) if derived else {}
        arrays = {node: node.value if isinstance(node, LearnableParameter) else results[node.name] for node in fixed}
        return {node: Value(np.asarray(array), node.shape[::-1], False, node.name) for node, array in arrays.items()}

    def _finished(self) -> Exported:
        graph, constants = self.graph.finish("network", *self.ports.finish())
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="cntklite")
        if "table" in self.network.records:
            helper.set_model_props(model, {"cntklite.table": json.dumps(self.network.records["table"])})
        return Exported(model, constants, sorted(self.graph.shared.narrowed), self.ports.needs_equal_lengths)
