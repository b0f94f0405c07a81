"""Padding a sample along its axes."""

from collections.abc import Sequence

from cntklite.core.shape import TensorShape, describe, is_known, padded
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.reshaping import among_zeros, resized
from cntklite.nodes.settings import FLOAT64, SHAPE, Setting, choice


@register
class Padding(ComputationNode):
    """Adds `head` elements before the input and `foot` after it. Each lists a number for every axis, from the first.

    The `mode` constant fills them with `value`. reflect mirrors the input around its edge (3 2 | 1 2 3), and
    symmetric repeats the edge too (2 1 | 1 2 3).
    """

    input_names = ("input",)
    head = Setting("head", SHAPE)
    foot = Setting("foot", SHAPE)
    mode = Setting("mode", choice(["constant", "reflect", "symmetric"]), "constant")
    fill_value = Setting("value", FLOAT64, 0.0)

    def _padded_axes(self) -> list[tuple[int, int, int]]:
        """The number, the head and the foot of each axis that grows."""
        margins = enumerate(zip(self.head, self.foot, strict=True), 1)
        return [(axis, head, foot) for axis, (head, foot) in margins if head or foot]

    @property
    def _unmirrored(self) -> int:
        """How many elements at an edge the mirror leaves out."""
        return 1 if self.mode == "reflect" else 0

    def Validate(self, final: bool) -> None:
        self.axis, old = self.axis_of_inputs(), self.inputs[0].shape
        if len(self.head) != len(self.foot) or (final and len(self.head) > max(len(old), 1)):
            raise self.error(
                f"head is {describe(self.head)} and foot is {describe(self.foot)}; expected each to have one number "
                f"for each axis of {self.describe_all(self.inputs)}."
            )
        shape: TensorShape = old
        for axis, head, foot in self._padded_axes() if is_known(old) else []:
            size = padded(old, axis)[axis - 1]
            shape = resized(shape, axis, head + size + foot)
            if final and self.mode != "constant" and max(head, foot) > size - self._unmirrored:
                raise self.error(
                    f"mode={self.mode} can add at most {size - self._unmirrored} elements at each end of axis {axis} "
                    f"of {self.describe_all(self.inputs)}, not {max(head, foot)}."
                )
        self.shape = shape

    def _mirrored(self, size: int, head: int, foot: int) -> tuple[range, range]:
        """The positions along an axis that the head copies, and those that the foot copies."""
        first, last = self._unmirrored, size - 1 - self._unmirrored
        return range(first, first + head)[::-1], range(last, last - foot, -1)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        x = inputs[0].reshape(padded(inputs[0].shape, len(self.shape)))
        for axis, head, foot in self._padded_axes():
            size = x.shape[axis - 1]
            if self.mode == "constant":
                fill = program.constant(self.fill_value)
                before, after = (fill.expand(resized((), axis, count), None) for count in (head, foot))
            else:
                before, after = (x.slice(axis - 1, at.start, at.stop, -1) for at in self._mirrored(size, head, foot))
            parts = [part for part in (before, x, after) if part.size]
            x = ops.join(parts, resized(x.shape, axis, head + size + foot), axis - 1)
        return x

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        for axis, head, foot in self._padded_axes():
            size = gradient.shape[axis - 1] - head - foot
            terms = [gradient.slice(axis - 1, head, head + size)]
            if self.mode != "constant":
                for begin, positions in zip((0, head + size), self._mirrored(size, head, foot), strict=True):
                    if positions:
                        margin = gradient.slice(axis - 1, begin, begin + len(positions))
                        terms.append(among_zeros(margin, axis, positions, size))
            gradient = ops.add_up(terms)
        return gradient.reshape(inputs[0].shape)
