"""Plans a 3 x 3 convolution, or its input's gradient, for Winograd's method. See kernels/patches.h."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from cntklite.backends.cpu.convolution import Machine
from cntklite.backends.cpu.ending import Ending, ending_of
from cntklite.backends.shared.geometry import SETTINGS
from cntklite.backends.shared.structures import Structure
from cntklite.core.types import CACHE_LINE
from cntklite.matrix.image_ops import SlidingWindow
from cntklite.matrix.instructions import Instruction, Op, Product
from cntklite.matrix.tensor import Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape

LINE_TAPS, LINE_RESULTS, LINE_POINTS, BUNDLE, MAX_BLOCK = 3, 4, 6, 4, 64  # as in C
TAPS, POINTS = LINE_TAPS**2, LINE_POINTS**2

_MIN_CHANNELS = 16  # with fewer, the transformations cost what the products save
_MIN_SAVING = 1.5  # in products. Patches that lie mostly off the image save less.
_CHUNK = 64  # channels, whose weights at one point stay in the first-level cache
_MIN_BLOCK = 16  # patches, which must be worth reading all the weights for
_KEPT_WEIGHTS_BYTES = 800 << 10  # of their points, which stay in the second-level cache beside a block
_BLOCK_BYTES = 300 << 10  # of its points and sums, if the weights' points are kept


class _Side(NamedTuple):
    cells: int
    pixels: int
    front: int


WINOGRAD = Structure(
    "patches.c",
    "Winograd",
    """across.cells across.pixels across.front down.cells down.pixels down.front groups channels columns is_backward
    block panel chunk keeps_weights cells_size sums_size share_size scratch taps ending epilogue""",
)


def windows_for_patches(item: Instruction) -> list[SlidingWindow] | None:
    """Returns the windows of a 3 x 3 convolution whose strides and dilations are 1, or None for any other."""
    windows = [window for window in item.settings["windows"] if window != SlidingWindow.each_of(1)]
    suits = [(window.kernel, window.stride, window.dilation) for window in windows] == [(LINE_TAPS, 1, 1)] * 2
    return windows if suits else None


def patches_save_enough(results: list[int]) -> bool:
    """`results` has their number along each dimension."""
    patches = math.prod(math.ceil(count / LINE_RESULTS) for count in results)
    return TAPS * math.prod(results) >= _MIN_SAVING * POINTS * patches


def plan_for_winograd(item: Instruction, machine: Machine) -> WinogradPlan | None:
    """Returns None unless the method suits the instruction."""
    if not isinstance(item, Product) or item.op not in (Op.CONVOLVE, Op.CONVOLVE_BACK):
        return None
    if not (windows := windows_for_patches(item)):
        return None
    plan = WinogradPlan(item, windows, machine)
    return plan if plan.is_worthwhile else None


class WinogradPlan:
    """Sizes are in vectors, unless their names say otherwise."""

    def __init__(self, item: Product, windows: list[SlidingWindow], machine: Machine) -> None:
        self._item, self._machine, self._is_backward = item, machine, item.op is Op.CONVOLVE_BACK
        sizes = SETTINGS[item.op](item)
        self._groups, self._channels, self._columns = sizes["groups"], sizes["group_channels"], sizes["group_maps"]
        self._sides = [_Side(each.size, each.count, each.front) for each in windows]
        if self._is_backward:
            self._channels, self._columns = self._columns, self._channels
            self._sides = [_Side(each.count, each.size, LINE_TAPS - 1 - each.front) for each in windows]
        self._vector_bytes = machine.lanes * machine.element_bytes
        self._line = CACHE_LINE // self._vector_bytes
        self._channel_vectors = math.ceil(self._channels / machine.lanes)
        self._column_vectors = math.ceil(self._columns / machine.lanes)
        self._depth = self._channel_vectors * machine.lanes

    @property
    def is_worthwhile(self) -> bool:
        has_channels = min(self._channels, self._columns) >= _MIN_CHANNELS
        return has_channels and patches_save_enough([side.pixels for side in self._sides])

    def _points_size(self, patches: int, vectors: int) -> int:
        return POINTS * patches * vectors + LINE_POINTS * self._line

    def _weights_size(self, vectors: int, depth: int) -> int:
        """Enough for their points and the gaps between those, however the vectors are cut into panels."""
        return POINTS * vectors * (depth + math.ceil(depth / _CHUNK) * self._line)

    def encode(self, tape: Tape, scratch_for: Callable[[int], int]) -> tuple[str, list[Tensor], int]:
        item, all_vectors = self._item, self._groups * self._column_vectors
        panel = min(self._machine.tile_vectors, self._column_vectors)
        weights_size = self._weights_size(all_vectors, self._depth)
        keeps_weights = weights_size * self._vector_bytes <= _KEPT_WEIGHTS_BYTES
        if keeps_weights:
            patch_bytes = POINTS * (self._channel_vectors + panel) * self._vector_bytes
            block = min(MAX_BLOCK, max(_MIN_BLOCK, _BLOCK_BYTES // patch_bytes // BUNDLE * BUNDLE))
        else:
            block, weights_size = MAX_BLOCK, self._weights_size(panel, _CHUNK)
        cells_size, sums_size = self._points_size(block, self._channel_vectors), self._points_size(block, panel)
        share_size = cells_size + sums_size + weights_size
        taps_bytes = all_vectors * self._depth * TAPS * self._vector_bytes
        layout = f"patches {item.op} {self._groups} {self._channels} {self._columns}"
        others, epilogue = tape.epilogue(item)
        sides = {"across": self._sides[0], "down": self._sides[1]}
        settings = tape.structure(
            WINOGRAD,
            **{f"{name}.{field}": value for name, side in sides.items() for field, value in side._asdict().items()},
            groups=self._groups,
            channels=self._channels,
            columns=self._columns,
            is_backward=self._is_backward,
            block=block,
            panel=panel,
            chunk=_CHUNK,
            keeps_weights=keeps_weights,
            cells_size=cells_size,
            sums_size=sums_size,
            share_size=share_size,
            scratch=scratch_for(tape.threads * share_size * self._vector_bytes + taps_bytes),
            taps=tape.prepared(item, [item.factors[1]], layout, taps_bytes),
            ending=tape.words(ending_of(item) or Ending()),
            epilogue=epilogue,
        )
        return "kernel_winograd", [*item.factors, *others], settings
