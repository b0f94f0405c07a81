"""Replays a Program with one call into C."""

from collections.abc import Callable, Mapping
from ctypes import addressof, c_int64

from cntklite.backends.cpu.convolution import Machine
from cntklite.backends.cpu.library import kernel_library
from cntklite.backends.cpu.loops import with_lean_loops
from cntklite.backends.cpu.pooled import with_pooling_merged
from cntklite.backends.cpu.reuse import Reuse, Switches
from cntklite.backends.cpu.structures import RUN
from cntklite.backends.cpu.tape import Tape
from cntklite.backends.host import HostExecutable
from cntklite.core.types import Array, precision_name
from cntklite.matrix.instructions import Instruction
from cntklite.matrix.passes.fixed import FixedWork
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer, Tensor


class CpuExecutable(HostExecutable):
    def __init__(self, program: Program, instruction_set: str, threads: int, *, fuse: bool, share: bool) -> None:
        library = kernel_library(instruction_set, precision_name(program.dtype))
        self._machine = Machine.of(library)
        super().__init__(program, fuse=fuse, share=share)
        self._run_tape = library.run_tape
        self._bound: object = None  # marks the repeater that ran last
        self._slots = {buffer: slot for slot, buffer in enumerate(self.buffers)}
        self._axes = {axis: index for index, axis in enumerate([None, *self.axes])}
        self._frames = (c_int64 * len(self._axes))(1)  # what has no axis runs as one frame
        self._bindings = (c_int64 * (2 * len(self.buffers)))()  # an address and a length each
        for buffer, slot in self._slots.items():
            if buffer.array is not None:
                self._bindings[2 * slot] = buffer.array.ctypes.data
        self._tape = Tape(library, self.instructions, self._slots, self._axes, threads)
        work = FixedWork(self.instructions, program.kept, self.written_state)
        self._whole_run = self._run_of(self.instructions)
        self._short_run = self._run_of([item for item in self.instructions if item not in work])
        self.reuse = Reuse(self.instructions, work, self._tape)
        self._moved_out: dict[Buffer, int] = {}  # the addresses of the temporaries that are not in the arena

    def _rewritten(self, instructions: list[Instruction], kept: set[Buffer]) -> list[Instruction]:
        return with_pooling_merged(with_lean_loops(instructions, kept), kept, self._machine)

    def _run_of(self, instructions: list[Instruction]) -> int:
        return self._tape.structure(
            RUN,
            instructions=self._tape.encode(instructions),
            instruction_count=len(instructions),
            bindings=addressof(self._bindings),
            frames=addressof(self._frames),
            threads=self._tape.threads,
        )

    def repeater(
        self, frames: Mapping[str, int], fed: Mapping[Buffer, Array], results: Mapping[str, Tensor], order: Array | None
    ) -> Callable[[], dict[str, Array]]:
        """Returns a function that skips binding the buffers again, as long as no other run has come between."""
        in_full = super().repeater(frames, fed, results, order)
        if self._checks or self._written:
            return in_full
        views: list[tuple[str, Array]] = []
        run_bound, on_devices = self._run_bound, self._on_devices

        def repeat() -> dict[str, Array]:
            if self._bound is views and not any(on_devices):
                run_bound()
                values = {}
                for name, view in views:
                    values[name] = view.copy() if order is None else view.take(order, 0)
                return values
            values = in_full()
            views[:] = [(name, self._temporary(results[name].buffer).reshape(values[name].shape)) for name in values]
            self._bound = views
            return values

        return repeat

    def _arena_moved(self) -> None:
        start = self.arena.ctypes.data
        for buffer, offset in self.offsets.items():
            self._bindings[2 * self._slots[buffer]] = self._moved_out.get(buffer, start + offset)

    def _replay(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> None:
        self._bound = None
        for axis, count in frames.items():
            self._frames[self._axes[axis]] = count
        for buffer in self.fed_buffers:
            array, slot = fed[buffer], self._slots[buffer]
            self._bindings[2 * slot] = array.ctypes.data
            self._bindings[2 * slot + 1] = array.size
        self._run_bound()

    def _run_bound(self) -> None:
        reuse = self.reuse
        arrays = reuse.watch.arrays  # this name keeps them alive, whatever other threads do
        if arrays is None:
            reuse.run(Switches(self._play, self._place))
        else:
            reuse.reused_runs += 1
            if not self._run_tape(self._short_run):
                raise MemoryError

    def _play(self) -> None:
        if not self._run_tape(self._whole_run):
            raise MemoryError

    def _place(self, arrays: Mapping[Buffer, Array]) -> None:
        self._moved_out = {buffer: array.ctypes.data for buffer, array in arrays.items()}
        self._arena_moved()
