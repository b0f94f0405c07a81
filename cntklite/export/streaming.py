"""Checks that feeding a network's sequences in pieces gives what feeding them whole does."""

from collections.abc import Sequence

from cntklite.export.building.scope import refusal
from cntklite.export.sequence_use import selected_end, works_along_time
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.recurrent import PastValue
from cntklite.nodes.rnn_stack import OptimizedRNNStack
from cntklite.nodes.sequences import GatherPacked, PackedIndex, ReconcileDynamicAxis, Where


def require_streamable(nodes: Sequence[ComputationNode]) -> None:
    """Refuses the first node that needs more of a sequence than its steps so far."""
    given = {node.axis for node in nodes if isinstance(node, InputValue)}
    streamed = {node.axis for node in nodes if isinstance(node, PastValue | OptimizedRNNStack)}
    repeated = given - streamed  # every call gets these whole
    for node in nodes:
        sums_frames = not node.axis and any(source.axis for source in node.operands)
        if sums_frames or (works_along_time(node) and not _is_causal(node, given, repeated)):
            raise refusal(node, "it needs later steps or whole sequences, so it cannot stream; leave out --state")


def _is_causal(node: ComputationNode, given: set[str | None], repeated: set[str | None]) -> bool:
    match node:
        case PastValue():
            return node.axis in given and all(state.axis in repeated for state in node.whole_inputs)
        case OptimizedRNNStack():
            return node.axis in given and not node.bidirectional
        case ReconcileDynamicAxis():
            return node.inputs[0].axis in repeated
        case Where():
            return selected_end(node) == "last"  # each call gives the result for the sequence so far
        case PackedIndex():
            return isinstance(node.inputs[1], Where)
    return isinstance(node, GatherPacked)
