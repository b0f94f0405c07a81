"""A text file as blocks of whole lines, which C and Python take turns to read."""

import codecs
import ctypes
import errno
import gzip
import os
import weakref
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from io import BufferedIOBase, BufferedReader
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import Array, DType
from cntklite.readers.native import library as native
from cntklite.readers.native.structures import OVERHANG, SPARE_VALUES, Cursor
from cntklite.readers.text.threads import in_order
from cntklite.system.files import decode, require_file
from cntklite.system.host import host
from cntklite.system.progress import note_bytes_read

T = TypeVar("T")

BLANKS = b" \t\r"
MAX_LINE_BYTES = 64 << 20
BLOCK_BYTES = 1 << 20

_FEW_BLOCKS = 8  # which one thread counts sooner than others can start
_USUAL_LINE_BYTES = 1 << 13  # at most
_GZIP_MAGIC = b"\x1f\x8b"


def quoted_bytes(text: bytes) -> str:
    return quoted(decode(text[:256]))


class Mark(NamedTuple):
    """The start of a line."""

    offset: int
    line: int


class Block:
    """Holds `size` bytes of whole lines, and an overhang that is no part of them. A row is a line that has data."""

    def __init__(self, text: bytes, start: Mark, end: Mark, name: str, dtype: DType) -> None:
        self.text, self.start, self.name, self.dtype = text, start, name, dtype
        self.size, self.line_count = end.offset - start.offset, end.line - start.line
        self.cursor = Cursor(text=text, size=self.size, line=start.line, is_double=dtype == np.float64)

    def parse(self, fast_path: Callable[[ctypes.CDLL], None], parse_line: Callable[[bytes], bool]) -> None:
        """Lets C parse the block. `parse_line` gets each line that C leaves, and says whether it was a row."""
        cursor, library = self.cursor, native.parser_library()
        while True:
            if library:
                fast_path(library)
            if cursor.position == self.size:
                return
            end = self.text.index(b"\n", cursor.position)
            cursor.rows += parse_line(self.text[cursor.position : end])
            cursor.position, cursor.line = end + 1, cursor.line + 1

    def empty_rows(self, count: int, width: int) -> Array:
        """Returns room for numbers, with the spare elements after it that C may overwrite."""
        return np.empty(count * width + SPARE_VALUES, self.dtype)[: count * width].reshape(count, width)

    def location(self) -> Location:
        """Returns the file and number of the line that is being parsed."""
        return Location(self.name, self.cursor.line)


class _Piece(NamedTuple):
    """Where the newlines are in some of a file's bytes. The ends are -1 if there is none."""

    size: int
    first_end: int
    last_end: int
    lines: int

    @staticmethod
    def of(text: bytes) -> "_Piece":
        return _Piece(len(text), text.find(b"\n"), text.rfind(b"\n"), _count_lines(text, len(text)))


