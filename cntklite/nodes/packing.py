"""Nodes that turn a dynamic axis into the last axis of a sample, and back."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout
from cntklite.core.shape import UNKNOWN_SHAPE, is_known
from cntklite.core.types import Array
from cntklite.matrix import ops, per_sequence
from cntklite.matrix.per_sequence import Layouts
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.sequences import WholeSequenceNode, axis_of
from cntklite.nodes.settings import BOOLEAN, FLOAT64, Setting, integer

# Stands for a size that only a minibatch can tell. It leaves room for kernels and slices, and is easy to recognise.
NOMINAL_SIZE = 97


class SizeChanged(Exception):
    """A minibatch does not fit the sizes that a Program was recorded for. Nothing has been changed yet."""

    def __init__(self, layouts: Layouts) -> None:
        self.layouts = layouts  # those that are known so far


def _record_samples_check(program: Program, axis: str) -> None:
    """Makes a run stop unless the axis has single samples."""

    def check(layouts: Layouts) -> list[Array]:
        if not layouts[axis].is_frame_mode:
            raise CntkError(f"expected samples, but its input has sequences of the lengths {layouts[axis].describe()}.")
        return []

    program.on_host((_record_samples_check, axis), [], [], check, has_effects=True)


class UnpackingNode(WholeSequenceNode):
    """A node whose last dimension follows the minibatch. `network.resizing` records it anew for each size.

    Until then that dimension is `nominalSize`, which must be one that the rest of the network accepts.
    """

    input_names = ("input",)
    nominal_size = Setting("nominalSize", integer("i", 1), NOMINAL_SIZE)
    measured_size = 0  # set only while the network is recorded for a minibatch
    size_in_words: ClassVar[str]  # for messages

    @property
    def free_size(self) -> int:
        return self.measured_size or self.nominal_size

    def measure(self, layout: MBLayout) -> int:
        """The size of the last dimension, if the input has this layout."""
        raise NotImplementedError

    def Validate(self, final: bool) -> None:
        (x,) = self.inputs
        self.shape = (*x.shape, self.free_size) if is_known(x.shape) else UNKNOWN_SHAPE
        if final:
            self.require_axis([x])

    def record_size_check(self, program: Program) -> None:
        axis, size = axis_of(self.inputs[0]), self.free_size

        def check(layouts: Layouts) -> list[Array]:
            if self.measure(layouts[axis]) != size:
                raise SizeChanged(layouts)
            return []

        program.on_host(self, [], [], check, has_effects=True)


@register
class UnpackSequence(UnpackingNode):
    """One sample for each sequence, with its steps along a new last axis, as long as the minibatch's longest.

    Shorter sequences are filled up with `paddingValue`. With `mask`, the result is instead 1 for each real step.
    """

    size_in_words = "the longest sequence has {} steps"
    padding_value = Setting("paddingValue", FLOAT64, 0.0)
    gives_mask = Setting("mask", BOOLEAN, False)

    def measure(self, layout: MBLayout) -> int:
        return int(layout.lengths.max())

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        steps = self.inputs[0].axis
        self.axis = steps and per_sequence.axis_for(steps)
        if self.gives_mask:
            self.shape = (self.free_size,)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        (x,) = inputs
        self.record_size_check(program)
        axis = per_sequence.record_axis(program, axis_of(self.inputs[0]))
        mask = per_sequence.unpacked(program.constant(1).expand((1,) * len(x.shape), x.axis), axis, self.free_size)
        if self.gives_mask:
            return mask.reshape(self.shape)
        values = per_sequence.unpacked(x, axis, self.free_size)
        return ops.select(mask, values, self.padding_value) if self.padding_value else values

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        return None if self.gives_mask else per_sequence.packed(gradient, axis_of(self.inputs[0]))


@register
class UnpackBatchAxis(UnpackingNode):
    """The minibatch's samples along a new last axis, as one value without a dynamic axis."""

    size_in_words = "there are {} samples"

    def measure(self, layout: MBLayout) -> int:
        return layout.frame_count

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        self.record_size_check(program)
        _record_samples_check(program, axis_of(self.inputs[0]))
        return per_sequence.frames_as_columns(inputs[0], self.free_size)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return per_sequence.columns_as_frames(gradient, axis_of(self.inputs[0]))


class PackingNode(WholeSequenceNode):
    """A node that makes frames of the slices along its first input's last axis."""

    def Validate(self, final: bool) -> None:
        x = self.inputs[0]
        self.shape = x.shape[:-1] if is_known(x.shape) else UNKNOWN_SHAPE
        self.axis = f"{self.operation}({self.name})"
        if final and not x.shape:
            raise self.error(f"its input '{x.name}' is a single number, with no axis to take apart.")

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        return None if index else per_sequence.unpacked(gradient, axis_of(self.inputs[0]), inputs[0].shape[-1])


@register
class ToBatchAxis(PackingNode):
    """The slices along the last axis of a value without a dynamic axis, as the samples of a minibatch."""

    input_names = ("input",)

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if final and self.inputs[0].axis:
            raise self.error(f"its input '{self.inputs[0].name}' is minibatch data already.")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        count = inputs[0].shape[-1]
        per_sequence.record_layout(program, axis_of(self), lambda layouts: MBLayout.of_samples(count))
        return per_sequence.columns_as_frames(inputs[0], axis_of(self))

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return per_sequence.frames_as_columns(gradient, inputs[0].shape[-1])


@register
class ToSequence(PackingNode):
    """Each sample as a sequence of the slices along its last axis, on a new dynamic axis.

    An optional second input says how many steps each sequence keeps.
    """

    input_names = ("input",)
    optional_inputs = 1

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if final:
            self.require_axis(self.inputs)
            for lengths in self.inputs[1:]:
                self.require_numbers(lengths)

    @property
    def aligned_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        x, *given_lengths = inputs
        samples, steps = axis_of(self.inputs[0]), x.shape[-1]

        def layout(layouts: Layouts, *given: Array) -> MBLayout:
            lengths = given[0].ravel() if given else np.full(layouts[samples].frame_count, steps)
            if (wrong := lengths[~((lengths >= 1) & (lengths < steps + 1))]).size:
                raise CntkError(f"found the length {wrong[0]:g}; expected 1 to {steps}, the size of the last axis.")
            return MBLayout(lengths)

        _record_samples_check(program, samples)
        per_sequence.record_layout(program, axis_of(self), layout, given_lengths)
        return per_sequence.packed(x, axis_of(self))


@register
class ToSequenceLike(PackingNode):
    """As ToSequence, but the sequences have the dynamic axis and the lengths of the second input."""

    input_names = ("input", "layoutInput")

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        self.axis = self.inputs[1].axis
        if final:
            self.require_axis(self.inputs)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        _record_samples_check(program, axis_of(self.inputs[0]))
        return per_sequence.packed(inputs[0], axis_of(self))
