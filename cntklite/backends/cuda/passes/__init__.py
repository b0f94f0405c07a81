"""The GPU's own passes, which follow those of `matrix.passes`. They save launches, and leave loops as they are."""

from cntklite.backends.cuda.passes.batches import batched
from cntklite.backends.cuda.passes.chains import chained
from cntklite.backends.cuda.passes.dependencies import dependency_graph
from cntklite.backends.cuda.passes.stages import staged, with_reductions_merged, without_epilogue
from cntklite.matrix.instructions import Instruction
from cntklite.matrix.tensor import Buffer


def rewritten(instructions: list[Instruction], kept: set[Buffer], *, uses_cublas: bool) -> list[Instruction]:
    """Returns instructions with the same results, in which every map and reduction outside loops is in a Batch."""
    if uses_cublas:
        instructions = [part for item in instructions for part in without_epilogue(item)]
    stages = [stage for item in with_reductions_merged(instructions, kept) for stage in staged(item)]
    return batched(chained(dependency_graph(stages), kept))
