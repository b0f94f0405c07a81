"""Data as an endless timeline of sweeps, of which epochs are consecutive windows, and how minibatches are cut."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import starts_of
from cntklite.core.types import Array
from cntklite.readers.batching.groups import Groups
from cntklite.readers.batching.sequences import Batch, Sequences


class Epoch(NamedTuple):
    """Where some minibatches stand in a run."""

    number: int
    samples: int
    minibatch_size: int
    subset: tuple[int, int] = (0, 1)  # (k, n) is the kth of n even shares of each minibatch's sequences
    may_skip: bool = True  # whether a minibatch may lose sequences that turn out to be damaged

    def share(self, count: int) -> slice:
        share, shares = self.subset
        return slice(count * share // shares, count * (share + 1) // shares)

    def own_slots(self, slots: int) -> int:
        """Returns how many of a minibatch's parallel slots are this rank's. Each rank has at least one."""
        share, shares = self.subset
        return len(range(share, max(shares, slots), shares))


class _Stretch(NamedTuple):
    """A part of a sweep."""

    order: Array
    starts: Array  # the sample of the sweep at which each sequence starts, and then that at which the last ends
    has_single_samples: bool


def _stretches(parts: Iterable[tuple[Array, Array]]) -> Iterator[_Stretch]:
    position = 0
    for order, lengths in parts:
        starts = position + starts_of(lengths)
        position = int(starts[-1])
        yield _Stretch(order, starts, bool((lengths == 1).all()))


class _Bookmark(NamedTuple):
    """A place in a sweep from which the next epoch can go on.

    It must not refer to its timeline, or the data would outlive its reader until Python next looks for cycles.
    """

    sweep: int
    stretch: _Stretch
    following: Iterator[_Stretch]


class Timeline(ABC):
    """Orders a corpus and cuts it into minibatches. A sequence is known by its number in the file's order."""

    sample_count: int
    sequence_count: int
    has_sequences: bool  # whether any has several samples
    crosses_sweeps: bool  # whether a minibatch may
    drops_partial: bool
    groups: Groups | None = None  # of sequences that stay together. Set it before the first epoch.

    def __init__(self) -> None:
        # Where the last epoch ended. An iterator takes it out, so that no two of them share it.
        self._bookmark: deque[_Bookmark] = deque(maxlen=1)

    @abstractmethod
    def stream_names(self) -> Collection[str]: ...

    @abstractmethod
    def take(self, numbers: Array) -> Sequences:
        """Returns these sequences, in this order."""

    @abstractmethod
    def batches(self, selections: Iterator[Array], streams: Collection[str]) -> Iterator[Batch]:
        """Yields a batch with these streams for each selection of sequences."""

    def epoch_batches(self, selections: Iterator[Array], streams: Collection[str], epoch: Epoch) -> Iterator[Batch]:
        """Yields a batch with these streams for this rank's share of each selection."""
        if epoch.subset[1] > 1:
            selections = (each[self.share(each, epoch)] for each in selections)
        return self.batches(selections, streams)

    def share(self, numbers: Array, epoch: Epoch) -> slice:
        """Returns this rank's part of a minibatch's sequences, which cuts no group."""
        if self.groups is None:
            return epoch.share(len(numbers))
        bounds = self.groups.bounds(numbers)
        own = epoch.share(len(bounds) - 1)
        return slice(int(bounds[own.start]), int(bounds[own.stop]))

    @abstractmethod
    def sequence_lengths(self) -> Array:
        """Returns how many samples each sequence counts for, in the file's order."""

    @abstractmethod
    def _order(self, sweep: int) -> Iterable[tuple[Array, Array]]:
        """Returns the numbers and the lengths of a sweep's sequences, in one part or in many."""

    @abstractmethod
    def _is_shuffled(self) -> bool: ...

    def _resume(self, sweep: int, position: int) -> _Bookmark:
        """Returns a bookmark at or before this sample of the sweep."""
        sweep = sweep if self._is_shuffled() else 0
        try:
            bookmark = self._bookmark.pop()
            if bookmark.sweep == sweep and bookmark.stretch.starts[0] <= position:
                return bookmark
        except IndexError:
            pass
        order = self._order(sweep)
        following = _stretches(order if self.groups is None else self.groups.order(order))
        return _Bookmark(sweep, next(following), following)

    def _covering(self, sweep: int, start: int, end: int) -> Iterator[tuple[_Stretch, int, int]]:
        """Yields each stretch, with the range of its sequences that start between these samples of the sweep."""
        bookmark = self._resume(sweep, start)
        while True:
            first, stop = bookmark.stretch.starts[:-1].searchsorted([start, end]).tolist()
            yield bookmark.stretch, first, stop
            if bookmark.stretch.starts[-1] >= end:
                self._bookmark.append(bookmark)
                return
            bookmark = bookmark._replace(stretch=next(bookmark.following))

    def selections(self, size: int, epoch: int, epoch_size: int) -> Iterator[Array]:
        """Yields the sequences of each minibatch: as many as fit in `size` samples, and at least one.

        A sequence belongs to the epoch in which it starts, and a group counts as one sequence. An `epoch_size` of 0 is
        one sweep.
        """
        epoch_size = epoch_size or self.sample_count
        picked = self._pick(size, epoch * epoch_size, (epoch + 1) * epoch_size)
        return picked if self.groups is None else map(self.groups.members, picked)

    def _pick(self, size: int, position: int, end: int) -> Iterator[Array]:
        picked: list[Array] = []
        room = size
        for sweep in range(position // self.sample_count, (end - 1) // self.sample_count + 1):
            window = (min(max(at - sweep * self.sample_count, 0), self.sample_count) for at in (position, end))
            for (order, starts, has_single_samples), index, last in self._covering(sweep, *window):
                while index < last:
                    if has_single_samples and not picked and 0 < size <= last - index:  # this needs no search
                        yield order[index : index + size]
                        index += size
                        continue
                    fitting = int(starts.searchsorted(starts[index] + min(room, self.sample_count), "right")) - 1
                    stop = min(last, max(fitting, index if picked else index + 1))
                    picked.append(order[index:stop])
                    room, index = room - int(starts[stop] - starts[index]), stop
                    if index < last or room <= 0:
                        yield picked[0] if len(picked) == 1 else np.concatenate(picked)
                        picked, room = [], size
            if picked and not self.crosses_sweeps:
                yield np.concatenate(picked)
                picked, room = [], size
        if picked and not self.drops_partial:
            yield np.concatenate(picked)
