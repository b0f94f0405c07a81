"""Where a node's windows lie on its input: CNTK's settings, and its rule for padding."""

import math
from typing import Any, NamedTuple, TypeVar

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.shape import TensorShape, describe
from cntklite.matrix.image_ops import MAX_PIXELS, SlidingWindow, Windows
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.settings import BOOLEAN, BOOLEANS, SHAPE, Kind, Setting, choice, integer

T = TypeVar("T")

IMAGE_LAYOUT = choice(["HWC", "CHW"], legacy="HWC", cudnn="CHW")
SAMPLE_COUNT = integer("Q", 0, 2**63)
_MAX_GROWTH, _MAX_PADDED = 64, 2**25  # padding takes memory, so it must stay within one of these

# All three nodes save every field, each with its kind and the first format version that has it.
_PAYLOAD: dict[str, tuple[Kind[Any], int]] = {
    **dict.fromkeys(["kernelShape", "mapCount", "strideShape"], (SHAPE, 1)),
    **dict.fromkeys(["dimSharing", "dimPadding"], (BOOLEANS, 1)),
    **dict.fromkeys(["dimPadLower", "dimPadUpper"], (SHAPE, 1)),
    "kind": (integer("i"), 1),
    "imageLayout": (IMAGE_LAYOUT, 1),
    "maxTempMemSizeInSamples": (SAMPLE_COUNT, 1),
    "transpose": (BOOLEAN, 9),
    "dimOutputShape": (SHAPE, 20),
    "ceilOut": (BOOLEAN, 21),
    "poolIncludePad": (BOOLEAN, 23),
}
_UNUSED: dict[str, Any] = {
    "mapCount": (1,),
    "dimSharing": (True,),
    "maxTempMemSizeInSamples": 0,
    "dimOutputShape": (0,),
    **dict.fromkeys(["transpose", "ceilOut", "poolIncludePad"], False),
}


