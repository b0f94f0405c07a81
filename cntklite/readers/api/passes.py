"""Cuts a reader's sweeps into MXNet's passes, whose batches all have the same number of sequences."""

from collections.abc import Iterator
from itertools import chain, count, islice
from typing import Literal, NamedTuple

import numpy as np

from cntklite.core.types import INDEX, Array
from cntklite.readers.batching.timeline import Epoch, Timeline

# What becomes of a last batch that is short: it goes on into the next sweep, is filled with zeros, or is left out.
Ending = Literal["wrap", "fill", "drop"]


class Pass(NamedTuple):
    """Reads from one sequence to the end of its sweep. `start` counts the sequences of all sweeps before it."""

    corpus: Timeline
    batch_size: int
    ending: Ending
    start: int = 0

    @property
    def _length(self) -> int:
        return self.corpus.sequence_count - self.start % self.corpus.sequence_count

    @property
    def epoch(self) -> Epoch:
        """The epoch that the pass is in. Each sweep counts as one, of full batches."""
        total, size = self.corpus.sequence_count, self.batch_size
        return Epoch(self.start // total, total + -total % size, size, may_skip=False)

    def pads(self) -> Iterator[int]:
        """Yields, for each batch, how many of its last sequences lie past the end of the sweep."""
        whole, left = divmod(self._length, self.batch_size)
        yield from (0 for _ in range(whole))
        if left and not (self.corpus.drops_partial or (self.ending == "drop" and whole)):
            yield self.batch_size - left

    def selections(self) -> Iterator[Array]:
        """Yields the numbers of each batch's sequences. Zeros that fill a batch have none."""
        sweep, offset = divmod(self.start, self.corpus.sequence_count)
        sweeps = (self.corpus.selections(self.batch_size, each, 0) for each in count(sweep))
        numbers = islice(chain.from_iterable(each.tolist() for each in chain.from_iterable(sweeps)), offset, None)
        for pad in self.pads():
            yield np.fromiter(numbers, INDEX, self.batch_size if self.ending == "wrap" else self.batch_size - pad)

    def following(self, *, has_wrapped: bool) -> "Pass":
        """Returns the next pass, which leaves out what a wrapped batch took from its sweep."""
        taken = -self._length % self.batch_size if has_wrapped else 0
        return self._replace(start=self.start + self._length + taken)
