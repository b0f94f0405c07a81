"""CNTK's random numbers: the 64-bit Mersenne Twister under Boost's distributions. NumPy has neither."""

import math
from functools import cache

import numpy as np

from cntklite.core.types import Array

WORDS, MIDDLE = 312, 156
# NumPy would convert a scalar to an array for each operation.
_ONE, LOW_BITS, _HIGH_BITS, TWIST = (np.array(n, np.uint64) for n in (1, 2**31 - 1, 2**64 - 2**31, 0xB5026F5AA96619E9))
_BLOCK = 1 << 18  # values drawn at a time, which bounds the temporaries of a huge parameter

_LAYERS = 128
_TAIL_START = 3.4426198558966521


class MersenneTwister64:
    """`std::mt19937_64`. Its `state` is 312 words and the position of the next, which backends share."""

    def __init__(self, state: Array) -> None:
        self.state = state

    @staticmethod
    def seeded(seed: int) -> "MersenneTwister64":
        words = [seed % 2**64]
        for index in range(1, WORDS):
            words.append((6364136223846793005 * (words[-1] ^ words[-1] >> 62) + index) % 2**64)
        return MersenneTwister64(np.array([*words, WORDS], np.uint64))

    def words(self, count: int) -> Array:
        start = int(self.state[WORDS])
        end = start + count
        last = max(0, math.ceil(end / WORDS) - 1) * WORDS  # where the next state starts
        stream = np.empty(last + 2 * WORDS, np.uint64)
        stream[:WORDS] = self.state[:WORDS]
        # Word n + 312 is word n + 156 with a twist of words n and n + 1. So 311 twists are known at once.
        for at in range(0, last, WORDS - 1):
            known, made = stream[at : at + WORDS], stream[at + WORDS : at + 2 * WORDS - 1]
            mixed = known[:-1] & _HIGH_BITS | known[1:] & LOW_BITS
            np.bitwise_xor(mixed >> _ONE, (mixed & _ONE) * TWIST, out=made)
            first, second = made[:MIDDLE], made[MIDDLE:]
            first ^= known[MIDDLE:]
            second ^= first[:-1]
        self.state[:WORDS] = stream[last : last + WORDS]
        self.state[WORDS] = end - last
        words = stream[start:end]
        words ^= words >> 29 & np.uint64(0x5555555555555555)
        words ^= words << 17 & np.uint64(0x71D67FFFEDA60000)
        words ^= words << 37 & np.uint64(0xFFF7EEE000000000)
        words ^= words >> 43
        return words

    def uniform(self, count: int) -> Array:
        """Doubles in [0, 1)."""
        return self.words(count) * 2.0**-64


def fill_uniform(values: Array, limit: float, seed: int) -> None:
    generator = MersenneTwister64.seeded(seed)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        block[:] = generator.uniform(len(block)) * (2 * limit) - limit


def fill_normal(values: Array, deviation: float, seed: int, *, limit: float = math.inf) -> None:
    """Draws again for each value that is more than `limit` deviations from 0."""
    generator = MersenneTwister64.seeded(seed)
    filled = 0
    while filled < len(values):
        block = _ziggurat(generator, min(_BLOCK, len(values) - filled))
        block = block[np.abs(block) <= limit]
        values[filled : filled + len(block)] = block * deviation
        filled += len(block)


@cache
def _ziggurat_edges() -> Array:
    """The widths of 128 layers of equal area under exp(-x²/2), from the base, which includes the tail, to 0."""
    height = math.exp(-(_TAIL_START**2) / 2)
    area = _TAIL_START * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    edges = [area / height, _TAIL_START]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


def _ziggurat(generator: MersenneTwister64, attempts: int) -> Array:
    """The standard normal values that the next `attempts` words give: at most one each."""
    edges = _ziggurat_edges()
    words = generator.words(attempts)
    layers = (words >> 1 & _LAYERS - 1).astype(np.intp)
    sizes = (words >> 8) * 2.0**-56 * edges[layers]
    accepted = sizes < edges[layers + 1]
    following = 0

    def uniform() -> float:
        nonlocal following
        following += 1
        if following > attempts:
            return float(generator.uniform(1)[0])
        accepted[following - 1] = False
        return int(words[following - 1]) * 2.0**-64

    # The 3% that miss their layer's core use up the words after them, which is sequential.
    for miss in np.flatnonzero(~accepted).tolist():
        if miss < following:
            continue
        following, layer = miss + 1, layers[miss]
        if layer == 0:
            while True:
                excess, height = -math.log(1 - uniform()) / _TAIL_START, -math.log(1 - uniform())
                if 2 * height > excess**2:
                    break
            sizes[miss], accepted[miss] = _TAIL_START + excess, True
        else:
            bottom, top = math.exp(-(edges[layer] ** 2) / 2), math.exp(-(edges[layer + 1] ** 2) / 2)
            accepted[miss] = bottom + uniform() * (top - bottom) < math.exp(-(sizes[miss] ** 2) / 2)
    values: Array = np.where(words & 1, sizes, -sizes)[accepted]
    return values
