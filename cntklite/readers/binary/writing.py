"""Writes any reader's data in CNTK's binary format, in the data's own order and a chunk at a time."""

from collections.abc import Iterator, Mapping
from typing import BinaryIO

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout, ranges, starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import Array, DType
from cntklite.readers.batching.sequences import StoredStream
from cntklite.readers.batching.timeline import Timeline
from cntklite.readers.binary.header import MAX_CHUNK_BYTES, MAX_DIMENSION, PREFIX, WORD, StreamHeader, encode_header
from cntklite.readers.binary.words import RecordShape

_PIECES_PER_CHUNK = 16

_Piece = list[Array]  # some sequences' lengths, and then their records in each stream


def write_binary(file: BinaryIO, corpus: Timeline, sizes: Mapping[str, int], dtype: DType, chunk_bytes: int) -> int:
    """Writes the streams that have these sizes, and returns the number of chunks. The file need not be seekable."""
    if max(sizes.values()) > MAX_DIMENSION:
        raise CntkError(f"a sample has {max(sizes.values())} values; the binary format holds {MAX_DIMENSION}.")
    first = corpus.take(np.arange(1)).streams
    streams = [
        StreamHeader(name, isinstance(_rows(first[name]), SparseRows), dtype, size) for name, size in sizes.items()
    ]
    offset, table = file.write(PREFIX), []
    for pieces in _chunks(_pieces(corpus, streams, chunk_bytes // _PIECES_PER_CHUNK), chunk_bytes):
        lengths = np.concatenate([piece[0] for piece in pieces])
        table.append((offset, len(lengths), int(lengths.sum())))
        for parts in zip(*pieces, strict=True):
            offset += sum(file.write(part.data) for part in parts)
    file.write(encode_header(streams, table, offset))
    return len(table)


def _size(piece: _Piece) -> int:
    return sum(part.nbytes for part in piece)


def _chunks(pieces: Iterator[_Piece], chunk_bytes: int) -> Iterator[list[_Piece]]:
    """Gives each chunk as many pieces as fit, and at least one."""
    chunk: list[_Piece] = []
    room = chunk_bytes
    for piece in pieces:
        if _size(piece) > MAX_CHUNK_BYTES:
            raise CntkError(f"a sequence is too long for a chunk, whose limit is {MAX_CHUNK_BYTES >> 30} GiB.")
        if chunk and _size(piece) > room:
            yield chunk
            chunk, room = [], chunk_bytes
        chunk.append(piece)
        room -= _size(piece)
    yield chunk


def _pieces(corpus: Timeline, streams: list[StreamHeader], piece_bytes: int) -> Iterator[_Piece]:
    """Encodes about so many bytes at a time. The size of a sample is only known from those before it."""
    sample_starts = starts_of(corpus.sequence_lengths())
    start, stop = 0, 1
    while start < corpus.sequence_count:
        stored = corpus.take(np.arange(start, stop)).streams
        lengths = np.max([stored[stream.name].sequence_lengths() for stream in streams], axis=0)
        piece = [lengths.astype(WORD), *(_records(stream, stored[stream.name]) for stream in streams)]
        yield piece
        samples = int(sample_starts[stop] - sample_starts[start])
        following = min(2 * samples, samples * piece_bytes // _size(piece))
        fitting = int(sample_starts.searchsorted(sample_starts[stop] + following, "right")) - 1
        start, stop = stop, max(fitting, stop + 1)


def _rows(stored: StoredStream) -> Array | SparseRows:
    """Returns the samples as a minibatch would have them, but sequence after sequence."""
    return stored.gather(slice(None), MBLayout.of_samples(1)).rows


def _records(stream: StreamHeader, stored: StoredStream) -> Array:
    rows, lengths = _rows(stored), stored.sequence_lengths()
    shape = RecordShape.of(stream)
    if not stream.is_sparse:
        dense = rows.to_dense() if isinstance(rows, SparseRows) else rows
        return np.insert(_words(dense, stream), starts_of(lengths)[:-1] * shape.per_sample, lengths)

    sparse = rows if isinstance(rows, SparseRows) else SparseRows.from_dense(rows)
    _, indices, values = sparse.entries()
    sample_counts = sparse.spans[:, 1] - sparse.spans[:, 0]
    value_counts = np.diff(starts_of(sample_counts)[starts_of(lengths)])
    value_words = value_counts * stream.words_per_value
    bounds = starts_of(shape.counts + lengths * shape.per_sample + value_counts * shape.per_sparse_value)
    words, starts = np.empty(bounds[-1], WORD), bounds[:-1]
    words[starts], words[starts + 1] = lengths, value_counts
    words[ranges(starts + 2, value_words)] = _words(values, stream)
    words[ranges(starts + 2 + value_words, value_counts)] = indices
    words[ranges(bounds[1:] - lengths, lengths)] = sample_counts
    return words


def _words(values: Array, stream: StreamHeader) -> Array:
    return np.ascontiguousarray(values, stream.dtype).reshape(-1).view(WORD)
