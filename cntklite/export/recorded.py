"""Exports a node by translating what its ForwardProp records. That serves most nodes, and users' own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cntklite.core.shape import dense_strides
from cntklite.core.types import INDEX, Array
from cntklite.export.formulas import FORMULAS
from cntklite.export.graph import Shape, Value
from cntklite.export.scope import Scope, counting, refusal
from cntklite.matrix.instructions import Instruction, Map, MatMul, Op, Step
from cntklite.matrix.passes.schedule import live_instructions
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer, Tensor
from cntklite.nodes.node import ComputationNode

# Each kind's operator, and what leaves its result alone.
_REDUCTIONS = {
    "sum": ("ReduceSum", 0.0),
    "max": ("ReduceMax", -math.inf),
    "min": ("ReduceMin", math.inf),
    "prod": ("ReduceProd", 1.0),
}


def export_recorded(scope: Scope, node: ComputationNode, inputs: Sequence[Value]) -> Value:
    return _Translation(scope, node).run(inputs)


class _Translation:
    """Each buffer has a Value with its elements in order, in whatever shape its writer found handy."""

    def __init__(self, scope: Scope, node: ComputationNode) -> None:
        self.scope, self.graph, self.node = scope, scope.graph, node
        self.program = Program(scope.graph.dtype)
        self.values: dict[Buffer, Value] = {}

    def run(self, inputs: Sequence[Value]) -> Value:
        node, program = self.node, self.program
        tensors = [program.fed(source.shape, source.axis) for source in node.operands]
        self.values.update({tensor.buffer: value for tensor, value in zip(tensors, inputs, strict=True)})
        result = node.ForwardProp(program, tensors)
        program.kept.add(result.buffer)
        self.joins = {tensor.buffer: tensor for tensor in program.joins}
        translators: dict[Op, Callable[..., Value]] = {
            Op.MAP: self._map,
            Op.MATMUL: self._matmul,
            Op.REDUCE: self._reduce,
            Op.LOG_SOFTMAX: self._log_softmax,
            Op.ARGMAX: self._argmax,
            Op.RANK: self._rank,
            Op.ONE_HOT: self._one_hot,
            Op.DENSIFY: lambda instruction: self.values[instruction.inputs[0].buffer],
            Op.SPARSE_ARGMAX: self._argmax,
            Op.SPARSE_MATMUL: self._sparse_matmul,
        }
        live = live_instructions(program)
        instructions = [item for item in program.instructions if item in live]
        for instruction in instructions:
            if instruction.op not in translators:
                raise refusal(node, f"there is no translation of its '{instruction.op}' operation")
        for instruction in instructions:
            if (target := instruction.outputs[0]).buffer not in self.joins:
                if not target.is_whole:
                    raise refusal(node, "it writes a tensor piece by piece, other than with ops.join")
                self.values[target.buffer] = translators[instruction.op](instruction)
        return self.graph.expanded(self._view(result), node.shape[::-1], self.scope.frames(node.axis))

    def _contents(self, buffer: Buffer) -> Value:
        if buffer in self.joins and buffer not in self.values:
            self.values[buffer] = self._join(self.joins[buffer])
        if buffer.array is not None:
            return Value(buffer.array, buffer.array.shape, False)
        if buffer not in self.values:
            raise refusal(self.node, "it uses a value that only the host or a recurrence of its own provides")
        return self.values[buffer]

    def _view(self, tensor: Tensor) -> Value:
        """What the view repeats is left to be broadcast: those dimensions are 1, and frames may be missing."""
        contents = self._contents(tensor.buffer)
        shape = tuple(size if stride else 1 for size, stride in zip(tensor.shape, tensor.strides, strict=True))
        steps = zip(shape, tensor.strides, dense_strides(shape), strict=True)
        if math.prod(shape) == contents.size and all(size == 1 or stride == dense for size, stride, dense in steps):
            return self.graph.reshaped(contents, shape[::-1])
        positions: Array = np.array(tensor.offset, np.int64)
        for size, stride in zip(shape[::-1], tensor.strides[::-1], strict=True):
            positions = positions[..., None] + np.arange(size) * stride
        if not isinstance(contents.contents, str):
            return Value(contents.contents.ravel()[positions], shape[::-1], False)
        flat = self.graph.reshaped(contents, (contents.size,))
        return Value(self.graph.op("Gather", flat, np.asarray(positions), axis=1), shape[::-1], contents.has_frames)

    def _whole(self, tensor: Tensor, shape: Shape) -> Value:
        return self.graph.reshaped(self._contents(tensor.buffer), shape)

    def _map(self, instruction: Map) -> Value:
        ((target, _),) = instruction.stores.items()
        # Maps drop dimensions of 1. With the node's own put back, its inputs and its result need no Reshape.
        own = self.node.shape
        shape = own if tuple(size for size in own if size != 1) == target.shape else target.shape
        loads = {tensor: self._view(_unsqueezed(tensor, shape)) for tensor in instruction.inputs}
        names: dict[Step | Tensor, str] = {tensor: self.graph.broadcastable(x) for tensor, x in loads.items()}
        for step in instruction.steps:
            names[step] = FORMULAS[step.formula](self.graph, *(names[term] for term in step.arguments))
        covered = np.broadcast_shapes(*(x.shape for x in loads.values()))
        name = names[instruction.steps[-1]]
        if not any(isinstance(x.contents, str) for x in loads.values()):
            name = self.graph.op("Reshape", name, (1, *covered))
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
        """A column-major matrix is its transpose in NumPy's order, so the factors change places."""
        graph, (rows, columns) = self.graph, product.shape
        lead = (columns,) if columns > 1 else ()
        weights = graph.plain(self._contents(left.buffer), left.shape[::-1])
        x = graph.reshaped(right, (*lead, right.size // columns))
        if transposed and not lead:
            return Value(graph.op("Gemm", x, weights, transB=1), (rows,), x.has_frames)
        weights = graph.op("Transpose", weights) if transposed else weights
        return Value(graph.op("MatMul", x, weights), (*lead, rows), x.has_frames)

    def _reduce(self, instruction: Instruction) -> Value:
        (x,), settings = instruction.inputs, instruction.settings
        operator, neutral = _REDUCTIONS[settings["kind"]]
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
        return Value(self.graph.cast(self.graph.op("ArgMax", x, axis=-1)), (*x.shape[:-1], 1), x.has_frames)

    def _rank(self, instruction: Instruction) -> Value:
        graph, (scores, position) = self.graph, (self._whole(x, (x.size,)) for x in instruction.inputs)
        index = graph.cast(position, INDEX)
        own = graph.op("GatherElements", scores, index, axis=1)
        is_earlier = graph.op("Less", counting(graph, [scores.size]), index)
        wins_tie = graph.op("And", graph.op("Equal", scores, own), is_earlier)
        wins = graph.cast(graph.op("Or", graph.op("Greater", scores, own), wins_tie))
        return Value(graph.op("ReduceSum", wins, [1]), (1,), True)

    def _one_hot(self, instruction: Instruction) -> Value:
        """The first of its sparse parts stands for the dense tensor."""
        graph, (x,) = self.graph, instruction.inputs
        classes, inner = instruction.settings["classes"], instruction.settings["inner"]
        indices = self._whole(x, (x.size // inner, 1, inner))
        candidates = graph.op("Unsqueeze", graph.cast(counting(graph, [classes])), [1])
        hot = graph.cast(graph.op("Equal", graph.op("Floor", indices), candidates))
        return Value(hot, (x.size // inner, classes, inner), indices.has_frames)


def _unsqueezed(tensor: Tensor, shape: Shape) -> Tensor:
    """The same view in a shape that has more dimensions of 1."""
    strides = iter(tensor.strides)
    return replace(tensor, shape=shape, strides=tuple(next(strides) if size != 1 else 0 for size in shape))
