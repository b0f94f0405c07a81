"""The images of one map file, decoded and transformed a minibatch at a time."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.types import Array, DType
from cntklite.readers.batching.timeline import Epoch
from cntklite.readers.images.decoding import BadImage, decoded
from cntklite.readers.images.draws import MersenneTwister32, Slots
from cntklite.readers.images.map_file import MapFile
from cntklite.readers.images.pipeline import Pipeline
from cntklite.readers.text.findings import ErrorTally

# Smaller images spend most of their time in Python, where threads only get in each other's way.
MIN_SHARED_PIXELS = 64 * 64


class ImageStream:
    """Decodes the images of a map file. A sample's number is its row there times `views`, plus its view."""

    def __init__(self, map_file: MapFile, pipeline: Pipeline, views: int, dtype: DType, tally: ErrorTally) -> None:
        self.map_file, self.pipeline, self.views, self.dtype = map_file, pipeline, views, dtype
        self.slots = [Slots(each.seed, each.usual_words) for each in pipeline.transforms]
        self._tally, self._lock = tally, threading.Lock()
        self.bad_rows: dict[int, CntkError] = {}
        for transform in pipeline.transforms:
            transform.prepare()
        for row, problem in map_file.images.locate():
            self.report(row, map_file.error(row, problem))
        self.shape = pipeline.known_shape() or self._first_shape()

    def report(self, row: int, error: CntkError) -> None:
        """Raises the error, unless `maxErrors` allows one more image to be skipped."""
        with self._lock:
            if row not in self.bad_rows:
                self._tally.add_errors([error])
                self.bad_rows[row] = error

    def decoded(self, row: int) -> Array | CntkError:
        if row in self.bad_rows:
            return self.bad_rows[row]
        try:
            # The OpenCV in CNTK turns a photo upright only if it opens the file itself.
            images = self.map_file.images
            return decoded(images.read(row), self.pipeline.channels, obeys_exif=images.is_own_file(row))
        except BadImage as problem:
            return self.map_file.error(row, problem)

    def _first_shape(self) -> tuple[int, ...]:
        for row in range(len(self.map_file.keys)):
            if not isinstance(image := self.decoded(row), CntkError):
                return self.pipeline.apply(
                    image, [MersenneTwister32(each.seed) for each in self.pipeline.transforms], 0
                ).shape
            self.report(row, image)
        raise self.bad_rows[0]


class ImageEpoch:
    """Makes one epoch's minibatches, in turn. Any thread may do any slot, since each has its own random numbers."""

    def __init__(self, stream: ImageStream, epoch: Epoch, helpers: Executor, threads: int) -> None:
        self._stream, self._epoch, self._helpers, self._threads = stream, epoch, helpers, threads
        self._draws: dict[int, list[MersenneTwister32]] = {}
        self._unused = MersenneTwister32(0, epoch.number)  # for the transforms that never draw
        self._is_random = any(slots.usual_words for slots in stream.slots)
        self._missed = np.zeros(0, int)  # how many minibatches had each slot in another worker's share
        self._pixels = math.inf  # of a recent image

    def rows(self, samples: Array, share: slice, size: int) -> tuple[Array, list[int]]:
        """Returns the images in the `share` of a minibatch's `size` slots, and which of them are skipped."""
        stream = self._stream
        result = np.empty((len(samples), *stream.shape), stream.dtype)
        draws = self._draws_for(share, size)
        rows, views = (each.tolist() for each in np.divmod(samples, stream.views))
        firsts = np.flatnonzero(np.diff(rows, prepend=-1)).tolist()  # the views of an image share its decoding
        runs = iter(list(map(range, firsts, [*firsts[1:], len(rows)])))
        problems: dict[int, CntkError] = {}

        def work(runs: Iterator[range]) -> None:
            for run in runs:
                image = stream.decoded(rows[run[0]])
                for place in run:
                    if isinstance(image, CntkError):
                        problems[place] = image
                        continue
                    self._pixels = image[0].size
                    sample = stream.pipeline.apply(image, draws[place], views[place])
                    if sample.shape != stream.shape:
                        raise self._wrong_shape(rows[place], sample.shape)
                    result[place] = sample

        is_shared = max(self._pixels, math.prod(stream.shape) // 3) > MIN_SHARED_PIXELS
        helping = [self._helpers.submit(work, runs) for _ in range(min(self._threads, len(firsts)) - 1) if is_shared]
        work(runs)
        for helper in helping:
            helper.result()
        for place, problem in sorted(problems.items()):
            stream.report(rows[place], problem)
            if not self._epoch.may_skip:
                raise CntkError(f"{problem.message} It cannot be skipped from a batch of fixed size.", problem.location)
        return result.reshape(len(samples), math.prod(stream.shape)), list(problems)

    def _draws_for(self, share: slice, size: int) -> list[list[MersenneTwister32]]:
        """Returns each transform's generator, for each slot in the share."""
        every = self._stream.slots
        if not self._is_random:
            return [[self._unused] * len(every)] * (share.stop - share.start)
        if size > len(self._missed):
            self._missed = np.pad(self._missed, (0, size - len(self._missed)))
        for slot, missed in enumerate(self._missed[share].tolist(), share.start):
            if slot not in self._draws:
                self._draws[slot] = [
                    own.at_start(slot, self._epoch) if own.usual_words else self._unused for own in every
                ]
            if missed:
                for draws, own in zip(self._draws[slot], every, strict=True):
                    draws.skip(missed * own.usual_words)
        self._missed[:size] += 1
        self._missed[share] = 0
        return [self._draws[slot] for slot in range(share.start, share.stop)]

    def _wrong_shape(self, row: int, shape: tuple[int, ...]) -> CntkError:
        sides = slice(1, 3) if self._stream.pipeline.is_planar else slice(0, 2)
        found, expected = ("{1} x {0}".format(*each[sides]) for each in (shape, self._stream.shape))
        problem = f"comes out as {found}; expected {expected}, like the first. End the transforms with a Scale"
        return self._stream.map_file.error(row, problem)
