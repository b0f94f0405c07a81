"""Plans a convolution, or either of its gradients, as the tables of offsets that kernels/convolution.c follows.

All three are products of a matrix that is never built. Its rows are pixels of the target, its columns are terms (a
tap and a channel), and its element is at the sum of the pixel's offset and the term's in the source image. The tables
cover one block: a band of an image, or a few small images. A block that needs padding is staged with its zeros first.
"""

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from cntklite.backends.geometry import SETTINGS
from cntklite.common.types import CACHE_LINE, Array
from cntklite.matrix.image_ops import Window
from cntklite.matrix.instructions import Instruction, Op

_BLOCK_BYTES = 48 << 10  # of one panel's results: about the first-level cache
_CONFLICTING_PITCH_BYTES = 512  # pixels that are a multiple of this apart fall into few sets of the cache
_MOST_PARTS, _MOST_PARTIAL_SUMS = 32, 1 << 22  # of a weights' gradient


class Machine(NamedTuple):
    lanes: int
    tile_vectors: int
    element_bytes: int


class _Phase(NamedTuple):
    """Along one dimension: targets that have the same taps. A tap reads the cell `sources + shifts`."""

    targets: Array
    sources: Array
    taps: Array
    shifts: Array


def _forward_phases(window: Window, targets: int) -> list[_Phase]:
    numbers, taps = np.arange(targets), np.arange(window.kernel)
    return [_Phase(numbers, numbers * window.stride, taps, taps * window.dilation - window.front)]


def _backward_phases(window: Window, targets: int) -> list[_Phase]:
    """Cells that are a stride apart get their sums from the same taps, of neighbouring windows."""
    windows_back, first_cells = np.divmod(np.arange(window.kernel) * window.dilation - window.front, window.stride)
    phases = []
    for first in np.unique(first_cells[first_cells < targets]):
        cells, taps = np.arange(first, targets, window.stride), np.flatnonzero(first_cells == first)
        phases.append(_Phase(cells, np.arange(len(cells)), taps, -windows_back[taps]))
    return phases


def _cells_read(phases: list[_Phase]) -> range:
    first = min((int(phase.shifts.min()) for phase in phases), default=0)
    return range(first, max((int(phase.sources[-1] + phase.shifts.max()) for phase in phases), default=0) + 1)


def _offsets(coordinates: Iterable[Array], strides: Iterable[int]) -> Array:
    """Of every combination of the coordinates, with the first varying fastest."""
    offsets = np.zeros(1, np.int64)
    for along, stride in zip(coordinates, strides, strict=True):
        offsets = np.add.outer(along * stride, offsets).ravel()
    return offsets


def _strides(first: int, sizes: Iterable[int]) -> list[int]:
    """One more than there are sizes: the last is the whole."""
    strides = [first]
    for size in sizes:
        strides.append(strides[-1] * size)
    return strides


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit


def _equal_run(total: int, most: int) -> int:
    """The length of the fewest equal runs of at most `most`."""
    return math.ceil(total / math.ceil(total / most))


