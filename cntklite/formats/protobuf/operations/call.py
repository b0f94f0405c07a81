"""What the converter of a primitive operation is given."""

from collections.abc import Callable
from typing import NamedTuple

from cntklite.core.errors import UnsupportedError
from cntklite.core.shape import TensorShape
from cntklite.formats.protobuf.dictionary import Axis, Dictionary, Shape, damaged
from cntklite.nodes.node import ComputationNode

# What an axis has in place of a position. Any other large number is for a dynamic axis.
ALL_STATIC_AXES, END_OF_STATIC_AXES, ALL_AXES = 2**31 - 2, 2**31 - 4, 2**31 - 5


class Call(NamedTuple):
    """A stored function, with its inputs as nodes.

    Outside loops their shapes are known, but a size may only stand in for one that the data decides. So a converter
    puts no size of its data into a setting.
    """

    inputs: list[ComputationNode]
    attributes: Dictionary
    output: int  # which of the function's outputs is wanted
    stand_in: int  # for a size that the data decides

    def operands(self, *counts: int) -> list[ComputationNode]:
        if len(self.inputs) not in counts:
            raise damaged(f"it has {len(self.inputs)} inputs; expected {' or '.join(map(str, counts))}")
        return self.inputs

    @property
    def operand(self) -> ComputationNode:
        return self.operands(1)[0]

    def shape(self, key: str, default: TensorShape | None = None) -> TensorShape:
        """With 0 for each size that is to be inferred."""
        stored = self.attributes.get(key, Shape, None if default is None else Shape(default))
        return tuple(max(size, 0) for size in stored)

    def axis(self, key: str) -> int:
        return self.numbered(self.attributes.get(key, Axis))

    def numbered(self, axis: Axis) -> int:
        """A static axis as configs count it, from 1. One from the end was saved before its input had a shape."""
        rank = max((len(node.shape) for node in self.inputs), default=0)
        if axis.position == END_OF_STATIC_AXES:
            return rank + 1
        if axis.position >= ALL_AXES:
            raise UnsupportedError("it works along a dynamic axis, which is not supported for this operation.")
        return axis.position + 1 + (rank if axis.position < 0 else 0)


Converter = Callable[[Call], ComputationNode]


def plain(node_class: type[ComputationNode], *order: int) -> Converter:
    """The converter to a node without settings. `order` has the stored position of each of the node's first inputs."""

    def convert(call: Call) -> ComputationNode:
        fewest = len(node_class.input_names)
        inputs = call.operands(*range(fewest, fewest + node_class.optional_inputs + 1))
        return node_class(*(inputs[position] for position in order), *inputs[len(order) :])

    return convert
