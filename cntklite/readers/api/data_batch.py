"""Turns a reader's minibatches into the arrays that a DataIter gives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cntklite.core.minibatch import SparseRows, Stream
from cntklite.core.types import Array, DType
from cntklite.readers.api.passes import Pass
from cntklite.readers.base.sparse_matrix import SparseMatrix
from cntklite.readers.text.threads import prefetched

Values = Array | SparseMatrix | list[Array | SparseMatrix]


@dataclass(frozen=True, eq=False)
class DataBatch:
    data: Values
    label: Values
    pad: int
    index: Array
    streams: dict[str, Values]


class BatchFormat(NamedTuple):
    shapes: Mapping[str, tuple[int, ...]]  # of a sample of each stream
    data: str
    label: str  # empty if there is none
    dtype: DType
    prefetches: bool

    def batches(self, one_pass: Pass) -> Iterator[DataBatch]:
        corpus, size = one_pass.corpus, one_pass.batch_size
        batches = corpus.epoch_batches(one_pass.selections(), self.shapes, one_pass.epoch)
        for (found, _, keys), pad in zip(
            prefetched(batches) if self.prefetches else batches, one_pass.pads(), strict=True
        ):
            convert = _sequences if corpus.has_sequences else _samples
            streams = {name: convert(found[name], shape, size) for name, shape in self.shapes.items()}
            label = streams[self.label] if self.label else np.zeros(size, self.dtype)
            yield DataBatch(streams[self.data], label, pad, np.asarray(_filled(keys, (), size)), streams)


def _samples(stream: Stream, shape: tuple[int, ...], count: int) -> Array | SparseMatrix:
    return _filled(stream.rows, shape, count)


def _sequences(stream: Stream, shape: tuple[int, ...], count: int) -> Values:
    """Returns `count` sequences. Each that only fills the batch is a single sample of zeros."""
    frames = stream.layout.split(np.arange(stream.layout.frame_count))
    frames += [frames[0][:0]] * (count - len(frames))
    return [_filled(stream.rows[own], shape, max(1, len(own))) for own in frames]


def _filled(rows: Array | SparseRows, shape: tuple[int, ...], count: int) -> Array | SparseMatrix:
    """Returns a copy that the caller may keep and change, with rows of zeros up to `count`."""
    if isinstance(rows, SparseRows):
        return SparseMatrix((count, rows.width), *rows.entries())
    filled = np.zeros((count, *shape), rows.dtype)
    filled[: len(rows)] = rows.reshape(len(rows), *shape)
    return filled
