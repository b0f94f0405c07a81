"""Joins instructions that follow from each other into one task, where no block needs another block's results."""

from collections import defaultdict
from collections.abc import Callable

from cntklite.backends.cuda.passes.dependencies import Vertex, in_order
from cntklite.backends.cuda.tasks import OPS_ON_RUNS, Chain, Combine, Parts, Rows, leaves
from cntklite.matrix.instructions import MAX_MAP_OPERANDS, Instruction, Map, Op
from cntklite.matrix.tensor import Buffer, Role, Tensor

_MOST_MEMBERS = 12
_WIDEST_ROW = 8192  # beyond this, the maps of a few frames are faster on many blocks


def chained(vertices: list[Vertex], kept: set[Buffer]) -> list[Vertex]:
    """Returns the graph with Rows and Chains in place of their members."""
    remaining = set(vertices)
    for vertex in vertices:
        for earlier in reversed(in_order(vertex.before)):
            if _join(earlier, vertex):
                remaining.remove(earlier)
    readers: dict[Buffer, set[Vertex]] = defaultdict(set)
    for vertex in remaining:
        for tensor in vertex.item.inputs:
            readers[tensor.buffer].add(vertex)
    for vertex in remaining:
        if isinstance(chain := vertex.item, Chain):
            temporaries = {tensor.buffer for tensor in chain.outputs if tensor.buffer.role is Role.TEMPORARY}
            private = frozenset(buffer for buffer in temporaries - kept if readers[buffer] == {vertex})
            vertex.item = Chain(chain.members, private)
    return in_order(remaining)


def _join(earlier: Vertex, later: Vertex) -> bool:
    """Makes the later vertex stand for both, if they make one task and one can move to the other's position."""
    members = leaves(earlier.item) + leaves(later.item)
    operands = {tensor for item in members for tensor in _operands(item)}
    if len(members) > _MOST_MEMBERS or len(operands) > MAX_MAP_OPERANDS:
        return False
    kind = Rows if _are_rows(members) else Chain if _are_a_chain(members) else None
    can_rise = all(other.position <= earlier.position for other in later.before)
    can_sink = all(other.position >= later.position for other in earlier.after)
    if kind is None or not (can_rise or can_sink):
        return False
    later.item, later.position = kind(members), earlier.position if can_rise else later.position
    for other in earlier.before:
        other.after.remove(earlier)
        other.after.add(later)
    for other in earlier.after - {later}:
        other.before.remove(earlier)
        other.before.add(later)
    later.before = (later.before | earlier.before) - {earlier}
    later.after = (later.after | earlier.after) - {later}
    return True


def _operands(item: Instruction) -> list[Tensor]:
    return item.inputs + item.outputs


def _pass_values_through(members: list[Instruction], is_fit: Callable[[Tensor], bool]) -> bool:
    """Whether every view is fit through which the members use a buffer that one of them writes."""
    written = {tensor.buffer for item in members if item.op is not Op.TALLY for tensor in item.outputs}
    return all(is_fit(tensor) for item in members for tensor in _operands(item) if tensor.buffer in written)


def _works_on_rows(item: Instruction) -> bool:
    if isinstance(item, Parts | Combine) or item.op not in (Op.MAP, Op.REDUCE, *OPS_ON_RUNS):
        return False
    result = item.outputs[0]
    if result.axis is None or max(tensor.size for tensor in _operands(item)) > _WIDEST_ROW:
        return False
    if item.op in OPS_ON_RUNS:
        return item.inputs[0].size == item.inputs[0].shape[0]
    return isinstance(item, Map) or result.size == 1


def _are_rows(members: list[Instruction]) -> bool:
    """Maps alone are left apart, since they are faster with a thread for each element."""
    return (
        all(_works_on_rows(item) and item.axis == members[0].axis for item in members)
        and not all(isinstance(item, Map) for item in members)
        and _pass_values_through(members, lambda view: view.frame_stride == view.buffer.width)
    )


def _are_a_chain(members: list[Instruction]) -> bool:
    first, *others = members
    follow = all((isinstance(item, Map) or item.op is Op.TALLY) and item.axis is None for item in others)
    return (
        isinstance(first, Combine)
        and follow
        and all(item.outputs[0].size == first.outputs[0].size for item in others)
        and _pass_values_through(members, lambda view: view.is_whole)
    )
