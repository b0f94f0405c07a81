"""The elementwise formulas, written apart from the C ones so that each checks the other."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cntklite.core.types import Array

# CNTK clips log, sqrt and reciprocal rather than produce infinities and NaNs.
SMALLEST_LOG_ARGUMENT = float(np.float32(1e-37))
SMALLEST_LOG = float(np.float32(-85.1))


def _power(base: Array, exponent: Array) -> Array:
    return np.where((base == 0) & (exponent != 0), 0, np.power(base, exponent))


FORMULAS: dict[str, Callable[..., Any]] = {
    "copy": np.copy,
    "negate": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "reciprocal": lambda a: np.where(a == 0, 0, 1 / a),
    "sqrt": lambda a: np.sqrt(np.where(a <= 0, 0, a)),
    "exp": np.exp,
    "log": lambda a: np.where(a < SMALLEST_LOG_ARGUMENT, SMALLEST_LOG, np.log(a)),
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "tanh": np.tanh,
    "relu": lambda a: np.where(a <= 0, 0, a),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "atanh": np.arctanh,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": _power,
    "log_add": np.logaddexp,
    "maximum": np.maximum,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "select": lambda a, b, c: np.where(a != 0, b, c),
    "clip": lambda a, low, high: np.where(a < low, low, np.where(a > high, high, a)),
    "multiply_add": lambda a, b, c: a * b + c,
}
