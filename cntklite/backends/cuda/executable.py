"""Replays a Program on a GPU. `run` only launches the work; whatever needs a result waits for it."""

from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import cast

import numpy as np

from cntklite.backends.base import Executable
from cntklite.backends.cuda.checks import Findings, checked_buffers
from cntklite.backends.cuda.device import Device, Memory
from cntklite.backends.cuda.graphs import CHUNKS, ChunkedLoop, Stretch
from cntklite.backends.cuda.inputs import RANGE_BYTES, Inputs, Shape
from cntklite.backends.cuda.launcher import Places
from cntklite.backends.cuda.loop_fusion import with_loops_fused
from cntklite.backends.cuda.loop_launches import LoopLauncher
from cntklite.backends.cuda.options import GpuOptions
from cntklite.backends.cuda.passes import rewritten
from cntklite.core.resident import Resident
from cntklite.core.types import Array
from cntklite.matrix.instructions import Instruction, Loop
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer, Role

MAX_REMEMBERED_LAUNCHES = 100_000  # over all shapes; each takes some kilobytes in a graph


class Gpu:
    """A device, and how it is used."""

    def __init__(self, device: Device, options: GpuOptions) -> None:
        self.device, self.options = device, options
        self.cublas = device.cublas(tf32=options.tf32) if options.cublas else None

    def compile(self, program: Program, *, fuse: bool, share: bool) -> Executable:
        return CudaExecutable(program, self, fuse=fuse, share=share)

    def __str__(self) -> str:
        device, options = self.device, self.options
        products = f"cuBLAS{' with TF32' * options.tf32}" if self.cublas else "cntklite's own matrix product"
        if options.cublas and not self.cublas:
            products += " (no cuBLAS for this card and driver is installed)"
        graphs = f"CUDA graphs {'on' if options.graphs else 'off'}"
        return f"GPU {device.number} ({device.name}, {device.total_bytes / 2**30:.0f} GiB): {products}, {graphs}"


