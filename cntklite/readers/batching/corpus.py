"""A data file held in memory."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from cntklite.core.types import Array
from cntklite.readers.batching.sequences import Batch, Sequences, StoredStream
from cntklite.readers.batching.timeline import Timeline

_BYTES_AHEAD, _MAX_MINIBATCHES_AHEAD = 2 << 20, 32


def sharing_starts(sequences: Sequences) -> Sequences:
    """Gives streams whose sequences are equally long one array of starts, so that a minibatch lays them out once."""
    streams: dict[str, StoredStream] = {}
    for name, stream in sequences.streams.items():
        streams[name] = stream
        if stream.sequence_starts is not None:
            known = (other.sequence_starts for other in streams.values() if other.sequence_starts is not None)
            starts = next(each for each in known if np.array_equal(each, stream.sequence_starts))
            streams[name] = stream._replace(sequence_starts=starts)
    return sequences._replace(streams=streams)


@dataclass
class Corpus(Timeline):
    streams: Mapping[str, StoredStream]
    lengths: Array  # how many samples each sequence counts for
    keys: Array  # each sequence's id
    shuffle: Callable[[int], Array] | None  # the order of the sequences in a sweep
    crosses_sweeps: bool = True
    drops_partial: bool = False

    def __post_init__(self) -> None:
        super().__init__()
        self._sequences = sharing_starts(Sequences(self.streams, self.lengths, self.keys))
        self.sample_count, self.sequence_count = int(self.lengths.sum()), len(self.lengths)
        self.has_sequences = self._sequences.has_sequences

    def stream_names(self) -> Collection[str]:
        return self.streams.keys()

    def take(self, numbers: Array) -> Sequences:
        return self._sequences.take(numbers)

    def sequence_lengths(self) -> Array:
        return self.lengths

    def batches(self, selections: Iterator[Array], streams: Collection[str]) -> Iterator[Batch]:
        if self.shuffle and not self.has_sequences:
            return self._gathered_ahead(selections, streams)
        return self._gathered_singly(selections, streams)

    def _gathered_singly(self, selections: Iterator[Array], streams: Collection[str]) -> Iterator[Batch]:
        for numbers in selections:
            # In the file's order, only a minibatch that wraps around is not one run of sequences.
            is_run = not self.shuffle and len(numbers) and numbers[-1] - numbers[0] == len(numbers) - 1
            yield self._sequences.batch(slice(numbers[0], numbers[-1] + 1) if is_run else numbers, numbers, streams)

    def _gathered_ahead(self, selections: Iterator[Array], streams: Collection[str]) -> Iterator[Batch]:
        """Makes small minibatches several at a time, since a step leaves little of Python in the processor's caches."""
        wanted = _BYTES_AHEAD // max(1, sum(self.streams[name].sample_bytes for name in streams))
        group, samples = [], 0
        for numbers in selections:
            group.append(numbers)
            samples += len(numbers)
            if samples >= wanted or len(group) == _MAX_MINIBATCHES_AHEAD:
                yield from self._sequences.batches_of_samples(group, streams)
                group, samples = [], 0
        if group:
            yield from self._sequences.batches_of_samples(group, streams)

    def _order(self, sweep: int) -> Iterable[tuple[Array, Array]]:
        order = self.shuffle(sweep) if self.shuffle else np.arange(len(self.lengths))
        return [(order, self.lengths[order])]

    def _is_shuffled(self) -> bool:
        return self.shuffle is not None
