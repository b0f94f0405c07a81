"""Shape nodes from the time when every value in CNTK was a matrix."""

import math
from collections.abc import Sequence

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.errors import UnsupportedError, quoted
from cntklite.core.shape import TensorShape, describe, is_known, padded
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.reshaping import SameElements, among_zeros
from cntklite.nodes.settings import TEXT, Setting, integer

_SIZE = integer("Q", 0)


@register
class LegacyReshape(SameElements):
    """Makes each sample an image of `numRows` elements, by default [1 x numRows x 1].

    One of the image's dimensions may be left out. A parameter with more elements gets columns of that size.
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
        if final and self.axis and (columns, rest) != (1, 0):
            problem = f"turning {self.describe_all(self.inputs)} into {self.rows} rows would join or split time steps"
            raise self.error(f"{problem}, which is not supported.", UnsupportedError)
        if final and rest:
            raise self.error(f"cannot turn {self.describe_all(self.inputs)} into columns of {self.rows} rows.")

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
