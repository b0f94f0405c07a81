"""What the backends have in common: the passes, and the plan for memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from cntklite.core.errors import CntkError
from cntklite.core.types import Array
from cntklite.matrix.instructions import Instruction, Op
from cntklite.matrix.passes import fusion
from cntklite.matrix.passes.schedule import hoist_updates, schedule
from cntklite.matrix.pool import MatrixPool
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer, Role, Tensor


class Executable(ABC):
    """A Program made ready to run on minibatches of any size. One thread uses it at a time."""

    def __init__(self, program: Program, *, fuse: bool, share: bool) -> None:
        self.instructions = schedule(program)
        if fuse:
            fused = fusion.fuse(self._before_fusion(self.instructions, program.kept), program.kept)
            self.instructions = self._rewritten(hoist_updates(fused), program.kept)
        self.pool = MatrixPool(self.instructions, program.kept, share=share)
        tensors = [tensor for item in self.instructions for tensor in item.inputs + item.outputs]
        self.buffers = list(dict.fromkeys(tensor.buffer for tensor in tensors))
        axes = (axis for tensor in tensors for axis in (tensor.axis, tensor.buffer.axis) if axis)
        self.axes = list(dict.fromkeys(axes))
        self.fed_buffers = {buffer for buffer in self.buffers if buffer.role is Role.FED}
        written = [tensor for item in self.instructions for tensor in item.outputs]
        written += [item.inputs[0] for item in self.instructions if item.op is Op.UNIFORM]  # the generator moves on
        self.written_state = {tensor.buffer for tensor in written if tensor.buffer.role is Role.STATE}
        self._checks = program.checks
        self.frames: Mapping[str, int] | None = None  # of the last run

    def _before_fusion(self, instructions: list[Instruction], kept: set[Buffer]) -> list[Instruction]:
        """A backend's own passes, while each map is still one formula."""
        return instructions

    def _rewritten(self, instructions: list[Instruction], kept: set[Buffer]) -> list[Instruction]:
        """A backend's own passes, after the common ones."""
        return instructions

    @abstractmethod
    def run(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> None:
        """Runs one minibatch.

        `frames` has the count for each of `axes`, and `fed` a contiguous array for each of `fed_buffers`.
        """

    def _check(self) -> None:
        """Raises the first error. Every check is made, so that none keeps its findings for the next run."""
        first = None
        for check in self._checks:
            try:
                check()
            except CntkError as error:
                first = first or error
        if first:
            raise first

    def repeater(
        self, frames: Mapping[str, int], fed: Mapping[Buffer, Array], results: Mapping[str, Tensor], order: Array | None
    ) -> Callable[[], dict[str, Array]]:
        """Returns a function that runs the Program on whatever these arrays hold by then, and reads the results.

        With an `order`, it reads these frames of each.
        """

        def repeat() -> dict[str, Array]:
            self.run(frames, fed)
            values = {name: self.read(kept) for name, kept in results.items()}
            return values if order is None else {name: rows.take(order, 0) for name, rows in values.items()}

        return repeat

    def read(self, kept: Tensor) -> Array:
        """A copy of a kept tensor's values in the last run, in NumPy's order of dimensions."""
        assert self.frames is not None
        frames = (self.frames[kept.axis],) if kept.axis else ()
        return self._copy_of(kept.buffer).reshape(frames + kept.shape[::-1])

    @abstractmethod
    def _copy_of(self, temporary: Buffer) -> Array: ...
