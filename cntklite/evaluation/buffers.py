"""Converts between the flat arrays of Eval's callers and a network's samples."""

import math
from collections.abc import Mapping, MutableSequence
from typing import Any

import numpy as np

from cntklite.core.conversion import as_numbers
from cntklite.core.errors import CntkError
from cntklite.core.types import Array
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode


def as_samples(node: ComputationNode, data: Any) -> Array:
    """The numbers for an input as an array of shape (samples, *sample)."""
    width = math.prod(node.shape)
    numbers = as_numbers(data, None, node.error)
    if numbers.dtype.kind != "f":  # `evaluate` might take integers for one-hot indices
        numbers = as_numbers(numbers, np.dtype(np.float64), node.error)
    if isinstance(node, InputValue) and node.free_axes:  # only the array's own shape can tell their sizes
        return numbers
    if not numbers.size or numbers.size % width:
        raise node.error(f"the data has {numbers.size} numbers; expected {width} for each of one or more samples.")
    _require_samples_end_to_end(node, numbers, "the data")
    return numbers.reshape(-1, *node.shape[::-1])


def _require_samples_end_to_end(node: ComputationNode, array: Array, role: str) -> None:
    """Refuses an array of several dimensions whose last ones are no sample, such as one that is transposed."""
    if array.ndim <= 1:
        return
    found, sample = (tuple(size for size in shape if size > 1) for shape in (array.shape, node.shape[::-1]))
    tails = [found[start:] for start in range(len(found) + 1) if math.prod(found[start:]) == math.prod(sample)]
    if len(found) > 1 and not any(tail == sample or len(tail) == 1 or len(sample) == 1 for tail in tails):
        expected = ", ".join(map(str, ("samples", *node.shape[::-1])))
        raise node.error(f"{role} has shape {array.shape}; expected ({expected}), or the samples end to end.")


def check_target(node: ComputationNode, target: Any, size: int) -> None:
    """Refuses what cannot take `size` numbers of an output."""
    if not isinstance(target, np.ndarray):
        if target is not None and not isinstance(target, MutableSequence):
            raise CntkError(
                f"the output '{node.name}' is a {type(target).__name__}; expected an array, a list or None."
            )
    elif target.dtype.kind != "f" or not target.flags.writeable:
        raise CntkError(f"the output '{node.name}' must be a writeable array of floating-point numbers.")
    elif target.size != size:
        raise CntkError(f"the output '{node.name}' has room for {target.size} numbers; expected {size}.")
    else:
        _require_samples_end_to_end(node, target, "the array for its output")


def filled(targets: Mapping[str, Any], results: Mapping[str, Array]) -> dict[str, Any]:
    """Overwrites each array, gives each list its result's length, and puts a new array in the place of None."""
    for name, target in targets.items():
        if isinstance(target, np.ndarray):
            target[...] = results[name].reshape(target.shape)
        elif target is not None:
            del target[:]
            target.extend(results[name].tolist())
    return {name: results[name] if target is None else target for name, target in targets.items()}
