"""Plans a convolution, or either of its gradients, as the tables of offsets that kernels/convolution.c follows.

All three are products of a matrix that is never built. Its rows are pixels of the target, its columns are terms (a
tap and a channel), and its element is at the sum of the pixel's offset and the term's in the source image. The tables
cover one block: a band of an image, or a few small images. A block that needs padding is staged with its zeros first.
If much of what it reads would be padding, each tap is instead a product of its own, over the pixels that it serves.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cntklite.backends.cpu.ending import Ending, ending_of
from cntklite.backends.shared.geometry import SETTINGS
from cntklite.backends.shared.structures import Structure
from cntklite.core.types import CACHE_LINE, Array
from cntklite.matrix.image_ops import SlidingWindow
from cntklite.matrix.instructions import Instruction, Op, Product
from cntklite.matrix.tensor import Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape

_BLOCK_BYTES = 48 << 10  # of one panel's results: about the first-level cache
_CACHED_BYTES = 256 << 10  # of what a block reads and writes: well within the second-level cache
_MAX_WAITING_COLUMNS = 256
_MIN_PIXELS = 192  # of a block, which must be worth reading all the weights for
_CONFLICTING_PITCH_BYTES = 512  # pixels that are a multiple of this apart fall into few sets of the cache
_MAX_SEPARATE_TAPS = 256
_COST_OF_A_PASS = 8  # for each pixel, in terms: its sums are read and written once more
_MIN_SAVING = 1.2  # that makes it worth taking the taps one by one
_MAX_PARTS, _MAX_PARTIAL_SUMS = 32, 1 << 22  # of a weights' gradient

_EXTENTS = " ".join(f"extents[{k}].{member}" for k in range(3) for member in ("size", "first", "staged"))
PASS = Structure("convolution.c", "Pass", "pixel_count sources targets term_count terms accumulates ends")
PLAN = Structure(
    "convolution.c",
    "Plan",
    f"""{_EXTENTS} channels pitch staged_size band_step bands band_pixels image_pixels block_frames groups
    group_channels group_columns panel_width panel_size is_depthwise term_count terms column_weights group_weights
    pass_count passes target_pitch most_parts panel_rows common_size share_size scratch prepared ending epilogue""",
)


class Machine(NamedTuple):
    lanes: int
    tile_vectors: int
    element_bytes: int

    @staticmethod
    def of(library: ctypes.CDLL) -> Machine:
        return Machine(*(ctypes.c_int64 * 3).in_dll(library, "machine"))


class _Phase(NamedTuple):
    """The targets along one dimension that have the same taps. A tap reads the cell `sources + shifts`."""

    targets: Array
    sources: Array
    taps: Array
    shifts: Array


def _forward_phases(window: SlidingWindow, targets: int) -> list[_Phase]:
    numbers, taps = np.arange(targets), np.arange(window.kernel)
    return [_Phase(numbers, numbers * window.stride, taps, taps * window.dilation - window.front)]


def _backward_phases(window: SlidingWindow, targets: int) -> list[_Phase]:
    """Groups the cells that are a stride apart, which get their sums from the same taps of neighbouring windows."""
    windows_back, first_cells = np.divmod(np.arange(window.kernel) * window.dilation - window.front, window.stride)
    phases = []
    for first in np.unique(first_cells[first_cells < targets]):
        cells, taps = np.arange(first, targets, window.stride), np.flatnonzero(first_cells == first)[::-1]
        phases.append(_Phase(cells, np.arange(len(cells)), taps, -windows_back[taps]))
    return phases


def _by_taps(phases: list[_Phase], size: int) -> list[_Phase]:
    """Makes a phase of each tap, with only the targets for which it reads no padding."""
    parts = []
    for phase in phases:
        for index, shift in enumerate(phase.shifts):
            cells = phase.sources + shift
            if (inside := (cells >= 0) & (cells < size)).any():
                parts.append(_Phase(phase.targets[inside], cells[inside], phase.taps[[index]], np.zeros(1, np.int64)))
    return parts


def _products(phases: list[_Phase]) -> int:
    return sum(len(phase.targets) * len(phase.taps) for phase in phases)


def _cells_read(phases: list[_Phase]) -> range:
    first = min((int(phase.shifts.min()) for phase in phases), default=0)
    return range(first, max((int(phase.sources[-1] + phase.shifts.max()) for phase in phases), default=0) + 1)


def _offsets(coordinates: Iterable[Array], strides: Iterable[int]) -> Array:
    """Returns the offset of every combination of the coordinates, with the first varying fastest."""
    offsets = np.zeros(1, np.int64)
    for along, stride in zip(coordinates, strides, strict=True):
        offsets = np.add.outer(along * stride, offsets).ravel()
    return offsets


def _strides(first: int, sizes: Iterable[int]) -> list[int]:
    """Returns the stride of each dimension, followed by the size of the whole."""
    strides = [first]
    for size in sizes:
        strides.append(strides[-1] * size)
    return strides


def rounded_up(size: int, unit: int) -> int:
    return size + -size % unit


def equal_run(total: int, most: int) -> int:
    """The length of the fewest equal runs of at most `most`."""
    return math.ceil(total / math.ceil(total / most))


def most_parts(sums: int) -> int:
    """The most parts that a weights' gradient may be added up in, if each has this many sums of its own."""
    return max(1, min(_MAX_PARTS, _MAX_PARTIAL_SUMS // sums))


class _Pass(NamedTuple):
    """One product: the offsets of its rows in the source and in the target, and of its terms in the source."""

    sources: Array
    targets: Array
    terms: Array
    accumulates: bool = False  # whether an earlier pass has begun the sums of its pixels
    ends: bool = True  # whether it completes them


class ConvolutionPlan:
    """A convolution's blocks and tables. Sizes are in elements."""

    def __init__(self, item: Instruction, machine: Machine) -> None:
        self._item, self._machine, self._op = item, machine, item.op
        self._is_backward = item.op is Op.CONVOLVE_BACK
        first, second, third = item.settings["windows"]
        # Rows are staged along the first dimension, and bands are cut along the last.
        self._windows: list[SlidingWindow] = (
            [second, first, third] if first == SlidingWindow.each_of(1) else [first, second, third]
        )
        self._sizes, self._targets = [each.size for each in self._windows], [each.count for each in self._windows]
        if self._is_backward:
            self._sizes, self._targets = self._targets, self._sizes
        self._choose_panels(SETTINGS[item.op](item))
        self._choose_targets(ending_of(item) if isinstance(item, Product) else None)
        self._image_pixels = math.prod(self._targets)
        self._goes_by_taps = self._has_much_padding()
        self._choose_staging()
        self._choose_blocks()
        self._write_passes()

    def _choose_panels(self, sizes: dict[str, int]) -> None:
        """Chooses the size of a panel: as many of a group's results for one pixel as a tile has room for."""
        groups, channels, maps = sizes["groups"], sizes["group_channels"], sizes["group_maps"]
        taps = math.prod(window.kernel for window in self._windows)
        self._group_weights, strides = taps * channels * maps, [taps, taps * channels]
        if self._is_backward:
            channels, maps, strides = maps, channels, strides[::-1]
        self._channel_weights, self._column_weights = strides
        self._channels, self._group_channels = groups * channels, channels
        self._is_depthwise = channels == maps == 1 and groups > 1  # then each lane of a vector is a group
        self._groups, self._group_columns = (1, groups) if self._is_depthwise else (groups, maps)
        lanes, most = self._machine.lanes, 2 if self._is_depthwise else self._machine.tile_vectors
        vectors = math.ceil(self._group_columns / lanes)
        width = equal_run(vectors, most)
        if width == 4 and vectors % 3 == 0 and math.ceil(vectors / 4) % 2 > vectors // 3 % 2:
            width = 3  # which is as quick, and gives an even number of panels to share out
        self._panel_width = width * lanes

    def _phases(self, targets: list[int]) -> list[list[_Phase]]:
        """Returns each dimension's phases."""
        return list(map(_backward_phases if self._is_backward else _forward_phases, self._windows, targets))

    def _has_much_padding(self) -> bool:
        """Whether it pays to take the taps one by one, each for just the pixels where it reads no padding."""
        if (
            self._op is Op.CORRELATE
            or self._group_channels < _COST_OF_A_PASS
            or math.prod(window.kernel for window in self._windows) > _MAX_SEPARATE_TAPS
            or self._image_pixels * self._panel_width * self._machine.element_bytes > _CACHED_BYTES
        ):
            return False
        phases = self._phases(self._targets)
        needed = math.prod(map(_products, map(_by_taps, phases, self._sizes)))
        cost = needed * (self._group_channels + _COST_OF_A_PASS)
        return _MIN_SAVING * cost < math.prod(map(_products, phases)) * self._group_channels

    def _choose_targets(self, ending: Ending | None) -> None:
        """Chooses where tiles write their whole vectors: to the target, or to a place that the epilogue or a copy
        reads.
        """
        columns, width = self._groups * self._group_columns, self._panel_width
        self._ending = ending if self._group_columns % self._machine.lanes == 0 else None
        if self._ending or self._op is Op.CORRELATE:
            self._target_pitch = columns
        else:
            last_panel = columns - 1 - (self._group_columns - 1) % width
            self._target_pitch = self._unconflicting(min(last_panel + width, _MAX_WAITING_COLUMNS))

    def _unconflicting(self, pitch: int) -> int:
        conflicts = pitch * self._machine.element_bytes % _CONFLICTING_PITCH_BYTES == 0
        return pitch + self._in_lines(1) if conflicts else pitch

    def _choose_staging(self) -> None:
        read = map(_cells_read, self._phases(self._targets))
        is_inside = all(cells.start >= 0 and cells.stop <= size for cells, size in zip(read, self._sizes, strict=True))
        pitch = self._unconflicting(self._channels)
        # The weights' gradient walks from pixel to pixel, once for each panel.
        conflicts = pitch != self._channels and self._op is Op.CORRELATE and self._group_columns > self._panel_width
        self._is_staged = self._is_depthwise or conflicts or not (is_inside or self._goes_by_taps)
        self._pitch = pitch if self._is_staged else self._channels

    def _choose_blocks(self) -> None:
        targets, stride, element_bytes = self._targets, self._windows[2].stride, self._machine.element_bytes
        image_bytes = math.prod(len(_cells_read(each)) for each in self._phases(targets)) * self._pitch * element_bytes
        wanted = _BLOCK_BYTES // element_bytes // self._panel_width
        pixel_bytes = image_bytes // self._image_pixels + self._target_pitch * element_bytes
        wanted = min(wanted, max(_MIN_PIXELS, _CACHED_BYTES // pixel_bytes))
        if self._goes_by_taps:  # whole images, and enough of them for each tap to have some tiles
            wanted = max(self._image_pixels, _CACHED_BYTES // 2 // element_bytes // self._panel_width)
        rows = equal_run(targets[2], math.ceil(wanted / targets[0] / targets[1]))
        rows = min(targets[2], rounded_up(rows, stride if self._is_backward else 1))
        self._band_step = rows // stride if self._is_backward else rows * stride
        self._band, self._bands = [*targets[:2], rows], math.ceil(targets[2] / rows)
        self._block_frames = max(1, min(wanted // self._image_pixels, 8 * _CACHED_BYTES // image_bytes))
        self._block_pixels = self._block_frames * math.prod(self._band)
        self._cells = list(map(_cells_read, self._phases(self._band)) if self._is_staged else map(range, self._sizes))
        self._source_strides = _strides(self._pitch, map(len, self._cells))

    def _write_passes(self) -> None:
        """Makes a pass for each combination of phases.

        A pass without terms zeroes the pixels that no tap reaches. If the taps go one by one, such a pass zeroes all
        pixels at the start, and another one ends them.
        """
        source_strides, target_strides = self._source_strides, _strides(1, self._band)
        tap_strides = _strides(1, (window.kernel for window in self._windows))[:3]
        corner = sum(cells.start * stride for cells, stride in zip(self._cells, source_strides, strict=False))
        frames, channels = np.arange(self._block_frames), np.arange(self._group_channels)
        unreached, self._passes, weights = np.ones(self._block_pixels, bool), [], [channels[:0]]
        all_phases = self._phases(self._band)
        for phases in product(*(map(_by_taps, all_phases, self._sizes) if self._goes_by_taps else all_phases)):
            targets, sources, taps, shifts = zip(*phases, strict=True)
            weights.append(_offsets([channels, *taps], [self._channel_weights, *tap_strides]))
            pixels = _offsets([*targets, frames], target_strides)
            unreached[pixels] = False
            terms = _offsets([channels, *shifts], [1, *source_strides[:3]]) - corner
            self._passes.append(_Pass(_offsets([*sources, frames], source_strides), pixels * self._target_pitch, terms))
        rest = np.arange(self._block_pixels) if self._goes_by_taps else np.flatnonzero(unreached)
        zeros = _Pass(0 * rest, rest * self._target_pitch, rest[:0])
        if self._goes_by_taps:
            middle = [each._replace(accumulates=True, ends=False) for each in self._passes]
            self._passes = [zeros._replace(ends=False), *middle, zeros._replace(accumulates=True)]
        elif len(rest):
            self._passes.append(zeros)
        self._weight_offsets = np.concatenate(weights)

    def _in_lines(self, elements: int) -> int:
        return rounded_up(elements, CACHE_LINE // self._machine.element_bytes)

    @property
    def _panel_size(self) -> int:
        return len(self._weight_offsets) * self._panel_width

    @property
    def _packed_size(self) -> int:
        return self._panel_size * self._groups * math.ceil(self._group_columns / self._panel_width)

    @property
    def _most_parts(self) -> int:
        return most_parts(self._packed_size) if self._op is Op.CORRELATE else 1

    @property
    def _common_size(self) -> int:
        return self._in_lines(self._packed_size * self._most_parts)

    @property
    def _staged_size(self) -> int:
        """Whole vectors are read from the staged block, also at its end."""
        size = self._block_frames * self._source_strides[-1] + self._machine.lanes
        return self._in_lines(size) if self._is_staged else 0

    @property
    def _share_size(self) -> int:
        """A share has room for the staged block, and then for a panel of its maps or for results that wait."""
        width = self._panel_width if self._op is Op.CORRELATE else 0 if self._ending else self._target_pitch
        return self._staged_size + self._in_lines(self._block_pixels * width)

    def encode(self, tape: Tape, scratch_for: Callable[[int], int]) -> tuple[str, list[Tensor], int]:
        item, element_bytes = self._item, self._machine.element_bytes
        others, epilogue, prepared = item.outputs, 0, 0
        if isinstance(item, Product):
            others, epilogue = tape.epilogue(item)
            taps = self._weight_offsets[:: self._group_channels].tolist()
            layout = f"{item.op} {item.factors[1].shape} {item.settings['groups']} {taps}"
            prepared = tape.prepared(item, [item.factors[1]], layout, self._packed_size * element_bytes)
        settings = tape.structure(
            PLAN,
            **self._fields(tape.words),
            scratch=scratch_for((self._common_size + tape.threads * self._share_size) * element_bytes),
            prepared=prepared,
            ending=tape.words(self._ending or Ending()),
            epilogue=epilogue,
        )
        return f"kernel_{item.op}", item.inputs[:2] + others, settings

    def _fields(self, store: Callable[[Iterable[int]], int]) -> dict[str, int]:
        """`store` keeps a table and gives its address."""
        extents, rows, passes = dict[str, int](), np.argsort(self._weight_offsets), list[int]()
        for each in self._passes:
            tables = {"sources": store(each.sources), "targets": store(each.targets), "terms": store(each.terms)}
            counts = {"pixel_count": len(each.sources), "term_count": len(each.terms)}
            passes += PASS.words(each._asdict() | tables | counts)
        for k, (size, cells) in enumerate(zip(self._sizes, self._cells, strict=True)):
            extents |= {
                f"extents[{k}].size": size,
                f"extents[{k}].first": cells.start,
                f"extents[{k}].staged": len(cells),
            }
        return extents | {
            "channels": self._channels,
            "pitch": self._pitch,
            "staged_size": self._staged_size,
            "band_step": self._band_step,
            "bands": self._bands,
            "band_pixels": math.prod(self._band),
            "image_pixels": self._image_pixels,
            "block_frames": self._block_frames,
            "groups": self._groups,
            "group_channels": self._group_channels,
            "group_columns": self._group_columns,
            "panel_width": self._panel_width,
            "panel_size": self._panel_size,
            "is_depthwise": self._is_depthwise,
            "term_count": len(rows),
            "terms": store(np.column_stack([self._weight_offsets[rows], rows]).ravel()),
            "column_weights": self._column_weights,
            "group_weights": self._group_weights,
            "pass_count": len(self._passes),
            "passes": store(passes),
            "target_pitch": self._target_pitch,
            "most_parts": self._most_parts,
            "panel_rows": store(np.arange(len(rows) if self._op is Op.CORRELATE else 0) * self._panel_width),
            "common_size": self._common_size,
            "share_size": self._share_size,
        }
