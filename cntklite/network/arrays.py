"""Converts between callers' arrays and the engine's streams."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.conversion import as_numbers
from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import SparseRows, Stream, joined_rows
from cntklite.core.types import INDEX, Array, DType
from cntklite.nodes.inputs import STATIC_AXIS
from cntklite.nodes.node import ComputationNode


class Given(NamedTuple):
    stream: Stream
    is_listed: bool  # whether it came as a list of sequences


def by_input(data: Any, needed_inputs: Callable[[], Sequence[ComputationNode]]) -> dict[Any, Any]:
    """The caller's data by input. What is no mapping belongs to the only input that is needed."""
    if hasattr(data, "items") and not hasattr(data, "tocsr"):
        return dict(data.items())
    needed = needed_inputs()
    if len(needed) != 1:
        names = ", ".join(f"'{node.name}'" for node in needed) or "none"
        raise CntkError(f"the data is of type {type(data).__name__}; expected a dict of the inputs, which are {names}.")
    return {needed[0]: data}


def to_stream(node: ComputationNode, data: Any, dtype: DType, layout: MBLayout | None) -> Given:
    if layout is not None:
        columns = _rows(node, data, dtype)
        if columns.shape[0] != layout.column_count:
            raise node.error(f"the data has {columns.shape[0]} rows; the layout has {layout.column_count} columns.")
        return Given(Stream(columns[layout.columns], layout), False)
    if node.axis == STATIC_AXIS and as_numbers(data, None, node.error).shape == node.shape[::-1]:
        data = np.expand_dims(data, 0)
    if _is_sequences(node, data):
        sequences = [_rows(node, sequence, dtype, is_sequence=True) for sequence in data]
        layout = MBLayout([sequence.shape[0] for sequence in sequences])
        return Given(Stream(joined_rows(sequences)[layout.interleave(np.arange(layout.frame_count))], layout), True)
    rows = _rows(node, data, dtype)
    return Given(Stream(rows, MBLayout.of_samples(rows.shape[0])), False)


def in_columns(frames: Array, layout: MBLayout) -> Array:
    """A row for each column of the layout, with zeros in the gaps."""
    columns = np.zeros((layout.column_count, *frames.shape[1:]), frames.dtype)
    columns[layout.columns] = frames
    return columns


def _is_sequences(node: ComputationNode, data: Any) -> bool:
    """Whether the data is a list of sequences, rather than one array or list of samples."""
    if not isinstance(data, list | tuple) or not data:
        return False
    if hasattr(data[0], "tocsr"):
        return True
    first, width = as_numbers(data[0], None, node.error), math.prod(node.shape)
    if first.ndim == len(node.shape) + 1:
        return True
    # Lists of integers that are all as long as a sample are samples.
    return _are_indices(first, width) and any(
        as_numbers(item, None, node.error).shape not in (node.shape[::-1], (width,)) for item in data
    )


def _are_indices(array: Array, width: int) -> bool:
    return array.dtype.kind in "iu" and width > 1 and array.ndim > 0 and array.shape[1:] in ((), (1,))


def _rows(node: ComputationNode, data: Any, dtype: DType, *, is_sequence: bool = False) -> Array | SparseRows:
    sample, width = node.shape[::-1], math.prod(node.shape)
    if hasattr(data, "tocsr"):
        return _sparse_rows(node, data.tocsr(), dtype)
    array = as_numbers(data, None, node.error)
    if _are_indices(array, width):
        if array.shape == (width,) and not (is_sequence or node.is_sparse):
            shapes = f"(1, {width}) or ({width}, 1)"
            raise node.error(f"{width} integers may be one sample or so many indices; give them the shape {shapes}.")
        return _one_hot_rows(node, array.ravel(), dtype)
    if array.ndim == 0 or not (array.shape[1:] in (sample, (width,)) or (array.ndim, width) == (1, 1)):
        expected = ", ".join(map(str, ("samples", *sample)))
        raise node.error(f"the data has shape {array.shape}; expected ({expected}), or a list of such sequences.")
    return as_numbers(array, dtype, node.error).reshape(len(array), width)


def _one_hot_rows(node: ComputationNode, indices: Array, dtype: DType) -> SparseRows:
    starts, ones = np.arange(len(indices) + 1), np.ones(len(indices), dtype)
    return SparseRows.from_starts(starts, _checked_indices(node, indices), ones, math.prod(node.shape))


def _sparse_rows(node: ComputationNode, matrix: Any, dtype: DType) -> SparseRows:
    """Converts a SciPy matrix, which does not itself check that its indices are in range."""
    width, starts = math.prod(node.shape), matrix.indptr.astype(INDEX)
    if matrix.shape[1:] != (width,):
        raise node.error(f"the sparse data has shape {matrix.shape}; expected (samples, {width}).")
    if starts[0] < 0 or starts[-1] > min(len(matrix.indices), len(matrix.data)) or (np.diff(starts) < 0).any():
        raise node.error("the sparse data's indptr does not fit its indices.")
    indices, values = _checked_indices(node, matrix.indices), as_numbers(matrix.data, dtype, node.error)
    return SparseRows.from_starts(starts, indices, values, width)


def _checked_indices(node: ComputationNode, indices: Array) -> Array:
    width = math.prod(node.shape)
    wrong = indices[(indices < 0) | (indices >= width)]
    if wrong.size:
        raise node.error(f"the data has the index {wrong[0]}; expected 0 to {width - 1}.")
    return indices.astype(INDEX)
