"""Sums gradients over the ranks in a few bits for each value. What rounding leaves out is added to the next step's."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from cntklite.core.shape import TensorShape
from cntklite.core.types import Array, DType
from cntklite.system.ranks import Ranks

_DEVIATIONS = 4  # the range of more than one bit, to either side of 0


class Codec:
    """A column of values becomes a record of bytes: its lowest level, the step between levels, and the codes."""

    def __init__(self, height: int, bits: int, dtype: DType, *, splits_at_zero: bool = True) -> None:
        self._height, self._bits, self._dtype, self._splits_at_zero = height, bits, dtype, splits_at_zero
        self._header = 2 * dtype.itemsize
        self.record_bytes = self._header + math.ceil(height * bits / 8)

    def encode(self, columns: Array) -> Array:
        """Returns a record for each row of `columns`, and leaves in `columns` what the records miss."""
        codes, lowest, step = self._one_bit(columns) if self._bits == 1 else self._evenly(columns)
        levels = np.hstack([lowest, step]).astype(self._dtype)
        columns -= _values(codes, levels)
        return np.hstack([levels.view(np.uint8), self._packed(codes)])

    def decode(self, records: Array) -> Array:
        levels = np.ascontiguousarray(records[:, : self._header]).view(self._dtype)
        return _values(self._unpacked(records[:, self._header :]), levels)

    def _one_bit(self, columns: Array) -> tuple[Array, Array, Array]:
        """The levels are the means on either side of 0, or the mean less and plus the mean deviation."""
        total = columns.sum(1, keepdims=True)
        if not self._splits_at_zero:
            mean = total / self._height
            deviation = np.abs(columns - mean).mean(1, keepdims=True)
            return (columns >= mean).view(np.uint8), mean - deviation, 2 * deviation
        codes = (columns >= 0).view(np.uint8)
        count, positive = codes.sum(1, np.int32, keepdims=True), np.maximum(columns, 0).sum(1, keepdims=True)
        lowest = (total - positive) / np.maximum(self._height - count, 1)
        return codes, lowest, positive / np.maximum(count, 1) - lowest

    def _evenly(self, columns: Array) -> tuple[Array, Array, Array]:
        levels = 2**self._bits
        reach = _DEVIATIONS * np.sqrt(np.square(columns).mean(1, keepdims=True))
        step = 2 * reach / levels
        codes = np.clip((columns + reach) / np.where(step, step, 1), 0, levels - 1)
        return codes.astype(f"<u{math.ceil(self._bits / 8)}"), step / 2 - reach, step

    def _packed(self, codes: Array) -> Array:
        if self._bits >= 8:
            return codes.view(np.uint8)
        planes = [codes] if self._bits == 1 else [codes >> bit & 1 for bit in range(self._bits)]
        return np.packbits(np.hstack(planes), axis=1)

    def _unpacked(self, packed: Array) -> Array:
        if self._bits >= 8:
            return np.ascontiguousarray(packed).view(f"<u{self._bits // 8}")
        codes, *planes = np.hsplit(np.unpackbits(packed, axis=1, count=self._height * self._bits), self._bits)
        for bit, plane in enumerate(planes, 1):
            codes |= plane << bit
        return codes


def _values(codes: Array, levels: Array) -> Array:
    values = codes.astype(levels.dtype)
    values *= levels[:, 1:]
    values += levels[:, :1]
    return values


class QuantizedSum:
    """Each rank adds up a stripe of every gradient's columns, rounds that sum in turn, and sends it to all."""

    def __init__(
        self, shapes: Sequence[TensorShape], bits: int, dtype: DType, ranks: Ranks, *, splits_at_zero: bool
    ) -> None:
        self._ranks = ranks
        heights = [math.prod(shape[:1]) for shape in shapes]  # the columns of CNTK's matrices
        widths = [math.ceil(math.prod(shape) / h / ranks.count) for shape, h in zip(shapes, heights, strict=True)]
        stripes = list(zip(widths, heights, strict=True))
        self._codecs = [Codec(height, bits, dtype, splits_at_zero=splits_at_zero) for height in heights]
        self._own_errors = [np.zeros((ranks.count * width, height), dtype) for width, height in stripes]
        self._stripe_errors = [np.zeros(stripe, dtype) for stripe in stripes]
        self.errors = [*self._own_errors, *self._stripe_errors]
        sizes = [width * codec.record_bytes for width, codec in zip(widths, self._codecs, strict=True)]
        self._bounds = [0, *accumulate(sizes)]

    def add_up(self, gradients: Sequence[Array]) -> None:
        """Replaces flat gradients by their sums, which are the same on all ranks."""
        count = self._ranks.count
        with np.errstate(all="ignore"):  # divergence is found by its criterion
            sent = []
            for codec, errors, gradient in zip(self._codecs, self._own_errors, gradients, strict=True):
                errors.reshape(-1)[: gradient.size] += gradient
                sent.append(codec.encode(errors).reshape(count, -1))
            parts, sums = self._decoded(self._ranks.transposed(np.hstack(sent))), []
            for codec, errors, part in zip(self._codecs, self._stripe_errors, parts, strict=True):
                errors += part.reshape(count, *errors.shape).sum(0)
                sums.append(codec.encode(errors).ravel())
            totals = self._decoded(self._ranks.stacked(np.concatenate(sums)))
        for gradient, total in zip(gradients, totals, strict=True):
            gradient[:] = total.reshape(-1)[: gradient.size]

    def _decoded(self, rows: Array) -> list[Array]:
        pieces = zip(self._codecs, pairwise(self._bounds), strict=True)
        return [codec.decode(rows[:, start:end].reshape(-1, codec.record_bytes)) for codec, (start, end) in pieces]
