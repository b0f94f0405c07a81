"""The data that readers produce and networks consume."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import MBLayout, ranges, starts_of
from cntklite.core.types import INDEX, Array


@dataclass(frozen=True)
class SparseRows:
    """A sparse matrix. Row r has `values[spans[r, 0]:spans[r, 1]]` at the matching `indices`, where repeats add up.

    Spans, unlike CSR's row starts, let rows be selected and reordered without moving their entries.
    """

    spans: Array
    indices: Array
    values: Array
    width: int

    @staticmethod
    def from_starts(starts: Array, indices: Array, values: Array, width: int) -> "SparseRows":
        return SparseRows(np.stack([starts[:-1], starts[1:]], axis=1), indices, values, width)

    @staticmethod
    def from_dense(rows: Array) -> "SparseRows":
        row, index = np.nonzero(rows)
        starts = starts_of(np.bincount(row, minlength=len(rows)))
        return SparseRows.from_starts(starts, index.astype(INDEX), rows[row, index], rows.shape[1])

    @staticmethod
    def joined(parts: Sequence["SparseRows"]) -> "SparseRows":
        """The rows of all the parts, with copies of only their own entries."""
        counts = [part.spans[:, 1] - part.spans[:, 0] for part in parts]
        positions = [ranges(part.spans[:, 0], count) for part, count in zip(parts, counts, strict=True)]
        indices = np.concatenate([part.indices[own] for part, own in zip(parts, positions, strict=True)])
        values = np.concatenate([part.values[own] for part, own in zip(parts, positions, strict=True)])
        return SparseRows.from_starts(starts_of(np.concatenate(counts)), indices, values, parts[0].width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.spans), self.width

    def __getitem__(self, rows: Array | slice) -> "SparseRows":
        spans = self.spans[rows] if isinstance(rows, slice) else self.spans.take(rows, axis=0)  # which is faster
        return SparseRows(spans, self.indices, self.values, self.width)

    def entries(self) -> tuple[Array, Array, Array]:
        """The row, index and value of every entry."""
        counts = self.spans[:, 1] - self.spans[:, 0]
        positions = ranges(self.spans[:, 0], counts)
        return np.repeat(np.arange(len(counts)), counts), self.indices[positions], self.values[positions]

    def to_dense(self) -> Array:
        row, index, value = self.entries()
        dense = np.zeros(self.shape, self.values.dtype)
        np.add.at(dense, (row, index), value)
        return dense


def joined_rows(parts: Sequence[Array | SparseRows]) -> Array | SparseRows:
    """The rows of all the parts, which are sparse if any part is."""
    dense = [part for part in parts if isinstance(part, np.ndarray)]
    if len(dense) == len(parts):
        return np.concatenate(dense)
    return SparseRows.joined([SparseRows.from_dense(part) if isinstance(part, np.ndarray) else part for part in parts])


class Stream(NamedTuple):
    """One input's share of a minibatch: a row for each of the layout's frames."""

    rows: Array | SparseRows
    layout: MBLayout


Minibatch = dict[str, Stream]
