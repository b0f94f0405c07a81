"""The nodes that make dynamic axes, and move frames from one to another."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from cntklite.core import routes
from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout
from cntklite.core.shape import UNKNOWN_SHAPE, is_known
from cntklite.core.types import INDEX, Array
from cntklite.matrix import ops
from cntklite.matrix.program import Program, Result
from cntklite.matrix.requirements import forbid
from cntklite.matrix.routing import Route, routed, selected
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import TEXT, Setting

MAX_SELECTED_STEPS = 2**24  # past this, a float cannot tell one index from the next


def axis_of(node: ComputationNode) -> str:
    """The dynamic axis of a node that validation has shown to have one."""
    assert node.axis is not None
    return node.axis


@register
class DynamicAxis(ComputationNode):
    """A name for the `dynamicAxis` of inputs whose sequences have lengths of their own."""

    def Validate(self, final: bool) -> None:
        self.shape, self.axis = (1, 1), self.name

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        raise self.error("it has no value; it only names the dynamicAxis of inputs.")


@register
class ReconcileDynamicAxis(ComputationNode):
    """The data on the other input's axis. Data with no axis, or with one step in each sequence, is repeated."""

    old_operations = ("ReconcileMBLayout",)
    input_names = ("dataInput", "layoutInput")
    joins_axes = True

    def Validate(self, final: bool) -> None:
        data, layout = self.inputs
        self.shape, self.axis = data.shape, layout.axis
        if final:
            self.require_axis([layout])

    def _route(self) -> Route | None:
        source = self.inputs[0].axis
        return Route(routes.reconciled, source, axis_of(self)) if source and source != self.axis else None

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return selected(inputs[0], route) if (route := self._route()) else inputs[0]

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if index == 1:
            return None
        return routed(gradient, route.reversed()) if (route := self._route()) else gradient


class WholeSequenceNode(ComputationNode):
    """A node that moves frames between dynamic axes, and so needs whole sequences."""

    joins_axes = True

    @property
    def whole_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs

    def require_numbers(self, node: ComputationNode) -> None:
        self.require_axis([node])
        if math.prod(node.shape) != 1:
            raise self.error(f"expected one number for each sample, but found {self.describe_all([node])}.")

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        return None


@register
class Where(WholeSequenceNode):
    """For each sequence, the steps at which the condition is 1, on a new axis.

    A condition of 2 takes its step twice, and a run of 0.5 takes every second step.
    """

    input_names = ("cond",)
    axis_name = Setting("dynamicAxisName", TEXT, "WhereNodeAxis", since=11)

    def Validate(self, final: bool) -> None:
        self.shape, self.axis = (1,), f"{self.axis_name}({self.name})"
        if final:
            self.require_numbers(self.inputs[0])

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        compute = partial(_selected_steps, axis_of(self.inputs[0]), axis_of(self))
        return program.on_host(self, inputs, [Result((1,), self.axis)], compute, has_effects=True)[0]


def _selected_steps(axis: str, new_axis: str, layouts: dict[str, MBLayout], condition: Array) -> list[Array]:
    """Makes the new axis's layout.

    A step is taken until there are as many as the condition has asked for so far, give or take its rounding.
    """
    layout = layouts[axis]
    asked = condition.ravel()[layout.frames_by_sequence].astype(np.float64)
    if not np.abs(asked).sum() <= MAX_SELECTED_STEPS:
        raise CntkError(f"the condition is not finite, or asks for over {MAX_SELECTED_STEPS} steps in a minibatch.")
    if np.array_equal(asked, asked != 0):
        repeats = asked.astype(INDEX)
    else:  # fractions are summed for each sequence alone, so that its neighbours cannot change their rounding
        margin = 1 - float(np.finfo(condition.dtype).eps)
        counts = (np.ceil(np.cumsum(part) * margin) for part in np.split(asked, layout.sequence_starts[1:-1]))
        repeats = np.concatenate([np.diff(np.maximum.accumulate(np.append(0, part))) for part in counts]).astype(INDEX)
    lengths = np.add.reduceat(repeats, layout.sequence_starts[:-1])
    if not lengths.all():
        empty = int(lengths.argmin())
        raise CntkError(
            f"the condition selects nothing of the minibatch's sequence {empty + 1}, which has "
            f"{layout.lengths[empty]} steps; a sequence cannot be empty."
        )
    selection = layouts[new_axis] = MBLayout(lengths)
    return [selection.interleave(np.repeat(layout.step_of_frame[layout.frames_by_sequence], repeats))]


