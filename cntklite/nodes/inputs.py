"""The nodes that a reader feeds."""

import math
from collections.abc import Sequence

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.types import INDEX
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import SparseParts, Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import SHAPE, TEXT, Setting

DEFAULT_AXIS = "*"
INPUT_SUFFIX = "_input"  # ends the name of an input that, in a protobuf model, shares its name with an output
NO_SEQUENCE_AXIS = "__noSequenceAxis"  # starts the name of an axis whose sequences are single samples
STATIC_AXIS = f"{NO_SEQUENCE_AXIS}.static"  # of a protobuf model's input that has no batch axis, and so one sample


def is_without_time(axis: str) -> bool:
    """Whether an axis's name shows that its sequences are single samples. The last two are names that nodes make."""
    return axis.startswith((NO_SEQUENCE_AXIS, "sequences(", "ToBatchAxis("))


@register
class InputValue(ComputationNode):
    """Dense data. Inputs on the same dynamic axis have sequences of the same lengths."""

    declared_shape = Setting("shape", SHAPE)
    dynamic_axis = Setting("dynamicAxis", TEXT, "")
    # The data decides the sizes of these axes. Those in `shape` only stand in.
    free_axes = Setting("freeAxes", SHAPE, (), saved=False, in_configs=False)

    def Validate(self, final: bool) -> None:
        self.shape = self.declared_shape
        self.axis = self.dynamic_axis or DEFAULT_AXIS

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return program.fed(self.shape, self.axis)

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("Q", 0, 0)  # rows and columns, from before there were shapes
        writer.shape(self.declared_shape)
        writer.number("I", 1)
        writer.string(self.dynamic_axis)
        writer.number("f", 0)  # a learning-rate multiplier

    def Load(self, reader: BinaryReader, version: int) -> None:
        rows, _ = reader.number("Q"), reader.number("Q")
        shape = reader.shape(legacy=True)
        self.configure(shape=shape if rows in (0, math.prod(shape)) else rows)
        if version >= 8 and reader.number("I"):
            self.configure(dynamicAxis=reader.string())
        if version >= 10:
            reader.number("f")


@register
class SparseInputValue(InputValue):
    """Data that is mostly zeros. `Times` and the evaluation nodes never make it dense."""

    @property
    def is_sparse(self) -> bool:
        return True

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        parts = SparseParts(program.fed((2,), self.axis, INDEX), program.fed((), None, INDEX), program.fed((), None))
        return ops.from_sparse(parts, self.shape)
