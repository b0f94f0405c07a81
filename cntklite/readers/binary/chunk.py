"""Decodes a chunk: each sequence's length, and then stream by stream a record for each sequence.

A dense record is a count of samples and their values. A sparse record is a count of samples, a count of values, the
values, their indices, and how many of them each sample has. Every field is a whole number of 32-bit words.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.layout import ranges, starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.batching.sequences import Sequences, StoredStream
from cntklite.readers.binary.header import WORD, StreamHeader, damaged


class RecordShape(NamedTuple):
    """How many words a stream's records have."""

    counts: int
    per_sample: int
    per_sparse_value: int

    @staticmethod
    def of(stream: StreamHeader) -> "RecordShape":
        if stream.is_sparse:
            return RecordShape(2, 1, stream.words_per_value + 1)
        return RecordShape(1, stream.dimension * stream.words_per_value, 0)


class Chunk:
    def __init__(self, words: Array, keys: Array, file_name: str, dtype: DType) -> None:
        self._words, self._keys, self._file_name, self._dtype = words, keys, file_name, dtype

    def sequences(self, streams: Sequence[StreamHeader], wanted: Sequence[str]) -> Sequences:
        """Returns the wanted streams. Their rows may be views of the chunk, with gaps between them."""
        count = len(self._keys)
        position, longest, found = count, np.zeros(count, INDEX), {}
        for stream in streams:
            bounds = self._find_records(stream, position)
            position, lengths = int(bounds[-1]), self._words[bounds[:-1]].astype(INDEX)
            longest = np.maximum(longest, lengths)
            if stream.name in wanted:
                if not lengths.all():
                    raise self._bad_data(stream, int(lengths.argmin()), "has no sample; expected at least one")
                decode = self._sparse_rows if stream.is_sparse else self._dense_rows
                starts = None if lengths.max() == 1 else starts_of(lengths)
                found[stream.name] = StoredStream(decode(stream, bounds, lengths), starts)
        if position < len(self._words):
            extra = (len(self._words) - position) * WORD.itemsize
            raise damaged(self._file_name, f"{extra} bytes follow sequence {self._keys[-1] + 1}, which ends its chunk")
        if len(wrong := np.flatnonzero(longest != self._words[:count])):
            problem = f"is listed with {self._words[wrong[0]]} samples, but has {longest[wrong[0]]}"
            raise damaged(self._file_name, f"sequence {self._keys[wrong[0]] + 1} {problem}")
        return Sequences(found, longest, self._keys)

    def _find_records(self, stream: StreamHeader, position: int) -> Array:
        """Returns the word at which each of a stream's records starts, and then where the last one ends."""
        counts, per_sample, per_value = RecordShape.of(stream)
        words, count = self._words.data, len(self._keys)
        bounds = [position]
        try:
            # Where all records have the first one's counts, as rows of a table do, they need not be walked.
            size = counts + words[position] * per_sample + words[position + counts - 1] * per_value
            if position + count * size <= len(words):
                heads = self._words[position : position + count * size].reshape(count, size)[:, :counts]
                if (heads == heads[0]).all():
                    return position + np.arange(count + 1) * size
            for _ in range(count):
                position += counts + words[position] * per_sample + words[position + counts - 1] * per_value
                if position > len(words):
                    break
                bounds.append(position)
        except IndexError:
            pass  # a record's counts lie past the end, which is reported below
        if len(bounds) <= count:
            raise self._damaged(stream, len(bounds) - 1, "runs past the end of its chunk")
        return np.array(bounds, INDEX)

    def _dense_rows(self, stream: StreamHeader, bounds: Array, lengths: Array) -> Array:
        records = self._words[bounds[0] : bounds[-1]]
        if lengths.max() == 1:
            strides = (records.nbytes // len(lengths), stream.dtype.itemsize)
            rows: Array = np.ndarray((len(lengths), stream.dimension), stream.dtype, records, WORD.itemsize, strides)
        else:
            rows = np.delete(records, bounds[:-1] - bounds[0]).view(stream.dtype).reshape(-1, stream.dimension)
        return self._converted(stream, rows, lengths * stream.dimension)

    def _sparse_rows(self, stream: StreamHeader, bounds: Array, lengths: Array) -> SparseRows:
        words, value_counts = self._words, self._words[bounds[:-1] + 1].astype(INDEX)
        value_words = value_counts * stream.words_per_value
        values = words[ranges(bounds[:-1] + 2, value_words)].view(stream.dtype)
        indices = words[ranges(bounds[:-1] + 2 + value_words, value_counts)].astype(INDEX)
        starts = starts_of(words[ranges(bounds[1:] - lengths, lengths)].astype(INDEX))

        if len(wrong := np.flatnonzero(np.diff(starts[starts_of(lengths)]) != value_counts)):
            problem = f"has {value_counts[wrong[0]]} values, but its samples' counts have another sum"
            raise self._damaged(stream, wrong[0], problem)
        if indices.max(initial=0) >= stream.dimension:
            problem = f"has the index {indices.max()}; expected 0 to {stream.dimension - 1}"
            raise self._damaged(stream, _sequence_of(indices.argmax(), value_counts), problem)
        return SparseRows.from_starts(starts, indices, self._converted(stream, values, value_counts), stream.dimension)

    def _converted(self, stream: StreamHeader, values: Array, value_counts: Array) -> Array:
        """Returns the values in the reader's precision, in which they must be finite."""
        with np.errstate(over="ignore", invalid="ignore"):
            converted = values.astype(self._dtype, copy=False)
        if not (is_finite := np.isfinite(converted)).all():
            place = is_finite.argmin()
            problem = f"has the value {values.flat[place]}; expected a finite {self._dtype} number"
            raise self._bad_data(stream, _sequence_of(place, value_counts), problem)
        return converted

    def _describe(self, stream: StreamHeader, sequence: int) -> str:
        return f"sequence {self._keys[sequence] + 1} of the stream {quoted(stream.name)}"

    def _damaged(self, stream: StreamHeader, sequence: int, problem: str) -> CntkError:
        return damaged(self._file_name, f"{self._describe(stream, sequence)} {problem}")

    def _bad_data(self, stream: StreamHeader, sequence: int, problem: str) -> CntkError:
        return CntkError(f"{self._describe(stream, sequence)} {problem}.", Location(self._file_name))


def _sequence_of(place: np.intp, value_counts: Array) -> int:
    return int(value_counts.cumsum().searchsorted(place, "right"))
