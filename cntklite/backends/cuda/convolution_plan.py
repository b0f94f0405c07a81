"""Describes a convolution as matrix products of weights and patches, and chooses how to cut those into tiles."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from cntklite.backends.cuda.codegen import MOST_SHARED_TILES
from cntklite.backends.cuda.compiler import THREADS
from cntklite.core.types import DType, precision_name
from cntklite.matrix.image_ops import SlidingWindow, Windows

QUAD = 4  # the numbers in a vector load
_MOST_ROUNDS = 3  # of jobs on each multiprocessor, where tiles are cut into parts
_NARROW_BYTES = 2**32


class Axis(NamedTuple):
    """How the result's pixels and the taps lead to the image's pixels, along one dimension.

    Tap t of result r is on pixel `(r * place_step + shift + t * dilation) / spacing`, if that is a whole number. Only
    a gradient has a spacing, which is the stride. Results that are `spacing` apart form a phase, and are its places.
    They all use the same taps, so each phase is a product of its own, which leaves the other taps out.
    """

    pixels: int
    pixel_step: int  # in elements of the image
    results: int
    phases: int
    places: int  # in the phase that has the most
    place_step: int
    kernel: int
    tap_skip: int  # between the taps of a phase
    tap_step: int  # the pixels between them
    spacing: int
    shift: int
    dilation: int

    @staticmethod
    def of(window: SlidingWindow, pixel_step: int, *, is_back: bool) -> "Axis":
        size, kernel, stride, dilation, front, count = window
        if not is_back:
            return Axis(size, pixel_step, count, 1, count, stride, kernel, 1, dilation, 1, -front, dilation)
        common, places = math.gcd(stride, dilation), math.ceil(size / stride)
        taps = (kernel, stride // common, -dilation // common)
        return Axis(count, pixel_step, size, min(stride, size), places, 1, *taps, stride, front, -dilation)

    @property
    def reach(self) -> int:
        """A bound on every coordinate that a kernel works out."""
        farthest_result = self.places * self.place_step * self.spacing
        return self.pixels + farthest_result + abs(self.shift) + self.kernel * abs(self.dilation)


class Geometry(NamedTuple):
    """The sizes in patches.cuh's Convolution."""

    groups: int
    depth: int  # a group's channels in the image
    rows: int  # and in the result
    frame_step: int  # the elements in a frame of the image
    axes: tuple[Axis, ...]

    @staticmethod
    def of(windows: Windows, groups: int, channels: int, maps: int, *, is_back: bool) -> "Geometry":
        """Takes the channels and the maps of one group."""
        depth, rows = (maps, channels) if is_back else (channels, maps)
        if windows[0] == SlidingWindow.each_of(1):  # as in all but 3-D images
            windows = windows[1:]
        axes, step = [], groups * depth
        for window in windows:
            axes.append(Axis.of(window, step, is_back=is_back))
            step *= axes[-1].pixels
        return Geometry(groups, depth, rows, step, tuple(axes))

    @property
    def words(self) -> list[int]:
        return [*self[:-1], *(word for axis in self.axes for word in axis)]

    @property
    def phases(self) -> int:
        return math.prod(axis.phases for axis in self.axes)

    @property
    def places(self) -> int:
        """The places of one phase in one frame."""
        return math.prod(axis.places for axis in self.axes)

    @property
    def entries(self) -> int:
        """The entries of a whole patch."""
        return self.depth * math.prod(axis.kernel for axis in self.axes)

    def is_narrow(self, frames: int, dtype: DType) -> bool:
        """Whether 32 bits hold every offset in bytes, and every coordinate with two bits to spare."""
        image = frames * self.frame_step + sum(axis.reach * axis.pixel_step for axis in self.axes)
        others = self.groups * self.rows * max(self.entries, frames * self.phases * self.places)
        return max(image, others) * dtype.itemsize < _NARROW_BYTES


