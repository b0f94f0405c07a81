"""What can be told about how a node uses its sequences, before there is any data."""

from collections.abc import Mapping
from typing import Literal

from cntklite.core.graph import ordered_components
from cntklite.nodes.elementwise import ElementTimes
from cntklite.nodes.filling import ConstantLike
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.nonlinearity import Pass
from cntklite.nodes.packing import ToBatchAxis, ToSequence, UnpackBatchAxis
from cntklite.nodes.parameters import LearnableParameter
from cntklite.nodes.recurrent import DelayedValue
from cntklite.nodes.reductions import SumColumnElements
from cntklite.nodes.reshaping import Reshape
from cntklite.nodes.rnn_stack import OptimizedRNNStack
from cntklite.nodes.sequences import GatherPacked, PackedIndex, ReconcileDynamicAxis, Where

End = Literal["first", "last"]


def works_along_time(node: ComputationNode) -> bool:
    """Says whether a node needs to know which frames make up a sequence."""
    if isinstance(node, UnpackBatchAxis | ToBatchAxis):
        return False
    if isinstance(node, GatherPacked):
        return bool(node.inputs[1].axis)
    if isinstance(node, ReconcileDynamicAxis):
        return node.inputs[0].axis not in (None, node.axis)
    if isinstance(node, OptimizedRNNStack):
        return node.recurrent_axis == -1
    return node.delays_input or bool(node.whole_inputs)


def selected_end(node: Where) -> End | None:
    """Says which end of each sequence a Where selects, if it selects just that one step."""
    flags = _unwrapped(node.inputs[0])
    if not isinstance(flags, DelayedValue) or flags.time_step != 1 or not _is_all(flags.inputs[0], 0):
        return None
    is_one_at_edge = _is_all(flags.inputs[1], 1) if flags.inputs[1:] else flags.default_hidden_activation == 1
    if not is_one_at_edge:
        return None
    return "first" if flags.direction < 0 else "last"


def gathered_end(node: ComputationNode) -> End | None:
    """Says which end of each sequence a node takes from its data, if it takes just that one step."""
    if not isinstance(node, GatherPacked) or not isinstance(indices := node.inputs[0], PackedIndex):
        return None
    return selected_end(steps) if isinstance(steps := indices.inputs[1], Where) else None


def has_lengths_from_data(axis: str, axis_makers: Mapping[str, ComputationNode]) -> bool:
    """Says whether an axis' sequences may differ in length, even if those of each input do not."""
    maker = axis_makers[axis]
    if isinstance(maker, ToSequence):
        return len(maker.inputs) > 1
    if not isinstance(maker, Where) or selected_end(maker):
        return False
    reached = ordered_components(maker.inputs, _value_sources)
    if any(isinstance(node, InputValue) for component in reached for node in component):
        return True
    return any(has_lengths_from_data(source.axis, axis_makers) for source in maker.inputs if source.axis)


def _value_sources(node: ComputationNode) -> tuple[ComputationNode, ...]:
    if isinstance(node, ConstantLike) or _is_all(node, 0):
        return ()
    return node.inputs[:1] if isinstance(node, ReconcileDynamicAxis) else node.operands


def _unwrapped(node: ComputationNode) -> ComputationNode:
    while isinstance(node, Pass | Reshape):
        node = node.inputs[0]
    return node


def _is_all(node: ComputationNode, number: float) -> bool:
    """Recognises a constant, and the ways in which CNTK's libraries spread one along an axis."""
    while isinstance(node, Pass | Reshape | ReconcileDynamicAxis) or (
        number == 0 and isinstance(node, SumColumnElements)
    ):
        node = node.inputs[0]
    if isinstance(node, ConstantLike):
        return not node.diagonal and node.fill_value == number
    if number == 0 and isinstance(node, ElementTimes):
        return any(_is_all(factor, 0) for factor in node.inputs if not factor.axis)
    return isinstance(node, LearnableParameter) and bool((node.elements == number).all())
