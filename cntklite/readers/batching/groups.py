"""Runs of sequences that shuffling and minibatching treat as one."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import ranges
from cntklite.core.types import Array


class Groups(NamedTuple):
    starts: Array  # the number of each group's first sequence, and then the number of sequences
    lengths: Array  # how many samples each group counts for

    def order(self, parts: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
        """Turns an order of sequences into one of groups, with their lengths.

        A group takes the place of its first sequence, so it stays within the shuffling's window.
        """
        for numbers, _ in parts:
            groups = self.starts.searchsorted(numbers)
            groups = groups[self.starts[groups] == numbers]
            yield groups, self.lengths[groups]

    def members(self, groups: Array) -> Array:
        """Returns the numbers of these groups' sequences."""
        return ranges(self.starts[groups], self.starts[groups + 1] - self.starts[groups])

    def bounds(self, numbers: Array) -> Array:
        """Returns the places in `numbers` at which a group starts, and then their count."""
        is_first = self.starts[self.starts.searchsorted(numbers)] == numbers
        return np.append(np.flatnonzero(is_first), len(numbers))
