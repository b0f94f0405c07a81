"""What becomes of one column. Each transform is fitted to the training rows, and its fields are stored as JSON."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from cntklite.core.types import INDEX, Array
from cntklite.preprocessing.cells import Distinct
from cntklite.preprocessing.vocabulary import MAX_CATEGORIES, Vocabulary, common_words, tally, words_of

_KNOTS = 33  # of the curve from a value to its rank
_LARGEST_SCALED = 1e4  # far beyond what a network tells apart, and its square is still a float
_LARGEST_VALUE = 1e150  # its square is still a double
_MIN_ROWS_OF_CATEGORY = 2
_MIN_ROWS_OF_VALUE, _MIN_VALUES, _MAX_VALUES = 3, 16, 256
_JAGGED = 4  # a quarter of the jumps must be over 2 standard errors. By chance, a twentieth are.
_NOT_ASCII, _UNDECODED = re.compile(r"[^\0-\x7f]+"), re.compile(r"[\udc80-\udcff]")


class Slots(NamedTuple):
    """A column's share of the sparse input. Slots are listed row by row."""

    slots: Array
    weights: Array
    counts: Array | None = None  # how many slots each row has, unless that is one

    @staticmethod
    def one_each(slots: Array) -> "Slots":
        """A slot of -1 stands for none."""
        return Slots(np.maximum(slots, 0), slots >= 0)


@dataclass(frozen=True)
class Scaling:
    """Scales a number by its median and quartiles, which outliers cannot move. A gap gets the median."""

    median: float
    spread: float  # 0 for a column that never varied
    knots: list[float]  # rising values, whose ranks are evenly spaced
    values: list[float]  # common ones that act as categories, and have a slot each
    has_gaps: bool  # if so, the last slot marks a gap

    @staticmethod
    def fitted(numbers: Array, outcomes: Array) -> "Scaling":
        """`outcomes` has a row of numbers that stand for each row's label."""
        are_known = np.abs(numbers) < _LARGEST_VALUE
        known = numbers[are_known]
        has_gaps = bool(np.isnan(numbers).any())
        if not len(known):
            return Scaling(0.0, 0.0, [0.0], [], has_gaps)
        lowest, lower, median, upper, highest = np.quantile(known, [0, 0.25, 0.5, 0.75, 1]).tolist()
        values, places, counts = np.unique(known, return_inverse=True, return_counts=True)
        # A value that fills most rows, as 0 often does, must leave the others ranks to differ by.
        weights = np.minimum(counts, np.quantile(counts, 0.9))
        shares = np.cumsum(weights) - weights / 2
        knots = np.unique(np.interp(np.linspace(shares[0], shares[-1], _KNOTS), shares, values))
        common = np.argsort(-counts, kind="stable")[:_MAX_VALUES]
        common = np.sort(common[counts[common] >= _MIN_ROWS_OF_VALUE])
        if len(common) < _MIN_VALUES or not _is_jagged(places, common, outcomes[are_known]):
            common = common[:0]
        spread = upper - lower or (highest - lowest) / 2
        return Scaling(median, spread, knots.tolist(), values[common].tolist(), has_gaps)

    @property
    def slot_count(self) -> int:
        return len(self.values) + self.has_gaps

    def scaled(self, numbers: Array) -> Array:
        if not self.spread:
            return np.zeros(len(numbers))
        with np.errstate(over="ignore"):
            scaled = (self._filled(numbers) - self.median) / self.spread
        return np.clip(scaled, -_LARGEST_SCALED, _LARGEST_SCALED)

    def ranks(self, numbers: Array) -> Array:
        """Where each number lies among those of training, from 0 to 1."""
        return np.interp(self._filled(numbers), self.knots, np.linspace(0, 1, len(self.knots)))

    def slots(self, numbers: Array) -> Slots:
        values = np.array([*self.values, math.nan])
        slack = np.abs(values) * 1e-14  # programs differ in how they round the last digit
        places = (values + slack)[:-1].searchsorted(numbers)
        slots = np.where(numbers >= (values - slack)[places], places, -1)
        if self.has_gaps:
            slots[np.isnan(numbers)] = len(self.values)
        return Slots.one_each(slots)

    def _filled(self, numbers: Array) -> Array:
        return np.where(np.isnan(numbers), self.median, numbers)


def _is_jagged(places: Array, common: Array, outcomes: Array) -> bool:
    """Whether the label jumps between neighbouring values far more than chance allows, as it does between codes.

    `places` numbers each row's value in rising order, and `common` lists the values to compare.
    """
    counts = np.bincount(places)
    means = np.stack([np.bincount(places, each) for each in outcomes.T], axis=1) / counts[:, None]
    are_common = np.isin(places, common)
    noise = ((outcomes - means[places])[are_common] ** 2).sum() / (are_common.sum() - len(common))
    means, counts = means[common], counts[common]
    # A value is compared with the mean of its two neighbours, which a steady trend leaves equal to it.
    bends = ((means[1:-1] - (means[:-2] + means[2:]) / 2) ** 2).sum(axis=1)
    by_chance = noise * (1 / counts[1:-1] + (1 / counts[:-2] + 1 / counts[2:]) / 4)
    return bool(noise and np.quantile(bends / by_chance, 0.75) > _JAGGED)


@dataclass(frozen=True)
class Categories:
    """Gives each value a slot. The first slot is for all others: those too rare in training, and those never seen."""

    names: list[str]  # a gap is the empty one
    has_rare: bool

    @staticmethod
    def fitted(column: Distinct) -> "Categories":
        totals = tally(column)
        common = totals.most_common(MAX_CATEGORIES)
        names = sorted(name for name, count in common if count >= _MIN_ROWS_OF_CATEGORY)
        return Categories(names, len(names) < len(totals))

    @property
    def slot_count(self) -> int:
        return 1 + len(self.names)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.names)

    def slot(self, text: str) -> int:
        return 1 + self._vocabulary.find(text)

    def slots(self, column: Distinct) -> Slots:
        return Slots.one_each(column.spread(list(map(self.slot, column.texts)), int))

    def has_in_other_encoding(self, text: str) -> bool:
        """Whether a name is this text, but for one of them having been read from a file that is not UTF-8."""
        name = self._by_ascii_letters.get(_NOT_ASCII.sub("?", text))
        return name is not None and bool(_UNDECODED.search(name)) != bool(_UNDECODED.search(text))

    @cached_property
    def _by_ascii_letters(self) -> dict[str, str]:
        return {_NOT_ASCII.sub("?", name): name for name in self.names if not name.isascii()}


@dataclass(frozen=True)
class Words:
    """Gives each common word a slot. A row's weights have a length of 1, however long its text is."""

    words: list[str]

    @staticmethod
    def fitted(column: Distinct) -> "Words":
        return Words(common_words(column))

    @property
    def slot_count(self) -> int:
        return len(self.words)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    def slots(self, column: Distinct) -> Slots:
        known = [[self._places[word] for word in words_of(text) if word in self._places] for text in column.texts]
        counts = column.spread(list(map(len, known)), int)
        slots = np.fromiter(chain.from_iterable(map(known.__getitem__, column.codes.tolist())), INDEX)
        return Slots(slots, np.repeat(np.maximum(counts, 1) ** -0.5, counts), counts)