class Tiling(NamedTuple):
    """The sizes that panels.cuh explains."""

    rows: int
    columns: int
    depth: int
    sums: int

    def tiles(self, rows: int, columns: int) -> int:
        return math.ceil(rows / self.rows) * math.ceil(columns / self.columns)

    def instructions(self, terms: int, loads: float) -> float:
        """Estimates a thread's instructions for one tile. `loads` are those that fill a panel."""
        area = self.rows * self.columns / THREADS
        panel = self.depth * area * (1 + 2 / (QUAD * self.sums)) + _LOAD_COST * loads + _PANEL_COST
        return math.ceil(terms / self.depth) * panel + _RESULT_COST * area + _TILE_COST


# In instructions, about as NVRTC compiles them.
_LOAD_COST, _PANEL_COST, _RESULT_COST, _TILE_COST = 12, 50, 16, 600

_SMALL_TILINGS = [Tiling(16, 64, 32, 4), Tiling(64, 64, 16, 4)]
CONVOLUTION_TILINGS = [Tiling(16, 1024, 8, 8), Tiling(32, 256, 16, 8), Tiling(64, 64, 32, 8), Tiling(128, 128, 16, 8)]
CORRELATION_TILINGS = [Tiling(16, 32, 128, 8), Tiling(32, 32, 128, 8), Tiling(64, 64, 32, 8), Tiling(128, 128, 16, 8)]


class Problem(NamedTuple):
    """What one launch has to work out, and where."""

    geometry: Geometry
    frames: int
    dtype: DType
    is_aligned: bool  # whether both factors start where a vector load may
    multiprocessors: int

    @property
    def channel_run(self) -> int:
        """The neighbouring channels of the image that one load takes."""
        return QUAD if self.is_aligned and self.geometry.depth % QUAD == 0 else 1

    @property
    def map_run(self) -> int:
        """The same for the result's gradient."""
        return QUAD if self.is_aligned and self.geometry.rows % QUAD == 0 else 1

    def tilings(self, large: list[Tiling]) -> list[Tiling]:
        """Doubles have only the small tiles, since they take twice the registers and shared memory."""
        return _SMALL_TILINGS + large if precision_name(self.dtype) == "float" else _SMALL_TILINGS


class Plan(NamedTuple):
    """How a launch shares out its work. Each of its `jobs` is a tile, or one of a tile's `parts`."""

    instructions: float  # an estimate for a thread on the busiest multiprocessor, so the least plan is the quickest
    tiling: Tiling
    jobs: int
    parts: int = 1


def convolution_plans(problem: Problem) -> Iterator[Plan]:
    """Yields the ways to work out a convolution, or its input's gradient."""
    geometry = problem.geometry
    terms = math.ceil(geometry.entries / geometry.phases)
    for tiling in problem.tilings(CONVOLUTION_TILINGS):
        jobs = geometry.groups * geometry.phases * tiling.tiles(geometry.rows, problem.frames * geometry.places)
        loads = (tiling.rows + tiling.columns) * tiling.depth / (problem.channel_run * THREADS)
        yield Plan(math.ceil(jobs / problem.multiprocessors) * tiling.instructions(terms, loads), tiling, jobs)


def correlation_plans(problem: Problem) -> Iterator[Plan]:
    """Yields the ways to work out the gradient of the weights."""
    geometry, multiprocessors = problem.geometry, problem.multiprocessors
    for tiling, rounds in itertools.product(problem.tilings(CORRELATION_TILINGS), range(1, _MOST_ROUNDS + 1)):
        tiles = geometry.groups * tiling.tiles(geometry.rows, geometry.entries)
        parts = max(1, rounds * multiprocessors // tiles) if tiles <= MOST_SHARED_TILES else 1
        loads = (tiling.rows / problem.map_run + tiling.columns / problem.channel_run) * tiling.depth / THREADS
        each = tiling.instructions(math.ceil(problem.frames * geometry.places / parts), loads)
        adding = _LOAD_COST * (parts - 1) * tiling.rows * tiling.columns / (QUAD * THREADS)
        yield Plan(math.ceil(tiles * parts / multiprocessors) * each + adding, tiling, tiles * parts, parts)
