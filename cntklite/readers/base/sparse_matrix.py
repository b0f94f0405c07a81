"""The sparse values that callers get."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cntklite.core.minibatch import SparseRows
from cntklite.core.types import Array


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Cell `[rows[i], columns[i]]` holds `values[i]`, and all others 0. Values for the same cell add up."""

    shape: tuple[int, int]
    rows: Array
    columns: Array
    values: Array

    def to_dense(self) -> Array:
        dense = np.zeros(self.shape, self.values.dtype)
        np.add.at(dense, (self.rows, self.columns), self.values)
        return dense

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_dense(), dtype)

    def __len__(self) -> int:
        return self.shape[0]


def sparse_rows_of(matrix: SparseMatrix) -> SparseRows:
    order = np.argsort(matrix.rows, kind="stable")
    starts = matrix.rows[order].searchsorted(np.arange(len(matrix) + 1))
    return SparseRows.from_starts(starts, matrix.columns[order], matrix.values[order], matrix.shape[1])
