"""Streams of feature frames with their context, of which only the chunks in use are in memory."""

import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, printable, quoted
from cntklite.core.layout import starts_of
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.batching.gathering import gathered
from cntklite.readers.speech.sources import Frames, Paging, Source, Table

MAX_CONTEXT = 1001  # frames in a sample

_ABSENT = -(2**62)


class Context(NamedTuple):
    """How many frames before and after its own a sample has."""

    left: int
    right: int

    @property
    def total(self) -> int:
        return self.left + 1 + self.right


class FeatureSource(Source):
    """Reads the options that all streams of features have."""

    def __init__(self, config: Section, dtype: DType) -> None:
        self.config, self.dtype = config, dtype
        if config.has_own("type"):
            config.choice("type", ["real"])
        self.is_expanded = config.boolean("expandToUtterance", False)
        self.defines_size = config.boolean("definesMBSize", False)
        self._dim, self._context = config.integer("dim", lowest=1), _configured_context(config)
        self.dimensions = {config.name: self._dim * self._context.total}

    def context(self, width: int) -> Context:
        """Returns the context for frames of so many values. Without a contextWindow, `dim` decides it."""
        found = f"dim is {self._dim}, and the frames of '{self.path}' have {width} values"
        if self._context.total > 1:
            if width != self._dim:
                raise self.config.error("dim", f"{found}; expected dim={width}, since there is a contextWindow.")
            return self._context
        total, rest = divmod(self._dim, width)
        if rest or total % 2 == 0 or total > MAX_CONTEXT:
            expected = f"{width}, or an odd multiple of it for a context of up to {MAX_CONTEXT} frames"
            raise self.config.error("dim", f"{found}; expected {expected}.")
        return Context(total // 2, total // 2)


def _configured_context(config: Section) -> Context:
    sizes = config.integers("contextWindow", [1])
    context = Context(*sizes) if len(sizes) == 2 else Context(sizes[0] // 2, sizes[0] // 2)
    if (len(sizes) != 2 and sizes != [context.total]) or context.total > MAX_CONTEXT:
        expected = f"an odd number of frames, or left:right, with at most {MAX_CONTEXT} in all"
        found = quoted(config.text("contextWindow"))
        raise config.error("contextWindow", f"contextWindow is {found}; expected {expected}.")
    return context


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise CntkError(printable(f"cannot read the data file '{path}': {error.strerror}.")) from None


def read_array(file: BinaryIO, dtype: str, count: int) -> Array:
    """Reads numbers that the file was long enough for when it was first opened."""
    values = np.empty(count, dtype)
    if file.readinto(values) != values.nbytes:  # type: ignore[attr-defined]
        raise CntkError(printable(f"the data file '{file.name}' was cut short while it was being read."))
    return values


class FeatureTable(Table):
    """Knows where each utterance's frames are, and reads them when asked."""

    width: int
    paths: list[Path]  # of each utterance

    def __init__(self, source: FeatureSource) -> None:
        self.source = source
        self.fit = "one" if source.is_expanded else "same"

    @abstractmethod
    def decode(self, file: BinaryIO, place: int) -> Array:
        """Reads an utterance from its file, and returns a row for each frame."""

    def read(self, places: Array) -> Iterator[Array]:
        for path, own_places in groupby(places.tolist(), self.paths.__getitem__):
            with opened(path) as file:
                yield from (self.decode(file, place) for place in own_places)

    def streams(self, places: Array, paging: Paging) -> dict[str, Frames]:
        return {self.source.config.name: Frames(_PagedFrames(self, places, paging).rows)}


class _PagedFrames:
    """Holds chunks in the pages of one array, so that a minibatch is one gather however many chunks it draws from.

    Each utterance lies between copies of its first and last frames, which makes every sample one run of memory.
    """

    def __init__(self, table: FeatureTable, places: Array, paging: Paging) -> None:
        self._table, self._places, self._chunk_starts = table, places, paging.chunk_starts
        self._context, dtype = table.source.context(table.width), table.source.dtype
        self._padded_starts = starts_of(table.lengths[places] + self._context.total - 1)
        chunk_rows = np.diff(self._padded_starts[paging.chunk_starts])
        self._chunk_of = np.repeat(np.arange(len(chunk_rows)), np.diff(paging.chunk_starts))
        self._pages = np.empty((min(paging.capacity, len(chunk_rows)), chunk_rows.max(), table.width), dtype)
        # An item of this type is copied with one memcpy. The items overlap, since each starts a frame later.
        sample = np.dtype((np.void, self._context.total * self._pages.strides[1]))
        count = self._pages.size // table.width - self._context.total + 1
        self._samples: Array = np.ndarray(count, sample, self._pages, strides=self._pages.strides[1:2])
        self._first_sample = np.full(len(places), _ABSENT, INDEX)
        self._held: list[int] = []  # the chunk in each page
        self._absent = set(range(len(chunk_rows)))
        self._last_use, self._clock = np.zeros(len(chunk_rows), INDEX), 0
        self._lock = threading.Lock()  # a prefetching thread may still be at work when the next epoch starts

    def rows(self, utterances: Array, steps: Array) -> Array:
        with self._lock:
            samples = self._gather(utterances, np.zeros_like(steps) if self._table.fit == "one" else steps)
        return samples.view(self._pages.dtype).reshape(len(steps), -1)

    def _gather(self, utterances: Array, steps: Array) -> Array:
        if self._absent:
            chunks = self._chunk_of.take(utterances)
            self._clock += 1
            self._last_use[chunks] = self._clock
            if self._first_sample.take(utterances).min() == _ABSENT:
                wanted = np.unique(chunks).tolist()
                if len(wanted) > len(self._pages):
                    return self._gather_in_two(utterances, steps, chunks < wanted[len(wanted) // 2])
                for chunk in sorted(self._absent.intersection(wanted)):
                    self._load(chunk)
        return gathered(self._samples, self._first_sample.take(utterances) + steps)

    def _gather_in_two(self, utterances: Array, steps: Array, is_first: Array) -> Array:
        samples = np.empty(len(steps), self._samples.dtype)
        for part in (is_first, ~is_first):
            samples[part] = self._gather(utterances[part], steps[part])
        return samples

    def _utterances_of(self, chunk: int) -> slice:
        return slice(*self._chunk_starts[chunk : chunk + 2].tolist())

    def _free_page(self, chunk: int) -> int:
        """Gives a chunk the page that has gone unused for longest."""
        if chunk in self._held:  # reading it has failed before
            return self._held.index(chunk)
        if len(self._held) < len(self._pages):
            self._held.append(chunk)
            return len(self._held) - 1
        page = int(self._last_use[self._held].argmin())
        self._absent.add(self._held[page])
        self._first_sample[self._utterances_of(self._held[page])] = _ABSENT
        self._held[page] = chunk
        return page

    def _load(self, chunk: int) -> None:
        page, own, (left, right) = self._free_page(chunk), self._utterances_of(chunk), self._context
        rows, places = self._pages[page], self._places[own]
        starts = self._padded_starts[own] - self._padded_starts[own.start]
        with np.errstate(all="ignore"):
            for place, start, frames in zip(places, starts.tolist(), self._table.read(places), strict=True):
                first, end = start + left, start + left + len(frames)
                rows[first:end] = frames
                rows[start:first], rows[end : end + right] = rows[first], rows[end - 1]
                if not np.isfinite(rows[first:end]).all():
                    raise self._not_finite(place, rows[first:end])
        self._first_sample[own] = page * len(rows) + starts
        self._absent.remove(chunk)

    def _not_finite(self, place: int, frames: Array) -> CntkError:
        step, column = np.argwhere(~np.isfinite(frames))[0]
        frame = f"frame {step} of the utterance {quoted(self._table.keys[place])}"
        return CntkError(f"{frame} has {frames[step, column]}; expected finite numbers.", self._table.location(place))
