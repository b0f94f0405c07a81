"""The pass for truncated sequences: a look into the past reaches what earlier minibatches left behind.

Gradients look the other way, and so end where the sequence was cut.
"""

from functools import partial

import numpy as np

from cntklite.core.layout import NO_FRAME, MBLayout
from cntklite.core.resident import Resident
from cntklite.core.routes import gather_table
from cntklite.core.types import INDEX, Array, aligned_zeros
from cntklite.matrix import ops, routing
from cntklite.matrix.instructions import Instruction, Op
from cntklite.matrix.passes.schedule import live_instructions
from cntklite.matrix.program import Program, Result


def with_carried_state(original: Program, slots: int) -> Program:
    """Returns a copy whose shifts read a history.

    A slot's history holds the last `delay` frames, step t in column t % delay.
    """
    program, live = original.copy(), live_instructions(original)
    for position, shift in enumerate(original.instructions):
        if shift.op is not Op.SHIFT or shift.settings["offset"] > 0 or shift not in live:
            continue
        (source, neighbours, boundary), axis, delay = shift.inputs, shift.axis, -shift.settings["offset"]
        assert axis is not None
        program.origin = shift.origin
        source, boundary = program.adopt(source), program.adopt(boundary)
        results = [Result((), None, INDEX), Result((), None), Result((1,), axis), Result((1,), axis, INDEX)]
        table, weights, is_carried, columns = program.on_host((axis, delay), [], results, partial(_tables, axis, delay))
        history = program.state(Resident(aligned_zeros(source.size * delay * slots, program.dtype)))
        carried = routing.gather(history, table, weights, axis, source.size).reshape(source.shape)
        inputs = [source, neighbours, ops.select(is_carried, carried, boundary.reshape(source.shape))]
        program.instructions[position] = Instruction(Op.SHIFT, inputs, shift.outputs, shift.settings, shift.origin)
        routing.put(history, columns, source)
    return program


def _tables(axis: str, delay: int, layouts: dict[str, MBLayout]) -> list[Array]:
    layout = layouts[axis]
    window, sequence, step = layout.window, layout.sequence_of_frame, layout.step_of_frame
    assert window is not None
    whole_step = window.steps_before[sequence] + step
    columns = window.slot[sequence] * delay + whole_step % delay
    is_carried = (step < delay) & (whole_step >= delay)
    targets = np.flatnonzero(is_carried)
    table, _ = gather_table((columns[targets], targets), layout.frame_count)
    is_left_behind = (window.steps_after[sequence] > 0) & (step >= layout.lengths[sequence] - delay)
    return [table, np.ones(len(targets)), is_carried, np.where(is_left_behind, columns, NO_FRAME)]
