"""The quick ways to evaluate one batch after another of the same shape, without the checks that the first passed."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import Any

import numpy as np

from cntklite.core.types import Array, DType, aligned_zeros
from cntklite.nodes.node import ComputationNode

MAX_ELEMENTS = 1 << 16  # beyond this, the data is read in place


def is_small_and_dense(data: Any) -> bool:
    return type(data) is np.ndarray and data.dtype.kind == "f" and data.size <= MAX_ELEMENTS


def is_ready_to_run(data: Any, dtype: DType) -> bool:
    """Whether the kernels can read the data as it is."""
    return type(data) is np.ndarray and data.dtype is dtype and data.flags.c_contiguous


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


class LargeBatchPath:
    """Repeats a call that passed every check, for arrays of the same shapes that need no conversion."""

    def __init__(
        self,
        inputs: Mapping[Any, Array],
        nodes: Mapping[Any, ComputationNode],
        dtype: DType,
        run_on: Callable[[Mapping[ComputationNode, Array]], dict[str, Any]],
    ) -> None:
        self._expected = [(key, data.shape, nodes[key]) for key, data in inputs.items()]
        self._dtype, self._run_on = dtype, run_on
        self._taken: dict[ComputationNode, Array] = {}

    def takes(self, inputs: Mapping[Any, Any]) -> bool:
        taken: dict[ComputationNode, Any] = {}
        for key, shape, node in self._expected:
            data = taken[node] = inputs.get(key)
            if data is None or not is_ready_to_run(data, self._dtype) or data.shape != shape:
                return False
        if len(inputs) != len(self._expected):
            return False
        self._taken = taken
        return True

    def run(self) -> dict[str, Any]:
        taken, self._taken = self._taken, {}  # so as not to keep the caller's data alive
        return self._run_on(taken)
