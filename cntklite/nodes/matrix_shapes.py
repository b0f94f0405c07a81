"""Shape nodes from the time when every value in CNTK was a matrix."""

import math
from collections.abc import Sequence

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.errors import CntkError, quoted
from cntklite.core.layout import MBLayout
from cntklite.core.shape import TensorShape, describe, is_known, padded
from cntklite.matrix import per_sequence
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.reshaping import SameElements, among_zeros
from cntklite.nodes.sequences import axis_of
from cntklite.nodes.settings import TEXT, Setting, integer

_SIZE = integer("Q", 0)


def _regrouped(x: Tensor, like: ComputationNode) -> Tensor:
    """Joins each sequence into one larger sample of the node, or splits each sample into a sequence of smaller ones."""
    size = math.prod(like.shape)
    if size > x.size:
        return per_sequence.unpacked(x, axis_of(like), size // x.size).reshape(like.shape)
    return per_sequence.packed(x.reshape((*like.shape, x.size // size)), axis_of(like))


@register
class LegacyReshape(SameElements):
    """Makes each sample an image of `numRows` elements, by default [1 x numRows x 1].

    One of the image's dimensions may be left out. A parameter with more elements gets columns of that size.
    A larger sample becomes a sequence, and a sequence of smaller samples becomes one sample, which it must fill.
    """

    rows = Setting("numRows", integer("Q", 1))
    width = Setting("imageWidth", _SIZE, 0)
    height = Setting("imageHeight", _SIZE, 0)
    channels = Setting("imageChannels", _SIZE, 0)
    image_layout = Setting("imageLayout", TEXT, "HWC")

    def _image(self) -> TensorShape:
        if self.image_layout not in ("HWC", "legacy", "CHW", "cudnn"):
            raise self.error(f"imageLayout is {quoted(self.image_layout)}; expected HWC, legacy, CHW or cudnn.")
        plane = (self.width, self.height)
        given = (*plane, self.channels) if self.image_layout in ("CHW", "cudnn") else (self.channels, *plane)
        if not any(given):
            return (1, self.rows, 1)
        image = tuple(size or self.rows // math.prod(filter(None, given)) for size in given)
        if given.count(0) > 1 or math.prod(image) != self.rows:
            raise self.error(
                f"the image is {describe(given)}; expected two or three dimensions that fit {self.rows} rows."
            )
        return image

    def Validate(self, final: bool) -> None:
        self.axis, self.shape = self.axis_of_inputs(), self._image()
        columns, rest = divmod(math.prod(self.inputs[0].shape), self.rows)
        if columns > 1 and not self.axis:
            self.shape = (self.rows, columns) if self.shape == (1, self.rows, 1) else (*self.shape, columns)
        if self.whole_inputs:
            self.axis = f"{self.operation}({self.name})"
        if final and rest and not (self.whole_inputs and self.rows % self._size == 0):
            raise self.error(f"cannot turn {self.describe_all(self.inputs)} into columns of {self.rows} rows.")

    @property
    def _size(self) -> int:
        return math.prod(self.inputs[0].shape)

    @property
    def whole_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs if self.inputs[0].axis and self._size not in (0, self.rows) else ()

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        if not self.whole_inputs:
            return super().ForwardProp(program, inputs)
        source = axis_of(self.inputs[0])
        steps_in, steps_out = max(self.rows // self._size, 1), max(self._size // self.rows, 1)

        def layout(layouts: per_sequence.Layouts) -> MBLayout:
            lengths = layouts[source].lengths
            if (lengths != steps_in).any():
                found = f"its input has sequences of the lengths {layouts[source].describe()}"
                raise CntkError(
                    f"{found}; expected {steps_in} each, to make samples of {self.rows} rows from {self._size}."
                )
            return MBLayout([steps_out] * len(lengths))

        per_sequence.record_layout(program, axis_of(self), layout)
        return _regrouped(inputs[0], self)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        if self.whole_inputs:
            return _regrouped(gradient, self.inputs[0])
        return super().BackpropTo(index, gradient, inputs, output)

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("Q", self.rows)
        writer.shape(self._image())

    def Load(self, reader: BinaryReader, version: int) -> None:
        rows, image = reader.number("Q"), reader.shape(legacy=True)
        channels, width, height = padded(image, 3)[:3] if image else (0, 0, 0)
        self.configure(numRows=rows, imageChannels=channels, imageWidth=width, imageHeight=height)


@register
class Diagonal(ComputationNode):
    """The diagonal of a square matrix, as a row."""

    input_names = ("matrix",)

    def Validate(self, final: bool) -> None:
        old = padded(self.inputs[0].shape, 2)
        self.axis, self.shape = self.axis_of_inputs(), (1, old[0] if is_known(old) else 0)
        if final and math.prod(old[1:]) != old[0]:
            raise self.error(f"{self.describe_all(self.inputs)} is not a square matrix.")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        (x,) = inputs
        return x.reshape((1, x.size)).slice(1, 0, x.size, self.shape[1] + 1)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        (x,) = inputs
        return among_zeros(gradient, 2, range(0, x.size, self.shape[1] + 1), x.size).reshape(x.shape)
