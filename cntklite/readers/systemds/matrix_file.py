"""A matrix in SystemDS's binary format: Hadoop sequence files of blocks, with its size in a .mtd file beside them."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cntklite.core.errors import CntkError, Location, UnsupportedError, located, quoted
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.base.samples import finite, parts_of
from cntklite.readers.base.sparse_matrix import SparseMatrix, sparse_rows_of
from cntklite.readers.systemds.cache_data_input import CacheDataInput, CountedValues, damaged_at
from cntklite.system.files import decode, read_bytes, require_file

MAX_ROWS_PER_BYTE = 64  # SystemDS takes 33 bytes for an empty block of 1,000 rows

_MAGIC, _SYNC_BYTES, _SYNC_RECORD, _KEY_BYTES = b"SEQ\x06", 16, -1, 16
_UNKNOWN = -1


class MatrixFile:
    """One matrix on disk. Making one reads only its .mtd file."""

    def __init__(self, path: Path, named_at: Location) -> None:
        require_file(path, "matrix", named_at)
        self.path, metadata_path = path, Path(f"{path}.mtd")
        self._metadata_at = Location(str(metadata_path))
        text = decode(read_bytes(metadata_path, "matrix's metadata file", named_at))
        try:
            metadata = json.loads(text)
        except json.JSONDecodeError as error:
            problem = f"found {quoted(text[error.pos :])}; expected JSON ({error.msg})."
            raise CntkError(problem, Location(str(metadata_path), error.lineno)) from None
        except (ValueError, RecursionError):
            metadata = None
        if not isinstance(metadata, dict):
            raise CntkError(f"found {quoted(text)}; expected a JSON object.", self._metadata_at)
        self._metadata = {"data_type": "matrix", "nnz": _UNKNOWN} | metadata
        for key, expected in (("data_type", "matrix"), ("format", "binary")):
            if self._metadata.get(key) != expected:
                raise self._wrong(key, json.dumps(expected))
        self.shape = self._count("rows", 1), self._count("cols", 1)
        self._block_shape = self._count("rows_in_block", 1), self._count("cols_in_block", 1)
        self._nnz = self._count("nnz", _UNKNOWN)

    def _wrong(self, key: str, expected: str) -> CntkError:
        found = json.dumps(self._metadata[key])[:60] if key in self._metadata else "missing"
        return CntkError(f"{key} is {found}; expected {expected}.", self._metadata_at)

    def _count(self, key: str, lowest: int) -> int:
        count = self._metadata.get(key)
        if type(count) is not int or not lowest <= count < 2**62:
            raise self._wrong(key, f"an integer from {lowest}")
        return count

    def read(self, dtype: DType) -> Array | SparseRows:
        """Returns the matrix, which is dense if that takes little more room than the files do."""
        (rows, columns), files = self.shape, parts_of(self.path)
        size = sum(file.stat().st_size for file in files)
        if rows > MAX_ROWS_PER_BYTE * size:
            raise self._wrong("rows", f"at most {MAX_ROWS_PER_BYTE} for each of the matrix's {size} bytes")
        blocks = self._blocks(files, dtype)
        if columns > 1 and rows * columns > size // 2:
            pieces = [(np.empty(0, INDEX), np.empty(0, INDEX), np.empty(0, dtype))]
            for top, left, block in blocks:
                cells = block if isinstance(block, SparseMatrix) else _as_sparse(block)
                pieces.append((cells.rows + top, cells.columns + left, cells.values.astype(dtype)))
            return sparse_rows_of(SparseMatrix(self.shape, *map(np.concatenate, zip(*pieces, strict=True))))
        dense = np.zeros(self.shape, dtype)
        for top, left, block in blocks:
            dense[top : top + block.shape[0], left : left + block.shape[1]] = np.asarray(block)
        return dense

    def _blocks(self, files: list[Path], dtype: DType) -> Iterator[tuple[int, int, Array | SparseMatrix]]:
        """Yields the first row and column of each block, and its values."""
        seen, nnz = set(), 0
        for file in files:
            with located(Location(str(file))):
                for key, block in _records(read_bytes(file, "matrix")):
                    if key in seen:
                        raise CntkError(f"the matrix has the block {key} twice.")
                    seen.add(key)
                    nnz += block.nnz
                    top, left = self._corner(key, block.values.shape)
                    _require_finite(block.values, top, left, dtype)
                    yield top, left, block.values
        if self._nnz not in (nnz, _UNKNOWN):
            raise self._wrong("nnz", f"the {nnz} values that the blocks hold, so a part of the matrix may be missing")
        down, across = (-(-size // step) for size, step in zip(self.shape, self._block_shape, strict=True))
        # Empty blocks may be left out, but only the count of values can show that those were empty.
        if self._nnz == _UNKNOWN and len(seen) != down * across:
            raise CntkError(f"the matrix has {len(seen)} blocks; expected {down * across}.", Location(str(self.path)))

    def _corner(self, key: tuple[int, int], shape: tuple[int, ...]) -> list[int]:
        corner = [(index - 1) * step for index, step in zip(key, self._block_shape, strict=True)]
        room = tuple(min(step, size - at) for step, size, at in zip(self._block_shape, self.shape, corner, strict=True))
        if min(corner) < 0 or shape != room:
            raise CntkError(
                f"the block {key} has the shape {shape}, which does not fit the matrix in {self._metadata_at}: "
                f"{self.shape} in blocks of {self._block_shape}."
            )
        return corner


def _as_sparse(block: Array) -> SparseMatrix:
    rows, columns = np.nonzero(block)
    return SparseMatrix((len(block), block.shape[1]), rows, columns, block[rows, columns])


def _require_finite(block: Array | SparseMatrix, top: int, left: int, dtype: DType) -> None:
    if finite(block.values if isinstance(block, SparseMatrix) else block, dtype).all():
        return
    cells = block if isinstance(block, SparseMatrix) else _as_sparse(block)
    first = finite(cells.values, dtype).argmin()
    place = f"row {top + cells.rows[first] + 1}, column {left + cells.columns[first] + 1}"
    raise CntkError(f"found {cells.values[first]:g} in {place}; expected a number that is finite in {dtype}.")


def _records(data: bytes) -> Iterator[tuple[tuple[int, int], CountedValues]]:
    """Yields each block of a sequence file, after its row and column among the blocks, which count from 1."""
    if not data.startswith(_MAGIC):
        raise CntkError(f"the file starts with {quoted(decode(data[:16]))}; expected a Hadoop sequence file.")
    source = CacheDataInput(data)
    sync = _read_header(source)
    while source.remaining:
        start, length = source.position, source.read_int()
        if length == _SYNC_RECORD:
            if source.read_fully(_SYNC_BYTES) != sync:
                raise damaged_at(start, "the sync marker differs from the header's")
            continue
        if (key_length := source.read_int()) != _KEY_BYTES:
            raise damaged_at(start, f"the record's key has {key_length} bytes; expected {_KEY_BYTES}")
        body = source.position
        key, block = (source.read_long(), source.read_long()), source.read_matrix_block()
        if source.position - body != length:
            raise damaged_at(start, f"the record has {source.position - body} bytes; expected {length}")
        yield key, block


def _read_header(source: CacheDataInput) -> bytes:
    """Returns the sync marker."""
    source.skip_bytes(len(_MAGIC))
    for expected in ("MatrixIndexes", "MatrixBlock"):
        name = decode(source.read_fully(source.read_unsigned_byte())).rpartition(".")[2]
        if name != expected:
            raise CntkError(f"the file's records hold a {quoted(name)}; expected a {expected}.")
    if source.read_boolean() | source.read_boolean():
        raise UnsupportedError("the file is compressed by Hadoop, which cntklite does not support.")
    if entries := source.read_int():
        raise damaged_at(source.position - 4, f"the header has {entries} items of metadata; expected none")
    return source.read_fully(_SYNC_BYTES)
