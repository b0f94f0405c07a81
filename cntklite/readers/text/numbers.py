"""Which texts are numbers, and how parsed numbers are held in little memory."""

import ctypes
import re

import numpy as np

from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.native import library as native

_NUMBER = re.compile(rb"[+-]?+(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][+-]?\d++)?")
_LARGEST = {np.dtype(kind): float(np.finfo(kind).max) for kind in (np.float32, np.float64)}


def to_number(text: bytes, dtype: DType, decimal_point: bytes = b".") -> float | None:
    """Returns the number that the text spells, or None unless that is finite in this precision."""
    if decimal_point != b".":
        text = text.replace(b".", b"?").replace(decimal_point, b".")
    return number if _NUMBER.fullmatch(text) and abs(number := float(text)) <= _LARGEST[dtype] else None


def narrowed(numbers: Array) -> Array:
    """Returns a contiguous array as bytes if it has only whole numbers from 0 to 255, like pixels, or else as it is."""
    small, library = np.empty(numbers.shape, np.uint8), native.parser_library()
    if not library:
        small[:] = numbers.clip(0, 255)
        return small if small.astype(numbers.dtype).tobytes() == numbers.tobytes() else numbers
    is_double = numbers.dtype == np.float64
    return small if library.narrow(numbers.ctypes, ctypes.c_int64(numbers.size), is_double, small.ctypes) else numbers


def widened(small: Array, chosen: Array | slice, dtype: DType, scale: float) -> Array:
    """Returns some rows of a matrix of bytes as numbers, times the scale."""
    if (library := native.parser_library()) and small.ndim == 2 and small.strides[1] == 1:
        places = np.arange(*chosen.indices(len(small))) if isinstance(chosen, slice) else chosen
        places = np.ascontiguousarray(places, INDEX)
        numbers = np.empty((len(places), small.shape[1]), dtype)
        rows, width, stride, count = map(ctypes.c_int64, (*small.shape, small.strides[0], len(places)))
        source, is_double = (small.ctypes, rows, width, stride), dtype == np.float64
        if library.widen(*source, places.ctypes, count, ctypes.c_double(scale), is_double, numbers.ctypes):
            return numbers
    return np.multiply(small[chosen], scale, dtype=dtype)
