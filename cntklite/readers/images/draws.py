"""The random numbers of augmentation: the 32-bit Mersenne Twister under Boost's distributions, as in CNTK.

CNTK gives each transform a generator for each slot of a minibatch, which runs on from one epoch to the next. So that
a resumed run sees the same, an epoch here starts where they would stand if every earlier image had used the usual
number of words. That is CNTK's place unless a draw had to be repeated.
"""

import copy
import math
import random
import threading

import numpy as np

from cntklite.core.random import _TAIL_START, _ziggurat_edges
from cntklite.readers.batching.timeline import Epoch

_WORD = 2**32
_SKIPPED_AT_ONCE = 1 << 16


class MersenneTwister32:
    """The generator of one slot."""

    def __init__(self, seed: int, epoch: int = 0) -> None:
        state = [seed % _WORD]
        for index in range(1, 624):
            state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + index) % _WORD)
        self._twister = random.Random(0)  # the same generator, but for how it is seeded
        self._twister.setstate((3, (*state, len(state)), None))
        self.epoch = epoch

    def copy(self, epoch: int) -> "MersenneTwister32":
        other = copy.copy(self)
        other._twister, other.epoch = copy.copy(self._twister), epoch
        return other

    def skip(self, words: int) -> None:
        for left in range(words, 0, -_SKIPPED_AT_ONCE):
            self._twister.getrandbits(32 * min(left, _SKIPPED_AT_ONCE))

    def coin(self) -> bool:
        return self._twister.getrandbits(32) < _WORD // 2

    def uniform(self, lowest: float, highest: float) -> float:
        return self._twister.getrandbits(32) / _WORD * (highest - lowest) + lowest

    def integer(self, highest: int) -> int:
        """Returns an integer from 0 to `highest`. Where there is no choice, nothing is drawn."""
        bucket = _WORD // (highest + 1)
        while highest:
            if (value := self._twister.getrandbits(32) // bucket) <= highest:
                return value
        return 0

    def normal(self) -> float:
        edges = _ziggurat_edges()
        while True:
            word = self._twister.getrandbits(32)
            sign, layer = 1 if word & 1 else -1, word >> 1 & 127
            size = float(np.float32((word >> 8) / 2**24) * np.float32(edges[layer]))
            if size < edges[layer + 1]:
                return sign * size
            if layer == 0:
                return sign * self._tail()
            if self.uniform(_density(edges[layer]), _density(edges[layer + 1])) < _density(size):
                return sign * size

    def _tail(self) -> float:
        while True:
            excess, height = -math.log(1 - self.uniform(0, 1)) / _TAIL_START, -math.log(1 - self.uniform(0, 1))
            if 2 * height > excess**2:
                return _TAIL_START + excess


def _density(value: float) -> float:
    return math.exp(-(value**2) / 2)


class Slots:
    """The generators of one transform."""

    def __init__(self, seed: int, usual_words: int) -> None:
        self._seed, self.usual_words = seed, usual_words
        # Each slot's generator at the start of the last epoch, and the words before that, so that less is skipped.
        self._latest: dict[int, tuple[MersenneTwister32, int]] = {}
        self._lock = threading.Lock()

    def at_start(self, slot: int, epoch: Epoch) -> MersenneTwister32:
        whole, left = divmod(epoch.samples, epoch.minibatch_size)
        words = epoch.number * (whole + 1 if slot < left else whole) * self.usual_words
        with self._lock:
            is_usable = slot in self._latest and self._latest[slot][1] <= words
            draws, skipped = self._latest.pop(slot) if is_usable else (MersenneTwister32(self._seed + slot), 0)
            draws.skip(words - skipped)
            self._latest[slot] = draws, words
            return draws.copy(epoch.number)
