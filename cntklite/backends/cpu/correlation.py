"""Plans the weights' gradient of a 3 x 3 convolution for Winograd's method. See kernels/correlation.c."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from cntklite.backends.cpu.convolution import Machine, equal_run, most_parts, rounded_up
from cntklite.backends.cpu.winograd import (
    LINE_POINTS,
    LINE_RESULTS,
    POINTS,
    TAPS,
    patches_save_enough,
    windows_for_patches,
)
from cntklite.backends.shared.geometry import SETTINGS
from cntklite.backends.shared.structures import Structure
from cntklite.core.types import CACHE_LINE
from cntklite.matrix.image_ops import SlidingWindow
from cntklite.matrix.instructions import Instruction, Op
from cntklite.matrix.tensor import Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape

_UNIT = 16  # a slab's pitch is a multiple of this, so that tiles and vectors of any size fit
_SLAB_CHANNELS, _SLAB_MAP_BYTES = 64, 256  # their sums stay in the second-level cache
_BLOCK = 64  # patches
_MIN_CHANNELS = 8  # with fewer, the transformations cost what the products save

_FACTOR = "width height left top right bottom channels slab point_pitch offset"
_FACTORS = " ".join(f"{factor}.{field}" for factor in ("cells", "results") for field in _FACTOR.split())
CORRELATION = Structure(
    "correlation.c",
    "Correlation",
    f"""{_FACTORS} groups patches_across patches_down block most_parts common_size share_size sums_offset sums_pitch
    lines_offset scratch""",
)


def plan_for_correlation(item: Instruction, machine: Machine) -> CorrelationPlan | None:
    """Returns None unless the method suits the instruction."""
    if item.op is not Op.CORRELATE or not (windows := windows_for_patches(item)):
        return None
    plan = CorrelationPlan(item, windows, machine)
    return plan if plan.is_worthwhile else None


class CorrelationPlan:
    """Sizes are in elements."""

    def __init__(self, item: Instruction, windows: list[SlidingWindow], machine: Machine) -> None:
        self._item, self._machine, self._sizes = item, machine, SETTINGS[Op.CORRELATE](item)
        self._windows = windows
        self._patches = [math.ceil(window.count / LINE_RESULTS) for window in self._windows]
        self._channels = self._sizes["group_channels"], self._sizes["group_maps"]
        limits = _SLAB_CHANNELS, _SLAB_MAP_BYTES // machine.element_bytes
        self._slabs = [
            equal_run(math.ceil(channels / _UNIT), most // _UNIT) * _UNIT
            for channels, most in zip(self._channels, limits, strict=True)
        ]

    @property
    def is_worthwhile(self) -> bool:
        return min(self._channels) >= _MIN_CHANNELS and patches_save_enough([window.count for window in self._windows])

    def _pitch(self, size: int) -> int:
        """An odd number of lines apart, the points fall into different sets of the cache."""
        line = CACHE_LINE // self._machine.element_bytes
        return (rounded_up(size, line) // line | 1) * line

    def encode(self, tape: Tape, scratch_for: Callable[[int], int]) -> tuple[str, list[Tensor], int]:
        fields = self._fields()
        scratch_size = fields["common_size"] + tape.threads * fields["share_size"]
        settings = tape.structure(
            CORRELATION, **fields, scratch=scratch_for(scratch_size * self._machine.element_bytes)
        )
        return "kernel_correlate_patches", self._item.inputs + self._item.outputs, settings

    def _fields(self) -> dict[str, int]:
        (across, down), (channels, maps), (channel_slab, map_slab) = self._windows, self._channels, self._slabs
        cell_pitch, result_pitch = self._pitch(_BLOCK * channel_slab), self._pitch(_BLOCK * map_slab)
        cells = {
            "width": across.size,
            "height": down.size,
            "left": -across.front,
            "top": -down.front,
            "right": min(across.size, across.size + across.back),
            "bottom": min(down.size, down.size + down.back),
            "channels": channels,
            "slab": channel_slab,
            "point_pitch": cell_pitch,
            "offset": 0,
        }
        results = {
            "width": across.count,
            "height": down.count,
            "left": 0,
            "top": 0,
            "right": across.count,
            "bottom": down.count,
            "channels": maps,
            "slab": map_slab,
            "point_pitch": result_pitch,
            "offset": POINTS * cell_pitch,
        }
        taps_size, sums_pitch = TAPS * channel_slab * map_slab, self._pitch(channel_slab * map_slab)
        all_taps = self._sizes["groups"] * math.ceil(channels / channel_slab) * math.ceil(maps / map_slab) * taps_size
        parts = most_parts(all_taps)
        sums_offset = max(POINTS * (cell_pitch + result_pitch), taps_size)
        lines_offset = sums_offset + POINTS * sums_pitch
        lines_size = (_BLOCK + 1) * LINE_RESULTS * LINE_POINTS * max(self._slabs)
        return {
            **{f"cells.{name}": value for name, value in cells.items()},
            **{f"results.{name}": value for name, value in results.items()},
            "groups": self._sizes["groups"],
            "patches_across": self._patches[0],
            "patches_down": self._patches[1],
            "block": _BLOCK,
            "most_parts": parts,
            "common_size": parts * all_taps if parts > 1 else 0,
            "share_size": lines_offset + lines_size,
            "sums_offset": sums_offset,
            "sums_pitch": sums_pitch,
            "lines_offset": lines_offset,
        }
