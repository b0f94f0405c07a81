"""OptimizedRNNStack, which CNTK hands to cuDNN. Here it records its own loops, so it runs on every backend."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from operator import add
from typing import NamedTuple

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.errors import quoted
from cntklite.core.layout import MBLayout
from cntklite.core.shape import TensorShape, is_known, padded
from cntklite.matrix import ops, per_sequence
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.rnn_cells import CELLS, Cell
from cntklite.nodes.sequences import axis_of
from cntklite.nodes.settings import BOOLEAN, TEXT, Setting, integer

MAX_LAYERS = 1000
_TIME, _COLUMNS = -1, 2  # the axes that it can run along
_OLD_CELL_NAMES = {"LSTM": "lstm", "GRU": "gru", "RNN_RELU": "rnnReLU", "RNN_TANH": "rnnTanh"}


class _Weights(NamedTuple):
    """The weights of one direction of one layer, or their gradients.

    The rows are the gates', one gate after another.
    """

    of_input: Tensor
    of_state: Tensor
    input_bias: Tensor
    state_bias: Tensor


class _Recurrence:
    """One direction of one layer. The products with its input are on no cycle, so they run once for all steps."""

    def __init__(self, kind: type[Cell], weights: _Weights, x: Tensor, offset: int) -> None:
        self.weights, self.x, self.offset, program = weights, x, offset, x.program
        # Asked for again by the backward pass, the same placeholders lead to all the same tensors.
        self.states = program.once((_Recurrence, kind, weights, x), lambda: self._placeholders(kind.state_count))
        self.previous = [ops.shift(state, offset, program.constant(0)) for state in self.states]
        from_input = ops.matmul(weights.of_input, x) + weights.input_bias
        from_state = ops.matmul(weights.of_state, self.previous[0]) + weights.state_bias
        self.cell = kind(from_input, from_state, self.previous)
        program.once((_Recurrence, *self.states), self._close)

    def _placeholders(self, count: int) -> list[Tensor]:
        return [self.x.program.temporary((self.weights.of_state.shape[1], 1), self.x.axis) for _ in range(count)]

    def _close(self) -> list[Tensor]:
        for placeholder, state in zip(self.states, self.cell.states, strict=True):
            self.x.program.define(placeholder, state)
        return self.states

    def backwards(self, of_output: Tensor) -> tuple[_Weights, Tensor]:
        """The gradients of the weights and of the input."""
        program, of_previous = self.x.program, self._placeholders(len(self.states))
        later = [ops.shift(gradient, -self.offset, program.constant(0)) for gradient in of_previous]
        of_input, of_state, direct = self.cell.backwards([of_output + later[0], *later[1:]])
        through_product = ops.matmul(self.weights.of_state, of_state, transpose_left=True)
        for placeholder, *shares in zip_longest(of_previous, direct, [through_product]):
            program.define(placeholder, reduce(add, [share for share in shares if share is not None]))
        gradients = _Weights(
            ops.matmul(of_input, self.x, transpose_right=True),
            ops.matmul(of_state, self.previous[0], transpose_right=True),
            *(ops.reduce("sum", sums, sums.shape, over_frames=True) for sums in (of_input, of_state)),
        )
        return gradients, ops.matmul(self.weights.of_input, of_input, transpose_left=True)


@register
class OptimizedRNNStack(ComputationNode):
    """`numLayers` layers of lstm, gru, rnnReLU or rnnTanh cells, from a state of 0, with all weights in one parameter.

    The parameter has cuDNN's layout, and its shape is inferred. If `bidirectional`, each layer gives its forward
    output and then its backward one. With `axis=2`, the columns of each sample are a sequence of their own.
    """

    old_operations = ("RNN",)
    input_names = ("weights", "input")
    hidden_size = Setting("hiddenDims", integer("Q", 1))
    layers = Setting("numLayers", integer("Q", 1), 1)
    bidirectional = Setting("bidirectional", BOOLEAN, False)
    recurrent_op = Setting("recurrentOp", TEXT, "lstm")
    recurrent_axis = Setting("axis", integer("i"), _TIME)

    _has_inputs_swapped = False

    @property
    def _offsets(self) -> tuple[int, ...]:
        """For each direction, where the step before is."""
        return (-1, 1) if self.bidirectional else (-1,)

    @property
    def whole_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs[1:] if self.recurrent_axis == _COLUMNS else ()

    def input_sizes(self) -> list[int]:
        """Returns the size of the input of each direction of each layer."""
        directions = len(self._offsets)
        return [self.inputs[1].shape[0]] * directions + [self.shape[0]] * (directions * (self.layers - 1))

    def Validate(self, final: bool) -> None:
        weights, x = self.inputs
        if self.recurrent_op not in CELLS:
            raise self.error(f"recurrentOp is {quoted(self.recurrent_op)}; expected {', '.join(CELLS)}.")
        if self.recurrent_axis not in (_TIME, _COLUMNS):
            raise self.error(f"axis is {self.recurrent_axis}; expected -1, along time, or 2, along a sample's columns.")
        if self.layers > MAX_LAYERS:
            raise self.error(f"numLayers is {self.layers}, which is past the limit of {MAX_LAYERS}.")
        self.axis, self.shape = x.axis, (self.hidden_size * len(self._offsets),)
        if self.recurrent_axis == _COLUMNS:
            self.shape += padded(x.shape, 2)[1:2]
        if not (x.shape and is_known(x.shape)):
            return
        columns = CELLS[self.recurrent_op].gates * sum(size + self.hidden_size + 2 for size in self.input_sizes())
        weights.infer_shape((self.hidden_size, columns))
        if final:
            self.require_axis([x])
            if math.prod(x.shape[len(self.shape) :]) != 1:
                expected = "a matrix" if self.recurrent_axis == _COLUMNS else "a vector"
                raise self.error(f"its input {self.describe_all([x])} is not {expected}.")
            if weights.axis or math.prod(weights.shape) != self.hidden_size * columns:
                expected = f"a parameter of [{self.hidden_size} x {columns}], or of [0 x 0] to have that inferred"
                raise self.error(f"its weights are {self.describe_all([weights])}; expected {expected}.")

    def _unpacked(self, packed: Tensor) -> list[_Weights]:
        """Returns views of the weights of each direction of each layer.

        All matrices are stored first, row by row, then all biases.
        """
        flat, rows, used = packed.reshape((packed.size,)), CELLS[self.recurrent_op].gates * self.hidden_size, 0

        def take(columns: int) -> Tensor:
            nonlocal used
            used += rows * columns
            return flat.slice(0, used - rows * columns, used).reshape((columns, rows)).transpose((1, 0))

        matrices = [(take(size), take(self.hidden_size)) for size in self.input_sizes()]
        return [_Weights(*pair, take(1), take(1)) for pair in matrices]

    def _as_steps(self, x: Tensor) -> Tensor:
        """The input, or the result's gradient, with a frame for each step of the recurrence, and each a column."""
        if self.recurrent_axis == _COLUMNS:
            samples, steps, axis = axis_of(self), self.shape[1], f"columns({self.name})"
            per_sequence.record_layout(
                x.program, axis, lambda layouts: MBLayout([steps] * layouts[samples].frame_count)
            )
            x = per_sequence.packed(x.reshape((x.size // steps, steps)), axis)
        return x.reshape((x.size, 1))

    def _as_samples(self, steps: Tensor, shape: TensorShape) -> Tensor:
        """Undoes `_as_steps`."""
        if self.recurrent_axis == _COLUMNS:
            steps = per_sequence.unpacked(steps, axis_of(self), self.shape[1])
        return steps.reshape(shape)

    def _record(self, inputs: Sequence[Tensor]) -> tuple[list[list[_Recurrence]], Tensor]:
        """Records the stack, and returns each layer's directions and the last layer's output."""
        weights, x, layers = iter(self._unpacked(inputs[0])), self._as_steps(inputs[1]), []
        for _ in range(self.layers):
            layers.append([_Recurrence(CELLS[self.recurrent_op], next(weights), x, offset) for offset in self._offsets])
            x = self._spliced([direction.states[0] for direction in layers[-1]])
        return layers, x

    def _spliced(self, outputs: list[Tensor]) -> Tensor:
        if len(outputs) == 1:
            return outputs[0]
        return outputs[0].program.once((self, *outputs), lambda: [ops.join(outputs, (self.shape[0], 1), 0)])[0]

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return self._as_samples(self._record(inputs)[1], self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        return gradient.program.once((self, gradient, *inputs), lambda: self._gradients(gradient, inputs))[index]

    def _gradients(self, gradient: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
        program, size = gradient.program, self.hidden_size
        of_weights = program.temporary(inputs[0].shape, None)
        places, gradient = self._unpacked(of_weights), self._as_steps(gradient)
        for layer in reversed(self._record(inputs)[0]):
            shares = []
            for number, direction in reversed(list(enumerate(layer))):
                parts, share = direction.backwards(gradient.slice(0, number * size, (number + 1) * size))
                shares.append(share)
                for place, part in zip(places.pop(), parts, strict=True):
                    program.define(place, part)
            gradient = reduce(add, shares)
        return [of_weights, self._as_samples(gradient, inputs[1].shape)]

    def attach_inputs(self, *inputs: ComputationNode) -> None:
        super().attach_inputs(*(inputs[::-1] if self._has_inputs_swapped else inputs))
        self._has_inputs_swapped = False

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("Q", self.bidirectional, self.layers, self.hidden_size)
        writer.string(self.recurrent_op)
        writer.number("i", self.recurrent_axis)

    def Load(self, reader: BinaryReader, version: int) -> None:
        self.configure(
            bidirectional=bool(reader.number("Q")), numLayers=reader.number("Q"), hiddenDims=reader.number("Q")
        )
        kind = reader.string()
        self.configure(recurrentOp=_OLD_CELL_NAMES.get(kind, kind), axis=reader.number("i") if version >= 14 else -1)
        self._has_inputs_swapped = version < 14
