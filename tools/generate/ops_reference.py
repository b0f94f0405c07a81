"""Prints docs/reference/ops.md from the signatures and the docstrings of the functions that a node may record."""

import inspect
import sys
from collections.abc import Callable

from cntklite.nodes import forbid, ops

INTRODUCTION = """\
# Tensors and ops

This page lists what the `ForwardProp` and `BackpropTo` methods of [your own node](../internals/adding-a-node.md) can
compute with. Import `ops` and `forbid` from `cntklite.nodes`. `make docs` writes the page from their docstrings.

Nothing here computes at once. Each call adds instructions to a `Program` and returns a symbolic `Tensor`, and a backend
then runs that program for every minibatch. So a tensor has no value while your method runs, and `if x > 0` raises an
error. Use [`ops.select`](#opsselect) in its place.

## Tensors

A tensor's `shape` is that of one sample, in config order: the first dimension changes fastest in memory.
Dimensions count from 0. A tensor that holds data also has a dynamic axis, along which the minibatch's samples lie. A
parameter has none.

| Expression | Result |
|---|---|
| `x.shape`, `x.size` | The dimensions of a sample, and its number of elements |
| `x.axis` | The name of the dynamic axis, or `None` |
| `x + y`, `x - y`, `x * y`, `x / y`, `x ** y`, `-x`, `abs(x)` | Elementwise arithmetic. Either side may be a number. |
| `x < y`, `x <= y`, `x > y`, `x >= y` | 1 where the comparison holds, and 0 elsewhere. |
| `x.reshape(shape)` | The same elements in another shape |
| `x.slice(dimension, begin, end, step=1)` | A range along one dimension, without `end`. It must lie inside `x`. |
| `x.transpose(order)` | A tensor whose dimension `k` is dimension `order[k]` of `x` |
| `x.expand(shape, axis)` | `x` broadcast to `shape`, and along the dynamic axis `axis` unless that is `None` |

Broadcasting works as in CNTK. Shapes are aligned at their first dimensions, and a tensor without a dynamic axis is
repeated for every sample.

`x == y` does not compare elements: it tells whether two tensors are the same one. Use `ops.apply("equal", x, y)`.
NumPy's functions do not take tensors either, so write `ops.apply("exp", x)` for `np.exp(x)`. To combine two conditions,
multiply them for *and*, and take their `maximum` for *or*.

## Functions
"""


def signature(function: Callable[..., object]) -> str:
    """The parameters without their annotations, nearly all of which say Tensor."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def section(name: str, function: Callable[..., object]) -> str:
    return f"\n### {name}\n\n`{name}{signature(function)}`\n\n{inspect.getdoc(function)}\n"


def page() -> str:
    functions = {f"ops.{name}": getattr(ops, name) for name in ops.__all__} | {"forbid": forbid}
    return INTRODUCTION + "".join(section(name, function) for name, function in functions.items())


if __name__ == "__main__":
    sys.stdout.write(page())
