"""Exports a node by translating what its ForwardProp records. That serves most nodes, and users' own."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cntklite.core.shape import dense_strides
from cntklite.core.types import INDEX, Array, DType
from cntklite.export.building.graph import Graph, Shape, Value
from cntklite.export.building.scope import Scope, counting, refusal
from cntklite.export.translators.formulas import FORMULAS
from cntklite.matrix.instructions import Instruction, Map, MatMul, Op, Step
from cntklite.matrix.passes.schedule import live_instructions
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer, Tensor
from cntklite.nodes.node import ComputationNode

# Each kind's operator, and what leaves its result alone.
REDUCTIONS = {
    "sum": ("ReduceSum", 0.0),
    "max": ("ReduceMax", -math.inf),
    "min": ("ReduceMin", math.inf),
    "prod": ("ReduceProd", 1.0),
}


def export_recorded(scope: Scope, node: ComputationNode, inputs: Sequence[Value]) -> Value:
    return _Translation(scope, node).run(inputs)


def _looked_up(graph: Graph, table: Value, indices: Value, count: int, row_shape: Shape) -> Value:
    """Picks one of the table's `count` rows for each index. Fractions truncate, and out of range gives zeros."""
    is_inside = graph.op("And", graph.op("GreaterOrEqual", indices, 0.0), graph.op("Less", indices, float(count)))
    safe = graph.cast(graph.op("Where", is_inside, indices, 0.0), INDEX)
    rows = graph.op("Gather", graph.plain(table, (count, *row_shape)), safe)
    is_kept = graph.reshape(is_inside, (-1, *indices.shape, *[1] * len(row_shape)))
    return Value(graph.op("Where", is_kept, rows, 0.0), (*indices.shape, *row_shape), indices.has_frames)


class NodeRecording:
    """The instructions that one node records, alone, on stand-ins for its operands."""

    def __init__(self, node: ComputationNode, dtype: DType) -> None:
        self.program = program = Program(dtype)
        self.operands = [program.fed(source.shape, source.axis) for source in node.operands]
        self.result = node.ForwardProp(program, self.operands)
        program.kept.add(self.result.buffer)
        live = live_instructions(program)
        self.instructions = [item for item in program.instructions if item in live]
        self.joins = {tensor.buffer: tensor for tensor in program.joins}

    def writers_of(self, buffer: Buffer) -> Iterator[Instruction]:
        return (item for item in self.instructions if item.outputs[0].buffer is buffer)


def positions_of(view: Tensor) -> Array:
    """Finds where each element of a view is in a sample of its buffer. The result has NumPy's order of dimensions."""
    positions: Array = np.array(view.offset, np.int64)
    for size, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        positions = positions[..., None] + np.arange(size) * stride
    return positions


