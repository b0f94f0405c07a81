"""Array types and the two precisions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

INDEX: DType = np.dtype(np.int64)
PRECISIONS: dict[str, DType] = {"float": np.dtype(np.float32), "double": np.dtype(np.float64)}
CACHE_LINE = 64


def precision_name(dtype: DType) -> str:
    return "float" if dtype == np.float32 else "double"


def aligned_zeros(count: int, dtype: DType) -> Array:
    """A flat array that starts on a cache line, so that vector loads do not straddle two."""
    raw = np.zeros(count * dtype.itemsize + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + count * dtype.itemsize].view(dtype)


def exact_integer_limit(dtype: DType) -> int:
    """The power of two from which on neighbouring integers round to the same number in this precision."""
    return int(2 ** (np.finfo(dtype).nmant + 1))
