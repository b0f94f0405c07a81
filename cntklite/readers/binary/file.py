"""The sequences of a file in CNTK's binary format, whole or in chunks."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import numpy as np

from cntklite.core.errors import CntkError, Location
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.batching.chunks import compact
from cntklite.readers.batching.sequences import Sequences, StoredStream
from cntklite.readers.binary.chunk import Chunk
from cntklite.readers.binary.header import WORD, StreamHeader, damaged, read_header
from cntklite.readers.text.threads import in_order
from cntklite.system.files import require_file
from cntklite.system.progress import note_bytes_read


class BinaryFile:
    """Making one reads the header. The chunks are read, and checked, when they are asked for."""

    def __init__(self, path: Path, named_at: Location | None) -> None:
        self._path, self._named_at = path, named_at
        require_file(path, "data file", named_at)
        if not path.is_file():
            raise CntkError(f"the data file '{path}' is a folder or a pipe; expected a plain file.", named_at)
        self._version = self._current_version()
        with self._opened() as file:
            self.header = read_header(file, str(path))
        self._word_counts = np.diff(self.header.offsets) // WORD.itemsize
        self.starts = starts_of(self.header.sequence_counts)  # the first sequence of each chunk, and then their number

    def _current_version(self) -> tuple[int, int, int]:
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    @contextmanager
    def _opened(self) -> Iterator[BufferedReader]:
        try:
            with self._path.open("rb") as file:
                yield file
            if self._current_version() != self._version:
                raise CntkError("the file changed while it was being read.", Location(str(self._path)))
        except OSError as error:
            raise CntkError(f"cannot read the data file '{self._path}': {error.strerror}.", self._named_at) from None

    def _fill(self, words: Array, chunk: int) -> Array:
        with self._opened() as file:
            file.seek(int(self.header.offsets[chunk]))
            file.readinto(words.data)
        return words

    def lengths(self, chunk: int) -> Array:
        """Returns how many samples each of a chunk's sequences counts for, without reading their values."""
        lengths = self._fill(np.empty(self.header.sequence_counts[chunk], WORD), chunk)
        self._check_lengths(chunk, lengths)
        return compact(lengths)

    def _check_lengths(self, chunk: int, lengths: Array) -> None:
        if not lengths.all():
            raise damaged(str(self._path), f"sequence {self.starts[chunk] + lengths.argmin() + 1} has no samples")
        listed, found = self.header.sample_counts[chunk], lengths.sum(dtype=INDEX)
        if listed != found:
            raise damaged(str(self._path), f"chunk {chunk + 1} is listed with {listed} samples, but has {found}")

    def load(self, chunk: int, names: Mapping[str, str], dtype: DType) -> Sequences:
        """Returns a chunk's sequences. `names` maps the wanted streams to their names in the file."""
        buffer = np.empty(self._word_counts[chunk], WORD)
        return _renamed(self._decode(chunk, buffer, list(names.values()), dtype, {}), names)

    def _decode(
        self, chunk: int, buffer: Array, wanted: list[str], dtype: DType, rooms: Mapping[str, Array]
    ) -> Sequences:
        words, keys = self._fill(buffer[: self._word_counts[chunk]], chunk), np.arange(*self.starts[chunk : chunk + 2])
        self._check_lengths(chunk, words[: len(keys)])
        return Chunk(words, keys, str(self._path), dtype, rooms).sequences(self.header.streams, wanted)

    def load_all(self, names: Mapping[str, str], dtype: DType, threads: int) -> Sequences:
        """Returns all sequences. Several chunks are decoded at a time, and dense rows go straight to their place."""
        size, sample_starts = int(self.header.offsets[-1]), starts_of(self.header.sample_counts).tolist()
        stored = {stream.name: stream for stream in self.header.streams}
        streams = {name: _GrowingStream(stored[name], sample_starts[-1], size, dtype) for name in names.values()}
        own = threading.local()  # a buffer for each thread, since fresh memory for each chunk is slow

        def decode(chunk: int) -> Sequences:
            if not hasattr(own, "buffer"):
                own.buffer = np.empty(self._word_counts.max(), WORD)
            rooms = {name: stream.room(*sample_starts[chunk : chunk + 2]) for name, stream in streams.items()}
            return self._decode(chunk, own.buffer, list(streams), dtype, rooms)

        lengths = []
        for chunk, part in enumerate(in_order(decode, range(len(self._word_counts)), threads)):
            lengths.append(part.lengths)
            for name, stream in streams.items():
                stream.add(part.streams[name])
            note_bytes_read(int(self.header.offsets[chunk + 1]), size)
        whole = {name: stream.finish() for name, stream in streams.items()}
        return _renamed(Sequences(whole, np.concatenate(lengths), np.arange(self.starts[-1])), names)


def _renamed(sequences: Sequences, names: Mapping[str, str]) -> Sequences:
    return sequences._replace(streams={name: sequences.streams[stored] for name, stored in names.items()})


class _GrowingStream:
    """Joins a stream's parts from the chunks."""

    def __init__(self, stream: StreamHeader, most_samples: int, file_size: int, dtype: DType) -> None:
        room = min(most_samples, file_size // (stream.dimension * stream.dtype.itemsize))
        self._dense = np.empty((0 if stream.is_sparse else room, stream.dimension), dtype)
        self._sparse: list[SparseRows] = []
        self._lengths: list[Array] = []
        self._samples = 0

    def room(self, start: int, stop: int) -> Array:
        """Returns the words for a chunk's samples. If this stream has fewer, `add` closes the gap."""
        return self._dense[start:stop].reshape(-1).view(WORD)

    def add(self, part: StoredStream) -> None:
        self._lengths.append(part.sequence_lengths())
        start, self._samples = self._samples, self._samples + part.rows.shape[0]
        if isinstance(part.rows, SparseRows):
            self._sparse.append(part.rows)
        else:
            self._dense[start : self._samples] = part.rows  # which NumPy skips if they are there already

    def finish(self) -> StoredStream:
        lengths, parts = np.concatenate(self._lengths), self._sparse
        starts = None if self._samples == len(lengths) else starts_of(lengths)
        if not parts:
            return StoredStream(self._dense[: self._samples], starts)
        # Each part uses all its entries, so they need not be gathered as SparseRows.joined would.
        shifts = starts_of(np.array([len(part.values) for part in parts]))[:-1]
        spans = np.concatenate([part.spans + shift for part, shift in zip(parts, shifts, strict=True)])
        indices, values = (
            np.concatenate([part.indices for part in parts]),
            np.concatenate([part.values for part in parts]),
        )
        return StoredStream(SparseRows(spans, indices, values, parts[0].width), starts)
