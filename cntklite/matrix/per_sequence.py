"""Operations between a dynamic axis and the axis that has one frame for each of its sequences."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cntklite.core import routes
from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout
from cntklite.core.routes import Pairs
from cntklite.core.types import Array
from cntklite.matrix import ops
from cntklite.matrix.program import Program, Result
from cntklite.matrix.routing import Route, rearranged, routed
from cntklite.matrix.tensor import Tensor

Layouts = dict[str, MBLayout]

# The formula that takes in one more step, and the value before the first.
_FOLDS = {"max": ("maximum", -math.inf), "prod": ("multiply", 1.0)}


def axis_for(axis: str) -> str:
    """The name of the axis that has one frame for each sequence of this one."""
    return f"sequences({axis})"


def record_layout(program: Program, axis: str, layout: Callable[..., MBLayout], inputs: Sequence[Tensor] = ()) -> None:
    """Makes each run give a new axis the layout `layout(the layouts so far, *values of the inputs)`."""

    def add_layout(layouts: Layouts, *values: Array) -> list[Array]:
        layouts[axis] = layout(layouts, *values)
        return []

    program.on_host(axis, inputs, [], add_layout, has_effects=True)


def record_axis(program: Program, axis: str) -> str:
    """Makes each run work out the layout of `axis_for(axis)`, and returns that name."""
    record_layout(program, axis_for(axis), lambda layouts: MBLayout.of_samples(len(layouts[axis].lengths)))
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


def _steps_to_places(layouts: Layouts, steps_axis: str, samples_axis: str, length: int) -> Pairs:
    """Each frame of the sequences to its place in a grid that has `length` places for each."""
    steps, samples = layouts[steps_axis], layouts[samples_axis]
    if samples.frame_count != len(steps.lengths) or steps.lengths.max() > length:
        raise CntkError(
            f"{samples.frame_count} samples of {length} steps do not fit sequences of the lengths {steps.describe()}."
        )
    return np.arange(steps.frame_count), steps.sequence_of_frame * length + steps.step_of_frame


def _places_to_steps(layouts: Layouts, steps_axis: str, samples_axis: str, length: int) -> Pairs:
    return _steps_to_places(layouts, steps_axis, samples_axis, length)[::-1]


def unpacked(x: Tensor, axis: str, length: int) -> Tensor:
    """Each sequence as one frame of the axis, with its steps along a new last dimension, and zeros after them."""
    return rearranged(x, x.size, Result((*x.shape, length), axis), _steps_to_places, x.axis, axis, length)


def packed(x: Tensor, axis: str) -> Tensor:
    """Undoes `unpacked`: each frame's slices along its last dimension become the steps of a sequence of the axis."""
    length = x.shape[-1]
    return rearranged(x, x.size // length, Result(x.shape[:-1], axis), _places_to_steps, axis, x.axis, length)


def _in_order(layouts: Layouts, axis: str) -> Pairs:
    frames = np.arange(layouts[axis].frame_count)
    return frames, frames


def frames_as_columns(x: Tensor, count: int) -> Tensor:
    """All `count` frames along a new last dimension, with no dynamic axis."""
    return rearranged(x, x.size, Result((*x.shape, count), None), _in_order, x.axis)


def columns_as_frames(x: Tensor, axis: str) -> Tensor:
    """Undoes `frames_as_columns`. The axis must have a frame for each slice along the last dimension."""
    return rearranged(x, x.size // x.shape[-1], Result(x.shape[:-1], axis), _in_order, axis)
