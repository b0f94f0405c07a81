"""The header of a file in CNTK's binary format, which lists its streams and chunks. Numbers are little-endian."""

import os
import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import INDEX, Array, DType
from cntklite.system.files import decode, encode

MAGIC, VERSION = b"nib_ktnc", 1
PREFIX = MAGIC + struct.pack("<I", VERSION)

WORD = np.dtype("<u4")
MAX_STREAMS, MAX_NAME_BYTES = 4096, 4096
MAX_DIMENSION = 2**31 - 1  # sparse indices are signed
MAX_CHUNK_BYTES = 4 << 30  # a chunk is read whole

_VALUE_TYPES = [np.dtype("<f4"), np.dtype("<f8")]
_CHUNK_ENTRY = np.dtype([("offset", "<i8"), ("sequences", WORD), ("samples", WORD)])
_HEADER_OFFSET = struct.Struct("<q")


class StreamHeader(NamedTuple):
    name: str
    is_sparse: bool
    dtype: DType
    dimension: int

    @property
    def words_per_value(self) -> int:
        return self.dtype.itemsize // WORD.itemsize


class Header(NamedTuple):
    streams: list[StreamHeader]
    offsets: Array  # of each chunk, and then of the header
    sequence_counts: Array
    sample_counts: Array


def damaged(name: str, problem: str) -> CntkError:
    return CntkError(f"the binary file is damaged or cut short: {problem}.", Location(name))


def read_header(file: BinaryIO, name: str) -> Header:
    """Reads and checks the header. No count is trusted before it has been compared with the file's size."""
    start, end = _find_header(file, name)

    def take(size: int, what: str) -> bytes:
        if size > end - file.tell():
            raise damaged(name, f"expected {size} bytes of {what} at byte {file.tell()}, found {end - file.tell()}")
        return file.read(size)

    chunk_count, stream_count = struct.unpack("<II", take(8, "counts"))
    if not 1 <= stream_count <= MAX_STREAMS:
        raise damaged(name, f"it has {stream_count} streams; expected 1 to {MAX_STREAMS}")
    streams = []
    for number in range(1, stream_count + 1):
        encoding, name_bytes = struct.unpack("<BI", take(5, "a stream's description"))
        if not 1 <= name_bytes <= MAX_NAME_BYTES:
            raise damaged(name, f"the name of stream {number} has {name_bytes} bytes; expected 1 to {MAX_NAME_BYTES}")
        stream = decode(take(name_bytes, "a stream's name"))
        value_type, dimension = struct.unpack("<BI", take(5, "a stream's description"))
        if encoding > 1 or value_type > 1:
            problem = f"has the encoding {encoding} and the value type {value_type}; expected 0 or 1 for each"
            raise damaged(name, f"the stream {quoted(stream)} {problem}")
        if not 1 <= dimension <= MAX_DIMENSION:
            problem = f"has the dimension {dimension}; expected 1 to {MAX_DIMENSION}"
            raise damaged(name, f"the stream {quoted(stream)} {problem}")
        streams.append(StreamHeader(stream, bool(encoding), _VALUE_TYPES[value_type], dimension))

    if not chunk_count:
        raise CntkError("the binary file has no sequences.", Location(name))
    table = np.frombuffer(take(chunk_count * _CHUNK_ENTRY.itemsize, "the table of chunks"), _CHUNK_ENTRY)
    offsets = np.append(table["offset"], start)
    header = Header(streams, offsets, table["sequences"].astype(INDEX), table["samples"].astype(INDEX))
    _check_chunks(header, name)
    return header


def _find_header(file: BinaryIO, name: str) -> tuple[int, int]:
    """Returns where the header starts and ends, and leaves the file just after the header's magic number."""
    prefix = file.read(len(PREFIX))
    if not prefix.startswith(MAGIC) or len(prefix) < len(PREFIX):
        raise CntkError("the file is not in CNTK's binary format; `cntklite convert` writes it.", Location(name))
    if prefix != PREFIX:
        version = int.from_bytes(prefix[len(MAGIC) :], "little")
        raise CntkError(f"the binary format's version is {version}; expected {VERSION}.", Location(name))
    end = file.seek(-_HEADER_OFFSET.size, os.SEEK_END)
    (start,) = _HEADER_OFFSET.unpack(file.read(_HEADER_OFFSET.size))
    if len(PREFIX) <= start <= end - len(MAGIC):
        file.seek(start)
        if file.read(len(MAGIC)) == MAGIC:
            return start, end
    raise damaged(name, f"its last 8 bytes put the header at byte {start}, but it is not there")


def _check_chunks(header: Header, name: str) -> None:
    offsets, sequences = header.offsets, header.sequence_counts
    sizes = np.diff(offsets)
    # A sequence has its length, and a count of samples in each stream. A sample has a value or a count of values.
    least_sizes = WORD.itemsize * (sequences * (1 + len(header.streams)) + header.sample_counts)
    is_wrong = (offsets[:-1] < len(PREFIX)) | (sizes < least_sizes) | (sizes % WORD.itemsize != 0)
    is_wrong |= (sequences == 0) | (header.sample_counts < sequences)
    if is_wrong.any():
        chunk = int(is_wrong.argmax())
        counts = f"{sequences[chunk]} sequences with {header.sample_counts[chunk]} samples"
        raise damaged(name, f"chunk {chunk + 1} cannot hold {counts} in bytes {offsets[chunk]} to {offsets[chunk + 1]}")
    if sizes.max() > MAX_CHUNK_BYTES:
        problem = f"chunk {sizes.argmax() + 1} has {sizes.max()} bytes, past the limit of {MAX_CHUNK_BYTES >> 30} GiB."
        raise CntkError(f"{problem} Write the file with smaller chunks.", Location(name))


def encode_header(streams: Sequence[StreamHeader], chunks: Sequence[tuple[int, int, int]], offset: int) -> bytes:
    """Returns the end of a file, from `offset` on. Each chunk is given as its offset, sequences and samples."""
    parts = [MAGIC, struct.pack("<II", len(chunks), len(streams))]
    for stream in streams:
        name, value_type = encode(stream.name), _VALUE_TYPES.index(stream.dtype)
        parts.append(struct.pack(f"<BI{len(name)}sBI", stream.is_sparse, len(name), name, value_type, stream.dimension))
    return b"".join([*parts, np.array(list(chunks), _CHUNK_ENTRY).tobytes(), _HEADER_OFFSET.pack(offset)])
