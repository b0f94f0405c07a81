"""Joins the arrays that the blocks of a file give, without holding them all twice."""

import numpy as np

from cntklite.core.types import Array

_MIN_SHARE = 1e-3  # to extrapolate from, since a few lines may be unlike the rest


class GrowingArray:
    """Collects rows. It reserves room by the share of the text read so far, and unused room takes no memory."""

    _rows: Array

    def __init__(self) -> None:
        self.count = 0

    def append(self, rows: Array, share_read: float) -> None:
        start, self.count = self.count, self.count + len(rows)
        if not start and (share_read == 1 or not self.count):
            self._rows = rows
            return
        dtype = np.promote_types(self._rows.dtype, rows.dtype) if start else rows.dtype
        if not start or self.count > len(self._rows) or dtype != self._rows.dtype:
            larger = np.empty((int(1.25 * self.count / max(share_read, _MIN_SHARE)), *rows.shape[1:]), dtype)
            if start:
                larger[:start] = self._rows[:start]
            self._rows = larger
        self._rows[start : self.count] = rows

    def result(self) -> Array:
        return self._rows[: self.count]
