"""Decodes a chunk: each sequence's length, and then stream by stream a record for each sequence.

A dense record is a count of samples and their values. A sparse record is a count of samples, a count of values, the
values, their indices, and how many of them each sample has. Every field is a whole number of 32-bit words.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.batching.sequences import Sequences, StoredStream
from cntklite.readers.binary.header import WORD, StreamHeader, damaged
from cntklite.readers.binary.words import RecordShape, copy_runs, find_records


class Chunk:
    """`rooms` has, for some dense streams, the words where their rows are needed in the end. That saves a copy."""

    def __init__(self, words: Array, keys: Array, file_name: str, dtype: DType, rooms: Mapping[str, Array]) -> None:
        self._words, self._keys, self._file_name, self._dtype = words, keys, file_name, dtype
        self._rooms = rooms

    def sequences(self, streams: Sequence[StreamHeader], wanted: Sequence[str]) -> Sequences:
        count = len(self._keys)
        position, longest, found = count, np.zeros(count, INDEX), {}
        for stream in streams:
            bounds = find_records(self._words, RecordShape.of(stream), position, count)
            if len(bounds) <= count:
                raise self._damaged(stream, len(bounds) - 1, "runs past the end of its chunk")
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

    def _dense_rows(self, stream: StreamHeader, bounds: Array, lengths: Array) -> Array:
        room = self._rooms.get(stream.name) if stream.dtype == self._dtype else None
        values = copy_runs(self._words, bounds[:-1] + 1, np.diff(bounds) - 1, room)
        rows = values.view(stream.dtype).reshape(-1, stream.dimension)
        return self._converted(stream, rows, lengths * stream.dimension)

    def _sparse_rows(self, stream: StreamHeader, bounds: Array, lengths: Array) -> SparseRows:
        words, value_counts = self._words, self._words[bounds[:-1] + 1].astype(INDEX)
        value_words = value_counts * stream.words_per_value
        values = copy_runs(words, bounds[:-1] + 2, value_words).view(stream.dtype)
        indices = copy_runs(words, bounds[:-1] + 2 + value_words, value_counts).astype(INDEX)
        starts = starts_of(copy_runs(words, bounds[1:] - lengths, lengths).astype(INDEX))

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
