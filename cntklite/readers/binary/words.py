"""Finds records among a chunk's 32-bit words, and copies their fields. Each function has a twin in native/binary.c."""

from ctypes import c_int64, c_void_p
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import ranges
from cntklite.core.types import INDEX, Array
from cntklite.readers.binary.header import WORD, StreamHeader
from cntklite.readers.native import library as native


class RecordShape(NamedTuple):
    """How many words a stream's records have."""

    counts: int
    per_sample: int
    per_sparse_value: int

    @staticmethod
    def of(stream: StreamHeader) -> "RecordShape":
        if stream.is_sparse:
            return RecordShape(2, 1, stream.words_per_value + 1)
        return RecordShape(1, stream.dimension * stream.words_per_value, 0)


def find_records(words: Array, shape: RecordShape, position: int, count: int) -> Array:
    """Returns the word at which each record starts, and then where the last ends. It stops at one that is cut off."""
    if library := native.parser_library():
        bounds = np.full(count + 1, position, INDEX)
        sizes = map(c_int64, (len(words), *shape))
        found: int = library.find_records(_address(words), *sizes, _address(bounds), c_int64(count))
        return bounds[: found + 1]
    (counts, per_sample, per_value), view, ends = shape, words.data, [position]
    while len(ends) <= count and position + counts <= len(view):
        position += counts + view[position] * per_sample + view[position + counts - 1] * per_value
        if position <= len(view):
            ends.append(position)
    return np.array(ends, INDEX)


def copy_runs(words: Array, starts: Array, lengths: Array, room: Array | None = None) -> Array:
    """Returns the runs of words that have these starts and lengths, end to end. They go into `room` if they fit."""
    size = int(lengths.sum())
    copy = room[:size] if room is not None and len(room) >= size else np.empty(size, WORD)
    if library := native.parser_library():
        library.copy_runs(_address(words), _address(starts), _address(lengths), c_int64(len(starts)), _address(copy))
    else:
        copy[:] = words[ranges(starts, lengths)]
    return copy


def _address(array: Array) -> c_void_p:
    return c_void_p(array.ctypes.data)
