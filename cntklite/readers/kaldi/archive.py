"""Finds the objects of a Kaldi table, in an archive or through a script. No name is ever run as a command."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, Generic, NamedTuple, TypeVar

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.readers.speech.features import opened
from cntklite.readers.speech.sources import filled_lines, listed_file
from cntklite.readers.text.text_file import MAX_LINE_BYTES, quoted_bytes
from cntklite.system.files import decode, input_path

T = TypeVar("T")

_READ_BYTES = 4096
_MAX_KEY_BYTES = 1024
_SPECIFIER = re.compile(
    r"(?i)((?:(?:ark|scp|n?o|n?s|n?cs|n?p|t|b|bg)\s*,\s*)*(?:ark|scp)(?:\s*,\s*[a-z]{1,3})*)\s*:\s*(.*)"
)
_KEY = re.compile(rb"(?:\xef\xbb\xbf)?([^\x00-\x20]+)(?:[ \t]|(?=[\r\n])|\Z)")
_NOT_BLANK = re.compile(rb"\S")
_OFFSET = re.compile(r"(.+):([0-9]{1,18})")


class Damage(Exception):
    """What is wrong with an object. The caller adds its file and key."""


class Entry(NamedTuple, Generic[T]):
    key: str
    path: Path
    value: T
    part: str  # what a script has in brackets, such as 0:9
    location: Location


def damage_error(problem: Damage, key: str, path: Path, location: Location) -> CntkError:
    place = "" if location.file == str(path) else f" in {quoted(str(path))}"
    return CntkError(f"the utterance {quoted(key)}{place} {problem}.", location)


def read_until(file: BinaryIO, end: re.Pattern[bytes]) -> bytes:
    """Reads up to the first byte that matches, or else to the end of the file."""
    pieces, size = list[bytes](), _READ_BYTES
    while piece := file.read(size):
        if found := end.search(piece):
            file.seek(found.start() - len(piece), os.SEEK_CUR)
            return b"".join([*pieces, piece[: found.start()]])
        pieces.append(piece)
        if size > MAX_LINE_BYTES:
            raise Damage(f"is past the limit of {2 * MAX_LINE_BYTES >> 20} MiB of text")
        size *= 2
    return b"".join(pieces)


def is_binary(file: BinaryIO) -> bool:
    """Reads the mark that a binary object starts with, if it is there."""
    mark = file.read(2)
    if mark != b"\0B":
        file.seek(-len(mark), os.SEEK_CUR)
    return mark == b"\0B"


def bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def _refuse_commands(name: str, location: Location) -> None:
    if name.endswith("|") or name.startswith("|") or name == "-":
        raise CntkError(
            f"{quoted(name)} is a command or standard input, and cntklite reads only files. Run the command yourself "
            "with a file as its output, as in 'copy-feats scp:feats.scp ark:feats.ark', and name that file here.",
            location,
        )


class Specifier:
    """An option that is `ark:FILE` or `scp:FILE`, or as in CNTK names a file that holds one of those."""

    def __init__(self, config: Section, key: str) -> None:
        self.named_at, text = config.where(key), config.text(key)
        self._own = _parsed(text, self.named_at) if _SPECIFIER.fullmatch(text) else None
        self.path = input_path(self._own[1]) if self._own else config.path(key)

    def _table(self) -> tuple[bool, Path, Location]:
        """Returns whether the table is a script, its file, and where that is named."""
        found, location = self._own, self.named_at
        if found is None:
            with opened(listed_file(str(self.path.absolute()), location)) as file:
                lines = [line.strip() for line in decode(file.read(4 * _READ_BYTES)).strip().splitlines()]
            location = Location(str(self.path))
            found = _parsed(" ".join(lines), location)
        return found[0], listed_file(found[1], location), location

    def named_files(self) -> list[Path]:
        is_script, path, location = self._table()
        lines = _script_lines(path, location) if is_script else ()
        return [path, *(listed_file(*each) for each in {line.path: line.location for line in lines}.items())]

    def entries(self, read: Callable[[BinaryIO], T]) -> Iterator[Entry[T]]:
        """Yields what `read` makes of each object. It must leave the file at the object's end."""
        is_script, path, location = self._table()
        return _script_entries(path, location, read) if is_script else _archive_entries(path, read)


def _parsed(text: str, location: Location) -> tuple[bool, str]:
    if not (found := _SPECIFIER.fullmatch(text.strip('"'))):
        raise CntkError(f"found {quoted(text)}; expected one line such as scp:feats.scp or ark:feats.ark.", location)
    _refuse_commands(found[2].strip(), location)
    return "scp" in found[1].lower(), found[2].strip()


def _archive_entries(path: Path, read: Callable[[BinaryIO], T]) -> Iterator[Entry[T]]:
    location, key = Location(str(path)), ""
    with opened(path) as file:
        try:
            while True:
                read_until(file, _NOT_BLANK)
                start, head = file.tell(), file.read(_MAX_KEY_BYTES)
                if not head:
                    return
                found = _KEY.match(head)
                if not found or found.end() == _MAX_KEY_BYTES:
                    hint = " Unpack the file with gunzip." if head.startswith(b"\x1f\x8b") else ""
                    problem = f"found {quoted_bytes(head[:20])} at byte {start}; expected an utterance's key in UTF-8."
                    raise CntkError(problem + hint, location)
                key = decode(found[1])
                file.seek(start + found.end())
                yield Entry(key, path, read(file), "", location)
        except Damage as problem:
            raise damage_error(problem, key, path, location) from None


class _ScriptLine(NamedTuple):
    key: str
    path: str
    offset: int
    part: str
    location: Location


def _script_lines(path: Path, named_at: Location) -> Iterator[_ScriptLine]:
    for text, location in filled_lines(path, named_at):
        if len(fields := text.split(None, 1)) < 2:
            raise CntkError(f"found {quoted(text)}; expected a key and then a file, such as a.ark:17.", location)
        (key, name), part = fields, ""
        _refuse_commands(name, location)
        if name.endswith("]"):
            name, _, part = name[:-1].rpartition("[")
        found = _OFFSET.fullmatch(name)
        yield _ScriptLine(key, found[1] if found else name, int(found[2]) if found else 0, part, location)


def _script_entries(script: Path, named_at: Location, read: Callable[[BinaryIO], T]) -> Iterator[Entry[T]]:
    for name, group in groupby(_script_lines(script, named_at), lambda line: line.path):
        lines = list(group)
        path = listed_file(name, lines[0].location)
        with opened(path) as file:
            size = bytes_left(file)
            for key, _, offset, part, location in lines:
                try:
                    if offset >= size:
                        raise Damage(f"starts at byte {offset}, and the file has {size}")
                    file.seek(offset)
                    yield Entry(key, path, read(file), part, location)
                except Damage as problem:
                    raise damage_error(problem, key, path, location) from None
