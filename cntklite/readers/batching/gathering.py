"""Copies large items from random places. Unlike NumPy, the C code fetches the next ones while it copies."""

import ctypes

import numpy as np

from cntklite.core.types import INDEX, Array
from cntklite.readers.native import library as native


def gathered(items: Array, chosen: Array) -> Array:
    """Returns `items[chosen]` for two vectors."""
    if library := native.parser_library():
        chosen, copies = np.ascontiguousarray(chosen, INDEX), np.empty(len(chosen), items.dtype)
        shape, count = map(ctypes.c_int64, (len(items), items.itemsize, items.strides[0])), ctypes.c_int64(len(chosen))
        source, places, target = (ctypes.c_void_p(each.ctypes.data) for each in (items, chosen, copies))
        if library.gather(source, *shape, places, count, target):
            return copies
    return items[chosen]
