"""The image ops. Arrays are indexed by frame, depth, height, width and channel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from cntklite.core.types import Array
from cntklite.matrix.image_ops import SlidingWindow, Windows
from cntklite.matrix.instructions import Op

if TYPE_CHECKING:
    from cntklite.backends.reference.kernels import Call

Index = tuple[slice, ...]
_FARTHEST_CORNER = 2**30


def _meeting(window: SlidingWindow, tap: int) -> tuple[slice, slice]:
    """The cells that a tap falls on, and the windows in which it does."""
    start = tap * window.dilation - window.front
    first = max(0, -(start // window.stride))
    count = max(0, min(window.count, (window.size - 1 - start) // window.stride + 1) - first)
    cell = start + first * window.stride
    return slice(cell, cell + count * window.stride, window.stride), slice(first, first + count)


def _taps(call: Call) -> Iterator[tuple[Index, Index]]:
    """For each tap in turn, the cells that it falls on and the windows in which it does."""
    windows: Windows = call.instruction.settings["windows"]
    for meetings in product(*([_meeting(window, tap) for tap in range(window.kernel)] for window in windows[::-1])):
        yield (slice(None), *(cells for cells, _ in meetings)), (slice(None), *(places for _, places in meetings))


def _shaped(call: Call, rows: Array, field: str, *groups: int) -> Array:
    sizes = [getattr(window, field) for window in call.instruction.settings["windows"]]
    return rows.reshape(len(rows), *sizes[::-1], *groups, rows.shape[1] // math.prod([*sizes, *groups]))


def _kernels(call: Call, weights: Array) -> Array:
    """Returns the weights, indexed by tap, group, map and channel."""
    taps, channels, maps = call.instruction.inputs[1].shape
    return np.moveaxis(
        weights[: taps * channels * maps].reshape(call.instruction.settings["groups"], -1, channels, taps), 3, 0
    )


def _times(pixels: Array, matrices: Array) -> Array:
    """Each group of each pixel times its group's matrix."""
    rows = pixels.reshape(-1, *pixels.shape[-2:]).swapaxes(0, 1)
    result: Array = (rows @ np.ascontiguousarray(matrices)).swapaxes(0, 1)
    return result.reshape(*pixels.shape[:-1], matrices.shape[-1])


def _convolve(call: Call) -> None:
    groups = call.instruction.settings["groups"]
    x, result = _shaped(call, call.input(0), "size", groups), _shaped(call, call.output(), "count", groups)
    result[...] = 0
    for (cells, places), kernel in zip(_taps(call), _kernels(call, call.inputs[1]), strict=True):
        result[places] += _times(x[cells], kernel.swapaxes(1, 2))


def _convolve_back(call: Call) -> None:
    groups = call.instruction.settings["groups"]
    maps, result = _shaped(call, call.input(0), "count", groups), _shaped(call, call.output(), "size", groups)
    result[...] = 0
    for (cells, places), kernel in zip(_taps(call), _kernels(call, call.inputs[1]), strict=True):
        result[cells] += _times(maps[places], kernel)


def _correlate(call: Call) -> None:
    groups = call.instruction.settings["groups"]
    x, maps = _shaped(call, call.input(0), "size", groups), _shaped(call, call.input(1), "count", groups)
    sums = []
    for cells, places in _taps(call):
        left, right = (part.reshape(-1, *part.shape[-2:]).swapaxes(0, 1) for part in (maps[places], x[cells]))
        sums.append(left.swapaxes(1, 2) @ right)
    call.write(np.stack(sums, axis=-1))


def _max_pool(call: Call) -> None:
    x = _shaped(call, call.input(0), "size")
    best, positions = (_shaped(call, call.output(index), "count") for index in range(2))
    numbers = np.arange(math.prod(x.shape[1:4])).reshape(1, *x.shape[1:4], 1)
    best[...], positions[...], has_nan = -np.inf, -1, np.zeros(best.shape, bool)
    for cells, places in _taps(call):
        wins = x[cells] > best[places]
        has_nan[places] |= np.isnan(x[cells])
        positions[places] = np.where(wins | (positions[places] < 0), numbers[cells], positions[places])
        best[places] = np.where(wins, x[cells], best[places])
    best[positions < 0], best[has_nan] = 0, np.nan


