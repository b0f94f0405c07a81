"""Cuts regular lines into columns in C, which makes a Python string only once for each text that a column repeats."""

import ctypes

import numpy as np

from cntklite.core.types import INDEX
from cntklite.preprocessing.cells import Distinct, NumberedTexts
from cntklite.readers.native import library as native
from cntklite.readers.native.structures import OVERHANG

_MAX_BYTES = 1 << 30  # C's offsets have 32 bits


def cut_into_columns(lines: list[str], mark: str, width: int) -> list[list[str]]:
    """Returns the cells that the csv module would find, or nothing if the lines need that module."""
    library, rows = native.parser_library(), len(lines)
    if not (library and rows) or mark == " " or width == 1:
        return []
    text = "".join([*lines, "\n" * OVERHANG]).encode("utf-8", "surrogatepass")
    if (size := len(text) - OVERHANG) > _MAX_BYTES or size < rows * (width - 1):
        return []
    cells, slots = np.empty((width, rows, 2), np.int32), np.empty(2 << rows.bit_length(), np.int32)
    codes, counts, joined = np.empty((width, rows), INDEX), np.empty(width, INDEX), np.empty(size + 1, np.uint8)
    shape, room = map(ctypes.c_int64, (rows, width)), (cells.ctypes, slots.ctypes, ctypes.c_int64(len(slots)))
    written = library.number_cells(text, size, ord(mark), *shape, *room, codes.ctypes, counts.ctypes, joined.ctypes)
    if not written:
        return []
    texts = str(joined[:written].data, "utf-8", "surrogatepass").split("\n")
    ends = counts.cumsum().tolist()
    return [
        NumberedTexts(Distinct(texts[start:end], own)) for start, end, own in zip([0, *ends], ends, codes, strict=False)
    ]
