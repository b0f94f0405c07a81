"""Turns a caller's data into an array of real numbers, and refuses data of which a part would be lost."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.types import Array, DType, precision_name

_LOSSY_KINDS = {"c": "complex numbers", "M": "dates", "m": "spans of time", "V": "records"}


def as_numbers(data: Any, dtype: DType | None, error: Callable[[str], CntkError]) -> Array:
    """The data as an array of this type, or with None of its own type. Rounding is the only loss allowed."""
    if type(data) is np.ndarray and data.dtype is dtype:
        return data
    if type(data) is not np.ndarray and _has_masked_values(data):
        raise error("the data has masked values; fill them in first.")
    try:
        array = np.asarray(data)
        if array.dtype.kind in _LOSSY_KINDS:
            raise error(f"the data has {_LOSSY_KINDS[array.dtype.kind]}; expected real numbers.")
        if array.dtype.kind == "O" and any(item is None or np.iscomplexobj(item) for item in array.flat):
            raise error("the data has None or a complex number; expected real numbers.")
        if dtype is None:
            return array
        with np.errstate(over="raise"):
            return array.astype(dtype, copy=False)
    except (FloatingPointError, OverflowError):
        assert dtype is not None
        raise error(f"the data has a number that is too large for {precision_name(dtype)} precision.") from None
    except (TypeError, ValueError) as problem:
        raise error(f"the data is not an array of numbers: {problem}") from None


def _has_masked_values(data: Any) -> bool:
    """Whether the data or a row of it has masked values. NumPy would drop the masks of a list's rows."""
    rows = data if isinstance(data, list | tuple) else [data]
    return any(isinstance(row, np.ndarray) and hasattr(row, "mask") and np.ma.is_masked(row) for row in rows)
