"""Where the bytes of a map file's images are: in files, in zip containers, or in the map file itself."""

import binascii
import os
import struct
import zipfile
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cntklite.core.errors import quoted
from cntklite.readers.images.decoding import BadImage
from cntklite.readers.text.text_file import Mark, TextFile
from cntklite.system.files import decode, require_file
from cntklite.system.host import host
from cntklite.system.spelling import Spellings

MAX_IMAGE_BYTES = 256 << 20

_TOO_LARGE = f"is past the limit of {MAX_IMAGE_BYTES >> 20} MiB"
_IN_CONTAINER = b"@/"
_MEMBER = struct.Struct("5q")  # its header's offset, packed size, size, checksum, and whether it is deflated
_MEMBER_HEADER = struct.Struct("<4s22xHH")  # a signature, and the sizes of the two fields before the data
_IS_ENCRYPTED, _HAS_UTF8_NAME = 0x1, 0x800


class Base64Images:
    """Reads the images whose bytes are in the map file."""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._places = array("q")  # for each row: its offset, line and size, and the size of its image

    def add(self, image: bytes, start: Mark, line_size: int) -> None:
        self._places.extend((*start, line_size, len(image)))

    def name(self, row: int) -> str:
        return "the image"

    def locate(self) -> Iterator[tuple[int, BadImage]]:
        return iter(())

    def files(self) -> list[Path]:
        return []

    def is_own_file(self, row: int) -> bool:
        return False

    def read(self, row: int) -> bytes:
        offset, line, line_size, size = self._places[4 * row : 4 * row + 4]
        block = self._file.block(Mark(offset, line), Mark(offset + line_size + 1, line + 1))
        try:
            return binascii.a2b_base64(block.text[:line_size].rstrip(b' \t\r,;"')[-size:], strict_mode=True)
        except binascii.Error as error:
            raise BadImage(f"is not in Base64: {error}") from None


