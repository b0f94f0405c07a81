"""Finds the runs that shuffled positions lie in, such as the utterances of frames or the chunks of sequences."""

import numpy as np

from cntklite.core.types import Array

_MAX_BLOCKS = 1 << 20


class RunIndex:
    """Is several times as fast as a binary search for each position. No run is empty."""

    def __init__(self, starts: Array) -> None:
        """`starts` has the first position of each run, and then the number of positions."""
        self._starts, self._ends = starts, starts[1:]
        # A block is no longer than the shortest run, so at most one ends inside it.
        self._shift = int(np.diff(starts).min()).bit_length() - 1
        self._first_of_block = None
        if len(starts) > 2 and starts[-1] >> self._shift < _MAX_BLOCKS:
            self._first_of_block = self._ends.searchsorted(np.arange(0, starts[-1], 1 << self._shift), "right")

    def runs(self, positions: Array) -> Array:
        if self._first_of_block is None:
            return self._ends.searchsorted(positions, "right")
        runs: Array = self._first_of_block.take(positions >> self._shift)
        runs += positions >= self._ends.take(runs)
        return runs

    def locate(self, positions: Array) -> tuple[Array, Array]:
        """Returns each position's run, and its place in that."""
        runs = self.runs(positions)
        return runs, positions - self._starts.take(runs)
