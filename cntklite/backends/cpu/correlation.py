"""Plans the weights' gradient of a 3 x 3 convolution for Winograd's method. See kernels/correlation.c."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from cntklite.backends.cpu.convolution import Machine, equal_run, rounded_up
from cntklite.backends.cpu.winograd import LINE_POINTS, LINE_RESULTS, LINE_TAPS
from cntklite.backends.shared.geometry import SETTINGS
from cntklite.backends.shared.structures import Structure
from cntklite.core.types import CACHE_LINE
from cntklite.matrix.image_ops import SlidingWindow
from cntklite.matrix.instructions import Instruction, Op
from cntklite.matrix.tensor import Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape

_TAPS, _POINTS = LINE_TAPS**2, LINE_POINTS**2
_UNIT = 16  # a slab's pitch is a multiple of this, so that tiles and vectors of any size fit
_SLAB_CHANNELS, _SLAB_MAP_BYTES = 64, 256  # their sums stay in the second-level cache
_BLOCK = 64  # patches
_MIN_CHANNELS = 8  # with fewer, the transformations cost what the products save
_MIN_SAVING = 1.5  # in products. Patches that lie mostly off the image save less.
_MAX_PARTS, _MAX_PARTIAL_SUMS = 32, 1 << 22

_FACTOR = "width height left top right bottom channels slab point_pitch offset"
_FACTORS = " ".join(f"{factor}.{field}" for factor in ("cells", "results") for field in _FACTOR.split())
CORRELATION = Structure(
    "correlation.c",
    "Correlation",
    f"""{_FACTORS} groups patches_across patches_down block most_parts common_size share_size sums_offset sums_pitch
    lines_offset scratch""",
)


class CorrelationPlan:
    """Sizes are in elements."""

    def __init__(self, item: Instruction, machine: Machine) -> None:
        self._item, self._machine, self._sizes = item, machine, SETTINGS[Op.CORRELATE](item)
        self._windows = [window for window in item.settings["windows"] if window != SlidingWindow.each_of(1)]
        self._patches = [math.ceil(window.count / LINE_RESULTS) for window in self._windows]
        self._channels = self._sizes["group_channels"], self._sizes["group_maps"]
        limits = _SLAB_CHANNELS, _SLAB_MAP_BYTES // machine.element_bytes
        self._slabs = [
            equal_run(math.ceil(channels / _UNIT), most // _UNIT) * _UNIT
            for channels, most in zip(self._channels, limits, strict=True)
        ]

    @property
    def is_worthwhile(self) -> bool:
        pixels = math.prod(window.count for window in self._windows)
        return (
            [(window.kernel, window.stride, window.dilation) for window in self._windows] == [(LINE_TAPS, 1, 1)] * 2
            and min(self._channels) >= _MIN_CHANNELS
            and _TAPS * pixels >= _MIN_SAVING * _POINTS * math.prod(self._patches)
        )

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
            "offset": _POINTS * cell_pitch,
        }
        taps_size, sums_pitch = _TAPS * channel_slab * map_slab, self._pitch(channel_slab * map_slab)
        all_taps = self._sizes["groups"] * math.ceil(channels / channel_slab) * math.ceil(maps / map_slab) * taps_size
        most_parts = max(1, min(_MAX_PARTS, _MAX_PARTIAL_SUMS // all_taps))
        sums_offset = max(_POINTS * (cell_pitch + result_pitch), taps_size)
        lines_offset = sums_offset + _POINTS * sums_pitch
        lines_size = (_BLOCK + 1) * LINE_RESULTS * LINE_POINTS * max(self._slabs)
        return {
            **{f"cells.{name}": value for name, value in cells.items()},
            **{f"results.{name}": value for name, value in results.items()},
            "groups": self._sizes["groups"],
            "patches_across": self._patches[0],
            "patches_down": self._patches[1],
            "block": _BLOCK,
            "most_parts": most_parts,
            "common_size": most_parts * all_taps if most_parts > 1 else 0,
            "share_size": lines_offset + lines_size,
            "sums_offset": sums_offset,
            "sums_pitch": sums_pitch,
            "lines_offset": lines_offset,
        }