@register
class PackedIndex(WholeSequenceNode):
    """Turns steps of the target's sequences into columns of its minibatch, for GatherPacked and ScatterPacked."""

    input_names = ("nodeWithLayoutToPackFor", "indexSequence")

    def Validate(self, final: bool) -> None:
        target, steps = self.inputs
        self.shape, self.axis = steps.shape, steps.axis
        if final:
            self.require_axis([target])
            self.require_numbers(steps)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        compute = partial(_columns, axis_of(self.inputs[0]), axis_of(self))
        return program.on_host(self, inputs[1:], [Result(self.shape, self.axis)], compute)[0]


def _columns(target_axis: str, axis: str, layouts: dict[str, MBLayout], steps: Array) -> list[Array]:
    target, layout, steps = layouts[target_axis], layouts[axis], steps.ravel()
    routes.require_same_sequences(target, layout)
    lengths = target.lengths[layout.sequence_of_frame]
    is_inside = (steps >= 0) & (steps < lengths)
    if not is_inside.all():
        wrong = is_inside.argmin()
        raise CntkError(f"found the index {steps[wrong]:g}; expected 0 to {lengths[wrong] - 1}, within its sequence.")
    if target.column_count > 1 / np.finfo(steps.dtype).eps * 2:
        raise CntkError(f"the minibatch has {target.column_count} columns, too many to count in this precision.")
    return [target.columns[routes.frames_at(target, layout.sequence_of_frame, steps.astype(INDEX))]]


@register
class GatherPacked(WholeSequenceNode):
    """The frames of the data that the indices name.

    If the data has no dynamic axis, the indices name its slices along the last dimension.
    """

    input_names = ("indexSequence", "sourceData")

    @property
    def is_sparse(self) -> bool:
        return self.inputs[1].is_sparse

    def Validate(self, final: bool) -> None:
        indices, data = self.inputs
        self.axis = indices.axis
        self.shape = data.shape if data.axis else (data.shape[:-1] or (1,)) if is_known(data.shape) else UNKNOWN_SHAPE
        if final:
            self.require_numbers(indices)

    def _route(self, indices: Tensor) -> Route:
        return Route(routes.from_columns, axis_of(self.inputs[1]), axis_of(self), inputs=(indices,))

    def _choices(self, indices: Tensor) -> Tensor:
        return ops.one_hot(indices.reshape((1,)), self.inputs[1].shape[-1], 0)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        indices, data = inputs
        if data.axis:
            return selected(data, self._route(indices))
        count = data.shape[-1]  # a negative index asks for zeros, as it does of minibatch data
        is_too_large = ops.select(indices < count, 0, 1)
        forbid(self.error, {f"{{count}} of its indices are not below {count}, the size of the table.": is_too_large})
        table = data.reshape((math.prod(self.shape), count))
        return ops.matmul(table, self._choices(indices)).reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        indices, data = inputs
        if index == 0:
            return None
        if data.axis:
            return routed(gradient, self._route(indices).reversed())
        column = gradient.reshape((gradient.size, 1))
        return ops.matmul(column, self._choices(indices), transpose_right=True).reshape(data.shape)


@register
class ScatterPacked(WholeSequenceNode):
    """Zeros on the first input's axis, with each frame of the data added where its index says."""

    input_names = ("cond", "indexSequence", "sourceData")

    @property
    def is_sparse(self) -> bool:
        return self.inputs[2].is_sparse

    @property
    def aligned_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs[1:]

    def Validate(self, final: bool) -> None:
        layout, indices, data = self.inputs
        self.shape, self.axis = data.shape, layout.axis
        if final:
            self.require_axis([layout])
            self.require_numbers(indices)

    def _route(self, indices: Tensor) -> Route:
        return Route(routes.from_columns, axis_of(self), axis_of(self.inputs[1]), inputs=(indices,))

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        _, indices, data = inputs
        return routed(data.expand(data.shape, indices.axis), self._route(indices).reversed())

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        return routed(gradient, self._route(inputs[1])) if index == 2 else None
