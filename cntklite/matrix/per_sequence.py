"""Operations between a dynamic axis and the axis that has one frame for each of its sequences."""

import math

from cntklite.core import routes
from cntklite.core.layout import MBLayout
from cntklite.core.types import Array
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.routing import Route, routed
from cntklite.matrix.tensor import Tensor

# The formula that takes in one more step, and the value before the first.
_FOLDS = {"max": ("maximum", -math.inf), "prod": ("multiply", 1.0)}


def axis_for(axis: str) -> str:
    """The name of the axis that has one frame for each sequence of this one."""
    return f"sequences({axis})"


def record_axis(program: Program, axis: str) -> str:
    """Makes each run work out the layout of `axis_for(axis)`, and returns that name."""

    def add_layout(layouts: dict[str, MBLayout]) -> list[Array]:
        layouts[axis_for(axis)] = MBLayout.of_samples(len(layouts[axis].lengths))
        return []

    program.on_host(axis_for(axis), [], [], add_layout, has_effects=True)
    return axis_for(axis)


def _to_steps(steps: Tensor) -> Route:
    """From each sequence's one frame to all its steps."""
    assert steps.axis is not None
    return Route(routes.reconciled, record_axis(steps.program, steps.axis), steps.axis)


def spread(x: Tensor, steps: Tensor) -> Tensor:
    """Repeats the frame that `x` has for each sequence of `steps` along that sequence."""
    return routed(x, _to_steps(steps))


def reduce(kind: str, x: Tensor) -> Tensor:
    """The sum, max, min or prod over the steps of each sequence."""
    route = _to_steps(x)
    if kind == "sum":
        return routed(x, route.reversed())
    if kind == "min":
        return -reduce("max", -x)
    formula, start = _FOLDS[kind]
    so_far = x.program.temporary(x.shape, x.axis)
    x.program.define(so_far, ops.apply(formula, ops.shift(so_far, -1, x.program.constant(start)), x))
    return routed(so_far, Route(routes.last_steps, route.target_axis, route.source_axis))
