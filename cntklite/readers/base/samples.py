"""What the readers share whose streams are matrices in memory, with a sample in each row."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.base.reader import LazyDimensions, Reader
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.batching.sequences import OneHot, StoredStream
from cntklite.readers.batching.shuffling import configured_window, shuffle_in_blocks
from cntklite.system.log import Log


class Samples(NamedTuple):
    rows: Array | SparseRows
    path: Path
    one_hot: OneHot | None = None  # if given, `rows` holds only each sample's class
    byte_scale: float = 1  # where `rows` holds bytes, what 1 stands for


class SampleReader(Reader):
    """Shuffles and batches rows that a subclass reads into memory. It is the simplest base for a new reader."""

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log)
        self._window = 0 if in_file_order else configured_window(config)
        self._parts, self._part = config.integer("num_parts", 1, lowest=1), config.integer("part_index", 0)
        if self._part >= self._parts:
            raise config.error("part_index", f"part_index is {self._part}; expected 0 to {self._parts - 1}.")

    @property
    def dimensions(self) -> LazyDimensions:
        return LazyDimensions(self.stream_names, self.sample_shape)

    @abstractmethod
    def stream_names(self) -> list[str]: ...

    @abstractmethod
    def sample_shape(self, stream: str) -> tuple[int, ...]: ...

    @abstractmethod
    def _read_samples(self, streams: Collection[str]) -> dict[str, Samples]:
        """Reads the data, and returns at least these streams."""

    def _sequence_starts(self, streams: Mapping[str, StoredStream]) -> Array | None:
        """Returns each sequence's first row and then the number of rows, or None if each row stands alone."""
        return None

    def _shuffle(self, count: int) -> Callable[[int], Array] | None:
        window, seed = self._window, self.seed
        return (lambda sweep: shuffle_in_blocks(count, window, seed + sweep)) if window else None

    def _query_start(self, found: Mapping[str, Samples], row: int) -> int:
        """Moves a border between parts back to the first row of the query that it would cut."""
        ids = [(found[stream].rows, place) for stream, place in self._query_streams()]
        while any(_continues_query(rows, row, place) for rows, place in ids):
            row -= 1
        return row

    def _read(self, streams: Collection[str]) -> Corpus:
        found = self._read_samples([name for name in self.stream_names() if name in streams])
        total = _common_count(list(found.values()))
        start, stop = (self._query_start(found, total * part // self._parts) for part in (self._part, self._part + 1))
        if start == stop:
            problem = f"part {self._part} of {self._parts} gets none of the {total} samples."
            raise self.config.error("num_parts", problem)
        stored = {
            name: StoredStream(each.rows[start:stop], None, each.one_hot, self.dtype, each.byte_scale)
            for name, each in found.items()
        }
        starts = self._sequence_starts(stored)
        if starts is None:
            return Corpus(stored, np.ones(stop - start, INDEX), np.arange(start, stop), self._shuffle(stop - start))
        stored = {name: stream._replace(sequence_starts=starts) for name, stream in stored.items()}
        return Corpus(stored, np.diff(starts), start + starts[:-1], self._shuffle(len(starts) - 1))


def _continues_query(rows: Array | SparseRows, row: int, place: int) -> bool:
    if not 0 < row < rows.shape[0]:
        return False
    pair = rows[row - 1 : row + 1]
    before, here = np.trunc((pair.to_dense() if isinstance(pair, SparseRows) else pair).reshape(2, -1)[:, place])
    return bool(before == here)


def _common_count(streams: Sequence[Samples]) -> int:
    count: int = streams[0].rows.shape[0]
    for other in streams:
        if other.rows.shape[0] != count:
            problem = f"found {other.rows.shape[0]} samples; expected {count}, as in '{streams[0].path}'."
            raise CntkError(problem, Location(str(other.path)))
    return count


def parts_of(path: Path) -> list[Path]:
    """Returns the path, or a folder's files in the order of their names, without those that are empty or hidden."""
    if not path.is_dir():
        return [path]
    try:
        files = sorted(
            file for file in path.iterdir() if file.is_file() and file.name[0] not in "._" and file.stat().st_size
        )
    except OSError as error:
        raise CntkError(f"cannot read the folder '{path}': {error.strerror}.") from None
    if not files:
        raise CntkError(f"the folder '{path}' has no data files.")
    return files


def existing_parts(path: Path) -> list[Path]:
    """Returns the files that `parts_of` finds, or the path itself where reading it would be an error."""
    try:
        return parts_of(path)
    except CntkError:
        return [path]


def joined_rows(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def finite(values: Array, dtype: DType) -> Array:
    """Returns which values are finite in this precision."""
    is_finite: Array = np.abs(values) <= np.finfo(dtype).max
    return is_finite