class CudaExecutable(Executable):
    """Loops cut a step into stretches. Their launches depend on the minibatch's shape, and a loop's on its width."""

    def __init__(self, program: Program, gpu: Gpu, *, fuse: bool, share: bool) -> None:
        self.gpu, self._program, self._shares = gpu, program, share
        super().__init__(program, fuse=fuse, share=share)
        self._loops = [item for item in self.instructions if isinstance(item, Loop)]
        requirements = checked_buffers(program.checks, self.buffers)
        self._state: dict[Buffer, tuple[Resident, Memory]] = {}
        self._loans: list[Array] = []
        staged = list(requirements)
        for buffer in self.buffers:
            if buffer in requirements:
                continue
            if buffer.resident or buffer.constant is not None or buffer in self.written_state:
                self._place_state(buffer)
            elif buffer.role is Role.STATE:
                staged.append(buffer)
        self._written = [self._state[buffer] for buffer in self.written_state if buffer in self._state]
        self._inputs = Inputs(self, staged)
        guarded = [memory for _, memory in self._state.values()]
        self._findings = Findings(gpu.device, requirements, self._inputs.offsets, guarded) if requirements else None
        self._gives_answers = bool(program.kept)
        self.temporaries: dict[Buffer, tuple[Memory, int]] = {}  # each with its offset
        self._is_arranged = False
        self._input_memory = self._scratch = Memory(gpu.device, 0)
        self._step_ranges = Memory(gpu.device, CHUNKS[-1] * RANGE_BYTES) if self._loops else self._scratch
        self._stretches: OrderedDict[Shape, list[Stretch]] = OrderedDict()  # the most recently used last
        self._chunked: dict[tuple[int, ...], list[ChunkedLoop]] = {}  # by the loops' widths

    def _rewritten(self, instructions: list[Instruction], kept: set[Buffer]) -> list[Instruction]:
        fused = with_loops_fused(self._program, instructions)
        return rewritten(fused, kept, uses_cublas=self.gpu.cublas is not None)

    def _place_state(self, buffer: Buffer) -> None:
        assert buffer.array is not None
        device, resident = self.gpu.device, buffer.resident or Resident(buffer.array)
        if not buffer.resident and buffer.constant is None:
            self._loans.append(resident.array)  # its owner has the plain array, and may look at any time
        with device:
            if device not in resident.copies:
                resident.copies[device] = Memory(device, buffer.array.nbytes)
        self._state[buffer] = resident, cast(Memory, resident.copies[device])

    def run(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> None:
        inputs = self._inputs
        fed = inputs.compacted(fed)
        widths = inputs.widths(fed)
        shape = inputs.shape(frames, fed, widths)
        with self.gpu.device as device:
            if not (shape in self._stretches and widths in self._chunked and inputs.has_room_for_tables(fed)):
                self._prepare(shape, widths, fed)
            self._stretches.move_to_end(shape)
            own_check = self._findings.settle if self._findings else None
            for resident, copy in self._state.values():
                if copy.open_checks:  # or else this Program could give out what another made of bad data
                    copy.settle(but=own_check)
                resident.before_device_run(copy)
            device.staging.send(inputs.spans(fed), partial(inputs.fill, frames, fed), self._input_memory.address)
            self._launch(self._stretches[shape], self._chunked[widths], fed)
            self.frames = frames
            try:
                self._check_data()  # first, since state that is lent out is fetched at once
            finally:
                for resident, copy in self._written:
                    resident.after_device_write(copy)

    def _check_data(self) -> None:
        if self._findings:
            self._findings.collect(self._input_memory.address)
            if self._gives_answers:  # whose reader would wait for the step anyway
                self._findings.settle()

    def _launch(self, stretches: list[Stretch], loops: list[ChunkedLoop], fed: Mapping[Buffer, Array]) -> None:
        stretches[0].launch()
        for number, loop in enumerate(self._loops):
            loops[number].launch(len(fed[loop.step_starts.buffer]) - 1)
            stretches[number + 1].launch()
        # While the device is busy. A Program that has run only once may never run again.
        if self.gpu.options.graphs and self.frames is not None:
            for stretch in stretches:
                stretch.capture(self.gpu.device)
            for chunked in loops:
                chunked.capture(self.gpu.device)

    def _copy_of(self, temporary: Buffer) -> Array:
        assert self.frames is not None
        values, (memory, offset) = np.empty(temporary.count(self.frames), temporary.dtype), self.temporaries[temporary]
        memory.download(values, offset)
        return values

    def _prepare(self, shape: Shape, widths: tuple[int, ...], fed: Mapping[Buffer, Array]) -> None:
        """Makes the launches that are missing, and first the room for them."""
        frames = self._inputs.frames(shape)
        if not (self._is_arranged and self.pool.has_room(frames) and self._inputs.has_room_for_tables(fed)):
            self._arrange(frames, fed)
        stretches, loops, scratch_bytes = self._lower(shape, widths)
        if scratch_bytes > self._scratch.size:
            self._forget_launches()
            self._scratch = Memory(self.gpu.device, scratch_bytes * 3 // 2)  # as much as the arena may have to spare
            stretches, loops, _ = self._lower(shape, widths)
        self._stretches[shape], self._chunked[widths] = stretches, loops
        self._stretches.move_to_end(shape)
        launches = [sum(len(stretch.calls) for stretch in each) for each in self._stretches.values()]
        while len(launches) > 1 and sum(launches) > MAX_REMEMBERED_LAUNCHES:
            self._stretches.popitem(last=False)
            del launches[0]

    def _forget_launches(self) -> None:
        """Must come before memory moves, since launches have its address."""
        self._stretches.clear()
        self._chunked.clear()

    def _arrange(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> None:
        """Allocates the temporaries and the block of inputs.

        Without sharing each temporary is an allocation of its own, whose bounds a sanitizer can check.
        """
        self._forget_launches()
        self.temporaries, afresh, self._is_arranged = {}, not self._is_arranged, False
        self._input_memory = self._scratch = Memory(self.gpu.device, 0)
        size, offsets = self.pool.arrange(frames, afresh=afresh)
        if self._shares:
            arena = Memory(self.gpu.device, size)
            self.temporaries = {buffer: (arena, offset) for buffer, offset in offsets.items()}
        else:
            sizes = {buffer: buffer.count(self.pool.room) * buffer.dtype.itemsize for buffer in offsets}
            self.temporaries = {buffer: (Memory(self.gpu.device, size), 0) for buffer, size in sizes.items()}
        self._input_memory = Memory(self.gpu.device, self._inputs.arrange(self.pool.room, fed, afresh=afresh))
        self._is_arranged = True

    def _lower(self, shape: Shape, widths: tuple[int, ...]) -> tuple[list[Stretch], list[ChunkedLoop], int]:
        """Returns a step's launches, and the bytes of scratch memory that the new ones among them need."""
        addresses = {buffer: memory.address + offset for buffer, (memory, offset) in self.temporaries.items()}
        addresses |= {buffer: copy.address for buffer, (_, copy) in self._state.items()}
        places = Places(addresses, self._input_memory.address, self._scratch.address)
        launcher = LoopLauncher(
            self.gpu.device, self._program.dtype, self.gpu.cublas, self._inputs.block(shape), places
        )
        stretches = self._stretches.get(shape) or list(map(Stretch, launcher.between_loops(self.instructions)))
        loops = self._chunked.get(widths) or [
            ChunkedLoop(launcher.chunks(loop, width, places.inputs + counter, self._step_ranges.address))
            for loop, width, counter in zip(self._loops, widths, self._inputs.counter_offsets, strict=True)
        ]
        return stretches, loops, launcher.scratch_bytes
