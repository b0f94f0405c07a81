"""Merges a convolution of a few channels with the 2 x 2 max pooling after it, and likewise their gradients.

See kernels/pooled.c.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from cntklite.backends.cpu.convolution import Machine, equal_run, rounded_up
from cntklite.backends.cpu.ending import Ending, ending_of
from cntklite.backends.shared.geometry import SETTINGS
from cntklite.backends.shared.structures import Structure
from cntklite.matrix.image_ops import SlidingWindow
from cntklite.matrix.instructions import Instruction, Op, Product
from cntklite.matrix.tensor import Buffer, Role, Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape

_MAX_CHANNELS = 7  # more leave enough arithmetic to hide the memory, and may suit Winograd's method
_MIN_LANES = 8  # narrower vectors have no quick way to choose each lane's cell
_CAPACITY = 1 << 17  # of each of a Workspace's arrays
_BAND_BYTES = 24 << 10  # about half the first-level cache


class _Side(NamedTuple):
    cells: int
    kernel: int
    dilation: int
    front: int
    results: int
    windows: int


_SIDES = [f"{side}.{field}" for side in ("across", "down") for field in _Side._fields]
POOLED = Structure("pooled.c", "Pooled", f"{' '.join(_SIDES)} channels maps band row_pitch plane_pitch ending")


class PooledConvolution(Instruction):
    """A CONVOLVE whose outputs are those of a MAX_POOL, or a CORRELATE whose last inputs are those of a MAX_UNPOOL."""

    def encode(self, tape: Tape) -> tuple[str, list[Tensor], int]:
        kernel = "kernel_convolve_and_pool" if self.op is Op.CONVOLVE else "kernel_unpool_and_correlate"
        settings = tape.structure(POOLED, **self.settings["sizes"], ending=tape.words(self.settings["ending"]))
        return kernel, self.inputs + self.outputs, settings


def with_pooling_merged(instructions: list[Instruction], kept: set[Buffer], machine: Machine) -> list[Instruction]:
    users: dict[Buffer, list[Instruction]] = defaultdict(list)
    for item in instructions:
        for tensor in item.inputs + item.outputs:
            users[tensor.buffer].append(item)
    merged: dict[Instruction, Instruction | None] = {}
    for pooling in (item for item in instructions if item.op in (Op.MAX_POOL, Op.MAX_UNPOOL)):
        image = (pooling.inputs if pooling.op is Op.MAX_POOL else pooling.outputs)[0].buffer
        others = [item for item in users[image] if item is not pooling]
        if image.role is Role.TEMPORARY and image not in kept and len(others) == 1:
            merge = _with_maxima if pooling.op is Op.MAX_POOL else _with_gradient_of_maxima
            if pair := merge(others[0], pooling, machine):
                merged |= {others[0]: pair, pooling: None}
    return [replacement for item in instructions if (replacement := merged.get(item, item))]


def _with_maxima(item: Instruction, pooling: Instruction, machine: Machine) -> Instruction | None:
    if not isinstance(item, Product) or item.op is not Op.CONVOLVE or not (sizes := _sizes(item, pooling, machine)):
        return None
    ending = ending_of(item)
    if not ending or ending.addend or ending.gate or item.outputs[0].size != pooling.inputs[0].size:
        return None
    inputs = [*item.factors, *item.as_epilogue()[2]]
    return PooledConvolution(item.op, inputs, pooling.outputs, {"sizes": sizes, "ending": ending}, item.origin)


def _with_gradient_of_maxima(item: Instruction, unpooling: Instruction, machine: Machine) -> Instruction | None:
    if (
        item.op is not Op.CORRELATE
        or item.inputs[1] != unpooling.outputs[0]
        or any(tensor.buffer.role is Role.STATE for tensor in unpooling.inputs)  # which may be written in between
        or machine.lanes < _MIN_LANES
        or not (sizes := _sizes(item, unpooling, machine))
    ):
        return None
    inputs = [item.inputs[0], *unpooling.inputs]
    return PooledConvolution(item.op, inputs, item.outputs, {"sizes": sizes, "ending": Ending()}, item.origin)


def _sizes(item: Instruction, pooling: Instruction, machine: Machine) -> dict[str, int] | None:
    """Returns the fields of a Pooled but its ending, or None unless the kernels suit these windows and channels."""
    sizes, (flat, *windows) = SETTINGS[item.op](item), item.settings["windows"]
    channels, maps = sizes["group_channels"], sizes["group_maps"]
    halving = [SlidingWindow(window.count, 2, 2, 1, 0, window.count // 2) for window in windows]
    if (
        list(pooling.settings["windows"]) != [SlidingWindow.each_of(1), *halving]
        or flat != SlidingWindow.each_of(1)
        or (sizes["groups"], windows[0].stride, windows[1].stride, windows[0].dilation) != (1, 1, 1, 1)
        or channels > _MAX_CHANNELS
        or not machine.lanes <= maps == pooling.inputs[0].shape[0]
    ):
        return None
    across, down = (_Side(w.size, w.kernel, w.dilation, w.front, w.count, w.count // 2) for w in windows)
    row_pitch, overlap = 2 * (2 * across.windows + across.kernel - 1), (down.kernel - 1) * down.dilation
    fitting_rows = _BAND_BYTES // (row_pitch * channels * machine.element_bytes)
    band = equal_run(down.windows, max(1, overlap, (fitting_rows - overlap) // 2))
    plane_pitch = (2 * band + overlap) * row_pitch
    weights = math.prod(window.kernel for window in windows) * channels * rounded_up(maps, machine.lanes)
    if max(weights, channels * (plane_pitch + row_pitch)) > _CAPACITY:
        return None
    fields = {"channels": channels, "maps": maps, "band": band, "row_pitch": row_pitch, "plane_pitch": plane_pitch}
    return dict(zip(_SIDES, across + down, strict=True)) | fields