class ConvolutionPlan:
    """`store` keeps a table and returns its address. Sizes are in elements."""

    def __init__(self, item: Instruction, machine: Machine, store: Callable[[Iterable[int]], int]) -> None:
        self._machine, self._store, self._op = machine, store, item.op
        self._is_backward = item.op is Op.CONVOLVE_BACK
        first, second, third = item.settings["windows"]
        # Rows are staged along the first dimension, and bands are cut along the last.
        self._windows: list[Window] = [second, first, third] if first == Window.each_of(1) else [first, second, third]
        self._taps = math.prod(window.kernel for window in self._windows)
        self._choose_panels(SETTINGS[item.op](item))
        self._choose_blocks()
        has_epilogue = getattr(item, "epilogue", None) is not None
        self._is_direct = not has_epilogue and self._group_columns % machine.lanes == 0
        self._write_passes()

    def _choose_panels(self, sizes: dict[str, int]) -> None:
        """A panel is as many of a group's results for one pixel as a tile has room for."""
        groups, channels, maps = sizes["groups"], sizes["group_channels"], sizes["group_maps"]
        self._group_weights, strides = self._taps * channels * maps, [self._taps, self._taps * channels]
        if self._is_backward:
            channels, maps, strides = maps, channels, strides[::-1]
        self._channel_weights, self._column_weights = strides
        self._channels, self._group_channels = groups * channels, channels
        self._is_depthwise = channels == maps == 1 and groups > 1  # then each lane of a vector is a group
        self._groups, self._group_columns = (1, groups) if self._is_depthwise else (groups, maps)
        lanes, most = self._machine.lanes, 1 if self._is_depthwise else self._machine.tile_vectors
        self._panel_width = _equal_run(math.ceil(self._group_columns / lanes), most) * lanes

    def _choose_blocks(self) -> None:
        windows, phases_of = self._windows, _backward_phases if self._is_backward else _forward_phases
        self._sizes, targets = [window.size for window in windows], [window.count for window in windows]
        if self._is_backward:
            self._sizes, targets = targets, self._sizes
        self._image_pixels, wanted = (
            math.prod(targets),
            _BLOCK_BYTES // self._machine.element_bytes // self._panel_width,
        )
        stride, rows = windows[2].stride, _equal_run(targets[2], math.ceil(wanted / targets[0] / targets[1]))
        rows = min(targets[2], _rounded_up(rows, stride)) if self._is_backward else rows
        self._band_step = rows // stride if self._is_backward else rows * stride
        self._band, self._bands = [*targets[:2], rows], math.ceil(targets[2] / rows)
        self._block_frames = max(1, wanted // self._image_pixels)
        self._phases = list(map(phases_of, windows, self._band))

        read = [_cells_read(phases) for phases in map(phases_of, windows, targets)]
        is_inside = all(cells.start >= 0 and cells.stop <= size for cells, size in zip(read, self._sizes, strict=True))
        self._is_staged = self._is_depthwise or not is_inside
        self._cells = list(map(_cells_read, self._phases) if self._is_staged else map(range, self._sizes))
        self._pitch, element_bytes = self._channels, self._machine.element_bytes
        if self._is_staged and self._channels * element_bytes % _CONFLICTING_PITCH_BYTES == 0:
            self._pitch += CACHE_LINE // element_bytes

    def _write_passes(self) -> None:
        """A pass is a phase in every dimension. The last has no terms, and zeroes the pixels that no tap reaches."""
        source_strides, target_strides = _strides(self._pitch, map(len, self._cells)), _strides(1, self._band)
        tap_strides = _strides(1, (window.kernel for window in self._windows))[:3]
        corner = sum(cells.start * stride for cells, stride in zip(self._cells, source_strides, strict=False))
        frames, channels = np.arange(self._block_frames), np.arange(self._group_channels)
        self._block_pixels = self._block_frames * target_strides[-1]
        # A depthwise tile reads whole vectors, also at the last pixel.
        self._staged = self._is_staged * (self._block_frames * source_strides[-1] + self._machine.lanes)

        unreached, passes, weights = np.ones(self._block_pixels, bool), [], [channels[:0]]
        for phases in product(*self._phases):
            targets, sources, taps, shifts = zip(*phases, strict=True)
            pixels = _offsets([*targets, frames], target_strides)
            unreached[pixels] = False
            terms = _offsets([channels, *shifts], [1, *source_strides[:3]]) - corner
            passes.append((_offsets([*sources, frames], source_strides), pixels, terms))
            weights.append(_offsets([channels, *taps], [self._channel_weights, *tap_strides]))
        if len(rest := np.flatnonzero(unreached)):
            passes.append((0 * rest, rest, rest[:0]))

        self._weight_offsets, store = np.concatenate(weights), self._store
        self._target_pitch = self._groups * self._group_columns if self._is_direct else self._panel_width
        self._passes = [
            (len(pixels), store(sources), store(pixels * self._target_pitch), len(terms), store(terms))
            for sources, pixels, terms in passes
        ]

    def _in_lines(self, elements: int) -> int:
        return _rounded_up(elements, CACHE_LINE // self._machine.element_bytes)

    @property
    def _packed(self) -> int:
        """The size of all panels of the weights."""
        return len(self._weight_offsets) * self._groups * _rounded_up(self._group_columns, self._panel_width)

    @property
    def _most_parts(self) -> int:
        return max(1, min(_MOST_PARTS, _MOST_PARTIAL_SUMS // self._packed)) if self._op is Op.CORRELATE else 1

    @property
    def _common_size(self) -> int:
        return self._in_lines(self._packed * self._most_parts)

    @property
    def _share_size(self) -> int:
        return self._in_lines(self._staged) + self._in_lines(self._block_pixels * self._panel_width)

    def scratch_bytes(self, threads: int) -> int:
        return (self._common_size + threads * self._share_size) * self._machine.element_bytes

    def fields(self) -> dict[str, int]:
        """Those of the structure in kernels/convolution.c."""
        terms, extents = len(self._weight_offsets), dict[str, int]()
        for k, (size, cells) in enumerate(zip(self._sizes, self._cells, strict=True)):
            extents |= {f"size{k}": size, f"first{k}": cells.start, f"staged{k}": len(cells)}
        return extents | {
            "channels": self._channels,
            "pitch": self._pitch,
            "staged_size": self._in_lines(self._staged),
            "band_step": self._band_step,
            "bands": self._bands,
            "band_pixels": math.prod(self._band),
            "image_pixels": self._image_pixels,
            "block_frames": self._block_frames,
            "groups": self._groups,
            "group_channels": self._group_channels,
            "group_columns": self._group_columns,
            "panel_width": self._panel_width,
            "is_depthwise": self._is_depthwise,
            "terms": terms,
            "weight_offsets": self._store(self._weight_offsets),
            "column_weights": self._column_weights,
            "group_weights": self._group_weights,
            "pass_count": len(self._passes),
            "passes": self._store(word for each in self._passes for word in each),
            "is_direct": self._is_direct,
            "target_pitch": self._target_pitch,
            "most_parts": self._most_parts,
            "panel_rows": self._store(np.arange(terms if self._op is Op.CORRELATE else 0) * self._panel_width),
            "common_size": self._common_size,
            "share_size": self._share_size,
        }
