"""The passes that decide which instructions run, and in what order."""

from collections import defaultdict
from collections.abc import Callable

from cntklite.core.errors import CntkError
from cntklite.core.graph import order_within, ordered_components
from cntklite.matrix.instructions import WHOLE_MINIBATCH_OPS, Instruction, Loop, Op
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer, Role


def _sources_in(program: Program) -> Callable[..., list[Instruction]]:
    """A function that gives the instructions whose results an instruction reads."""
    writers: dict[Buffer, list[Instruction]] = defaultdict(list)
    for instruction in program.instructions:
        for output in instruction.outputs:
            writers[output.buffer].append(instruction)

    def sources(instruction: Instruction, first_input: int = 0) -> list[Instruction]:
        return [writer for tensor in instruction.inputs[first_input:] for writer in writers[tensor.buffer]]

    return sources


def live_instructions(program: Program) -> set[Instruction]:
    """Returns the instructions that lead to state or to a kept tensor."""
    wanted = [
        instruction
        for instruction in program.instructions + program.assignments
        if any(output.buffer.role is Role.STATE or output.buffer in program.kept for output in instruction.outputs)
    ]
    return {instruction for component in ordered_components(wanted, _sources_in(program)) for instruction in component}


def schedule(program: Program) -> list[Instruction]:
    """The instructions that matter, each after those it reads, with every cycle wrapped in a Loop.

    Only what lies on a cycle runs step by step. Products with a loop's inputs, and its weight gradients, do not,
    so they run once over all frames without being moved.
    """
    sources, live = _sources_in(program), live_instructions(program)

    def sources_in_same_step(instruction: Instruction) -> list[Instruction]:
        return sources(instruction, 1 if instruction.op is Op.SHIFT else 0)

    ordered: list[Instruction] = []
    recorded = program.instructions + program.assignments
    for component in ordered_components([instruction for instruction in recorded if instruction in live], sources):
        if len(component) == 1:
            ordered += component
        else:
            body = [member for members in order_within(component, sources_in_same_step) for member in members]
            ordered.append(_loop(program, body))
    return ordered


def _loop(program: Program, body: list[Instruction]) -> Loop:
    shifts = [instruction for instruction in body if instruction.op is Op.SHIFT]
    for instruction in body:
        if instruction.outputs[0].axis is None or instruction.op in WHOLE_MINIBATCH_OPS:
            raise CntkError(f"node '{instruction.origin}' reduces over time, so it cannot be part of a recurrence.")
    past = [shift.origin for shift in shifts if shift.settings["offset"] < 0]
    future = [shift.origin for shift in shifts if shift.settings["offset"] > 0]
    if past and future:
        raise CntkError(f"a recurrence looks both back (node '{past[0]}') and ahead (node '{future[0]}').")
    axis = shifts[0].axis
    assert axis is not None
    return Loop(body, program.table(axis, "step_starts"), forwards=bool(past))


def hoist_updates(instructions: list[Instruction]) -> list[Instruction]:
    """Moves each write of state as early as it can go: its inputs are still in the cache, and are freed sooner."""
    place: dict[Instruction, tuple[int, ...]] = {}
    last_write: dict[Buffer, tuple[int, ...]] = {}
    last_use: dict[Buffer, tuple[int, ...]] = {}
    for index, instruction in enumerate(instructions):
        place[instruction] = (index,)
        if any(output.buffer.role is Role.STATE for output in instruction.outputs):
            barriers = [last_write.get(tensor.buffer, (-1,)) for tensor in instruction.inputs]
            barriers += [last_use.get(tensor.buffer, (-1,)) for tensor in instruction.outputs]
            place[instruction] = (max(barriers)[0], index)
        for tensor in instruction.inputs + instruction.outputs:
            last_use[tensor.buffer] = max(last_use.get(tensor.buffer, (-1,)), place[instruction])
        for tensor in instruction.outputs:
            last_write[tensor.buffer] = max(last_write.get(tensor.buffer, (-1,)), place[instruction])
    return sorted(instructions, key=place.__getitem__)