def _pixels(call: Call, rows: Array) -> Array:
    channels = call.instruction.inputs[0].shape[0]
    return rows.reshape(len(rows), rows.shape[1] // channels, channels)


def _put_at_positions(call: Call) -> None:
    values, positions, result = (_pixels(call, rows) for rows in (call.input(0), call.input(1), call.output()))
    frame, _, channel = found = np.nonzero(positions >= 0)
    result[...] = 0
    if call.instruction.settings.get("adds", True):
        np.add.at(result, (frame, positions[found], channel), values[found])
    else:
        result[frame, positions[found], channel] = values[found]


def _pick(call: Call) -> None:
    x, positions = _pixels(call, call.input(0)), _pixels(call, call.input(1))
    call.write(np.where(positions >= 0, np.take_along_axis(x, positions, 1), 0))


def _divisors(call: Call) -> Array:
    counts = np.zeros((1, *(window.count for window in call.instruction.settings["windows"][::-1]), 1))
    for _, places in _taps(call):
        counts[... if call.instruction.settings["counts_padding"] else places] += 1
    return np.maximum(counts, 1)


def _mean_pool(call: Call) -> None:
    x = _shaped(call, call.input(0), "size")
    sums = np.zeros(_shaped(call, call.output(), "count").shape)
    for cells, places in _taps(call):
        sums[places] += x[cells]
    call.write(sums / _divisors(call))


def _mean_unpool(call: Call) -> None:
    shares, result = _shaped(call, call.input(0), "count") / _divisors(call), _shaped(call, call.output(), "size")
    result[...] = 0
    for cells, places in _taps(call):
        result[cells] += shares[places]


def _bins(corners: Array, scale: float, count: int, size: int) -> list[range]:
    """The cells of each of a region's bins along one dimension, rounded as CNTK rounds them."""
    scaled = np.clip(np.nan_to_num(corners.astype(np.float64) * scale), -_FARTHEST_CORNER, _FARTHEST_CORNER)
    first, last = (int(math.copysign(math.floor(abs(corner) + 0.5), corner)) for corner in scaled)
    real = corners.dtype.type
    edges = np.arange(count + 1, dtype=real) * (real(max(last - first + 1, 1)) / real(count))
    return [
        range(max(first + math.floor(edges[k]), 0), min(first + math.ceil(edges[k + 1]), size)) for k in range(count)
    ]


def _region_pool(call: Call) -> None:
    (channels, width, height), (_, columns, rows, regions) = (
        call.instruction.inputs[0].shape,
        call.instruction.outputs[0].shape,
    )
    best, positions = (call.output(index).reshape(-1, regions, rows, columns, channels) for index in range(2))
    best[...], positions[...] = 0, -1
    for frame, region in np.ndindex(len(best), regions):
        image, corners = call.input(0)[frame].reshape(-1, channels), call.input(1)[frame].reshape(-1, 4)[region]
        across, down = (
            _bins(corners[::2], call.inputs[2][0], columns, width),
            _bins(corners[1::2], call.inputs[2][0], rows, height),
        )
        for (row, ys), (column, xs) in product(enumerate(down), enumerate(across)):
            if xs and ys:
                cells = np.add.outer(np.multiply(ys, width), xs).ravel()
                numbers = np.where(np.isnan(image[cells]), -np.inf, image[cells])
                best[frame, region, row, column] = image[cells].max(axis=0)
                positions[frame, region, row, column] = cells[numbers.argmax(axis=0)]


def _channel_rows(call: Call, index: int) -> Array:
    return call.input(index).reshape(-1, call.instruction.outputs[0].size).astype(np.float64)


def _moments(call: Call) -> None:
    x = _channel_rows(call, 0)
    mean = x.sum(axis=0) / max(1, len(x))
    call.write(mean, 0)
    call.write(((x - mean) ** 2).sum(axis=0), 1)


def _centred_sums(call: Call) -> None:
    weights, x, centres = (_channel_rows(call, index) for index in range(3))
    call.write(weights.sum(axis=0), 0)
    call.write((weights * (x - centres)).sum(axis=0), 1)


KERNELS: dict[Op, Callable[[Call], None]] = {
    Op.CONVOLVE: _convolve,
    Op.CONVOLVE_BACK: _convolve_back,
    Op.CORRELATE: _correlate,
    Op.MAX_POOL: _max_pool,
    Op.MAX_UNPOOL: _put_at_positions,
    Op.PICK: _pick,
    Op.MOMENTS: _moments,
    Op.CENTRED_SUMS: _centred_sums,
    Op.MEAN_POOL: _mean_pool,
    Op.MEAN_UNPOOL: _mean_unpool,
    Op.REGION_POOL: _region_pool,
    Op.REGION_UNPOOL: _put_at_positions,
}
