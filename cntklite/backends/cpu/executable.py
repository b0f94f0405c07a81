"""Replays a Program with one call into C."""

from collections.abc import Callable, Mapping
from ctypes import addressof, c_int64

from cntklite.backends.cpu.library import kernel_library
from cntklite.backends.cpu.tape import Tape
from cntklite.backends.host import HostExecutable
from cntklite.backends.shared.structures import RUN
from cntklite.core.types import Array, precision_name
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer, Tensor


class CpuExecutable(HostExecutable):
    def __init__(self, program: Program, instruction_set: str, threads: int, *, fuse: bool, share: bool) -> None:
        super().__init__(program, fuse=fuse, share=share)
        library = kernel_library(instruction_set, precision_name(program.dtype))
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
        self._run = self._tape.structure(
            RUN,
            instructions=self._tape.instructions,
            instruction_count=len(self.instructions),
            bindings=addressof(self._bindings),
            frames=addressof(self._frames),
            threads=threads,
        )

    def repeater(
        self, frames: Mapping[str, int], fed: Mapping[Buffer, Array], results: Mapping[str, Tensor]
    ) -> Callable[[], dict[str, Array]]:
        """Returns a function that skips binding the buffers again, as long as no other run has come between."""
        in_full = super().repeater(frames, fed, results)
        if self._checks:
            return in_full
        views: list[tuple[str, Array]] = []
        run_tape, run, on_devices = self._run_tape, self._run, [resident.copies for resident, _ in self._residents]

        def repeat() -> dict[str, Array]:
            if self._bound is views and not any(on_devices) and run_tape(run):
                values = {}
                for name, view in views:
                    values[name] = view.copy()
                return values
            values = in_full()
            views[:] = [(name, self._temporary(results[name].buffer).reshape(values[name].shape)) for name in values]
            self._bound = views
            return values

        return repeat

    def _arena_moved(self) -> None:
        start = self.arena.ctypes.data
        for buffer, offset in self.offsets.items():
            self._bindings[2 * self._slots[buffer]] = start + offset

    def _replay(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> None:
        self._bound = None
        for axis, count in frames.items():
            self._frames[self._axes[axis]] = count
        for buffer in self.fed_buffers:
            array, slot = fed[buffer], self._slots[buffer]
            self._bindings[2 * slot] = array.ctypes.data
            self._bindings[2 * slot + 1] = array.size
        if not self._run_tape(self._run):
            raise MemoryError