class TextFile:
    """An open text file. A block ends with the last line that ends in each piece of BLOCK_BYTES."""

    def __init__(self, path: Path, dtype: DType, named_at: Location | None, threads: int = 1) -> None:
        self.name, self.dtype, self.threads = str(path), dtype, threads
        require_file(path, "data file", named_at)
        try:
            with ExitStack() as files:
                self._descriptor = self._open(files.enter_context(path.open("rb")), files)
                weakref.finalize(self, files.pop_all().close)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise CntkError(f"the gzip file is damaged or cut short: {error}.", Location(self.name)) from None
        except OSError as error:
            hint = " Set TMPDIR to a folder with room for its text." if error.errno == errno.ENOSPC else ""
            raise CntkError(f"cannot read the data file '{path}': {error.strerror}.{hint}", named_at) from None

    def _open(self, file: BufferedReader, files: ExitStack) -> int:
        """Returns a descriptor. Text that cannot be read at any offset is copied to a file."""
        source: BufferedIOBase = file
        if file.peek().startswith(_GZIP_MAGIC):
            source = files.enter_context(gzip.GzipFile(fileobj=file))
        head = source.read(BLOCK_BYTES)
        if b"\0" in head[:4096]:
            raise CntkError(
                "the file is UTF-16, binary or compressed other than by gzip; expected UTF-8 text.", Location(self.name)
            )
        ends_lines_with_cr = b"\r" in head.rstrip() and b"\n" not in head.rstrip()
        is_usable = source is file and file.seekable() and not ends_lines_with_cr
        copy = None if is_usable else files.enter_context(_temporary_file())
        self._status = _status(file.fileno())
        self.start = Mark(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0, 1)
        if is_usable and self.size > _FEW_BLOCKS * BLOCK_BYTES:
            return file.fileno()  # its lines are counted when they are needed

        def in_turn(piece: bytes) -> Iterator[_Piece]:
            while piece:
                piece = piece.replace(b"\r", b"\n") if ends_lines_with_cr else piece
                yield _Piece.of(piece)
                if copy:
                    copy.write(piece)
                piece = source.read(BLOCK_BYTES)

        self.marks = self._find_blocks(in_turn(head))
        if copy:
            copy.flush()
            self._status = _status(copy.fileno())
        return (copy or file).fileno()

    @property
    def size(self) -> int:
        """The number of bytes of text."""
        return self._status[0]

    @cached_property
    def marks(self) -> list[Mark]:
        """The start of each block, and then the file's end. Finding them takes a pass over the file."""

        def piece_at(offset: int) -> _Piece:
            return _Piece.of(host.read_at(self._descriptor, BLOCK_BYTES, offset))

        return self._find_blocks(in_order(piece_at, range(0, self.size, BLOCK_BYTES), self.threads))

    def _find_blocks(self, pieces: Iterator[_Piece]) -> list[Mark]:
        marks, offset = [self.start], 0
        for size, first_end, last_end, lines in pieces:
            if offset + (size if first_end < 0 else first_end) - marks[-1].offset > MAX_LINE_BYTES:
                problem = f"the line is past the limit of {MAX_LINE_BYTES >> 20} MiB."
                raise CntkError(problem, Location(self.name, marks[-1].line))
            if first_end >= 0:
                marks.append(Mark(offset + last_end + 1, marks[-1].line + lines))
            offset += size
        if offset > marks[-1].offset or len(marks) == 1:
            marks.append(Mark(offset + 1, marks[-1].line + 1))  # with the newline that the file lacks
        return marks

    def block(self, start: Mark, end: Mark) -> Block:
        block = self._block_up_to(start, end.offset)
        if block.line_count != end.line - start.line:
            raise self._change_error()
        return block

    def _block_up_to(self, start: Mark, end_offset: int) -> Block:
        size = end_offset - start.offset
        text = host.read_at(self._descriptor, size + OVERHANG, start.offset).ljust(size + OVERHANG, b"\n")
        # The C parsers trust a block's lines, and a write within one tick of the clock does not show in the status.
        if _status(self._descriptor) != self._status or text[size - 1] != ord("\n"):
            raise self._change_error()
        return Block(text, start, Mark(end_offset, start.line + _count_lines(text, size)), self.name, self.dtype)

    def _change_error(self) -> CntkError:
        return CntkError("the file changed while it was being read.", Location(self.name))

    def spans(self, start: Mark, end: Mark) -> list[tuple[Mark, Mark]]:
        """Returns the start and end of each block between two lines."""
        between = self.marks[bisect_right(self.marks, start) : bisect_left(self.marks, end)]
        return list(pairwise([start, *between, end]))

    def parse_blocks(self, parse: Callable[[Block], T], start: Mark, end: Mark) -> Iterator[T]:
        """Parses several blocks at a time, and gives the results and any error in the file's order."""
        return (result for _, result in self.parse_with_ends(parse, start, end))

    def parse_with_ends(
        self, parse: Callable[[Block], T], start: Mark, end: Mark | None, threads: int = 0
    ) -> Iterator[tuple[Mark, T]]:
        """Yields each block's end and result. Without an `end`, it saves the pass that finds the marks if it can."""
        threads = threads or self.threads
        if not end and "marks" not in vars(self):
            for block_end, result in self._parse_unmarked(parse, start, threads):
                note_bytes_read(block_end.offset, self.size)
                yield block_end, result
                start = block_end
            if start.offset >= self.size:
                return
        spans = self.spans(start, end or self.marks[-1])
        results = in_order(lambda span: parse(self.block(*span)), spans, threads)
        for (_, block_end), result in zip(spans, results, strict=True):
            note_bytes_read(block_end.offset, self.size)
            yield block_end, result

    def _parse_unmarked(self, parse: Callable[[Block], T], start: Mark, threads: int) -> Iterator[tuple[Mark, T]]:
        """Stops before a very long line, and before an error, whose line it cannot tell: each block counts from 0."""

        def attempt(piece: int) -> tuple[Mark, T] | None:
            begin = start.offset if piece <= start.offset else self._block_end(piece - BLOCK_BYTES)
            end = self._block_end(piece)
            if 0 <= begin < end:
                with suppress(CntkError):
                    block = self._block_up_to(Mark(begin, 0), end)
                    return Mark(end, block.line_count), parse(block)
            return None

        line, pieces = start.line, range(start.offset - start.offset % BLOCK_BYTES, self.size, BLOCK_BYTES)
        for found in in_order(attempt, pieces, threads):
            if not found:
                return
            end, result = found
            line += end.line
            yield Mark(end.offset, line), result

    def _block_end(self, piece: int) -> int:
        """Returns the offset after the last newline in the piece that starts here, or -1 if it has none."""
        stop = piece + BLOCK_BYTES
        if stop >= self.size:
            return self.size + (host.read_at(self._descriptor, 1, self.size - 1) != b"\n")
        for start in (max(piece, stop - _USUAL_LINE_BYTES), piece):
            if (place := host.read_at(self._descriptor, stop - start, start).rfind(b"\n")) >= 0:
                return start + place + 1
        return -1

    def mark_after(self, offset: int) -> Mark:
        """Returns the first start of a block from this offset on, or else the file's end."""
        return self.marks[min(bisect_left(self.marks, Mark(offset, 0)), len(self.marks) - 1)]


def marked_lines(file: TextFile, start: Mark | None = None) -> Iterator[tuple[Mark, bytes]]:
    """Yields each line that is not empty, with where it starts, for the work that is done in Python."""
    for span in file.spans(start or file.marks[0], file.marks[-1]):
        block = file.block(*span)
        offset = block.start.offset
        for number, line in enumerate(block.text[: block.size - 1].split(b"\n"), block.start.line):
            if line:
                yield Mark(offset, number), line
            offset += len(line) + 1


def _temporary_file() -> BinaryIO:
    import tempfile  # slow to import, and seldom needed

    return tempfile.TemporaryFile()


def _count_lines(text: bytes, size: int) -> int:
    library = native.parser_library()
    return library.count_lines(text, ctypes.c_int64(size)) if library else text.count(b"\n", 0, size)


def _status(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
