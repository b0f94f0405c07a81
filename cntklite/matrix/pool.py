"""The MatrixPool: lays temporaries whose lifetimes are disjoint over each other."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from cntklite.core.types import CACHE_LINE
from cntklite.matrix.instructions import Instruction
from cntklite.matrix.tensor import Buffer, Role

_SIZE = attrgetter("unit_bytes")


def _unit_bytes(buffer: Buffer) -> int:
    return buffer.width * buffer.dtype.itemsize


@dataclass(eq=False)
class _Slot:
    """A stretch of the arena. Its tenants share an axis, so the largest stays so at any minibatch size."""

    axis: str | None
    unit_bytes: int = 0
    tenants: list[Buffer] = field(default_factory=list)


class MatrixPool:
    """Lets temporaries share memory, by their lifetimes in the instructions.

    A loop is one instruction, so its values coexist.
    """

    def __init__(self, instructions: list[Instruction], kept: set[Buffer], *, share: bool = True) -> None:
        last_use = {
            tensor.buffer: index
            for index, instruction in enumerate(instructions)
            for tensor in instruction.inputs + instruction.outputs
            if tensor.buffer.role is Role.TEMPORARY and tensor.buffer not in kept
        }
        self._freed_after: dict[Instruction, list[Buffer]] = defaultdict(list)
        for buffer, index in last_use.items():
            self._freed_after[instructions[index]].append(buffer)

        self._slots: list[_Slot] = []
        self.room: dict[str, int] = {}  # the frames of each axis that the last arrangement holds
        self.arena_bytes = 0  # of that arrangement
        slot_of: dict[Buffer, _Slot] = {}
        free: dict[str | None, list[_Slot]] = defaultdict(list)  # by axis, smallest first
        for instruction in instructions:
            for output in instruction.outputs:
                if output.buffer.role is Role.TEMPORARY and output.buffer not in slot_of:
                    slot_of[output.buffer] = self._place(output.buffer, free[output.buffer.axis])
            for buffer in self._freed_after[instruction] if share else ():
                insort(free[buffer.axis], slot_of[buffer], key=_SIZE)

    def _place(self, buffer: Buffer, free: list[_Slot]) -> _Slot:
        """Takes the smallest free slot that is large enough, or else grows the largest."""
        size = _unit_bytes(buffer)
        if free:
            slot = free.pop(min(bisect_left(free, size, key=_SIZE), len(free) - 1))
        else:
            slot = _Slot(buffer.axis)
            self._slots.append(slot)
        slot.unit_bytes = max(slot.unit_bytes, size)
        slot.tenants.append(buffer)
        return slot

    def shared(self) -> list[list[str]]:
        """For each buffer that holds several values in turn, the nodes that those values belong to."""
        return [[buffer.name for buffer in slot.tenants] for slot in self._slots if len(slot.tenants) > 1]

    def bytes_needed(self, samples: int) -> int:
        """The memory for the temporaries of a minibatch of this many samples."""
        return sum(slot.unit_bytes * (samples if slot.axis else 1) for slot in self._slots)

    def bytes_saved(self, samples: int) -> int:
        """How much more it would take to give each temporary a buffer of its own."""
        tenants = [buffer for slot in self._slots for buffer in slot.tenants]
        unshared = sum(_unit_bytes(buffer) * (samples if buffer.axis else 1) for buffer in tenants)
        return unshared - self.bytes_needed(samples)

    def freed_after(self, instruction: Instruction) -> list[Buffer]:
        """For backends: the temporaries that nothing reads after this instruction."""
        return self._freed_after[instruction]

    def arrange(self, frames: Mapping[str, int], *, afresh: bool = False) -> tuple[int, dict[Buffer, int]]:
        """For backends: the bytes of an arena with room for these frames, and each temporary's offset in it.

        Room grows by half at least, so that ever longer minibatches cause few rearrangements. After memory
        has run out, `afresh` forgets the room that could not be had.
        """
        for axis, count in frames.items():
            room = 0 if afresh else self.room.get(axis, 0)
            self.room[axis] = room if count <= room else max(count, room + room // 2)
        offsets: dict[Buffer, int] = {}
        end = 0
        for slot in self._slots:
            offsets.update(dict.fromkeys(slot.tenants, end))
            size = slot.unit_bytes * (self.room[slot.axis] if slot.axis else 1)
            end += size + -size % CACHE_LINE
        self.arena_bytes = end
        return end, offsets

    def has_room(self, frames: Mapping[str, int]) -> bool:
        """For backends: whether the last arrangement holds these frames."""
        return all(count <= self.room.get(axis, 0) for axis, count in frames.items())
