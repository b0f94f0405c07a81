"""The quick way to evaluate one small batch after another, where checking the data would take longer than the work."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import Any

import numpy as np

from cntklite.core.types import Array, DType, aligned_zeros

MAX_ELEMENTS = 1 << 16  # beyond this, a copy of the data costs more than its checks


def is_small_and_dense(data: Any) -> bool:
    return type(data) is np.ndarray and data.dtype.kind == "f" and data.size <= MAX_ELEMENTS


class SmallBatchPath:
    """Repeats a call that passed every check, for arrays of the same shapes and types, by copying them in place."""

    run: Callable[[], dict[str, Any]]

    def __init__(self, inputs: Mapping[Any, Array], dtype: DType) -> None:
        # NumPy keeps its error state in the context. Entering a saved one is much quicker than `errstate`.
        with np.errstate(over="raise"):
            self._run_strictly = copy_context().run
        self.inputs = {key: aligned_zeros(data.size, dtype).reshape(data.shape) for key, data in inputs.items()}
        self._expected = [
            (key, data.shape, data.dtype, self.inputs[key], data.itemsize > dtype.itemsize)
            for key, data in inputs.items()
        ]

    def takes(self, inputs: Mapping[Any, Any]) -> bool:
        for key, shape, dtype, place, is_narrowed in self._expected:
            data = inputs.get(key)
            if type(data) is not np.ndarray or data.shape != shape or data.dtype is not dtype:
                return False
            if not is_narrowed:
                place[...] = data
                continue
            try:
                self._run_strictly(place.__setitem__, ..., data)
            except FloatingPointError:
                return False  # the full path says what is wrong
        return len(inputs) == len(self._expected)