class ImageFiles:
    """Reads the images that a map file names. Their paths and places are packed, since there may be millions.

    Relative paths start from `directory`, which is the run's and need not be the process's.
    """

    def __init__(self, map_path: str, directory: Path) -> None:
        self._directory = b"" if directory == Path() else os.fsencode(directory) + b"/"
        self._folder = os.fsencode(Path(map_path).parent.as_posix())
        self._paths, self._starts = bytearray(), array("q", [0])
        self._members = bytearray()
        self._respelt: dict[bytes, bytes] = {}  # the files whose names on disk differ from those in the map file

    def _expanded(self, path: bytes) -> bytes:
        path = path.replace(b"\\", b"/")
        if path.startswith(b"..."):
            return self._folder + path[3:]
        return path if path.startswith(host.ROOTS) else self._directory + path

    def _path(self, row: int) -> bytes:
        return bytes(self._paths[self._starts[row] : self._starts[row + 1]])

    def add(self, image: bytes, start: Mark, line_size: int) -> None:
        self._paths += self._expanded(image)
        self._starts.append(len(self._paths))

    def has(self, path: bytes) -> bool:
        return _is_file(self._expanded(path).partition(_IN_CONTAINER)[0])

    def name(self, row: int) -> str:
        path = decode(self._path(row))
        return f"the image {quoted(path) if len(path) > 1000 or not path.isprintable() else repr(path)}"

    def locate(self) -> Iterator[tuple[int, BadImage]]:
        """Finds every image, and gives the rows whose images are not there."""
        by_container: dict[bytes, array[int]] = defaultdict(lambda: array("q"))
        count, spellings = len(self._starts) - 1, Spellings()
        for row in range(count):
            container, mark, _ = (path := self._path(row)).partition(_IN_CONTAINER)
            if mark and (container in by_container or not _is_folder(container + b"@")):
                by_container[container].append(row)
            elif not self._finds(path, spellings):
                yield row, BadImage(self._why_missing(path))
        self._members = bytearray(_MEMBER.size * count if by_container else 0)
        for container, rows in by_container.items():
            if self._finds(container, spellings):
                require_file(Path(os.fsdecode(self._respelt.get(container, container))), "zip container")
                yield from self._locate_members(self._respelt.get(container, container), rows)
            else:
                problem = BadImage(f"is in a zip container that {self._why_missing(container)}")
                yield from ((row, problem) for row in rows)

    def _finds(self, path: bytes, spellings: Spellings) -> bool:
        if _is_file(path):
            return True
        self._respelt[path] = spellings.on_disk(path)
        return _is_file(self._respelt[path])

    def _why_missing(self, path: bytes) -> str:
        if _is_file(self._folder + b"/" + path.removeprefix(self._directory)):
            return "is not in the working directory. Start a path with '.../' for the map file's folder"
        return "is not a file" if os.access(path, os.F_OK) else "does not exist"

    def _locate_members(self, container: bytes, rows: "array[int]") -> Iterator[tuple[int, BadImage]]:
        try:
            with zipfile.ZipFile(os.fsdecode(container)) as archive:
                members = {_member_name(member): member for member in archive.infolist()}
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            yield from ((row, BadImage(f"is in a zip container that cannot be read: {error}")) for row in rows)
            return
        for row in rows:
            member = members.get(self._path(row).partition(_IN_CONTAINER)[2])
            if member is None:
                yield row, BadImage("is not in its zip container")
            elif member.flag_bits & _IS_ENCRYPTED or member.compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                yield row, BadImage("is encrypted, or compressed other than by deflate")
            elif max(member.file_size, member.compress_size) > MAX_IMAGE_BYTES or not 0 <= member.header_offset < 2**62:
                yield row, BadImage(_TOO_LARGE)
            elif not member.compress_size:
                yield row, BadImage("is empty")
            else:
                place = member.header_offset, member.compress_size, member.file_size, member.CRC
                _MEMBER.pack_into(self._members, row * _MEMBER.size, *place, member.compress_type)

    def _member(self, row: int) -> tuple[int, ...]:
        """Returns the image's place in its zip container, or nothing if it is in none."""
        member = _MEMBER.unpack_from(self._members, row * _MEMBER.size) if self._members else ()
        return member if any(member) else ()

    def _file(self, row: int, member: tuple[int, ...]) -> bytes:
        path = self._path(row).partition(_IN_CONTAINER)[0] if member else self._path(row)
        return self._respelt.get(path, path)

    def is_own_file(self, row: int) -> bool:
        return not (self._members and self._member(row))

    def files(self) -> list[Path]:
        """Returns each image file and zip container that exists, once. Call `locate` first."""
        paths = dict.fromkeys(self._file(row, self._member(row)) for row in range(len(self._starts) - 1))
        return [Path(os.fsdecode(path)) for path in paths if _is_file(path)]

    def read(self, row: int) -> bytes:
        member = self._member(row)
        try:
            descriptor = host.open_for_reading(self._file(row, member))
            try:
                if member:
                    return _unpacked(descriptor, *member)
                if (size := os.lseek(descriptor, 0, os.SEEK_END)) > MAX_IMAGE_BYTES:
                    raise BadImage(_TOO_LARGE)
                return host.read_at(descriptor, size, 0)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise BadImage(f"cannot be read: {error.strerror}") from None


def _is_file(path: bytes) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (a Path takes longer to make than this takes)


def _is_folder(path: bytes) -> bool:
    return os.path.isdir(path)  # noqa: PTH112


def _member_name(member: zipfile.ZipInfo) -> bytes:
    """Returns a member's name in the container's own bytes, which is how the map file has it too."""
    return member.filename.encode("utf-8" if member.flag_bits & _HAS_UTF8_NAME else "cp437").replace(b"\\", b"/")


def _unpacked(descriptor: int, offset: int, packed_size: int, size: int, checksum: int, is_deflated: int) -> bytes:
    """Returns a member's bytes. `zipfile` would make threads take turns, and hold hundreds of bytes for each one."""
    try:
        signature, *sizes = _MEMBER_HEADER.unpack(host.read_at(descriptor, _MEMBER_HEADER.size, offset))
        data = host.read_at(descriptor, packed_size, offset + _MEMBER_HEADER.size + sum(sizes))
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size + 1) if is_deflated else data
        if (signature, len(data), zlib.crc32(data)) == (b"PK\3\4", size, checksum):
            return data
    except (struct.error, zlib.error):
        pass
    raise BadImage("is damaged in its zip container")
