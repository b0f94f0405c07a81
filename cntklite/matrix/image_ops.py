"""The ops that slide windows over images.

Here an image is [channels x width x height x depth], so a pixel's channels are adjacent. Nodes hand on transposed
views of the results, and elementwise work keeps that order, so it survives from one layer to the next.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cntklite.matrix import ops
from cntklite.matrix.instructions import Op, Product
from cntklite.matrix.program import Result
from cntklite.matrix.tensor import Tensor, Unpooled

IMAGE_RANK = 3
POSITION = np.dtype(np.int32)  # the number of a pixel within its image, or -1 for none
MAX_PIXELS = 2**31 - 1


class SlidingWindow(NamedTuple):
    """Along one dimension of `size` cells, tap t of window w is on the cell `w * stride + t * dilation - front`.

    There are `count` windows of `kernel` taps. Whatever falls outside the cells is padding.
    """

    size: int
    kernel: int
    stride: int
    dilation: int
    front: int
    count: int  # type: ignore[assignment]

    @staticmethod
    def each_of(size: int) -> "SlidingWindow":
        return SlidingWindow(size, 1, 1, 1, 0, size)

    @property
    def reach(self) -> int:
        """The cells from the first window's first tap to the last one's last."""
        return (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def back(self) -> int:
        """The padding behind the cells. Like `front`, it is negative where cells are skipped."""
        return self.reach - self.front - self.size

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == 1 and self.front == self.back == 0 and self.count == self.size

    @property
    def tiles(self) -> bool:
        """Whether the windows are just the cells, cut into equal runs."""
        return self.front == self.back == 0 and self.count * self.kernel == self.size and self.dilation == 1


Windows = tuple[SlidingWindow, ...]


def _all_dimensions(windows: Windows) -> Windows:
    """Fills the windows up to three dimensions. The added ones come first, since work is shared out along the last."""
    return (SlidingWindow.each_of(1),) * (IMAGE_RANK - len(windows)) + windows


def _cells(channels: int, windows: Windows, like: Tensor) -> Result:
    return Result((channels, *(window.size for window in windows)), like.axis)


def _pooled(channels: int, windows: Windows, like: Tensor) -> Result:
    return Result((channels, *(window.count for window in windows)), like.axis)


def _emit(op: Op, inputs: Sequence[Tensor], results: Sequence[Result], **settings: Any) -> list[Tensor]:
    outputs = inputs[0].program.emit(op, [x.whole() for x in inputs], results, **settings)
    outputs[0].buffer.propagates_layout = True
    return outputs


def _convolve(op: Op, x: Tensor, weights: Tensor, result: Result, windows: Windows, groups: int) -> Tensor:
    program = x.program

    def record() -> list[Tensor]:
        factors, product = (x.whole(), weights.whole()), program.temporary(*result)
        product.buffer.propagates_layout = True
        settings = {"windows": _all_dimensions(windows), "groups": groups}
        program.instructions.append(Product(op, factors, product, settings, program.origin))
        return [product]

    return program.once((op, x, weights, windows, groups), record)[0]


def convolve(x: Tensor, weights: Tensor, windows: Windows, groups: int = 1) -> Tensor:
    """Convolves an image with weights of [taps x a group's channels x maps].

    A group is a run of the channels and one of the maps.
    """
    return _convolve(Op.CONVOLVE, x, weights, _pooled(weights.shape[2], windows, x), windows, groups)


def convolve_back(maps: Tensor, weights: Tensor, windows: Windows, groups: int = 1) -> Tensor:
    """The transpose of `convolve`, which is also its input's gradient."""
    return _convolve(Op.CONVOLVE_BACK, maps, weights, _cells(weights.shape[1] * groups, windows, maps), windows, groups)


def correlate(x: Tensor, maps: Tensor, windows: Windows, groups: int = 1) -> Tensor:
    """The gradient of the weights of `convolve`, summed over the frames."""
    result = Result((math.prod(window.kernel for window in windows), x.shape[0] // groups, maps.shape[0]), None)
    inputs = [x.whole(), maps.whole()]
    return x.program.emit(Op.CORRELATE, inputs, [result], windows=_all_dimensions(windows), groups=groups)[0]


def max_pool(x: Tensor, windows: Windows) -> list[Tensor]:
    """Returns each window's first maximum, and its position. Padding never wins, and no cells at all give 0.

    A NaN in a window makes its maximum NaN, but the position is still that of its largest number.
    """
    result = _pooled(x.shape[0], windows, x)
    return _emit(Op.MAX_POOL, [x], [result, result._replace(dtype=POSITION)], windows=_all_dimensions(windows))


def max_unpool(values: Tensor, positions: Tensor, windows: Windows, *, adds: bool) -> Tensor:
    """Zeros, with each value at its position. Those that meet are added, or else the last one stays."""
    result = _cells(values.shape[0], windows, values)
    return _emit(Op.MAX_UNPOOL, [values, positions], [result], windows=_all_dimensions(windows), adds=adds)[0]


def max_pool_gradient(gradient: Tensor, x: Tensor, windows: Windows) -> Tensor:
    result = max_unpool(gradient, max_pool(x, windows)[1], windows, adds=True)
    if all(max(window.front, window.back) < window.kernel for window in windows):  # else some values land nowhere
        result.buffer.unpooled = Unpooled(gradient, x, windows)
    return result


def where_positive(gradient: Tensor, y: Tensor) -> Tensor:
    """The gradient where a ReLU's result `y` is not 0. If it comes from max pooling `y`, only the maxima matter."""
    unpooled = gradient.buffer.unpooled
    if not unpooled or not unpooled.cells.is_whole or y != replace(gradient, buffer=unpooled.cells.buffer):
        return ops.select(y, gradient, 0)
    values, cells, windows = unpooled
    masked = max_pool_gradient(ops.select(max_pool(cells, windows)[0], values, 0), cells, windows)
    return replace(gradient, buffer=masked.buffer)


def pick(x: Tensor, positions: Tensor) -> Tensor:
    return _emit(Op.PICK, [x, positions], [Result(positions.shape, x.axis)])[0]


def mean_pool(x: Tensor, windows: Windows, *, counts_padding: bool) -> Tensor:
    result = _pooled(x.shape[0], windows, x)
    return _emit(Op.MEAN_POOL, [x], [result], windows=_all_dimensions(windows), counts_padding=counts_padding)[0]


def mean_unpool(x: Tensor, windows: Windows, *, counts_padding: bool) -> Tensor:
    """The transpose of `mean_pool`."""
    result = _cells(x.shape[0], windows, x)
    return _emit(Op.MEAN_UNPOOL, [x], [result], windows=_all_dimensions(windows), counts_padding=counts_padding)[0]


def region_pool(x: Tensor, regions: Tensor, grid: tuple[int, int], scale: float) -> list[Tensor]:
    """Like `max_pool`, over a grid on each region of a 2-D image. Regions are [4 x count]: two corners, unscaled."""
    result = Result((x.shape[0], *grid, regions.shape[1]), x.axis)
    factor = x.program.once((Op.REGION_POOL, scale), lambda: [x.program.state(np.array([scale], np.float64))])
    return _emit(Op.REGION_POOL, [x, regions, *factor], [result, result._replace(dtype=POSITION)])


def region_unpool(values: Tensor, positions: Tensor, size: tuple[int, ...]) -> Tensor:
    """Zeros, with each value added at its position."""
    return _emit(Op.REGION_UNPOOL, [values, positions], [Result((values.shape[0], *size), values.axis)])[0]


def top_k(x: Tensor, count: int) -> list[Tensor]:
    """Returns the largest elements along the first dimension, largest first.

    NaNs come first, and of equals the earlier one. The results are their values, their indices along that dimension,
    and their positions in the sample, for `region_unpool`.
    """
    result = Result((count, *x.shape[1:]), x.axis)
    return x.program.emit(Op.TOP_K, [x.whole()], [result, result, result._replace(dtype=POSITION)])


def moments(x: Tensor) -> list[Tensor]:
    """For each channel, over all pixels and frames: the mean, and the sum of squares around it."""
    return x.program.emit(Op.MOMENTS, [x.whole()], [Result(x.shape[:1], None)] * 2)


def centred_sums(weights: Tensor, x: Tensor, centres: Tensor) -> list[Tensor]:
    """For each channel, over all pixels and frames: the sums of `weights` and of `weights * (x - centres)`."""
    inputs = [weights.whole(), x.whole(), centres.whole()]
    return x.program.emit(Op.CENTRED_SUMS, inputs, [Result(x.shape[:1], None)] * 2)