class _Translation:
    """Gives each buffer a Value with its elements in order, in whatever shape its writer found handy."""

    def __init__(self, scope: Scope, node: ComputationNode) -> None:
        self.scope, self.graph, self.node = scope, scope.graph, node
        self.recording = NodeRecording(node, scope.graph.dtype)
        self.program, self.joins = self.recording.program, self.recording.joins
        self.values: dict[Buffer, Value] = {}

    def run(self, inputs: Sequence[Value]) -> Value:
        node = self.node
        instructions = [item for item in self.recording.instructions if item.op is not Op.TALLY]
        self.values.update(zip((tensor.buffer for tensor in self.recording.operands), inputs, strict=True))
        translators: dict[Op, Callable[..., Value]] = {
            Op.MAP: self._map,
            Op.MATMUL: self._matmul,
            Op.REDUCE: self._reduce,
            Op.LOG_SOFTMAX: self._log_softmax,
            Op.ARGMAX: self._argmax,
            Op.RANK: self._rank,
            Op.TOP_K: self._top_k,
            Op.ROTATED_DOT: self._rotated_dot,
            Op.ONE_HOT: self._one_hot,
            Op.DENSIFY: lambda instruction: self.values[instruction.inputs[0].buffer],
            Op.SPARSE_ARGMAX: self._argmax,
            Op.SPARSE_MATMUL: self._sparse_matmul,
        }
        for instruction in instructions:
            if instruction.op not in translators:
                raise refusal(node, f"there is no translation of its '{instruction.op}' operation")
        for instruction in instructions:
            if (target := instruction.outputs[0]).buffer not in self.joins:
                if not target.is_whole:
                    raise refusal(node, "it writes a tensor piece by piece, other than with ops.join")
                self.values[target.buffer] = translators[instruction.op](instruction)
        result = self.graph.expanded(self._view(self.recording.result), node.shape[::-1], self.scope.frames(node.axis))
        for instruction in self.recording.instructions:
            if instruction.op is Op.TALLY:
                result = self._checked(result, instruction.inputs[0])
        return result

    def _checked(self, result: Value, violations: Tensor) -> Value:
        """Translates a condition that the node sets for its data. The graph does not check one within a loop."""
        if self.scope.is_loop_body:  # there, a step's padding cannot be told from its data
            return result
        found = self._contents(violations.buffer)
        if violations.axis:
            found = self.scope.axes[violations.axis].masked(found)
        message = f"{self.node.name} ({self.node.operation}) was given data that it does not accept"
        return replace(result, contents=self.graph.checked(result, self.graph.name(found), message, self.graph.dtype))

    def _contents(self, buffer: Buffer) -> Value:
        if buffer in self.joins and buffer not in self.values:
            self.values[buffer] = self._join(self.joins[buffer])
        if buffer.array is not None:
            return Value(buffer.array, buffer.array.shape, False)
        if buffer not in self.values:
            raise refusal(self.node, "it uses a value that only the host or a recurrence of its own provides")
        return self.values[buffer]

    def _view(self, tensor: Tensor) -> Value:
        """Reads a view. What it repeats is left to be broadcast: those dimensions are 1, and frames may be missing."""
        contents = self._contents(tensor.buffer)
        shape = tuple(size if stride else 1 for size, stride in zip(tensor.shape, tensor.strides, strict=True))
        order = tensor.storage_order
        stored = replace(tensor, shape=shape).transpose(order).squeeze()
        if stored.size == contents.size and stored.strides == dense_strides(stored.shape):
            in_storage = self.graph.reshaped(contents, tuple(shape[k] for k in order[::-1]))
            return self.graph.transposed(in_storage, [order[::-1].index(k) for k in reversed(range(len(shape)))])
        positions = positions_of(replace(tensor, shape=shape))
        if not isinstance(contents.contents, str):
            return Value(contents.contents.ravel()[positions], shape[::-1], False)
        flat = self.graph.reshaped(contents, (contents.size,))
        return Value(self.graph.op("Gather", flat, np.asarray(positions), axis=1), shape[::-1], contents.has_frames)

    def _whole(self, tensor: Tensor, shape: Shape) -> Value:
        return self.graph.reshaped(self._contents(tensor.buffer), shape)

    def _map(self, instruction: Map) -> Value:
        ((target, _),) = instruction.stores.items()
        # Maps drop dimensions of 1. With the node's own put back, its inputs and its result need no Reshape.
        # A column is left as the vector that a Gemm gives, so that the Gemm can take a bias.
        own = self.node.shape
        is_squeezed_own = tuple(size for size in own if size != 1) == target.shape
        is_column = len(own) == 2 and own[1] == 1
        shape = target.shape
        if is_squeezed_own:
            shape = own[:1] if is_column else own
        loads = {tensor: self._view(_unsqueezed(tensor, shape)) for tensor in instruction.inputs}
        names: dict[Step | Tensor, str] = {tensor: self.graph.broadcastable(x) for tensor, x in loads.items()}
        for step in instruction.steps:
            names[step] = FORMULAS[step.formula](self.graph, *(names[term] for term in step.arguments))
        covered = np.broadcast_shapes(*(x.shape for x in loads.values()))
        name = names[instruction.steps[-1]]
        if not any(isinstance(x.contents, str) for x in loads.values()):
            name = self.graph.reshape(name, (1, *covered))
        result = Value(name, covered, any(x.has_frames for x in loads.values()))
        return self.graph.expanded(result, shape[::-1], self.scope.frames(target.axis))

    def _join(self, joined: Tensor) -> Value:
        dimension, pieces = self.program.joins[joined]
        shapes = (joined.slice(dimension, begin, end).shape[::-1] for begin, end, _ in pieces)
        frames = self.scope.frames(joined.axis)
        parts = [
            self.graph.expanded(self._view(x), shape, frames) for (*_, x), shape in zip(pieces, shapes, strict=True)
        ]
        return Value(self.graph.op("Concat", *parts, axis=-1 - dimension), joined.shape[::-1], bool(joined.axis))

    def _matmul(self, instruction: MatMul) -> Value:
        (left, right), (transposes_left, transposes_right) = instruction.factors, instruction.transposed
        if left.axis or transposes_right:
            raise refusal(self.node, "it multiplies by a transposed matrix from the right")
        return self._product(left, self._contents(right.buffer), instruction.product, transposes_left)

    def _sparse_matmul(self, instruction: Instruction) -> Value:
        spans, _, _, left = instruction.inputs
        return self._product(left, self.values[spans.buffer], instruction.outputs[0], False)

    def _product(self, left: Tensor, right: Value, product: Tensor, transposed: bool) -> Value:
        """Multiplies. A column-major matrix is its transpose in NumPy's order, so the factors change places."""
        graph, (rows, columns) = self.graph, product.shape
        lead = (columns,) if columns > 1 else ()
        indices = graph.shared.one_hots.get(graph.before_reshaping(right)) if right.has_frames else None
        if indices and indices.size == columns and not transposed:
            return _looked_up(graph, self._contents(left.buffer), graph.reshaped(indices, lead), left.shape[1], (rows,))
        weights = graph.plain(self._contents(left.buffer), left.shape[::-1])
        x = graph.reshaped(right, (*lead, right.size // columns))
        if not lead:
            return Value(graph.op("Gemm", x, weights, transB=int(transposed)), (rows,), x.has_frames)
        weights = graph.op("Transpose", weights) if transposed else weights
        return Value(graph.op("MatMul", x, weights), (*lead, rows), x.has_frames)

    def _reduce(self, instruction: Instruction) -> Value:
        (x,), settings = instruction.inputs, instruction.settings
        operator, neutral = REDUCTIONS[settings["kind"]]
        if settings["length"] is None:
            assert x.axis is not None
            frames = self.scope.axes[x.axis].masked(self._contents(x.buffer), neutral)
            return Value(self.graph.op(operator, frames, [0]), frames.shape, False)
        value, result = self._whole(x, x.shape[::-1]), instruction.outputs[0]
        sizes = result.shape[: len(x.shape)][::-1]
        axes = [axis for axis, (old, new) in enumerate(zip(value.shape, sizes, strict=True), 1) if old != new]
        return Value(self.graph.op(operator, value, axes), sizes, value.has_frames)

    def _log_softmax(self, instruction: Instruction) -> Value:
        (x,) = instruction.inputs
        value = self._whole(x, x.shape[::-1])
        return Value(self.graph.op("LogSoftmax", value, axis=-1), value.shape, value.has_frames)

    def _argmax(self, instruction: Instruction) -> Value:
        like = instruction.inputs[0] if instruction.op is Op.ARGMAX else instruction.outputs[1]
        x = self._whole(instruction.inputs[0], like.shape[::-1])
        positions = self.graph.cast(self.graph.op("ArgMax", x, axis=-1))
        return Value(self._unless_nan(x, positions), (*x.shape[:-1], 1), x.has_frames)

    def _unless_nan(self, scores: Value, result: str) -> str:
        """Makes a result NaN where any of the scores along the last dimension is."""
        nans = self.graph.op("Where", self.graph.op("IsNaN", scores), scores, 0.0)
        return self.graph.op("Add", result, self.graph.op("ReduceSum", nans, [len(scores.shape)]))

    def _rank(self, instruction: Instruction) -> Value:
        graph, (scores, position) = self.graph, (self._whole(x, (x.size,)) for x in instruction.inputs)
        index = graph.cast(graph.op("Where", graph.op("IsNaN", position), 0.0, position), INDEX)
        own = graph.op("GatherElements", scores, index, axis=1)
        is_earlier = graph.op("Less", counting(graph, [scores.size]), index)
        wins_tie = graph.op("And", graph.op("Equal", scores, own), is_earlier)
        wins = graph.cast(graph.op("Or", graph.op("Greater", scores, own), wins_tie))
        count = self._unless_nan(position, graph.op("ReduceSum", wins, [1]))
        return Value(self._unless_nan(scores, count), (1,), True)

    def _top_k(self, instruction: Instruction) -> Value:
        """Returns the values, and stores the indices as the op's second result."""
        graph, (source,), (values, places, _) = self.graph, instruction.inputs, instruction.outputs
        x, shape = self._whole(source, source.shape[::-1]), values.shape[::-1]
        nans_first = graph.op("Where", graph.op("IsNaN", x), math.inf, x)
        _, indices = graph.several("TopK", 2, nans_first, values.shape[:1])
        self.values[places.buffer] = Value(graph.cast(indices), shape, x.has_frames)
        return Value(graph.op("GatherElements", x, indices, axis=-1), shape, x.has_frames)

    def _rotated_dot(self, instruction: Instruction) -> Value:
        graph, axis = self.graph, self.scope.axis_of(self.node)
        if axis.has_steps:
            raise refusal(self.node, "in sequences, its pairs depend on how a minibatch is packed")
        first, second = (self._whole(x, (1, x.size)) for x in instruction.inputs)
        (count,), shift = instruction.outputs[0].shape, instruction.settings["shift"]
        distances = np.array([0, *range(shift, shift + count - 1)], INDEX)
        partners = graph.op("Mod", graph.op("Add", axis.first_frame, distances), graph.op("Max", axis.frames, [1]))
        others = graph.op("Gather", graph.reshaped(second, (second.size,)), partners)
        return Value(graph.op("ReduceSum", graph.op("Mul", first, others), [2], keepdims=0), (count,), True)

    def _one_hot(self, instruction: Instruction) -> Value:
        """Builds the dense tensor, which the first of the op's sparse results then stands for."""
        graph, (x,) = self.graph, instruction.inputs
        classes, inner = instruction.settings["classes"], instruction.settings["inner"]
        indices = self._whole(x, (x.size // inner, 1, inner))
        candidates = graph.op("Unsqueeze", graph.cast(counting(graph, [classes])), [1])
        hot = graph.cast(graph.op("Equal", graph.op("Floor", indices), candidates))
        if inner == 1:
            graph.shared.one_hots[hot] = indices
        return Value(hot, (x.size // inner, classes, inner), indices.has_frames)


def _unsqueezed(tensor: Tensor, shape: Shape) -> Tensor:
    """Gives a view a shape that has more dimensions of 1."""
    strides = iter(tensor.strides)
    return replace(tensor, shape=shape, strides=tuple(next(strides) if size != 1 else 0 for size in shape))
