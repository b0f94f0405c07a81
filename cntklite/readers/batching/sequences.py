"""Parsed sequences in memory, and the minibatches that are gathered from them."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import MBLayout, ranges, starts_of
from cntklite.core.minibatch import Minibatch, SparseRows, Stream, joined_rows
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.text.numbers import widened

_MAX_DENSE_CLASSES = 256  # above this, a minibatch's one-hot rows are sparse


class OneHot(NamedTuple):
    width: int
    dtype: DType

    def rows(self, classes: Array) -> Array | SparseRows:
        if self.width <= _MAX_DENSE_CLASSES:
            return _identity(self).take(classes, axis=0)
        ones = np.ones(len(classes), self.dtype)
        return SparseRows.from_starts(np.arange(len(classes) + 1), classes, ones, self.width)


@cache
def _identity(one_hot: OneHot) -> Array:
    return np.eye(one_hot.width, dtype=one_hot.dtype)


class StoredStream(NamedTuple):
    rows: Array | SparseRows
    sequence_starts: Array | None = None  # None if each sequence has one sample
    one_hot: OneHot | None = None  # if given, `rows` holds only each sample's class
    dtype: DType | None = None  # of a minibatch, where dense `rows` may have been narrowed to bytes
    byte_scale: float = 1  # what a byte of 1 stands for

    @property
    def sample_bytes(self) -> int:
        """What a sample adds to a minibatch. Sparse rows share their entries with the stream."""
        rows = self.rows_at(slice(0, 1))
        return (rows.spans if isinstance(rows, SparseRows) else rows).nbytes

    def frames(self, sequences: Array | slice) -> tuple[Array | slice, MBLayout]:
        """Returns the row of each frame in a minibatch of these sequences, and its layout."""
        if self.sequence_starts is None:
            count = sequences.stop - sequences.start if isinstance(sequences, slice) else len(sequences)
            return sequences, MBLayout.of_samples(count)
        starts = self.sequence_starts[:-1][sequences]
        layout = MBLayout(self.sequence_starts[1:][sequences] - starts)
        return layout.rows_from(starts), layout

    def rows_at(self, frames: Array | slice) -> Array | SparseRows:
        """Returns these rows as a minibatch has them. A slice of dense rows may be a read-only view."""
        if isinstance(self.rows, SparseRows):
            return self.rows[frames]
        if self.one_hot:
            return self.one_hot.rows(self.rows[frames])
        if self.rows.dtype == np.uint8:
            return widened(self.rows, frames, np.dtype(self.dtype), self.byte_scale)
        rows = self.rows[frames]
        if isinstance(frames, slice):
            rows.flags.writeable = False
        return rows

    def gather(self, frames: Array | slice, layout: MBLayout) -> Stream:
        return Stream(self.rows_at(frames), layout)

    def select(self, sequences: Array | slice) -> Stream:
        return self.gather(*self.frames(sequences))

    def take(self, sequences: Array) -> "StoredStream":
        """Returns a copy of these sequences that keeps nothing else alive."""
        samples, starts = sequences, self.sequence_starts
        if starts is not None:
            lengths = starts[sequences + 1] - starts[sequences]
            samples, starts = ranges(starts[sequences], lengths), starts_of(lengths)
        rows = self.rows[samples]
        rows = SparseRows.joined([rows]) if isinstance(rows, SparseRows) else rows
        return self._replace(rows=rows, sequence_starts=starts)

    def sequence_lengths(self) -> Array:
        return np.ones(self.rows.shape[0], INDEX) if self.sequence_starts is None else np.diff(self.sequence_starts)

    @staticmethod
    def joined(parts: Sequence["StoredStream"]) -> "StoredStream":
        starts = None
        if any(part.sequence_starts is not None for part in parts):
            starts = starts_of(np.concatenate([part.sequence_lengths() for part in parts]))
        return parts[0]._replace(rows=joined_rows([part.rows for part in parts]), sequence_starts=starts)


class Batch(NamedTuple):
    streams: Minibatch  # empty where a distributed subset gets no sequence
    numbers: Array  # of its sequences
    keys: Array


class Sequences(NamedTuple):
    streams: Mapping[str, StoredStream]
    lengths: Array  # how many samples each sequence counts for
    keys: Array  # each sequence's id

    @staticmethod
    def of_samples(streams: Mapping[str, StoredStream], first_key: int = 0) -> "Sequences":
        count = next(iter(streams.values())).rows.shape[0]
        return Sequences(streams, np.broadcast_to(INDEX.type(1), count), np.arange(first_key, first_key + count))

    @property
    def has_sequences(self) -> bool:
        return any(stream.sequence_starts is not None for stream in self.streams.values())

    def batch(self, places: Array | slice, numbers: Array, streams: Collection[str]) -> Batch:
        selected: Minibatch = {}
        frames: dict[int, tuple[Array | slice, MBLayout]] = {}  # streams that share their starts share these too
        for name in streams if len(numbers) else ():
            stream = self.streams[name]
            if (starts := id(stream.sequence_starts)) not in frames:
                frames[starts] = stream.frames(places)
            selected[name] = stream.gather(*frames[starts])
        return Batch(selected, numbers, self.keys[places])

    def batches_of_samples(self, selections: Sequence[Array], streams: Collection[str]) -> list[Batch]:
        """Gathers several minibatches of single samples in one go. Their rows are parts of the same arrays."""
        numbers = np.concatenate(selections)
        gathered, keys = {name: self.streams[name].rows_at(numbers) for name in streams}, self.keys[numbers]
        batches, start = [], 0
        for selection in selections:
            own, selected = slice(start, start + len(selection)), {}
            if len(selection):
                layout = MBLayout.of_samples(len(selection))
                selected = {name: Stream(rows[own], layout) for name, rows in gathered.items()}
            batches.append(Batch(selected, selection, keys[own]))
            start = own.stop
        return batches

    def take(self, places: Array) -> "Sequences":
        streams = {name: stream.take(places) for name, stream in self.streams.items()}
        return Sequences(streams, self.lengths[places], self.keys[places])

    @staticmethod
    def joined(parts: Sequence["Sequences"]) -> "Sequences":
        streams, lengths, keys = zip(*parts, strict=True)
        joined = {name: StoredStream.joined([part[name] for part in streams]) for name in streams[0]}
        return Sequences(joined, np.concatenate(lengths), np.concatenate(keys))
