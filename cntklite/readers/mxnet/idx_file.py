"""IDX, the format of MNIST and its relatives: a type, a shape and big-endian values, with gzip or without."""

import gzip
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from cntklite.core.errors import CntkError, Location, located
from cntklite.core.shape import MAX_RANK
from cntklite.core.types import Array, DType
from cntklite.readers.text.text_file import quoted_bytes
from cntklite.system.files import require_file

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_PIECE_BYTES = 1 << 20


def read_idx_shape(path: Path, named_at: Location) -> tuple[int, ...]:
    with _opened(path, named_at) as file:
        return _read_header(file)[1]


def read_idx(path: Path, named_at: Location) -> Array:
    with _opened(path, named_at) as file:
        dtype, shape = _read_header(file)
        expected, data = math.prod(shape) * dtype.itemsize, bytearray()
        # In pieces, so that neither the header's claim nor a file that unpacks without end decides the memory.
        while len(data) <= expected and (piece := file.read(_PIECE_BYTES)):
            data += piece
        if len(data) != expected:
            found = len(data) if len(data) < expected else "more"
            raise CntkError(f"the header gives the shape {shape}, which takes {expected} bytes; found {found}.")
        return np.frombuffer(data, dtype).reshape(shape)


@contextmanager
def _opened(path: Path, named_at: Location) -> Iterator[BufferedIOBase]:
    require_file(path, "data file", named_at)
    try:
        with path.open("rb") as file, located(Location(str(path))):
            yield gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise CntkError(f"the gzip file is damaged or cut short: {error}.", Location(str(path))) from None
    except OSError as error:
        raise CntkError(f"cannot read the data file '{path}': {error.strerror}.", named_at) from None


def _read_header(file: BufferedIOBase) -> tuple[DType, tuple[int, ...]]:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not 1 <= magic[3] <= MAX_RANK:
        raise CntkError(
            f"the file starts with {quoted_bytes(magic)}; expected an IDX header, such as 00 00 08 03 in hex."
        )
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise CntkError(f"the file ends within the {magic[3]} sizes of its header.")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    if 0 in shape:
        raise CntkError(f"the header gives the shape {shape}, so the file has no data.")
    return np.dtype(_TYPES[magic[2]]), shape