class Geometry(NamedTuple):
    """A Window for each dimension of the larger tensor, channels included, in config order.

    The larger tensor is the input, except for a transposed convolution and for unpooling. With `imageLayout=HWC`
    the dimensions are those of its memory: channels, height and width.
    """

    windows: Windows
    maps: TensorShape  # for each dimension, how many results each window has
    sharing: tuple[bool, ...]  # for each dimension, whether its windows have the same weights
    groups: int = 1  # cuts the last dimension and its maps into runs that do not mix

    @staticmethod
    def of_pooling(windows: Windows) -> "Geometry":
        return Geometry(windows, (1,) * len(windows), (True,) * len(windows))

    @property
    def input_shape(self) -> TensorShape:
        return tuple(window.size for window in self.windows)

    @property
    def output_shape(self) -> TensorShape:
        return tuple(window.count * maps for window, maps in zip(self.windows, self.maps, strict=True))

    @property
    def kernel_shape(self) -> TensorShape:
        *others, last = (window.kernel for window in self.windows)
        return (*others, last // self.groups)

    @property
    def kernel_count(self) -> int:
        unshared = (window.count for window, shares in zip(self.windows, self.sharing, strict=True) if not shares)
        return math.prod(self.maps) * math.prod(unshared)


class Regrouping(NamedTuple):
    """Splits a shape into `parts`, puts them in another order, and merges them again."""

    source: TensorShape
    parts: TensorShape
    order: tuple[int, ...]
    target: TensorShape

    def apply(self, x: Tensor) -> Tensor:
        view = x.viewed_as(self.parts)
        return (x.reshape(self.parts) if view is None else view).transpose(self.order).reshape(self.target)

    def undo(self, x: Tensor) -> Tensor:
        return x.reshape(tuple(self.parts[k] for k in self.order)).transpose_back(self.order).reshape(self.source)


class WindowNode(ComputationNode):
    """What convolution, pooling and unpooling share, their payload included. `Validate` sets the `geometry`."""

    kernel_shape = Setting("kernelShape", SHAPE)
    stride_shape = Setting("strideShape", SHAPE, (1,))
    auto_padding = Setting("dimPadding", BOOLEANS, (True,))
    lower_pad = Setting("dimPadLower", SHAPE, (0,))
    upper_pad = Setting("dimPadUpper", SHAPE, (0,))
    image_layout = Setting("imageLayout", IMAGE_LAYOUT, "CHW")

    geometry: Geometry

    def __init__(self, *arguments: Any, name: str = "", **settings: Any) -> None:
        """Refuses explicit padding that automatic padding would override. A stored model may have both, as in CNTK."""
        super().__init__(*arguments, name=name, **settings)
        gaps = self.setting_values.get("dimDilation", (1,))
        automatic = {
            0,
            *(((taps - 1) * gap + odd) // 2 for taps in self.kernel_shape for gap in gaps for odd in (0, 1)),
        }
        if all(self.auto_padding) and not automatic.issuperset(self.lower_pad + self.upper_pad):
            raise self.error(
                f"its padding of {describe(self.lower_pad)} and {describe(self.upper_pad)} would have no effect, "
                "since automatic padding is on. Set autoPadding=false (dimPadding in Python)."
            )

    def for_each_dimension(self, key: str, given: tuple[T, ...], rest: tuple[T, ...], rank: int = 0) -> tuple[T, ...]:
        """Returns a setting's value for each dimension.

        The last is repeated up to the kernel's rank, and the others are those of `rest`.
        """
        if not 0 < len(given) <= len(rest):
            raise self.error(f"{key} has {len(given)} values; expected 1 to {len(rest)}, the rank of its input.")
        given += given[-1:] * ((rank or len(self.kernel_shape)) - len(given))
        return given + rest[len(given) :]

    def padding(self, rank: int, kernel_rank: int = 0) -> list[tuple[bool, int, int]]:
        """For each dimension: whether it is automatic, and else the cells in front and behind."""
        automatic = self.for_each_dimension("dimPadding", self.auto_padding, (False,) * rank, kernel_rank)
        lower = self.for_each_dimension("dimPadLower", self.lower_pad, (0,) * rank, kernel_rank)
        upper = self.for_each_dimension("dimPadUpper", self.upper_pad, (0,) * rank, kernel_rank)
        return list(zip(automatic, lower, upper, strict=True))

    def pooling_geometry(self, shape: TensorShape, *, ceil: bool = False) -> Geometry:
        if self.image_layout != "CHW":
            raise self.error("imageLayout is HWC; expected CHW or cudnn.")
        ones = (1,) * len(shape)
        kernel = self.for_each_dimension("kernelShape", self.kernel_shape, ones)
        stride = self.for_each_dimension("strideShape", self.stride_shape, ones)
        return Geometry.of_pooling(place_windows(self, shape, kernel, stride, ones, self.padding(len(ones)), ceil=ceil))

    def save_windows(self, writer: BinaryWriter, **own: object) -> None:
        values = _UNUSED | {setting.key: getattr(self, setting.attribute) for setting in self.declared_settings()} | own
        for key, (kind, _) in _PAYLOAD.items():
            kind.write(writer, values[key])

    def load_windows(self, reader: BinaryReader, version: int) -> int:
        """Reads the payload, and returns its field for the kind of pooling."""
        found = {key: kind.read(reader) for key, (kind, since) in _PAYLOAD.items() if version >= since}
        self.configure(**{each.key: found[each.key] for each in self.declared_settings() if each.key in found})
        return int(found["kind"])


def place_windows(
    node: ComputationNode,
    shape: TensorShape,
    kernel: TensorShape,
    stride: TensorShape,
    dilation: TensorShape,
    padding: list[tuple[bool, int, int]],
    *,
    ceil: bool = False,
    maps: int = 1,
) -> Windows:
    """Returns the windows along each dimension.

    Automatic padding centres one on every `stride`th cell, and centres those among all cells.
    """
    for key, values in (("kernel", kernel), ("stride", stride), ("dilation", dilation)):
        if not all(0 < value <= MAX_PIXELS for value in values):
            raise node.error(f"its {key} is {describe(values)}; expected numbers from 1 to {MAX_PIXELS}.")
    windows = []
    for size, taps, step, gap, (automatic, front, back) in zip(shape, kernel, stride, dilation, padding, strict=True):
        span = (taps - 1) * gap + 1
        room = size - 1 if automatic else size + front + back - span
        if room < 0:
            raise node.error(f"its kernel {describe(kernel)} does not fit into the image {describe(shape)}.")
        count = (-(-room // step) if ceil else room // step) + 1
        centred = (span - 1) // 2 - math.trunc((size - 1 - (count - 1) * step) / 2)
        windows.append(SlidingWindow(size, taps, step, gap if taps > 1 else 1, centred if automatic else front, count))
    with_padding = tuple(max(window.size, window.reach) for window in windows)
    # A convolution's gradient pads the maps as the convolution pads the channels.
    limit = min(MAX_PIXELS, max(_MAX_GROWTH * math.prod(shape), _MAX_PADDED // math.ceil(maps / kernel[-1])))
    if math.prod(with_padding) > limit:
        raise node.error(f"with its padding the image is {describe(with_padding)}; the limit is {limit} elements.")
    return tuple(windows)


def width_height_channels(node: ComputationNode, shape: TensorShape, layout: str) -> TensorShape:
    """Returns the width, height and channels of a 2-D image whose shape is in this layout."""
    if len(shape) != 3:
        expected = "width x height x channels" if layout == "CHW" else "channels x width x height"
        raise node.error(f"its image is {describe(shape)}; expected [{expected}].")
    return shape if layout == "CHW" else (*shape[1:], shape[0])
