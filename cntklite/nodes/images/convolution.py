"""Convolution."""

import math
from collections.abc import Sequence

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.shape import TensorShape, describe, is_known
from cntklite.matrix.image_ops import IMAGE_RANK
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.images.filters import Filter
from cntklite.nodes.images.windows import (
    IMAGE_LAYOUT,
    SAMPLE_COUNT,
    Geometry,
    WindowNode,
    place_windows,
    width_height_channels,
)
from cntklite.nodes.node import register
from cntklite.nodes.settings import BOOLEAN, BOOLEANS, SHAPE, Setting, integer

_MAX_UNFOLDING = 1024


@register
class Convolution(WindowNode):
    """Slides `mapCount` kernels over the input, or with `transpose` does the reverse.

    Dimensions beyond those of `kernelShape` are summed over. `convolution2D` is the old form, for 2-D images.
    See [Images](../guides/images.md).
    """

    input_names = ("weightNode", "inputValueNode")

    map_count = Setting("mapCount", SHAPE, (0,))
    sharing = Setting("dimSharing", BOOLEANS, (True,))
    dilation = Setting("dimDilation", SHAPE, (1,))
    groups = Setting("groups", integer("i", 1), 1)
    transpose = Setting("transpose", BOOLEAN, False)
    output_shape = Setting("dimOutputShape", SHAPE, (0,))
    is_2d = Setting("convolution2D", BOOLEAN, False)
    max_temp_samples = Setting("maxTempMemSizeInSamples", SAMPLE_COUNT, 0)

    def Validate(self, final: bool) -> None:
        weights, x = self.inputs
        self.axis = self.axis_of_inputs()
        if not is_known(x.shape):
            return
        if weights.axis:
            raise self.error(f"its weights '{weights.name}' are minibatch data; expected the same for all samples.")
        self.geometry = geometry = self._geometry_for(x.shape)
        self.shape = geometry.input_shape if self.transpose else geometry.output_shape
        if self.image_layout == "HWC":
            self.shape = (self.shape[0], self.shape[2], self.shape[1])
        if any(self.output_shape) and self.output_shape != self.shape:
            raise self.error(f"outputShape is {describe(self.output_shape)}; expected {describe(self.shape)}.")

        kernel, count = geometry.kernel_shape, geometry.kernel_count
        is_matrix = self.is_2d or len(weights.shape) == 2
        expected = (count, math.prod(kernel)) if is_matrix else (*kernel, count)
        is_listed = not is_matrix and math.prod(self.map_count) == count and len(weights.shape) != len(expected)
        weights.infer_shape(kernel + self.map_count if is_listed else expected)
        if final and (math.prod(weights.shape) != math.prod(expected) or (self.is_2d and weights.shape[0] != count)):
            raise self.error(
                f"found {self.describe_all(self.inputs)}; expected the weights to be {describe(expected)}, "
                f"for {count} kernels of {describe(kernel)}."
            )
        if final and self._filter.longest_unfolding > _MAX_UNFOLDING:
            raise self.error(
                f"its kernel is {describe(kernel)}; without sharing, or in more than {IMAGE_RANK} dimensions, "
                f"the limit is {_MAX_UNFOLDING} along each."
            )

    def _geometry_for(self, shape: TensorShape) -> Geometry:
        given_kernel, given_stride = self.kernel_shape, self.stride_shape
        if self.is_2d:
            shape = width_height_channels(self, shape, self.image_layout)
            given_kernel, given_stride = (given_kernel * 2)[:2], (given_stride * 2)[:2]
        rank, kernel_rank = len(shape), len(given_kernel)
        kernel = self.for_each_dimension("kernelShape", given_kernel, shape, kernel_rank)
        stride = self.for_each_dimension("strideShape", given_stride, shape, kernel_rank)
        sharing = self.for_each_dimension("dimSharing", self.sharing, (True,) * rank, kernel_rank)
        dilation = self.for_each_dimension("dimDilation", self.dilation, (1,) * rank, kernel_rank)
        padding, maps = self.padding(rank, kernel_rank), self._maps(shape, kernel)
        if self.transpose:
            larger = self.output_shape if any(self.output_shape) else ()
            columns = zip(shape, maps, kernel, stride, dilation, padding, strict=True)
            larger = larger or tuple(
                (size // each - 1) * step + 1 + (0 if automatic else (taps - 1) * gap - front - back)
                for size, each, taps, step, gap, (automatic, front, back) in columns
            )
            if len(larger) != rank or min(larger) < 1:
                raise self.error(f"its result would be {describe(larger)}; expected {rank} dimensions from 1.")
        else:
            larger = shape
        if self.groups > 1 and kernel[-1] * self.groups == larger[-1]:
            kernel, stride = (*kernel[:-1], larger[-1]), (*stride[:-1], larger[-1])
        windows = place_windows(self, larger, kernel, stride, dilation, padding, maps=math.prod(maps))
        geometry = Geometry(windows, maps, sharing, self.groups)
        if self.transpose and geometry.output_shape != shape:
            raise self.error(
                f"its input is {describe(shape)}, but a convolution of {describe(larger)} with these settings "
                f"gives {describe(geometry.output_shape)}."
            )
        channels = geometry.windows[-1]
        divides = channels.tiles and channels.count == 1 and channels.size % self.groups == maps[-1] % self.groups == 0
        if self.groups > 1 and not divides:
            raise self.error(
                f"groups is {self.groups}; expected it to divide the {channels.size} channels and the {maps[-1]} maps, "
                "with a kernel over all channels of a group."
            )
        return self._in_legacy_order(geometry) if self.image_layout == "HWC" else geometry

    def _maps(self, shape: TensorShape, kernel: TensorShape) -> TensorShape:
        """Returns the maps along each dimension.

        A single mapCount is for the last, and if it is 0 the input or the weights tell.
        """
        maps, weights = self.map_count, self.inputs[0].shape
        if maps and not maps[-1]:
            rows = weights[0] if self.is_2d or len(weights) == 2 else weights[-1] if len(weights) > len(kernel) else 0
            maps = (
                *maps[:-1],
                shape[-1] if self.transpose else rows or math.prod(weights) // max(1, math.prod(kernel)),
            )
        if len(maps) not in (1, len(shape)) or not is_known(maps):
            raise self.error(f"mapCount is {describe(self.map_count)}; expected 1 or {len(shape)} numbers from 1.")
        return (1,) * (len(shape) - len(maps)) + maps

    def _in_legacy_order(self, geometry: Geometry) -> Geometry:
        """Returns the geometry for HWC, where the height varies faster than the width, and the first padded window is
        centred on the first cell.
        """
        *plane, channels = geometry.windows
        is_plain = channels.tiles and channels.count == self.groups == math.prod(geometry.maps[:-1]) == 1
        if len(plane) != 2 or not is_plain or not all(geometry.sharing) or self.transpose:
            raise self.error("imageLayout is HWC, which is only for plain 2-D convolutions; expected CHW or cudnn.")
        pads = self.auto_padding[0]
        width, height = (each._replace(front=each.kernel // 2 * each.dilation) if pads else each for each in plane)
        return Geometry((channels, height, width), geometry.maps[::-1], geometry.sharing)

    @property
    def _filter(self) -> Filter:
        return Filter(self.geometry, is_legacy=self.image_layout == "HWC")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        weights, x = inputs
        return (self._filter.backward if self.transpose else self._filter.forward)(x, weights).reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        weights, x = inputs
        if index == 0:
            share = self._filter.weights_gradient(*((gradient, x) if self.transpose else (x, gradient)))
        else:
            share = (self._filter.forward if self.transpose else self._filter.backward)(gradient, weights)
        return share.reshape(inputs[index].shape)

    def Save(self, writer: BinaryWriter) -> None:
        """CNTK's format has no groups. They go into a field that only pooling uses, and the kernel is saved with all
        channels, so that CNTK refuses the weights rather than misread them.
        """
        own: dict[str, object] = {"kind": self.groups - 1}
        if not is_known(self.map_count):
            own["mapCount"] = (math.prod(self.geometry.maps),) if len(self.map_count) == 1 else self.geometry.maps
        if self.groups > 1 and len(self.kernel_shape) == len(self.geometry.windows):
            own["kernelShape"] = tuple(window.kernel for window in self.geometry.windows)
            own["strideShape"] = (
                *(window.stride for window in self.geometry.windows[:-1]),
                self.geometry.windows[-1].size,
            )
        if self.is_2d:  # CNTK reads two sizes of each
            own |= {"kernelShape": (*(self.kernel_shape * 2)[:2], 1), "strideShape": (*(self.stride_shape * 2)[:2], 1)}
        self.save_windows(writer, **own)
        writer.number("?", self.is_2d)
        writer.shape(self.dilation)

    def Load(self, reader: BinaryReader, version: int) -> None:
        if version < 5:
            sizes = [reader.number("Q") for _ in range(4)]
            self.configure(kernelShape=sizes[:2], strideShape=sizes[2:], mapCount=reader.number("I"))
            self.configure(imageLayout=IMAGE_LAYOUT.read(reader), dimPadding=reader.number("?"), convolution2D=True)
            self.configure(maxTempMemSizeInSamples=reader.number("Q"))
            return
        self.configure(groups=self.load_windows(reader, version) + 1, convolution2D=reader.number("?"))
        if version >= 18:
            self.configure(dimDilation=reader.shape())
