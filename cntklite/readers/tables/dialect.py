"""The ways in which a table's lines are cut into fields."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from cntklite.config.section import Section
from cntklite.core.errors import quoted
from cntklite.readers.text.text_file import BLANKS

MAX_COLUMNS = 10_000_000

_WORD = re.compile(b"[^%b]+" % BLANKS)
_SHORT_LINE_BYTES = 1 << 16  # up to which it is quicker to split the whole line


@dataclass(frozen=True)
class Dialect:
    """CNTK splits at blanks, and at a custom delimiter as well. A spreadsheet's cells may have blanks in them."""

    delimiter: bytes = b""
    decimal_point: bytes = b"."
    blanks_split: bool = True

    @cached_property
    def _field(self) -> re.Pattern[bytes]:
        delimiter, blanks = re.escape(self.delimiter), re.escape(BLANKS.replace(self.delimiter, b""))
        stops = delimiter + (blanks if self.blanks_split else b"")
        in_quotes = rb'"((?:[^"]|"")*+)"(?=[%b]*+\Z|[%b]|[%b]*+[%b])' % (blanks, stops, blanks, delimiter or blanks)
        return re.compile(
            rb"[%b]*+(?:%b|([^%b]*+))[%b]*+(%b)?" % (blanks, in_quotes, stops, blanks, delimiter or b"\n")
        )

    def _matches(self, line: bytes) -> Iterator[re.Match[bytes]]:
        start = 0
        while match := self._field.match(line, start):
            yield match
            start = match.end()
            if start == len(line) and not match[3]:
                break

    def spans(self, line: bytes) -> Iterator[tuple[int, int]]:
        """Yields where the fields are, without their quotes."""
        return (match.span(1 if match[2] is None else 2) for match in self._matches(line))

    def each_field(self, line: bytes) -> Iterator[bytes]:
        """Yields the fields one at a time, since a line may have millions. A doubled quote between quotes is one."""
        if b'"' not in line and not self.delimiter and line.strip(BLANKS):
            return (match[0] for match in _WORD.finditer(line))
        return (
            match[1].replace(b'""', b'"') if match[2] is None else match[2].rstrip(BLANKS)
            for match in self._matches(line)
        )

    def fields(self, line: bytes, most: int = sys.maxsize) -> list[bytes]:
        """Returns a line's first `most` fields."""
        if b'"' not in line and not self.blanks_split:
            return [field.strip(BLANKS) for field in line.split(self.delimiter, most)[:most]]
        if b'"' not in line and not self.delimiter and len(line) <= _SHORT_LINE_BYTES:
            splits_alike = b"\v" not in line and b"\f" not in line  # which are blanks only to `split`
            return (line.split() if splits_alike else _WORD.findall(line))[:most] or [b""]
        return list(islice(self.each_field(line), most))

    def count_fields(self, line: bytes) -> int:
        if b'"' not in line and not self.blanks_split:
            return line.count(self.delimiter) + 1
        if len(line) <= _SHORT_LINE_BYTES:
            return len(self.fields(line))
        return sum(1 for _ in self.each_field(line))


def candidate_dialects(delimiter: bytes, decimal_point: bytes) -> list[Dialect]:
    """Returns the dialects that these marks leave open, the likeliest first. An empty mark may be any."""
    points = [decimal_point] if decimal_point else [b".", b","]
    if delimiter:
        options = [(delimiter, False), (delimiter, True)]
    else:  # marks that are rare in text come before the comma
        options = [(b"", True), *((mark, False) for mark in (b"\t", b";", b"|", b","))]
    return [Dialect(mark, point, blanks_split) for mark, blanks_split in options for point in points if mark != point]


def configured_dialects(config: Section) -> list[Dialect]:
    """Returns the dialects that `customDelimiter` and `customDecimalPoint` leave."""
    delimiter, decimal_point = _character(config, "customDelimiter"), _character(config, "customDecimalPoint")
    dialects = candidate_dialects(delimiter, decimal_point)
    if not dialects or decimal_point.isspace():
        raise config.error("customDecimalPoint", "customDecimalPoint is a blank, or the same as customDelimiter.")
    return dialects


def _character(config: Section, key: str) -> bytes:
    character = config.text(key, "").replace("\\t", "\t")
    if len(character) > 1 or not character.isascii() or character.isalnum() or character in tuple('"+-\r\n'):
        raise config.error(key, f"{key} is {quoted(character)}; expected one punctuation mark.")
    return character.encode()
