"""The encodings of CNTK's binary files: little-endian, unpadded, with zero-terminated UTF-16 strings."""

import re
import struct
from typing import Any, BinaryIO

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.shape import MAX_RANK, TensorShape
from cntklite.core.types import INDEX, PRECISIONS, Array, DType

_STRING = re.compile(rb"((?:..){0,65536}?)\0\0", re.DOTALL)
_DENSE, _SPARSE = b"d", b"s"
_BY_COLUMNS, _BY_ROWS = 6, 7  # CNTK's numbers for the compressed sparse formats
_ELEMENT_TYPES: dict[int, DType] = {2: np.dtype("<f2"), 4: np.dtype("<f4"), 8: np.dtype("<f8")}
MAX_ELEMENTS_PER_SPARSE_BYTE = 256


def encode_string(text: str) -> bytes:
    return (text + "\0").encode("utf-16-le", "surrogatepass")


class BinaryWriter:
    def __init__(self, file: BinaryIO, dtype: DType) -> None:
        self.file = file
        self.dtype = dtype

    def number(self, code: str, *values: float) -> None:
        """Writes numbers of the type that `code` stands for in the struct module."""
        self.file.write(struct.pack(f"<{len(values)}{code}", *values))

    def string(self, *texts: str) -> None:
        self.file.write(b"".join(map(encode_string, texts)))

    def narrow_string(self, text: str) -> None:
        self.file.write(text.encode(errors="replace") + b"\0")

    def shape(self, shape: TensorShape) -> None:
        self.number("I", len(shape), *shape)

    def matrix(self, values: Array, rows: int) -> None:
        self.file.write(_DENSE)
        self.string("BMAT")
        self.number("Q", self.dtype.itemsize)
        self.string("unnamed")
        self.number("i", 0)  # dense, column-major
        self.number("Q", rows, values.size // rows)
        self.file.write(np.ascontiguousarray(values, self.dtype).data)
        self.string("EMAT")


class BinaryReader:
    """Reads a binary file. It trusts no count before it has been checked against what is left of the file."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        self.name = name
        self.position = 0
        self.dtype = PRECISIONS["float"]  # of the node being read

    def damaged(self, problem: str) -> CntkError:
        return CntkError(f"the model is truncated or damaged at byte {self.position}: {problem}.", Location(self.name))

    def take(self, size: int, what: str) -> memoryview:
        left = len(self.data) - self.position
        if size > left:
            raise self.damaged(f"expected {size} bytes of {what}, found only {left}")
        self.position += size
        return memoryview(self.data)[self.position - size : self.position]

    def number(self, code: str) -> Any:
        return struct.unpack("<" + code, self.take(struct.calcsize("<" + code), "a number"))[0]

    def count(self, code: str = "Q") -> int:
        """The length of a list, whose items take at least a byte each."""
        count: int = self.number(code)
        if not 0 <= count <= len(self.data) - self.position:
            raise self.damaged(f"a list of {count} items cannot fit in the rest of the file")
        return count

    def string(self) -> str:
        match = _STRING.match(self.data, self.position)
        if not match:
            raise self.damaged("expected a name, found no end to it")
        self.position = match.end()
        return match[1].decode("utf-16-le", "replace")

    def narrow_string(self) -> str:
        end = self.data.find(b"\0", self.position)
        if end < 0:
            raise self.damaged("expected a text, found no end to it")
        return bytes(self.take(end + 1 - self.position, "a text")[:-1]).decode(errors="replace")

    def skip_marker(self, marker: str) -> bool:
        encoded = encode_string(marker)
        found = self.data.startswith(encoded, self.position)
        self.position += len(encoded) if found else 0
        return found

    def marker(self, marker: str) -> None:
        if not self.skip_marker(marker):
            raise self.damaged(f"expected the marker {quoted(marker)}")

    def shape(self, *, legacy: bool = False) -> TensorShape:
        """Reads a shape. With `legacy`, it may be an image's of 2015: width, a zero, height and channels."""
        rank = self.number("I")
        if rank == 0:
            return ()
        first = self.number("I")
        if legacy and first == 0:
            height, channels = self.number("Q"), self.number("Q")
            return (channels, rank, height)
        if rank > MAX_RANK:
            raise self.damaged(f"expected at most {MAX_RANK} dimensions, found {rank}")
        return (first, *(self.number("I") for _ in range(rank - 1)))

    def array(self, dtype: DType, count: int, what: str) -> Array:
        return np.frombuffer(self.take(count * dtype.itemsize, what), dtype)

    def guess_precision(self) -> None:
        """Takes the precision of a file that does not state it from its first matrix, if it has one."""
        marker = encode_string("BMAT")
        found = self.data.find(marker, self.position)
        if found >= 0 and self.data.startswith(struct.pack("<Q", 8), found + len(marker)):
            self.dtype = PRECISIONS["double"]

    def matrix(self) -> Array:
        """The values, flat and column by column. Those of half precision become floats."""
        start, kind = self.position, self.take(1, "a matrix")
        if kind not in (_DENSE, _SPARSE):
            raise self.damaged("expected a dense or a sparse matrix")
        self.marker("BMAT")
        element_size = self.number("Q")
        if element_size not in _ELEMENT_TYPES:
            raise self.damaged(f"expected numbers of 2, 4 or 8 bytes, found {element_size}")
        dtype, _, layout = _ELEMENT_TYPES[element_size], self.string(), self.number("i")
        if kind == _DENSE:
            values = self.array(dtype, self.number("Q") * self.number("Q"), "matrix values")
        else:
            values = self._sparse_values(dtype, layout, start)
        self.marker("EMAT")
        return values.astype(np.float32) if element_size == 2 else values

    def _sparse_values(self, dtype: DType, layout: int, start: int) -> Array:
        """Reads a sparse matrix's values as CNTK writes them from a GPU, the only place where it can."""
        if layout not in (_BY_COLUMNS, _BY_ROWS):
            raise self.damaged(f"expected a sparse matrix by columns or by rows, found the format {layout}")
        count, columns, rows = self.count(), self.number("Q"), self.number("Q")
        lines, length = (columns, rows) if layout == _BY_COLUMNS else (rows, columns)
        values = self.array(dtype, count, "matrix values")
        positions = self.array(INDEX, count, "sparse indices")
        starts = self.array(INDEX, lines + 1 if count else 0, "sparse offsets")
        limit = MAX_ELEMENTS_PER_SPARSE_BYTE * (self.position - start)
        if not 0 < rows * columns <= limit:
            raise self.damaged(f"a sparse matrix is {rows} x {columns}; expected 1 to {limit} elements for its bytes")
        dense = np.zeros((lines, length), dtype)
        if count:
            is_ordered = starts[0] == 0 and starts[-1] == count and (starts[1:] >= starts[:-1]).all()
            if not (is_ordered and 0 <= positions.min() <= positions.max() < length):
                raise self.damaged(f"a sparse matrix has indices outside its {rows} x {columns} elements")
            dense[np.repeat(np.arange(lines), np.diff(starts)), positions] = values
        return (dense if layout == _BY_COLUMNS else dense.T).ravel()
