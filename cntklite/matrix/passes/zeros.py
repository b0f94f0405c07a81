"""CNTK's library asks for a sequence's length by multiplying it by 0. That needs none of its values."""

from cntklite.matrix.instructions import Map, Step
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer


def holds_zero(buffer: Buffer) -> bool:
    if buffer.width != 1 or buffer.array is None:
        return False
    if buffer.resident:
        buffer.resident.before_host_run(writes=False)
    return not buffer.array[0]


def without_products_by_zero(original: Program) -> tuple[Program, list[Buffer]]:
    """Returns a copy that takes products by 0 for 0, and the state that must stay 0 for that to hold."""
    program, zeros = original.copy(), []
    for position, item in enumerate(original.instructions):
        if isinstance(item, Map) and [step.formula for step in item.steps] == ["multiply"]:
            zero = next((factor for factor in item.inputs if holds_zero(factor.buffer)), None)
            if zero is not None:
                program.instructions[position] = Map({item.outputs[0]: Step("copy", (zero,))}, item.origin)
                zeros.append(zero.buffer)
    return program, list(dict.fromkeys(zeros))
