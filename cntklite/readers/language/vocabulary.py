"""The files that list words: token files, word class files and word maps."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.language.words import split_lines

CLASS_LABEL_SIZE = 4

_MAX_DIGITS = 7  # of a class or an index; floats hold all such numbers exactly


class Vocabulary(NamedTuple):
    path: Path
    indices: dict[str, int]  # in their own order
    classes: Array | None = None  # of each word; a class's words are adjacent
    counts: Array | None = None

    def class_labels(self, words: Array, dtype: DType) -> Array:
        """Returns a row for each word: its index, its class, the class's first word, and one past its last."""
        assert self.classes is not None
        is_first = np.diff(self.classes, prepend=-1) != 0
        bounds, run = np.append(np.flatnonzero(is_first), len(is_first)), is_first.cumsum() - 1
        table = np.stack([np.arange(len(run)), self.classes, bounds[run], bounds[run + 1]], axis=1)
        labels: Array = table.astype(dtype)[words]
        return labels


_Row = tuple[Location, list[str]]


def _rows(path: Path, role: str, named_at: Location | None, fields: list[str]) -> Iterator[_Row]:
    is_empty = True
    for number, words in split_lines(path, role, named_at):
        location, is_empty = Location(str(path), number), False
        if len(words) != len(fields):
            raise CntkError(f"found {quoted(' '.join(words))}; expected only {', '.join(fields)}.", location)
        yield location, words
    if is_empty:
        raise CntkError(f"the {role} is empty; expected lines with {', '.join(fields)}.", Location(str(path)))


def _whole_number(text: str, what: str, location: Location) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS):
        raise CntkError(f"the {what} is {quoted(text)}; expected an integer from 0 to {'9' * _MAX_DIGITS}.", location)
    return int(text)


def _count(text: str, location: Location) -> float:
    try:
        count = float(text)  # CNTK writes large ones with an exponent
    except ValueError:
        count = math.nan
    if not 0 <= count < 2**63:
        raise CntkError(f"the count is {quoted(text)}; expected a number from 0.", location)
    return count


def _indices(rows: list[_Row], column: int) -> dict[str, int]:
    indices: dict[str, int] = {}
    for index, (location, fields) in enumerate(rows):
        if (first := indices.setdefault(fields[column], index)) != index:
            raise CntkError(f"{quoted(fields[column])} is on line {rows[first][0].line} too.", location)
    return indices


def _classes(rows: Iterable[_Row]) -> Array:
    classes: list[int] = []
    seen = set()
    for location, fields in rows:
        number = _whole_number(fields[-1], "class", location)
        if number in seen and number != classes[-1]:
            raise CntkError(f"the class {number} comes back after others; expected its words together.", location)
        classes.append(number)
        seen.add(number)
    return np.array(classes, INDEX)


def read_tokens(path: Path, named_at: Location | None, role: str = "token file") -> Vocabulary:
    """Reads a word from each line."""
    return Vocabulary(path, _indices(list(_rows(path, role, named_at, ["a word"])), 0))


def read_tokens_with_classes(path: Path, named_at: Location | None) -> Vocabulary:
    rows = list(_rows(path, "token file", named_at, ["a word", "its class"]))
    return Vocabulary(path, _indices(rows, 0), _classes(rows))


def read_word_classes(path: Path, named_at: Location | None) -> Vocabulary:
    """Reads the vocabulary that the action writeWordAndClass writes. Its lines may come in any order."""
    rows = list(_rows(path, "word class file", named_at, ["an index", "a count", "a word", "its class"]))
    rows.sort(key=lambda row: _whole_number(row[1][0], "index", row[0]))
    for index, (location, fields) in enumerate(rows):
        if int(fields[0]) != index:
            raise CntkError(f"the index is {fields[0]}; expected {index}, and each index from 0 once.", location)
    counts = np.array([_count(fields[1], location) for location, fields in rows])
    return Vocabulary(path, _indices(rows, 2), _classes(rows), counts)


def read_word_map(path: Path, named_at: Location | None) -> dict[str, str]:
    replacements: dict[str, str] = {}
    for location, (word, replacement) in _rows(path, "word map", named_at, ["a word", "its replacement"]):
        if replacements.setdefault(word, replacement) != replacement:
            raise CntkError(f"an earlier line replaces {quoted(word)} with {quoted(replacements[word])}.", location)
    return replacements
