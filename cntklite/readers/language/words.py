"""A text file as lines of words, which blanks or tabs separate."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.layout import starts_of
from cntklite.core.types import INDEX, PRECISIONS, Array
from cntklite.readers.text.text_file import TextFile, marked_lines
from cntklite.system.files import decode, require_file
from cntklite.system.log import Log

UNKNOWN = -1


def split_lines(path: Path, role: str, named_at: Location | None) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the words of each line that has any. Only ASCII white space separates words."""
    require_file(path, role, named_at)
    for mark, line in marked_lines(TextFile(path, PRECISIONS["float"], named_at)):
        if words := line.split():
            yield mark.line, decode(b" ".join(words)).split(" ")


class Text(NamedTuple):
    """The lines of a file that are not blank. A token is one occurrence of a word."""

    name: str
    words: list[str]  # each distinct word once
    tokens: Array  # as places in `words`
    starts: Array  # each line's first token, and then the number of tokens
    line_numbers: Array

    @staticmethod
    def read(path: Path, named_at: Location | None) -> "Text":
        places: dict[str, int] = defaultdict(count().__next__)
        tokens, lengths, numbers = array("i"), array("q"), array("q")
        for number, words in split_lines(path, "data file", named_at):
            tokens.extend(map(places.__getitem__, words))
            lengths.append(len(words))
            numbers.append(number)
        if not tokens:
            raise CntkError("the file has no words.", Location(str(path)))
        return Text(str(path), list(places), np.asarray(tokens), starts_of(np.asarray(lengths)), np.asarray(numbers))

    def location(self, token: int) -> Location:
        return Location(self.name, int(self.line_numbers[self.starts.searchsorted(token, "right") - 1]))

    def is_word(self, positions: Array, word: str) -> Array:
        """Returns whether each of these tokens is this word."""
        matches: Array = self.tokens[positions] == (self.words.index(word) if word in self.words else UNKNOWN)
        return matches

    def indices(
        self, positions: Array, known: Mapping[str, int], unknown_word: str, listed_in: Path, log: Log
    ) -> Array:
        """Returns the index of each of these tokens in a vocabulary. Words that it lacks become `unknown_word`."""
        indices: Array = np.array([known.get(word, UNKNOWN) for word in self.words], INDEX)[self.tokens[positions]]
        if not len(unknown := np.flatnonzero(indices == UNKNOWN)):
            return indices
        token = int(positions[unknown[0]])
        problem = f"{quoted(self.words[self.tokens[token]])} is not in '{listed_in}'"
        if unknown_word not in known:
            advice = f"Add it, or add {quoted(unknown_word)} (the option unk) to stand for all that are missing."
            raise CntkError(f"{problem}. {advice}", self.location(token))
        if 2 * len(unknown) > len(indices):
            share = f"In all, {len(unknown)} of {len(indices)} become {quoted(unknown_word)}"
            log.warn(f"{problem}. {share}; check the letter case and the separators.", self.location(token))
        indices[unknown] = known[unknown_word]
        return indices
