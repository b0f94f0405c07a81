"""Numbers the values of a column of categories, or the words of a column of text."""

import re
from collections import Counter
from collections.abc import Iterable

from cntklite.preprocessing.cells import MISSING, Distinct, folded, plain, tidied

MAX_CATEGORIES = 20_000  # of a column; rarer ones count as "other"
MAX_WORDS = 5000

_MIN_ROWS_OF_WORD = 5
_SHORT_ANSWERS = frozenset(["y", "n", "t", "f", "m", "no", "ok"])
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_]{2,}")  # Chinese and Japanese put no blanks between words


def _identity(text: str) -> str:
    """What the spellings of one value share. In a short code, such as the genotype Aa, the letter case counts."""
    key = folded(text)
    return plain(text) if len(key) <= 2 and key not in _SHORT_ANSWERS else key


def tally(column: Distinct, gaps: frozenset[str] = MISSING) -> Counter[str]:
    """How many rows have each value, under its most common spelling. A gap is the empty text."""
    names: dict[str, str] = {}
    totals = Counter[str]()
    for count, text in sorted(zip(column.counts().tolist(), column.texts, strict=True), key=lambda each: -each[0]):
        if count:
            totals["" if folded(text) in gaps else names.setdefault(_identity(text), tidied(text))] += count
    return totals


class Vocabulary:
    """Finds the place of a text in a list of names, however it is spelled."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._exact = {name: place for place, name in enumerate(self.names)}
        self._identities = {_identity(name): place for name, place in self._exact.items()}
        self._folded = {folded(name): place for name, place in reversed(self._exact.items())}

    def find(self, text: str) -> int:
        """The place, or -1."""
        if (place := self._exact.get(text)) is not None or (place := self._identities.get(_identity(text))) is not None:
            return place
        key = folded(text)
        return self._folded.get(key, self._exact.get("", -1) if key in MISSING else -1)


def words_of(text: str) -> list[str]:
    key = folded(text)
    return [] if key in MISSING else list(dict.fromkeys(_WORD.findall(key)))


def common_words(column: Distinct) -> list[str]:
    """The words that enough rows have, but not all, with the most common first."""
    totals = Counter[str]()
    for text, count in zip(column.texts, column.counts().tolist(), strict=True):
        totals.update(dict.fromkeys(words_of(text) if count else (), count))
    return [word for word, count in totals.most_common(MAX_WORDS) if _MIN_ROWS_OF_WORD <= count < len(column.codes)]
