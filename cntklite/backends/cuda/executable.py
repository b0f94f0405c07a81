"""Replays a Program on a GPU. `run` only launches the work; whatever needs a result waits for it."""

from collections import OrderedDict
from collections.abc import Mapping
from functools import partial

import numpy as np

from cntklite.backends.base import Executable
from cntklite.backends.cuda.device import Device, Memory
from cntklite.backends.cuda.graphs import Graph
from cntklite.backends.cuda.inputs import Block, Inputs, Shape
from cntklite.backends.cuda.launcher import Call, Places
from cntklite.backends.cuda.launches import Launcher
from cntklite.backends.cuda.options import GpuOptions
from cntklite.core.resident import DeviceCopy, Resident
from cntklite.core.types import Array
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
            products += " (cuBLAS is not installed)"
        graphs = f"CUDA graphs {'on' if options.graphs else 'off'}"
        return f"GPU {device.number} ({device.name}, {device.total_bytes / 2**30:.0f} GiB): {products}, {graphs}"


class _Step:
    """The launches for one shape. They become a graph if the shape comes a second time."""

    def __init__(self, block: Block, calls: list[Call]) -> None:
        self.block, self.calls = block, calls
        self._has_run = False
        self._graph: Graph | None = None

    def launch(self, gpu: Gpu) -> None:
        if gpu.options.graphs and self._has_run and not self._graph:
            self._graph = Graph(gpu.device, self._launch_each)
        if self._graph:
            self._graph.launch()
        else:
            self._launch_each()
            self._has_run = True

    def _launch_each(self) -> None:
        for call in self.calls:
            call()


class CudaExecutable(Executable):
    def __init__(self, program: Program, gpu: Gpu, *, fuse: bool, share: bool) -> None:
        super().__init__(program, fuse=fuse, share=share)
        self.gpu, self._dtype, self._shares = gpu, program.dtype, share
        self._state: dict[Buffer, tuple[Resident, DeviceCopy]] = {}
        self._loans: list[Array] = []
        staged = []
        for buffer in self.buffers:
            if buffer.resident or buffer.constant is not None or buffer in self.written_state:
                self._place_state(buffer)
            elif buffer.role is Role.STATE:
                staged.append(buffer)
        self._written = [self._state[buffer] for buffer in self.written_state]
        self._inputs = Inputs(self, staged)
        self.temporaries: dict[Buffer, tuple[Memory, int]] = {}  # each with its offset
        self._is_arranged = False
        self._input_memory, self._scratch = Memory(gpu.device, 0), Memory(gpu.device, 0)
        self._steps: OrderedDict[Shape, _Step] = OrderedDict()  # the most recently used last

    def _place_state(self, buffer: Buffer) -> None:
        assert buffer.array is not None
        device, resident = self.gpu.device, buffer.resident or Resident(buffer.array)
        if not buffer.resident and buffer.constant is None:
            self._loans.append(resident.array)  # its owner has the plain array, and may look at any time
        with device:
            if device not in resident.copies:
                resident.copies[device] = Memory(device, buffer.array.nbytes)
        self._state[buffer] = resident, resident.copies[device]

    def run(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> None:
        fed = self._inputs.compacted(fed)
        shape = self._inputs.shape(frames, fed)
        with self.gpu.device as device:
            step = self._steps.get(shape) or self._prepare(shape)
            self._steps.move_to_end(shape)
            for resident, copy in self._state.values():
                resident.before_device_run(copy)
            device.staging.send(step.block.size, partial(step.block.fill, frames, fed), self._input_memory.address)
            step.launch(self.gpu)
            for resident, copy in self._written:
                resident.after_device_write(copy)
        self.frames = frames
        self._check()

    def _copy_of(self, temporary: Buffer) -> Array:
        assert self.frames is not None
        values, (memory, offset) = np.empty(temporary.count(self.frames), temporary.dtype), self.temporaries[temporary]
        memory.download(values, offset)
        return values

    def _prepare(self, shape: Shape) -> _Step:
        block = Block(self._inputs, shape)
        if not (self._is_arranged and self.pool.has_room(block.frames)):
            self._arrange(block.frames)
        self._input_memory = self._at_least(self._input_memory, block.size)
        calls, scratch_bytes = self._lower(block)
        if scratch_bytes > self._scratch.size:
            self._scratch = self._at_least(self._scratch, scratch_bytes)
            calls, _ = self._lower(block)
        room = MAX_REMEMBERED_LAUNCHES - len(calls) - sum(len(step.calls) for step in self._steps.values())
        while self._steps and room < 0:
            room += len(self._steps.popitem(last=False)[1].calls)
        self._steps[shape] = _Step(block, calls)
        return self._steps[shape]

    def _arrange(self, frames: Mapping[str, int]) -> None:
        """Allocates the temporaries.

        Without sharing each is an allocation of its own, whose bounds a sanitizer can check.
        """
        self._steps.clear()
        self.temporaries, afresh, self._is_arranged = {}, not self._is_arranged, False
        size, offsets = self.pool.arrange(frames, afresh=afresh)
        if self._shares:
            arena = Memory(self.gpu.device, size)
            self.temporaries = {buffer: (arena, offset) for buffer, offset in offsets.items()}
        else:
            sizes = {buffer: buffer.count(self.pool.room) * buffer.dtype.itemsize for buffer in offsets}
            self.temporaries = {buffer: (Memory(self.gpu.device, size), 0) for buffer, size in sizes.items()}
        self._is_arranged = True

    def _at_least(self, memory: Memory, size: int) -> Memory:
        if size <= memory.size:
            return memory
        self._steps.clear()  # their launches have the old address
        return Memory(self.gpu.device, max(size, memory.size * 3 // 2))

    def _lower(self, block: Block) -> tuple[list[Call], int]:
        addresses = {buffer: memory.address + offset for buffer, (memory, offset) in self.temporaries.items()}
        addresses |= {buffer: copy.address for buffer, (_, copy) in self._state.items()}
        places = Places(addresses, self._input_memory.address, self._scratch.address)
        launcher = Launcher(self.gpu.device, self._dtype, self.gpu.cublas, block, places)
        return launcher.calls(self.instructions), launcher.scratch_bytes
