"""Pooling, and its reverse."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.errors import UnsupportedError
from cntklite.core.shape import TensorShape, describe, is_known, padded
from cntklite.matrix import image_ops, ops
from cntklite.matrix.image_ops import IMAGE_RANK, MAX_PIXELS
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.images.windows import (
    IMAGE_LAYOUT,
    Geometry,
    Regrouping,
    WindowNode,
    place_windows,
    width_height_channels,
)
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import BOOLEAN, FLOAT64, SHAPE, Setting, choice, integer

_POOLS = ["max", "average"]  # a model file counts them from 1
_POOL = choice(_POOLS)


class _Pool:
    """A geometry as the image ops take it. Dimensions that are not pooled are their channels."""

    def __init__(self, node: ComputationNode, geometry: Geometry) -> None:
        plain = [k for k, window in enumerate(geometry.windows) if window.is_pointwise]
        pooled = [k for k in range(len(geometry.windows)) if k not in plain]
        if len(pooled) > IMAGE_RANK:
            raise node.error(f"it pools along {len(pooled)} dimensions; the limit is {IMAGE_RANK}.", UnsupportedError)
        self.windows = tuple(geometry.windows[k] for k in pooled)

        def as_image(shape: TensorShape) -> Regrouping:
            channels = math.prod(shape[k] for k in plain)
            return Regrouping(shape, shape, (*plain, *pooled), (channels, *(shape[k] for k in pooled)))

        self.cells, self.results = as_image(geometry.input_shape), as_image(geometry.output_shape)

    def positions(self, x: Tensor) -> Tensor:
        return image_ops.max_pool(self.cells.apply(x), self.windows)[1]

    def forward(self, x: Tensor, pool: str, *, counts_padding: bool = False) -> Tensor:
        image = self.cells.apply(x)
        if pool == "max":
            return self.results.undo(image_ops.max_pool(image, self.windows)[0])
        return self.results.undo(image_ops.mean_pool(image, self.windows, counts_padding=counts_padding))

    def backward(self, gradient: Tensor, x: Tensor, pool: str, *, counts_padding: bool = False) -> Tensor:
        gradient = self.results.apply(gradient)
        if pool == "max":
            share = image_ops.max_pool_gradient(gradient, self.cells.apply(x), self.windows)
        else:
            share = image_ops.mean_unpool(gradient, self.windows, counts_padding=counts_padding)
        return self.cells.undo(share).reshape(x.shape)


def _pool_numbered(reader: BinaryReader, number: int) -> str:
    if not 1 <= number <= len(_POOLS):
        raise reader.damaged(f"expected the number of max or average pooling, found {number}")
    return _POOLS[number - 1]


@register
class Pooling(WindowNode):
    """The maximum or the average of each window. Padding counts only in an average with `poolIncludePad`.

    `ceilOut` adds a last window that reaches past the end.
    """

    input_names = ("input",)

    pool = Setting("pool", _POOL, "max")
    ceil_out = Setting("ceilOut", BOOLEAN, False)
    include_pad = Setting("poolIncludePad", BOOLEAN, False)

    def Validate(self, final: bool) -> None:
        self.axis = self.axis_of_inputs()
        if is_known(self.inputs[0].shape):
            self.geometry = self.pooling_geometry(self.inputs[0].shape, ceil=self.ceil_out)
            self.shape = _Pool(self, self.geometry).results.source

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return _Pool(self, self.geometry).forward(inputs[0], self.pool, counts_padding=self.include_pad)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return _Pool(self, self.geometry).backward(gradient, inputs[0], self.pool, counts_padding=self.include_pad)

    def Save(self, writer: BinaryWriter) -> None:
        self.save_windows(writer, kind=_POOLS.index(self.pool) + 1)

    def Load(self, reader: BinaryReader, version: int) -> None:
        self.configure(pool=_pool_numbered(reader, self.load_windows(reader, version)))


@register
class MaxUnpooling(WindowNode):
    """Zeros in the shape of `poolInput`, with each value of `unpoolInput` where its window has its maximum."""

    input_names = ("unpoolInput", "poolInput")

    def Validate(self, final: bool) -> None:
        values, pooled = self.inputs
        self.axis, self.shape = self.axis_of_inputs(), pooled.shape
        if is_known(pooled.shape):
            self.geometry = self.pooling_geometry(pooled.shape)
            expected = _Pool(self, self.geometry).results.source
            values.infer_shape(expected)
            if final and values.shape != expected:
                raise self.error(
                    f"found {self.describe_all(self.inputs)}; expected the first to be {describe(expected)}, "
                    "which is what pooling the second gives."
                )

    def _positions(self, inputs: Sequence[Tensor]) -> Tensor:
        return _Pool(self, self.geometry).positions(inputs[1].expand(self.shape, self.axis))

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        pool, values = _Pool(self, self.geometry), inputs[0].expand(inputs[0].shape, self.axis)
        cells = image_ops.max_unpool(pool.results.apply(values), self._positions(inputs), pool.windows, adds=False)
        return pool.cells.undo(cells)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if index:
            return None
        pool, positions, program = _Pool(self, self.geometry), self._positions(inputs), gradient.program
        share = image_ops.pick(pool.cells.apply(gradient), positions)
        if any(window.stride < window.kernel for window in pool.windows):  # a later window may take the same cell
            places = (1, *share.shape[1:])
            numbers = program.state(np.arange(math.prod(places), dtype=program.dtype), places)
            numbers = numbers.expand(share.shape, share.axis)
            winners = image_ops.pick(image_ops.max_unpool(numbers, positions, pool.windows, adds=False), positions)
            share = ops.select(winners - numbers, 0, share)
        return pool.results.undo(share)

    def Save(self, writer: BinaryWriter) -> None:
        self.save_windows(writer, kind=1, transpose=True)

    def Load(self, reader: BinaryReader, version: int) -> None:
        self.load_windows(reader, version)


class PlanePooling(ComputationNode):
    """The old pooling nodes, for 2-D images without padding. `Validate` sets the `geometry`."""

    input_names = ("input",)
    pool: ClassVar[str]

    window_width = Setting("windowWidth", integer("I", 1))
    image_layout = Setting("imageLayout", IMAGE_LAYOUT, "CHW")
    window_height = Setting("windowHeight", integer("Q", 1))
    horizontal_stride = Setting("horizontalSubsample", integer("Q", 1))
    vertical_stride = Setting("verticalSubsample", integer("Q", 1))

    geometry: Geometry

    def Validate(self, final: bool) -> None:
        self.axis = self.axis_of_inputs()
        if not is_known(self.inputs[0].shape):
            return
        shape = width_height_channels(self, self.inputs[0].shape, self.image_layout)
        kernel, stride = (self.window_width, self.window_height, 1), (self.horizontal_stride, self.vertical_stride, 1)
        windows = place_windows(self, shape, kernel, stride, (1, 1, 1), [(False, 0, 0)] * 3)
        width, height, channels = (window.count for window in windows)
        self.geometry = Geometry.of_pooling(windows if self.image_layout == "CHW" else windows[::-1])
        self.shape = (width, height, channels) if self.image_layout == "CHW" else (channels, width, height)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return _Pool(self, self.geometry).forward(inputs[0], self.pool).reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return _Pool(self, self.geometry).backward(gradient, inputs[0], self.pool)


@register
class MaxPooling(PlanePooling):
    """The old form of max pooling: 2-D, and without padding."""

    pool = "max"


@register
class AveragePooling(PlanePooling):
    """The old form of average pooling: 2-D, and without padding."""

    pool = "average"


@register
class ROIPooling(ComputationNode):
    """Cuts each region of an image into a grid of `roiOutputShape`, and takes each cell's maximum.

    `ROIs` is [4 x regions]: left, top, right and bottom, which `featureScale` turns into pixels of the input.
    """

    input_names = ("input", "ROIs")

    grid = Setting("roiOutputShape", SHAPE)
    pool = Setting("pool", _POOL, "max")
    scale = Setting("featureScale", FLOAT64, 1 / 16)

    def Validate(self, final: bool) -> None:
        image, regions = (node.shape for node in self.inputs)
        self.axis, self.shape = self.axis_of_inputs(), (*self.grid, padded(image, 3)[2], padded(regions, 2)[1])
        if not final:
            return
        if self.pool != "max":
            raise self.error(f"pool is {self.pool}; expected max.", UnsupportedError)
        if len(self.grid) != 2 or not is_known(self.grid):
            raise self.error(f"roiOutputShape is {describe(self.grid)}; expected a width and a height.")
        if math.prod(image[3:] + regions[2:]) != 1 or regions[:1] != (4,) or math.prod(image) > MAX_PIXELS:
            raise self.error(
                f"found {self.describe_all(self.inputs)}; expected [width x height x channels] and [4 x regions]."
            )
        if not 0 < self.scale < math.inf:
            raise self.error(f"featureScale is {self.scale:g}; expected a number above 0.")

    def _pooled(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        image, regions = (x.expand(x.shape, self.axis) for x in inputs)
        image = image.reshape(padded(image.shape, 3)[:3]).transpose((2, 0, 1))
        return image_ops.region_pool(
            image, regions.reshape((4, self.shape[3])), (self.grid[0], self.grid[1]), self.scale
        )

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return self._pooled(inputs)[0].transpose((1, 2, 0, 3))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if index:
            return None
        shape = inputs[0].shape
        share = image_ops.region_unpool(gradient.transpose((2, 0, 1, 3)), self._pooled(inputs)[1], padded(shape, 2)[:2])
        return share.transpose((1, 2, 0)).reshape(shape)

    def Save(self, writer: BinaryWriter) -> None:
        writer.shape(self.grid)
        writer.number("i", _POOLS.index(self.pool) + 1)
        writer.number("d", self.scale)

    def Load(self, reader: BinaryReader, version: int) -> None:
        self.configure(roiOutputShape=reader.shape())
        if version >= 26:
            self.configure(pool=_pool_numbered(reader, reader.number("i")), featureScale=reader.number("d"))
