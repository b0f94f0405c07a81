"""What the lowerings of all ops share: addresses, scratch memory, the sizes of grids, and launching."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from cntklite.backends.cuda.compiler import THREADS, kernel_file
from cntklite.backends.cuda.cublas import Cublas
from cntklite.backends.cuda.device import Device
from cntklite.backends.cuda.inputs import Block
from cntklite.backends.shared.geometry import settings_words
from cntklite.core.types import DType, precision_name
from cntklite.matrix.instructions import Instruction, Product, matrix_strides
from cntklite.matrix.tensor import Buffer, Tensor

Call = Callable[[], object]
Arguments = Sequence[Tensor | int]

DOUBLE_BYTES = 8
_BLOCKS_PER_MULTIPROCESSOR = 32  # several times what can run at once; kernels stride over any further work
_RESIDENT_BLOCKS = 4  # about what runs at once on each


class Places(NamedTuple):
    """The device addresses of the buffers, of the block of inputs and of the scratch memory."""

    buffers: Mapping[Buffer, int]
    inputs: int
    scratch: int  # for one instruction at a time


class Launch(NamedTuple):
    kernel: Any
    blocks: int
    frames: int  # the address of the range to work on, which a loop replaces for each step
    arguments: bytes  # the others

    def bound(self, stream: Any, frames: int) -> Call:
        # pycuda's public ways to launch end in this one, but first call the deprecated cuFuncSetBlockShape.
        arguments = struct.pack("q", frames) + self.arguments
        return partial(self.kernel._launch_kernel, (self.blocks,), (THREADS,), arguments, 0, stream)


def team_size(work: int, most: int = THREADS) -> int:
    """The threads that share this many elements: a power of two, with a few elements for each."""
    return min(most, 1 << (work // 4).bit_length())


def with_strides(views: list[Tensor], strides: Sequence[tuple[int, ...]]) -> Arguments:
    arguments: list[Tensor | int] = []
    for view, own in zip(views, strides, strict=True):
        arguments += [view, *own]
    return arguments


def epilogue_arguments(item: Product) -> Arguments:
    epilogue, _, loads = item.as_epilogue()
    views = loads + epilogue.outputs
    return with_strides(views, [matrix_strides(view, item.product.shape[0]) or () for view in views])


class BaseLauncher:
    """Collects the launches of one step. `scratch_bytes` then says how much memory `places.scratch` must have."""

    def __init__(self, device: Device, dtype: DType, cublas: Cublas | None, block: Block, places: Places) -> None:
        self._device, self._dtype, self._cublas, self._block, self._places = device, dtype, cublas, block, places
        self._addresses = dict(places.buffers) | {b: places.inputs + offset for b, offset in block.offsets.items()}
        self._calls: list[Call] = []
        self._loop_body: list[Launch] | None = None
        self._axis: str | None = None  # of the instruction at hand
        self._frames = 1  # the most that it can be given
        self._parts: dict[Buffer, int] = {}  # how many parts each buffer of partial results has been given
        self.scratch_bytes = 0

    def _address(self, tensor: Tensor) -> int:
        return self._addresses[tensor.buffer] + tensor.offset * tensor.buffer.dtype.itemsize

    def _range(self, subject: Buffer | str | None) -> int:
        return self._places.inputs + self._block.range_offsets[subject]

    def _scratch(self, size: int) -> int:
        self.scratch_bytes = max(self.scratch_bytes, size)
        return self._places.scratch

    def _blocks(self, items: int, threads_each: int = 1) -> int:
        most = self._device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        return min(most, math.ceil(items * threads_each / THREADS))

    @property
    def _resident_blocks(self) -> int:
        """The number of blocks that keeps the device busy."""
        return _RESIDENT_BLOCKS * self._device.multiprocessors

    def _prepared(self, source: str, name: str, blocks: int, *arguments: Tensor | int) -> Launch:
        words = [self._address(value) if isinstance(value, Tensor) else value for value in arguments]
        kernel = self._device.kernel(source, name, precision_name(self._dtype))
        return Launch(kernel, blocks, self._range(self._axis), struct.pack(f"{len(words)}q", *words))

    def _launch(self, source: str, name: str, blocks: int, *arguments: Tensor | int) -> None:
        launch = self._prepared(source, name, blocks, *arguments)
        if self._loop_body is None:
            self._calls.append(launch.bound(self._device.stream, launch.frames))
        else:
            self._loop_body.append(launch)

    def _plain(self, file: str, item: Instruction, blocks: int, *more: int) -> None:
        """Launches the kernel that is named after the op, on its operands and its settings."""
        self._launch(kernel_file(file), item.op, blocks, *item.inputs, *item.outputs, *settings_words(item), *more)
