"""Text that remembers where each of its lines came from, through includes, slicing and substitution."""

import re
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cntklite.core.errors import CntkError, Location
from cntklite.system.files import decode, require_file

MAX_CHARACTERS = 4 << 20
MAX_LINES = 200_000

COMMAND_LINE = Location("command line")


def without_comment(line: str) -> str:
    """Only a line's first # can start a comment, and only after a blank, so that 1#INF survives."""
    before = line.partition("#")[0]
    return before if before[-1:] in " \t" else line


@dataclass(frozen=True)
class SourceText:
    text: str
    origins: tuple[Location, ...]  # one for each line

    @staticmethod
    def of_lines(lines: Iterable[tuple[str, Location]]) -> "SourceText":
        texts, origins = zip(*(list(lines) or [("", Location("config"))]), strict=True)
        return SourceText("\n".join(texts), origins)

    @staticmethod
    def of_string(text: str, name: str, first_line: int = 1) -> "SourceText":
        return SourceText(text, tuple(Location(name, first_line + line) for line in range(text.count("\n") + 1)))

    @staticmethod
    def of_file(path: Path, role: str, named_at: Location | None = None) -> "SourceText":
        require_file(path, role, named_at)
        try:
            with path.open("rb") as file:
                data = file.read(MAX_CHARACTERS + 1)  # a pipe has no size to ask for
        except OSError as error:
            raise CntkError(f"cannot read the {role} '{path}': {error.strerror}.", named_at) from None
        lines = data.splitlines()
        if len(data) > MAX_CHARACTERS or len(lines) > MAX_LINES:
            limit = f"{MAX_CHARACTERS >> 20} MiB and {MAX_LINES} lines"
            raise CntkError(f"the {role} '{path}' is past the limit of {limit}.", named_at)
        text = decode(b"\n".join(line.removeprefix(BOM_UTF8) for line in lines))  # joined files have several
        if "\0" in text:
            raise CntkError(f"the {role} '{path}' is binary or UTF-16; expected UTF-8 text.", named_at)
        return SourceText.of_string(text, str(path))

    @staticmethod
    def joined(parts: Iterable["SourceText"]) -> "SourceText":
        """Each part starts a new line."""
        return SourceText.of_lines(line for part in parts for line in part.lines())

    def lines(self) -> list[tuple[str, Location]]:
        return list(zip(self.text.split("\n"), self.origins, strict=True))

    def without_comments(self) -> "SourceText":
        return SourceText("\n".join(map(without_comment, self.text.split("\n"))), self.origins)

    def location(self, offset: int = 0) -> Location:
        return self.origins[self._line(offset)]

    def slice(self, start: int, end: int | None = None) -> "SourceText":
        end = len(self.text) if end is None else end
        return SourceText(self.text[start:end], self.origins[self._line(start) : self._line(end) + 1])

    def _line(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [match.end() for match in re.finditer("\n", self.text)]
