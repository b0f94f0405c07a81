"""The big-endian values that Java's DataOutput writes, and SystemDS's matrix blocks, which are made of them."""

import re
import struct
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, UnsupportedError
from cntklite.core.types import INDEX, Array
from cntklite.readers.base.sparse_matrix import SparseMatrix

_EMPTY, _ULTRA_SPARSE, _SPARSE, _DENSE, _DEDUPLICATED = range(5)
_LARGEST_INT = 2**31 - 1
_LINE = re.compile(rb"([^\r\n]*)\r?\n?")
_INT = struct.Struct(">i")
_ROW_CELL = np.dtype([("column", ">i4"), ("value", ">f8")])
_COLUMN_CELL = np.dtype([("row", ">i4"), ("value", ">f8")])
_CELL = np.dtype([("row", ">i4"), ("column", ">i4"), ("value", ">f8")])


class CountedValues(NamedTuple):
    values: Array | SparseMatrix
    nnz: int  # how many are not 0, which NaN is not


def damaged_at(offset: int, problem: str) -> CntkError:
    return CntkError(f"the data is truncated or damaged at byte {offset}: {problem}.")


class CacheDataInput:
    """Reads from the start of a buffer on. Every count is checked against what is left before anything is allocated."""

    def __init__(self, buffer: bytes | bytearray | memoryview) -> None:
        try:
            self._buffer = memoryview(buffer).cast("B")
        except TypeError:
            raise CntkError(f"CacheDataInput got a {type(buffer).__name__}; expected contiguous bytes.") from None
        self._position = 0

    @property
    def position(self) -> int:
        return self._position

    @property
    def remaining(self) -> int:
        return len(self._buffer) - self._position

    def read_boolean(self) -> bool:
        return bool(self._scalar("?", "a boolean"))

    def read_byte(self) -> int:
        return int(self._scalar("b", "a byte"))

    def read_unsigned_byte(self) -> int:
        return int(self._scalar("B", "a byte"))

    def read_short(self) -> int:
        return int(self._scalar("h", "a short"))

    def read_unsigned_short(self) -> int:
        return int(self._scalar("H", "a short"))

    def read_char(self) -> str:
        return chr(self._scalar("H", "a character"))

    def read_int(self) -> int:
        return int(self._scalar("i", "an int"))

    def read_long(self) -> int:
        return int(self._scalar("q", "a long"))

    def read_float(self) -> float:
        return float(self._scalar("f", "a float"))

    def read_double(self) -> float:
        return float(self._scalar("d", "a double"))

    def read_fully(self, count: int) -> bytes:
        return bytes(self._take(count, "raw data"))

    def skip_bytes(self, count: int) -> int:
        """Returns how many it skipped, which are fewer at the end of the buffer."""
        return len(self._take(max(0, min(count, self.remaining)), "raw data"))

    def read_line(self) -> str | None:
        """As in Java, each byte is a character, and the end of the buffer gives None."""
        match = _LINE.match(self._buffer, self._position)
        if not (match and match[0]):
            return None
        self._position = match.end()
        return str(match[1], "latin-1")

    def read_utf(self) -> str:
        """Java's UTF-8 has two bytes for a NUL, and encodes each half of a surrogate pair on its own."""
        start = self._position
        encoded = bytes(self._take(self.read_unsigned_short(), "a string"))
        try:
            halves = encoded.replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:
            raise damaged_at(start, "the string is not in Java's UTF-8") from None
        return halves.encode("utf-16-be", "surrogatepass").decode("utf-16-be", "surrogatepass")

    def read_double_array(self, count: int) -> CountedValues:
        values = np.frombuffer(self._take(8 * int(count), f"{count} doubles"), ">f8").astype(np.float64)
        return CountedValues(values, int(np.count_nonzero(values)))

    def read_sparse_rows(self, rows: int, columns: int, nnz: int) -> SparseMatrix:
        """Each row is a count and that many pairs of a column and a value. The counts must add up to `nnz`."""
        start = self._position
        if not 0 <= rows <= self.remaining // _INT.size:
            raise damaged_at(start, f"{rows} sparse rows cannot fit in the {self.remaining} bytes that are left")
        counts = np.array([self._skip_sparse_row() for _ in range(rows)], INDEX)
        if counts.sum() != nnz:
            raise damaged_at(start, f"the sparse rows have {counts.sum()} values; expected {nnz}")
        words = np.frombuffer(self._buffer[start : self._position], np.uint32)
        count_places = np.arange(rows) + (counts.cumsum() - counts) * (_ROW_CELL.itemsize // words.itemsize)
        cells = np.delete(words, count_places).view(_ROW_CELL)
        return _checked(start, (rows, columns), np.repeat(np.arange(rows), counts), cells["column"], cells["value"])

    def read_matrix_block(self) -> CountedValues:
        """What `MatrixBlock.write` writes. A dense block gives an array, and any other a SparseMatrix."""
        start = self._position
        rows, columns, kind = self.read_int(), self.read_int(), self.read_byte()
        if rows < 0 or columns < 0:
            raise damaged_at(start, f"the block has {rows} rows and {columns} columns")
        if kind == _DENSE:
            values, nnz = self.read_double_array(rows * columns)
            return CountedValues(np.reshape(values, (rows, columns)), nnz)
        if kind == _SPARSE:
            nnz = self.read_long() if rows * columns > _LARGEST_INT else self.read_int()
            return CountedValues(self.read_sparse_rows(rows, columns, nnz), nnz)
        if kind in (_EMPTY, _ULTRA_SPARSE):
            nnz = 0 if kind == _EMPTY else self.read_int()
            layout = _COLUMN_CELL if columns == 1 else _CELL
            cells = np.frombuffer(self._take(nnz * layout.itemsize, f"{nnz} cells"), layout)
            cell_columns = np.zeros(nnz) if columns == 1 else cells["column"]
            return CountedValues(_checked(start, (rows, columns), cells["row"], cell_columns, cells["value"]), nnz)
        if kind == _DEDUPLICATED:
            raise UnsupportedError(f"the block at byte {start} is deduplicated, which cntklite does not support.")
        raise damaged_at(self._position - 1, f"the block's type is {kind}; expected {_EMPTY} to {_DENSE}")

    def _take(self, size: int, what: str) -> memoryview:
        if not 0 <= size <= self.remaining:
            raise damaged_at(self._position, f"expected {size} bytes for {what}, and {self.remaining} are left")
        self._position += size
        return self._buffer[self._position - size : self._position]

    def _scalar(self, code: str, what: str) -> Any:
        return struct.unpack(">" + code, self._take(struct.calcsize(">" + code), what))[0]

    def _skip_sparse_row(self) -> int:
        count: int = _INT.unpack(self._take(_INT.size, "the length of a row"))[0]
        self._take(count * _ROW_CELL.itemsize, "a sparse row")
        return count


def _checked(offset: int, shape: tuple[int, int], rows: Array, columns: Array, values: Array) -> SparseMatrix:
    matrix = SparseMatrix(shape, rows.astype(INDEX), columns.astype(INDEX), values.astype(np.float64))
    for name, indices, size in zip(("row", "column"), (matrix.rows, matrix.columns), shape, strict=True):
        if len(outside := indices[(indices < 0) | (indices >= size)]):
            raise damaged_at(offset, f"a cell is in {name} {outside[0]}; expected 0 to {size - 1}")
    places = np.sort(matrix.rows << 32 | matrix.columns, kind="stable")  # quick, since they come sorted
    if len(repeated := places[1:][places[1:] == places[:-1]]):
        raise damaged_at(offset, f"the cell {divmod(int(repeated[0]), 1 << 32)} has two values")
    return matrix
