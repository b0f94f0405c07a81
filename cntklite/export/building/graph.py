"""An ONNX graph under construction. Shapes here are in NumPy's order, the reverse of a node's."""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from cntklite.core.types import INDEX, Array, DType
from cntklite.export.building.free_sizes import Formula, Pair, Rehearsal, SeenDimensions
from cntklite.export.building.operators import Operator, merged, needed_for

Shape = tuple[int, ...]

MAX_SMALL_CONSTANT = 256  # elements; larger constants count as weights, which may go to a file of their own

# ONNX defines these for double, but ONNX Runtime cannot run them so.
_FLOAT_ONLY = {
    *("Conv", "ConvTranspose", "AveragePool", "MaxRoiPool", "LSTM", "GRU", "RNN"),
    *("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh"),
}
_LENGTHS_OPERAND = 4  # of LSTM, GRU and RNN; the only one of those operators' operands that holds integers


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
    """The precision and the names, which a graph shares with the bodies of its loops."""

    def __init__(self, dtype: DType, reserved_names: Iterable[str], rehearsal: Rehearsal | None) -> None:
        self.dtype, self.rehearsal = dtype, rehearsal  # only a network with free sizes has a rehearsal
        self.origin = ""  # the node that is being exported
        self.one_hots: dict[str, Value] = {}  # the indices that each list of one-hot vectors was made from
        self.narrowed: set[str] = set()  # the operators that a double model computes in float
        self._taken = set(reserved_names)
        self._uses: Counter[str] = Counter()

    def paired(self, sizes: Sequence[int]) -> list[Pair]:
        return self.rehearsal.paired(sizes) if self.rehearsal else [(size, size) for size in sizes]

    def unique(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish]}"
        self._taken.add(name)
        return name


