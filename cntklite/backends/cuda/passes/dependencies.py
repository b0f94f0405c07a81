"""Works out which instructions must run before which, so that the others may be moved."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from cntklite.matrix.instructions import Instruction, Map, Op
from cntklite.matrix.tensor import Buffer, Role, Tensor


@dataclass(eq=False)
class Vertex:
    """An instruction, with those that it directly waits for and those that wait for it."""

    item: Instruction
    position: int  # in an order in which all can run
    before: set[Vertex] = field(default_factory=set)
    after: set[Vertex] = field(default_factory=set)


def in_order(vertices: set[Vertex]) -> list[Vertex]:
    """Returns the vertices by position. A set's own order would differ from one process to the next."""
    return sorted(vertices, key=lambda vertex: vertex.position)


def dependency_graph(instructions: list[Instruction]) -> list[Vertex]:
    vertices = [Vertex(item, position) for position, item in enumerate(instructions)]
    readers: dict[Buffer, list[Vertex]] = defaultdict(list)
    writers: dict[Buffer, list[Vertex]] = defaultdict(list)
    for vertex in vertices:
        item = vertex.item
        read = {tensor.buffer for tensor in item.inputs}
        for buffer in read:
            vertex.before.update(writers[buffer])
        for output in item.outputs:
            vertex.before.update(readers[output.buffer])
            vertex.before.update(other for other in writers[output.buffer] if not _are_apart(other.item, item, output))
        for buffer in read:
            readers[buffer].append(vertex)
        for buffer in {tensor.buffer for tensor in item.outputs}:
            writers[buffer].append(vertex)
        for earlier in vertex.before:
            earlier.after.add(vertex)
    return vertices


def _are_apart(earlier: Instruction, later: Instruction, output: Tensor) -> bool:
    """Whether two instructions write different elements of the buffer that the later one's `output` is in."""
    if earlier.op is Op.TALLY and later.op is Op.TALLY:
        return earlier.outputs[0].offset != output.offset
    return isinstance(earlier, Map) and isinstance(later, Map) and output.buffer.role is Role.TEMPORARY
