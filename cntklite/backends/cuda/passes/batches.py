"""Puts independent tasks side by side, so that they share a launch.

A task waits until something else needs its result. Whatever other tasks can run by then are launched with it, unless
that would hold much more memory. All instructions that are not tasks keep their order.
"""

from cntklite.backends.cuda.passes.dependencies import Vertex, in_order
from cntklite.backends.cuda.tasks import TASK_OPS, Batch
from cntklite.matrix.instructions import Instruction
from cntklite.matrix.tensor import Role, Tensor

_FEW_BYTES = 1 << 20
_MANY_BYTES = 16 << 20  # beside work on this much, a launch costs little
_SUPPOSED_FRAMES = 1 << 14  # errs on the large side, so that the values of frames count as costly


def batched(vertices: list[Vertex]) -> list[Instruction]:
    schedule = _Schedule(vertices)
    for vertex in vertices:
        schedule.reach(vertex)
    schedule.launch(set(vertices))
    return schedule.instructions


def _is_task(vertex: Vertex) -> bool:
    return vertex.item.op in TASK_OPS


def _temporary_bytes(tensors: list[Tensor]) -> int:
    buffers = {tensor.buffer for tensor in tensors if tensor.buffer.role is Role.TEMPORARY}
    return sum(buffer.width * buffer.dtype.itemsize * (_SUPPOSED_FRAMES if buffer.axis else 1) for buffer in buffers)


class _Schedule:
    def __init__(self, vertices: list[Vertex]) -> None:
        self.instructions: list[Instruction] = []
        self._awaited = {vertex: len(vertex.before) for vertex in vertices}  # by each that has no place yet
        self._companions: set[Vertex] = set()  # the tasks that join the next Batch
        self._position = -1
        for vertex in vertices:
            self._offer(vertex)

    def reach(self, vertex: Vertex) -> None:
        """Comes to a vertex in the original order."""
        self._position, item = vertex.position, vertex.item
        if not _is_task(vertex):
            self.launch(vertex.before)
            self._place(item, [vertex])
        elif item.axis is None and _temporary_bytes(item.inputs) > _MANY_BYTES:
            self.launch({vertex})
        else:
            self._offer(vertex)

    def launch(self, wanted: set[Vertex]) -> None:
        """Places these tasks, after those that they wait for."""
        needed: set[Vertex] = set()
        while wanted := {vertex for vertex in wanted if vertex in self._awaited} - needed:
            needed |= wanted
            wanted = {earlier for vertex in wanted for earlier in vertex.before}
        while needed:
            due = {vertex for vertex in needed if self._awaited[vertex] == 0}
            candidates = in_order(due) + in_order(self._companions - due)
            axis = next((vertex.item.axis for vertex in candidates if vertex.item.axis), None)
            tasks = [vertex for vertex in candidates if vertex.item.axis in (axis, None)]
            self._place(Batch([vertex.item for vertex in tasks]), tasks)
            needed.difference_update(tasks)

    def _place(self, item: Instruction, vertices: list[Vertex]) -> None:
        self.instructions.append(item)
        self._companions.difference_update(vertices)
        for vertex in vertices:
            del self._awaited[vertex]
            for later in vertex.after:
                self._awaited[later] -= 1
                self._offer(later)

    def _offer(self, vertex: Vertex) -> None:
        """Makes a task a companion if it can run, and sooner is better."""
        if not _is_task(vertex) or self._awaited.get(vertex) != 0:
            return
        item = vertex.item
        # Small updates of state gather at the end, where tasks with the same formulas share their code.
        can_wait = not vertex.after and _temporary_bytes(item.inputs) <= _FEW_BYTES
        takes_memory_early = vertex.position > self._position and _temporary_bytes(item.outputs) > _FEW_BYTES
        if not can_wait and not takes_memory_early:
            self._companions.add(vertex)
