"""CNTK's ways to give a parameter its first values."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.random import fill_normal, fill_uniform
from cntklite.core.shape import TensorShape
from cntklite.core.types import Array


class RandomInit(NamedTuple):
    fill: Callable[[Array, float, int], None]
    spread: Callable[[int, int], float]  # the limit or the deviation, from the fan-in and the fan-out


RANDOM_INITS = {
    "uniform": RandomInit(fill_uniform, lambda _in, _out: float(np.float32(0.05))),
    "uniform1": RandomInit(fill_uniform, lambda _in, _out: 1.0),
    "xavier": RandomInit(fill_uniform, lambda fan_in, _out: math.sqrt(3 / fan_in)),
    "heUniform": RandomInit(fill_uniform, lambda fan_in, _out: math.sqrt(6 / fan_in)),
    "glorotUniform": RandomInit(fill_uniform, lambda fan_in, fan_out: math.sqrt(6 / (fan_in + fan_out))),
    "normal": RandomInit(fill_normal, lambda _in, _out: 1.0),
    "gaussian": RandomInit(fill_normal, lambda fan_in, _out: 0.2 / math.sqrt(fan_in)),
    "heNormal": RandomInit(fill_normal, lambda fan_in, _out: math.sqrt(2 / fan_in)),
    "glorotNormal": RandomInit(fill_normal, lambda fan_in, fan_out: math.sqrt(2 / (fan_in + fan_out))),
    "TruncNormal": RandomInit(partial(fill_normal, limit=2), lambda _in, _out: 1.0),
}


def fans(shape: TensorShape, filter_rank: int, output_rank: int) -> tuple[int, int]:
    """Fan-in and fan-out. The filter's dimensions come first; a negative `output_rank` puts the outputs last."""
    filter_size = math.prod(shape[:filter_rank])
    input_dimensions = shape[filter_rank + output_rank :] if output_rank >= 0 else shape[filter_rank:output_rank]
    fan_in = filter_size * math.prod(input_dimensions)
    return fan_in, math.prod(shape) * filter_size // fan_in


def fill_bilinear(zeros: Array, shape: TensorShape) -> None:
    """The kernel with which a transposed convolution enlarges each channel by interpolation."""
    side, _, channels, _ = shape
    ramp = 1 - np.abs(np.arange(side, dtype=np.float32) - (side - 1) / 2) / ((side + 1) // 2)
    zeros.reshape(channels * channels, side, side)[:: channels + 1] = np.outer(ramp, ramp)


def parse_matrix(lines: Iterable[str], source: str) -> Array:
    """A matrix written as a row of numbers on each line."""
    rows: list[Array] = []
    for number, line in enumerate(lines, 1):
        try:
            row = np.array(line.split(), np.float64)
        except ValueError:
            problem = f"found {quoted(line)}; expected numbers with spaces between them."
            raise CntkError(problem, Location(source, number)) from None
        if rows and row.size not in (0, rows[0].size):
            problem = f"found {row.size} numbers; expected {rows[0].size}, as in the first row."
            raise CntkError(problem, Location(source, number))
        if row.size:
            rows.append(row)
    if not rows:
        raise CntkError("found no numbers; expected a matrix.", Location(source))
    return np.array(rows)
