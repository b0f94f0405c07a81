"""The order of sequences in a sweep. It depends only on the seed, so a resumed run sees what an unbroken one does.

An order comes in parts, so that the memory that it takes grows with the window and not with the file.
"""

import ctypes
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.layout import starts_of
from cntklite.core.random import MersenneTwister64
from cntklite.core.types import INDEX, Array
from cntklite.readers.batching.run_index import RunIndex
from cntklite.readers.native import library as native
from cntklite.readers.native.structures import Swaps

WHOLE_SWEEP = 2**62

PART_SIZE = 1 << 16  # at least, where the sweep and the window allow


def shuffled_blocks(count: int, block: int, seed: int) -> Iterator[Array]:
    """Yields an order in which each item stays within its block."""
    generator, step = MersenneTwister64.seeded(seed), max(1, PART_SIZE // block) * block
    for start in range(0, count, step):
        size = min(step, count - start)
        words = _words(generator, size)  # of 64 bits, so ties are too rare to need a stable sort
        yield start + (words.argsort() if size <= block else np.lexsort((words, np.arange(size) // block)))


def configured_window(config: Section) -> int:
    """Returns how many rows `randomize` shuffles among each other, or 0."""
    words = {"none": 0, "false": 0, "auto": WHOLE_SWEEP, "true": WHOLE_SWEEP}
    word = config.text("randomize", "auto").lower()
    return words[word] if word in words else config.integer("randomize")


def shuffle_in_blocks(count: int, block: int, seed: int) -> Array:
    return np.concatenate(list(shuffled_blocks(count, block, seed)))


class BlockRandomizer(NamedTuple):
    """Shuffles as CNTK does: first the chunks, and then each sequence swaps with one in its chunk's window."""

    chunk_starts: Array  # the first sequence of each, and then their number
    chunk_samples: Array
    window: int
    in_samples: bool

    def most_chunks(self) -> int:
        """Returns the most chunks that a window can have, whatever the seed."""
        if not self.in_samples:
            return min(self.window, len(self.chunk_samples))
        fitting = int(np.sort(self.chunk_samples).cumsum().searchsorted(self.window, "right"))
        return min(fitting + 1, len(self.chunk_samples))

    def _windows(self, chunks: list[int]) -> tuple[Array, Array]:
        """Returns the first chunk of each chunk's window, and the one after its last. Neither ever goes back."""
        own = np.arange(len(chunks))
        if not self.in_samples:
            window = self.most_chunks()
            firsts = np.clip(own - window // 2, 0, len(chunks) - window)
            return firsts, firsts + window
        starts, half = starts_of(self.chunk_samples[chunks]), self.window // 2
        return starts.searchsorted(starts[:-1] - half), np.maximum(starts.searchsorted(starts[:-1] + half) - 1, own + 1)

    def chunk_order(self, seed: int) -> list[int]:
        chunks = list(range(len(self.chunk_samples)))
        for place, word in enumerate(MersenneTwister64.seeded(seed).words(len(chunks)).tolist()):
            other = word % len(chunks)
            chunks[place], chunks[other] = chunks[other], chunks[place]
        return chunks

    def order(self, seed: int) -> Iterator[Array]:
        chunks = self.chunk_order(seed)
        starts = starts_of(np.diff(self.chunk_starts)[chunks])
        shifts, index = self.chunk_starts[chunks] - starts[:-1], RunIndex(starts)
        for origins in _swapped(starts, *self._windows(chunks), MersenneTwister64.seeded(seed)):
            yield origins + shifts.take(index.runs(origins))


def _words(generator: MersenneTwister64, count: int) -> Array:
    if not (library := native.parser_library()):
        return generator.words(count)
    words = np.empty(count, np.uint64)
    library.draw_words(*(ctypes.c_void_p(each.ctypes.data) for each in (generator.state, words)), ctypes.c_int64(count))
    return words


def _swapped(starts: Array, firsts: Array, stops: Array, generator: MersenneTwister64) -> Iterator[Array]:
    """Yields the position from which each sequence comes, as soon as the window has passed it."""
    total, library = int(starts[-1]), native.parser_library()
    lows, highs = np.append(starts[firsts], total), starts[stops]
    step = max(PART_SIZE, int((highs - lows[:-1]).max()) // 4)
    swaps = Swaps(starts=starts.ctypes.data, firsts=firsts.ctypes.data, stops=stops.ctypes.data)
    origins, words = np.empty(0, INDEX), np.empty(0, np.uint64)
    tables = [] if library else [table.tolist() for table in (starts, lows, highs)]
    while swaps.position < total:
        stop = min(swaps.position + step, total)
        last_chunk, next_chunk = starts.searchsorted([stop - 1, stop], "right") - 1
        origins = np.concatenate([origins, np.arange(swaps.base + len(origins), highs[last_chunk])])
        swaps.origins = origins.ctypes.data
        while swaps.position < stop:
            words = words if len(words) else _words(generator, min(total, PART_SIZE))
            if library:
                arguments = ctypes.c_int64(stop), ctypes.c_void_p(words.ctypes.data), ctypes.c_int64(len(words))
                words = words[library.swap_in_windows(ctypes.byref(swaps), *arguments) :]
            else:
                words = words[_swap_in_windows(swaps, stop, words.tolist(), origins, *tables) :]
        if final := int(lows[next_chunk]) - swaps.base:
            yield origins[:final]
            origins, swaps.base = origins[final:], swaps.base + final


def _swap_in_windows(
    swaps: Swaps, stop: int, words: list[int], origins: Array, starts: list[int], lows: list[int], highs: list[int]
) -> int:
    """Swaps until `stop` and returns how many words that took. It is the twin of native/shuffle.c."""
    for used, word in enumerate(words):
        if swaps.position == stop:
            return used
        chunk = bisect_right(starts, swaps.position) - 1
        other = lows[chunk] + word % (highs[chunk] - lows[chunk])
        other_chunk, here, there = bisect_right(starts, other) - 1, swaps.position - swaps.base, other - swaps.base
        if lows[chunk] <= origins[there] < highs[chunk] and lows[other_chunk] <= origins[here] < highs[other_chunk]:
            origins[here], origins[there] = origins[there], origins[here]
            swaps.position += 1
    return len(words)
