"""An ONNX graph under construction. Shapes here are in NumPy's order, the reverse of a node's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from cntklite.core.types import INDEX, Array, DType

Shape = tuple[int, ...]

# ONNX defines these for double, but ONNX Runtime cannot run them so.
_FLOAT_ONLY = {
    *("Conv", "ConvTranspose", "AveragePool", "MaxRoiPool", "LSTM", "GRU", "RNN"),
    *("Asin", "Acos", "Sinh", "Cosh", "Asinh", "Atanh"),
}


@dataclass(frozen=True, eq=False)
class Value:
    """Rows of one `shape`: one for each frame if it `has_frames`, and otherwise just one.

    The contents are a name in the graph or, for weights, an array that enters it in the shape in which it is used.
    """

    contents: str | Array
    shape: Shape
    has_frames: bool
    label: str = ""  # of weights

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Operand = str | Value | Array | float | Sequence[int]


class Shared:
    """What a graph has in common with the bodies of its loops."""

    def __init__(self, dtype: DType, reserved_names: Iterable[str]) -> None:
        self.dtype = dtype
        self.origin = ""  # the node that is being exported
        self.narrowed: set[str] = set()  # the operators that a double model computes in float
        self._taken = set(reserved_names)
        self._uses: Counter[str] = Counter()

    def unique(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish]}"
        self._taken.add(name)
        return name


class Graph:
    """An operand is a name, a Value, an array, a float in the model's precision, or a list of integers."""

    def __init__(self, shared: Shared, outer: Graph | None = None) -> None:
        self.shared, self.dtype = shared, shared.dtype
        self._root: Graph = outer._root if outer else self
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, Array] = {}
        self._known: dict[object, str] = {}

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Adds an operator, and returns its first output."""
        if self.dtype != np.float64 or kind not in _FLOAT_ONLY:
            return self.several(kind, 1, *operands, **attributes)[0]
        self.shared.narrowed.add(kind)
        kept = attributes.pop("integer_operands", ())
        floats = [x if index in kept else self.cast(x, np.dtype(np.float32)) for index, x in enumerate(operands)]
        return self.cast(self.several(kind, 1, *floats, **attributes)[0])

    def several(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        attributes.pop("integer_operands", None)
        outputs = [self.shared.unique(f"{self.shared.origin}/{kind}") for _ in range(count)]
        self._nodes.append(helper.make_node(kind, [*map(self.name, operands)], outputs, outputs[0], **attributes))
        return outputs

    def cast(self, x: Operand, dtype: DType | None = None) -> str:
        """By default to the model's precision."""
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(self.dtype if dtype is None else dtype))

    def publish(self, x: Operand, name: str) -> None:
        self._nodes.append(helper.make_node("Identity", [self.name(x)], [name], name))

    def name(self, x: Operand) -> str:
        if isinstance(x, str):
            return x
        if isinstance(x, Value):
            return x.contents if isinstance(x.contents, str) else self.plain(x, (1, *x.shape))
        array = x if isinstance(x, np.ndarray) else np.array(x, self.dtype if isinstance(x, float) else INDEX)
        return self._constant((array.dtype, array.shape, array.tobytes()), array, f"{self.shared.origin}/constant")

    def plain(self, x: Value, shape: Shape) -> str:
        """A value without frames, in exactly this shape."""
        if isinstance(x.contents, str):
            return self.op("Reshape", x, shape)
        if not x.label:
            return self.name(x.contents.reshape(shape))
        return self._root._constant((x.label, shape), x.contents.reshape(shape), x.label)

    def broadcastable(self, x: Value) -> str:
        """For an elementwise operator, where weights need no leading 1s."""
        if isinstance(x.contents, str):
            return x.contents
        first = next((index for index, size in enumerate(x.shape) if size != 1), len(x.shape))
        return self.plain(x, x.shape[first:])

    def reshaped(self, x: Value, shape: Shape) -> Value:
        if shape == x.shape or not isinstance(x.contents, str):
            return replace(x, shape=shape)
        return Value(self.op("Reshape", x, (-1, *shape)), shape, x.has_frames)

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        """Dimension k of the result is dimension `order[k]` of `x`."""
        shape, moved = tuple(x.shape[k] for k in order), [k for k in order if x.shape[k] != 1]
        if moved == sorted(moved):
            return self.reshaped(x, shape)
        if isinstance(x.contents, str):
            return Value(self.op("Transpose", x, perm=[0, *(k + 1 for k in order)]), shape, x.has_frames)
        label = x.label and f"{x.label}/transposed{''.join(map(str, order))}"
        return Value(x.contents.reshape(x.shape).transpose(order), shape, False, label)

    def aligned(self, x: Value, rank: int) -> Value:
        """With leading 1s up to the rank, so that ONNX broadcasts it as CNTK would."""
        return self.reshaped(x, (1,) * (rank - len(x.shape)) + x.shape[max(len(x.shape) - rank, 0) :])

    def expanded(self, x: Value, shape: Shape, frames: str | None) -> Value:
        """Broadcast to the shape and, if it has none, to so many frames."""
        x = self.aligned(x, len(shape))
        if frames and not x.has_frames:
            return Value(self.op("Expand", x, self.joined(frames, shape)), shape, True)
        return x if x.shape == shape else Value(self.op("Expand", x, (1, *shape)), shape, x.has_frames)

    def joined(self, *sizes: Operand) -> str:
        """A shape, from lists of sizes."""
        return self.op("Concat", *sizes, axis=0)

    def describe(self, name: str, dimensions: Sequence[int | str | None], dtype: DType | None = None) -> ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype if dtype is None else dtype)
        return helper.make_tensor_value_info(name, kind, dimensions)

    def finish(self, name: str, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> GraphProto:
        """Only what the outputs need is kept."""
        needed, kept = {output.name for output in outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(_names_read(node))
        constants: list[TensorProto] = [
            numpy_helper.from_array(array, label) for label, array in self._constants.items() if label in needed
        ]
        return helper.make_graph(kept[::-1], name, inputs, outputs, constants)

    def _constant(self, key: object, array: Array, wish: str) -> str:
        if key not in self._known:
            self._known[key] = self.shared.unique(wish)
            self._constants[self._known[key]] = array
        return self._known[key]


def _names_read(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inner.input
