"""The Scale transform, with OpenCV's arithmetic. Pillow's filters widen as an image shrinks, and OpenCV's do not."""

import ctypes
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import quoted
from cntklite.core.types import Array
from cntklite.readers.images.decoding import MAX_PIXELS
from cntklite.readers.images.draws import MersenneTwister32
from cntklite.readers.images.transform import Transform
from cntklite.readers.native import library as native
from cntklite.readers.native.structures import WEIGHT_BITS, Resize

TAPS = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos": 8}

_CUBIC_SLOPE = np.float32(-0.75)


class Scale(Transform):
    def __init__(self, config: Section) -> None:
        super().__init__(config)
        self.width, self.height = config.integer("width", lowest=1), config.integer("height", lowest=1)
        if self.width * self.height > MAX_PIXELS:
            raise config.error("width", f"width times height is past the limit of {MAX_PIXELS} pixels.")
        self.channels = int(config.choice("channels", ["1", "3"]))
        self._mode = config.choice("scaleMode", ["fill", "crop", "pad"], "fill")
        self._pad_value = config.integer("padValue", -1, lowest=-1)
        self._taps = []
        for name in config.texts("interpolations", ["linear"]):  # CNTK 1 picks one of several for each image
            if name.lower() not in TAPS:
                problem = f"interpolations has {quoted(name)}; expected one of {', '.join(TAPS)}."
                raise config.error("interpolations", problem)
            self._taps.append(TAPS[name.lower()])
        self.usual_words = int(len(self._taps) > 1)

    def apply(self, image: Array, draws: MersenneTwister32, view: int) -> Array:
        _, rows, columns = image.shape
        height, width, taps = self.height, self.width, self._taps[draws.integer(len(self._taps) - 1)]
        if (rows, columns) == (height, width):
            return image
        if self._mode != "fill":
            if (columns * height < rows * width) == (self._mode == "crop"):
                height = int(rows * width / columns + 0.5) or 1
            else:
                width = int(columns * height / rows + 0.5) or 1
        down = _filter(rows, height, min(height, self.height), taps, is_across=False)
        image = _resized(image, down, _filter(columns, width, min(width, self.width), taps, is_across=True))
        return self._padded(image) if self._mode == "pad" else image

    def _padded(self, image: Array) -> Array:
        spare = np.subtract((len(image), self.height, self.width), image.shape).tolist()
        borders = [(count // 2, count - count // 2) for count in spare]
        if self._pad_value < 0:
            return np.pad(image, borders, "edge")
        return np.pad(image, borders, constant_values=min(self._pad_value, 255))


class _Filter(NamedTuple):
    """For each pixel of the result along one axis, a row of source pixels and their weights."""

    indices: Array
    weights: Array
    table: bytes  # both for C, with the weights in fixed point


@lru_cache(2048)  # random crops come in a few hundred sizes
def _filter(source: int, target: int, kept: int, taps: int, *, is_across: bool) -> _Filter:
    """Returns the filter for only the `kept` pixels in the middle of the `target`."""
    places, step = np.arange(kept) + (target - kept) // 2, 1 / (target / source)
    centres = np.floor(places * step) if taps == 1 else ((places + 0.5) * step - 0.5).astype(np.float32)
    before = np.floor(centres)
    offsets = (centres - before).astype(np.float32)
    if taps == 2 and is_across:  # OpenCV blends a border row with itself, which can round down, but not a column
        offsets[(before < 0) | (before >= source - 1)] = 0
    indices = (before.astype(np.int64)[:, None] + np.arange(taps) - (taps - 1) // 2).clip(0, source - 1)
    weights = _weights(offsets, taps)
    return _Filter(indices, weights, np.stack([indices, _fixed(weights)], axis=2).astype(np.int32).tobytes())


def _weights(offsets: Array, taps: int) -> Array:
    if taps <= 2:
        return np.stack([1 - offsets, offsets][:taps], axis=1)
    if taps == 4:
        slope, far = _CUBIC_SLOPE, offsets + 1
        outer = ((slope * far - 5 * slope) * far + 8 * slope) * far - 4 * slope
        left, right = (((slope + 2) * near - (slope + 3)) * near * near + 1 for near in (offsets, 1 - offsets))
        return np.stack([outer, left, right, 1 - outer - left - right], axis=1)
    distances = offsets[:, None].astype(np.float64) + 3 - np.arange(taps)
    weights: Array = np.sinc(distances) * np.sinc(distances / 4)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights.astype(np.float32)


def _fixed(weights: Array) -> Array:
    fixed: Array = np.rint(weights * (1 << WEIGHT_BITS)).astype(np.int64)
    return fixed


def _resized(image: Array, down: _Filter, across: _Filter) -> Array:
    if image.dtype != np.uint8:
        lines = (image[:, :, across.indices] * across.weights).sum(axis=3)
        result: Array = (lines[:, down.indices] * down.weights[:, :, None]).sum(axis=2)
        return result
    library = native.parser_library()
    if not library:
        return _resized_bytes(image, down, across)
    channels, (height, taps), width = len(image), down.indices.shape, len(across.indices)
    result, scratch = np.empty((channels, height, width), np.uint8), (ctypes.c_int32 * (taps * channels * width))()
    size = _packed_size(channels, image.strides, height, width, taps)
    source, target = ctypes.c_void_p(image.ctypes.data), ctypes.c_void_p(result.ctypes.data)
    library.resize_image(size, source, down.table, across.table, scratch, target)
    return result


@lru_cache(2048)
def _packed_size(channels: int, strides: tuple[int, ...], height: int, width: int, taps: int) -> bytes:
    size = Resize(channels=channels, height=height, width=width, taps=taps)
    size.channel_stride, size.row_stride, size.column_stride = strides
    return bytes(size)


def _resized_bytes(image: Array, down: _Filter, across: _Filter) -> Array:
    """Scales an image of bytes in fixed point. It is the twin of native/resize.c."""
    lines = (image[:, :, across.indices] * _fixed(across.weights)).sum(axis=3)[:, down.indices]
    weights = _fixed(down.weights)[:, :, None]
    if down.indices.shape[1] == 2:
        sums: Array = ((lines >> 4) * weights >> 16).sum(axis=2) + 2 >> 2
    else:
        sums = (lines * weights).sum(axis=2) + (1 << 2 * WEIGHT_BITS - 1) >> 2 * WEIGHT_BITS
    return sums.clip(0, 255).astype(np.uint8)
