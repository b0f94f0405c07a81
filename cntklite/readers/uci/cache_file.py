"""One file of the binary cache: arrays with a row for each of a table's. The manual has the format."""

import json
import math
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cntklite.core.types import Array, DType
from cntklite.system.files import atomic_write
from cntklite.system.host import host

VERSION = 2
_MAGIC = b"CNTKLITECACHE\r\n\0"
_PREFIX = struct.Struct("<16sIIQ")  # the magic, the version, and the directory's checksum and offset
_ALIGNMENT = 64
_CHECKED_AT_ONCE = 1 << 20
_MAX_DIRECTORY_BYTES = 16 << 20


class UnusableCache(Exception):
    """Says why a cache file cannot be used. Its text completes the sentence "The cache ..."."""


class Layout(NamedTuple):
    """The type, shape and source options of one stream in a cache file."""

    dtype: DType
    row_shape: tuple[int, ...]
    options: dict[str, Any]  # all that decides their values, as JSON would give it back
    classes: int = 0  # the bound of the values, if they are classes

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.row_shape)


class CacheWriter:
    """Writes the streams of a cache file. Each one's rows are appended in order."""

    def __init__(self, file: BinaryIO, layouts: Mapping[str, Layout], row_count: int) -> None:
        self._file, self._layouts, self._ends = file, layouts, {}
        self.streams: dict[str, dict[str, Any]] = {}
        self.end = _PREFIX.size
        for name, layout in layouts.items():
            self._ends[name] = offset = self.end + -self.end % _ALIGNMENT
            self.streams[name] = {"options": layout.options, "offset": offset, "crc32": 0}
            self.end = offset + row_count * layout.row_bytes

    def append(self, name: str, rows: Array) -> None:
        step = _CHECKED_AT_ONCE // self._layouts[name].row_bytes + 1
        self._file.seek(self._ends[name])
        for start in range(0, len(rows), step):
            data = np.ascontiguousarray(rows[start : start + step], self._layouts[name].dtype).data
            self._ends[name] += self._file.write(data)
            self.streams[name]["crc32"] = zlib.crc32(data, self.streams[name]["crc32"])


@contextmanager
def writing(
    path: Path, layouts: Mapping[str, Layout], row_count: int, facts: Mapping[str, object], data_file: Path
) -> Iterator[CacheWriter]:
    """Writes a cache file. `facts` are the directory's entries about the data file."""
    with atomic_write(path, "cache", copy_of=[data_file]) as file:
        writer = CacheWriter(file, layouts, row_count)
        yield writer
        directory = json.dumps({"rows": row_count, **facts, "streams": writer.streams}).encode()
        file.seek(writer.end)
        file.write(directory)
        file.seek(0)
        file.write(_PREFIX.pack(_MAGIC, VERSION, zlib.crc32(directory), writer.end))


class CacheFile:
    """Reads a cache file. It stays open, so another run may replace it while this one reads."""

    def __init__(self, path: Path, layouts: Mapping[str, Layout]) -> None:
        self.layouts = layouts
        try:
            self._descriptor = host.open_for_reading(path)
            weakref.finalize(self, os.close, self._descriptor)
            directory = self._directory()
            self.row_count, self.source = int(directory["rows"]), dict(directory["source"])
            self.empty_row = int(directory["empty_row"]) if self.version > 1 else 0
            streams = directory["streams"]
            if any(name not in streams or streams[name]["options"] != layouts[name].options for name in layouts):
                raise UnusableCache("was written for other options")
            self._streams = {name: (int(streams[name]["offset"]), streams[name]["crc32"]) for name in layouts}
        except OSError as error:
            raise UnusableCache(f"cannot be read ({error.strerror})") from None
        except (struct.error, ValueError, KeyError, TypeError, OverflowError, RecursionError):
            raise UnusableCache("is damaged") from None

    def _directory(self) -> Any:
        magic, self.version, checksum, self._data_end = _PREFIX.unpack(host.read_at(self._descriptor, _PREFIX.size, 0))
        if magic != _MAGIC or not 1 <= self.version <= VERSION:
            raise UnusableCache("is damaged, or in another format")
        size = os.fstat(self._descriptor).st_size - self._data_end
        directory = host.read_at(self._descriptor, size, self._data_end) if 0 < size <= _MAX_DIRECTORY_BYTES else b""
        if zlib.crc32(directory) != checksum:
            raise UnusableCache("is damaged")
        return json.loads(directory)

    @property
    def checksums(self) -> dict[str, int]:
        return {name: checksum for name, (_, checksum) in self._streams.items()}

    def verify(self) -> None:
        for name, (offset, expected) in self._streams.items():
            layout, checksum = self.layouts[name], 0
            if not _PREFIX.size <= offset < offset + self.row_count * layout.row_bytes <= self._data_end:
                raise UnusableCache("is damaged")
            step = _CHECKED_AT_ONCE // layout.row_bytes + 1
            for start in range(0, self.row_count, step):
                rows = self.read(name, start, min(start + step, self.row_count))
                checksum = zlib.crc32(rows.data, checksum)
                if layout.classes and not 0 <= rows.min() <= rows.max() < layout.classes:  # the kernels trust them
                    raise UnusableCache("is damaged")
            if checksum != expected:
                raise UnusableCache("is damaged")

    def read(self, name: str, start: int, stop: int) -> Array:
        layout = self.layouts[name]
        offset = self._streams[name][0] + start * layout.row_bytes
        data = host.read_at(self._descriptor, (stop - start) * layout.row_bytes, offset)
        return np.ndarray((stop - start, *layout.row_shape), layout.dtype, data)

    def mapped(self) -> dict[str, Array]:
        memory = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        return {
            name: np.ndarray((self.row_count, *layout.row_shape), layout.dtype, memory, self._streams[name][0])
            for name, layout in self.layouts.items()
        }
