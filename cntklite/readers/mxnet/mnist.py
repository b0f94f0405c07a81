"""MNISTIter: images in one IDX file, and their labels in another."""

import math
from collections.abc import Callable, Collection
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import ClassVar

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.base.reader import FEATURES, LABELS
from cntklite.readers.base.samples import Samples, finite
from cntklite.readers.mxnet.idx_file import read_idx, read_idx_shape
from cntklite.readers.mxnet.labelled import LabelledReader
from cntklite.system.log import Log

_WORDS = 1 << 32


class MNISTIter(LabelledReader):
    file_keys = ("image", "label")
    iterator_defaults: ClassVar = {"batch_size": 128, "shuffle": True}
    iterator_drops_last_batch = True

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        self._is_flat = config.boolean("flat", False)
        self._shuffles_once = config.boolean("shuffle", False) and not in_file_order
        self._shuffle_seed = config.integer("seed", 0, lowest=-(2**31))
        if config.has_own("shuffle"):
            self._window = 0
        config.ignore("silent")

    @cached_property
    def _image_shape(self) -> tuple[int, ...]:
        shape = read_idx_shape(self.path, self.path_location)[1:]
        if not shape:
            raise CntkError(
                "found one number for each sample, as in a file of labels; expected images.", Location(str(self.path))
            )
        return shape

    def _feature_shape(self) -> tuple[int, ...]:
        shape = self._image_shape
        return (math.prod(shape),) if self._is_flat else (1, *shape) if len(shape) == 2 else shape

    def _read_samples(self, streams: Collection[str]) -> dict[str, Samples]:
        found = {}
        if FEATURES in streams:
            pixels = self._rows(self.path, self.path_location, math.prod(self._image_shape))
            rows = pixels if pixels.dtype == np.uint8 else pixels.astype(self.dtype)
            found[FEATURES] = Samples(rows, self.path, byte_scale=1 / 256)  # MXNet's, rather than 1 / 255
        if LABELS in streams and self.label_path:
            labels = self._rows(self.label_path, self.label_location, math.prod(self._stored_label_shape))
            found[LABELS] = self._as_labels(Samples(labels.astype(self.dtype), self.label_path))
        return found

    def _rows(self, path: Path, named_at: Location, width: int) -> Array:
        values = read_idx(path, named_at)
        rows = values.reshape(len(values), -1)
        if rows.shape[1] != width:
            raise CntkError(f"found {rows.shape[1]} numbers for each sample; expected {width}.", Location(str(path)))
        if rows.dtype.kind == "f" and not (is_finite := finite(rows, self.dtype)).all():
            problem = f"found {rows[~is_finite][0]:g} in sample {is_finite.argmin() // width + 1}"
            raise CntkError(f"{problem}; expected a number that is finite in {self.dtype}.", Location(str(path)))
        return rows

    def _shuffle(self, count: int) -> Callable[[int], Array] | None:
        if not self._shuffles_once:
            return super()._shuffle(count)
        order = _shuffled_as_mxnet(count, self._shuffle_seed)
        return lambda _: order


def _shuffled_as_mxnet(count: int, seed: int) -> Array:
    """Returns MXNet's order: each item swaps with one up to itself, drawn from a 32-bit Mersenne twister."""
    generator, order = np.random.RandomState(seed % _WORDS), list(range(count))
    words = (word for _ in repeat(None) for word in generator.randint(0, _WORDS, count, np.uint32).tolist())
    for item in range(1, count):
        scale = (_WORDS - 1) // (item + 1)
        while (other := next(words) // scale) > item:
            pass
        order[item], order[other] = order[other], order[item]
    return np.array(order, INDEX)