class Graph:
    """Collects operators and their constants.

    An operand is a name, a Value, an array, a float in the model's precision, or a list of integers.
    """

    def __init__(self, shared: Shared, outer: Graph | None = None) -> None:
        self.shared, self.dtype = shared, shared.dtype
        self._root: Graph = outer._root if outer else self
        self._operators: list[Operator] = []
        self._constants: dict[str, Array] = {}
        self._known: dict[object, str] = {}
        self._reshaped_from: dict[str, str] = {}
        self._seen: SeenDimensions = SeenDimensions(outer._seen if outer else None)
        self._first_with_size: dict[Pair, tuple[str, str]] = {}  # the size in the graph, and whose it is
        self._in_shape: dict[tuple[str, Shape], str] = {}  # what each value is called in each shape that it has had

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Adds an operator, and returns its first output."""
        return self.several(kind, 1, *operands, **attributes)[0]

    def several(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        """Adds an operator, and returns so many outputs."""
        if self.shared.rehearsal:
            self.shared.rehearsal.require_same((kind, {key: attributes[key] for key in attributes.keys() - {"body"}}))
        names = [*map(self.name, operands)]
        if self.dtype != np.float64 or kind not in _FLOAT_ONLY:
            return self._add(kind, count, names, attributes)
        self.shared.narrowed.add(kind)
        for index, name in enumerate(names):
            if name and index != _LENGTHS_OPERAND:
                names[index] = self.cast(name, np.dtype(np.float32))
        return [self.cast(output) for output in self._add(kind, count, names, attributes)]

    def _add(self, kind: str, count: int, inputs: list[str], attributes: dict[str, Any]) -> list[str]:
        outputs = [self.shared.unique(f"{self.shared.origin}/{kind}") for _ in range(count)]
        self._operators.append(Operator(kind, inputs, outputs, attributes, outputs[0]))
        return outputs

    def cast(self, x: Operand, dtype: DType | None = None) -> str:
        """Converts to a type, by default the model's precision."""
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(self.dtype if dtype is None else dtype))

    def reshape(self, x: Operand, shape: Operand) -> str:
        """Adds a Reshape, in which a size of 0 means 0. It replaces any Reshape that led to `x`."""
        source = self.before_reshaping(x)
        result = self.op("Reshape", source, shape, allowzero=1)
        self._reshaped_from[result] = source
        return result

    def before_reshaping(self, x: Operand) -> str:
        """Names what a value was before any Reshapes that led to it."""
        name = self.name(x)
        return self._reshaped_from.get(name, name)

    def checked(self, x: Operand, is_wrong: str, message: str, dtype: DType = INDEX) -> str:
        """Passes on `x`, which is of this type, but stops the run if anything in `is_wrong` is true.

        ONNX has no assertion. This indexes past the end of a list, in an operator whose name is the message.
        """
        zero = self.op("Gather", np.zeros(1, dtype), self.op("ReduceSum", self.cast(is_wrong, INDEX), keepdims=0))
        self._operators[-1].name = self.shared.unique(message)
        return self.op("Add", x, zero)

    def publish(self, x: Operand, name: str) -> None:
        """Gives a value the name of one of the graph's outputs."""
        self._operators.append(Operator("Identity", [self.name(x)], [name], {}, name))

    def name(self, x: Operand) -> str:
        """Names an operand, and adds it to the graph if it is a constant."""
        if isinstance(x, str):
            return x
        if isinstance(x, Value):
            self.notice(x)
            return x.contents if isinstance(x.contents, str) else self.plain(x, (1, *x.shape))
        if not isinstance(x, np.ndarray | float):
            return self._integers(self.shared.paired(x))
        array = x if isinstance(x, np.ndarray) else np.array(x, self.dtype)
        if self.shared.rehearsal:
            self.shared.rehearsal.require_same((array.shape, zlib.crc32(array.tobytes())))
        return self._unlabelled(array)

    def notice(self, x: Value) -> None:
        """Lets the sizes that follow be read from this value's shape."""
        if self.shared.rehearsal and isinstance(x.contents, str):
            self._seen.add(x.contents, self.shared.paired(x.shape))

    def with_free_sizes(self, x: Value, positions: Sequence[int], owner: str) -> Value:
        """Takes in a value whose sizes at these positions come from the data.

        A size with the same stand-ins as an earlier one is taken to be equal to it, so the graph checks that it is.
        """
        if not self.shared.rehearsal:
            return x
        pairs, name = self.shared.paired(x.shape), self.name(x)
        for position in positions:
            size = self.op("Shape", name, start=position, end=position + 1)
            first, its_owner = self._first_with_size.setdefault(pairs[position - 1], (size, owner))
            if first != size:
                differs = self.op("Not", self.op("Equal", size, first))
                shape = self.checked(self.op("Shape", name), differs, f"{owner} must have the sizes of {its_owner}")
                name = self.op("Reshape", name, shape, allowzero=1)
        return replace(x, contents=name)

    def _integers(self, pairs: Sequence[Pair]) -> str:
        if all(now == before for now, before in pairs):
            return self._unlabelled(np.array([now for now, _ in pairs], INDEX))
        parts = [
            self._integers([pair]) if pair[0] == pair[1] else self._size(self._seen.formula_for(pair)) for pair in pairs
        ]
        return self._add("Concat", 1, parts, {"axis": 0})[0]

    def _size(self, formula: Formula) -> str:
        """Computes a free size. The rehearsal had a constant in its place, so this bypasses `several` and `name`."""
        size, *others = (self._add("Shape", 1, [x], {"start": k, "end": k + 1})[0] for x, k in formula.factors)
        steps = [("Mul", other) for other in others]
        numbers = {"Mul": formula.scale.numerator, "Div": formula.scale.denominator, "Add": formula.offset}
        for kind, number in numbers.items():
            if number != (0 if kind == "Add" else 1):
                steps.append((kind, self._unlabelled(np.array([number], INDEX))))
        for kind, operand in steps:
            (size,) = self._add(kind, 1, [size, operand], {})
        return size

    def _unlabelled(self, array: Array) -> str:
        label = f"{self.shared.origin}/constant"
        if array.size > MAX_SMALL_CONSTANT:
            return self.weights(array, label)
        return self._constant((array.dtype, array.shape, array.tobytes()), array, label)

    def plain(self, x: Value, shape: Shape) -> str:
        """Names a value without frames, in exactly this shape."""
        if isinstance(x.contents, str):
            return self.reshape(x, shape)
        if not x.label:
            return self.name(x.contents.reshape(shape))
        if self.shared.rehearsal:
            self.shared.rehearsal.require_same(shape)
        return self._root._constant((x.label, shape), x.contents.reshape(shape), x.label)

    def weights(self, array: Array, label: str) -> str:
        """Names an array that was put together from the model's weights."""
        return self._root._constant(object(), array, label)

    def broadcastable(self, x: Value) -> str:
        """Names a value for an elementwise operator, where weights need no leading 1s."""
        if isinstance(x.contents, str):
            return self.name(x)
        first = next((index for index, size in enumerate(x.shape) if size != 1), len(x.shape))
        return self.plain(x, x.shape[first:])

    def reshaped(self, x: Value, shape: Shape) -> Value:
        if shape == x.shape or not isinstance(x.contents, str):
            return replace(x, shape=shape)
        source = self.before_reshaping(x)
        self._in_shape.setdefault((source, x.shape), x.contents)
        if (source, shape) not in self._in_shape:
            self._in_shape[source, shape] = self.reshape(x, (-1, *shape))
        return Value(self._in_shape[source, shape], shape, x.has_frames)

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        """Dimension k of the result is dimension `order[k]` of `x`."""
        shape, moved = tuple(x.shape[k] for k in order), [k for k in order if x.shape[k] != 1]
        if moved == sorted(moved):
            return self.reshaped(x, shape)
        if isinstance(x.contents, str):
            return Value(self.op("Transpose", x, perm=[0, *(k + 1 for k in order)]), shape, x.has_frames)
        label = x.label and f"{x.label}/{'x'.join(map(str, x.shape))}_transposed{''.join(map(str, order))}"
        return Value(x.contents.reshape(x.shape).transpose(order), shape, False, label)

    def aligned(self, x: Value, rank: int) -> Value:
        """Adds leading 1s up to the rank, so that ONNX broadcasts the value as CNTK would."""
        return self.reshaped(x, (1,) * (rank - len(x.shape)) + x.shape[max(len(x.shape) - rank, 0) :])

    def expanded(self, x: Value, shape: Shape, frames: str | None) -> Value:
        """Broadcasts a value to the shape and, if it has no frames, to so many."""
        x = self.aligned(x, len(shape))
        self.notice(x)
        if frames and not x.has_frames:
            return Value(self.op("Expand", x, self.joined(frames, shape)), shape, True)
        return x if x.shape == shape else Value(self.op("Expand", x, (1, *shape)), shape, x.has_frames)

    def joined(self, *sizes: Operand) -> str:
        """Makes one shape out of lists of sizes."""
        return self.op("Concat", *sizes, axis=0)

    def describe(self, name: str, dimensions: Sequence[int | str | None], dtype: DType | None = None) -> ValueInfoProto:
        """Describes an input or an output. A free size is named after it, as in x_dim2."""
        kind = helper.np_dtype_to_tensor_dtype(self.dtype if dtype is None else dtype)
        pairs = self.shared.paired([size if isinstance(size, int) else 0 for size in dimensions])
        sizes = [dimensions[k] if now == before else f"{name}_dim{k}" for k, (now, before) in enumerate(pairs)]
        return helper.make_tensor_value_info(name, kind, sizes)

    def finish(
        self, name: str, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
    ) -> tuple[GraphProto, dict[str, Array]]:
        """Returns a graph of only what the outputs need, and the constants that it still lacks."""
        results = [output.name for output in outputs]
        operators = merged(results, needed_for(results, self._operators), self._root._constants, self._flat)
        read = {name for operator in operators for name in operator.names_read()}
        constants = {label: array for label, array in self._constants.items() if label in read}
        return helper.make_graph([operator.to_proto() for operator in operators], name, inputs, outputs), constants

    def _flat(self, name: str) -> str:
        array = self._root._constants[name]
        return name if array.ndim == 1 else self.weights(array.reshape(-1), f"{name}/flat")

    def _constant(self, key: object, array: Array, wish: str) -> str:
        if key not in self._known:
            self._known[key] = self.shared.unique(wish)
            self._constants[self._known[key]] = array
        return self._known[key]
