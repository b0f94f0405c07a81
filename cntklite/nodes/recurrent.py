"""The delay nodes, through which a network may feed back into itself."""

from collections.abc import Sequence
from typing import ClassVar

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.routes import initial_states
from cntklite.core.shape import covers, is_known
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.routing import Route, routed
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import REAL, SHAPE, Setting, integer


class DelayedValue(ComputationNode):
    input_names = ("input",)
    optional_inputs = 1  # an initial state, in place of defaultHiddenActivation
    delays_input = True
    joins_axes = True
    direction: ClassVar[int]

    time_step = Setting("timeStep", integer("i", 1), 1)
    declared_shape = Setting("shape", SHAPE, (0,))  # needed only where nothing else in the loop settles it
    default_hidden_activation = Setting("defaultHiddenActivation", REAL, 0.1)

    @property
    def whole_inputs(self) -> Sequence[ComputationNode]:
        return [state for state in self.inputs[1:] if state.axis]

    def _route(self) -> Route | None:
        """Returns the route from initial states that are minibatch data to the frames that take them, if there are
        such.
        """
        source, offset = self.inputs[-1].axis, self.direction * self.time_step
        return Route(initial_states, source, self.axis, (offset,)) if self.inputs[1:] and source and self.axis else None

    def Validate(self, final: bool) -> None:
        source, *initial = self.inputs
        self.axis = source.axis
        self.shape = source.shape if is_known(source.shape) else self.declared_shape
        for state in initial:
            state.infer_shape(self.shape)
            if final and not covers(self.shape, state.shape):
                raise self.error(f"the initial state does not fit the input: {self.describe_all(self.inputs[::-1])}.")
        if final:
            self.require_axis([source])

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        boundary = inputs[1] if len(inputs) > 1 else program.constant(self.default_hidden_activation)
        if route := self._route():
            boundary = routed(boundary, route)
        return ops.shift(inputs[0], self.direction * self.time_step, boundary)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        program, offset = gradient.program, self.direction * self.time_step
        if index == 0:
            return ops.shift(gradient, -offset, program.constant(0))
        if route := self._route():
            return routed(gradient, route.reversed())
        at_boundary = ops.shift(program.constant(0).expand((1,), self.axis), offset, program.constant(1))
        return ops.select(at_boundary, gradient, 0)

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("i", self.time_step)
        writer.shape(self.shape)
        # Beside initial states that are minibatch data it is unused, and CNTK refuses any value but 0.
        REAL.write(writer, 0 if self.whole_inputs else self.default_hidden_activation)

    def Load(self, reader: BinaryReader, version: int) -> None:
        self.configure(timeStep=reader.number("i"))
        self.configure(shape=reader.shape() if version >= 4 else (reader.number("Q"), reader.number("Q"))[0])
        if version >= 2:
            self.configure(defaultHiddenActivation=REAL.read(reader))


@register
class PastValue(DelayedValue):
    """The input `timeStep` steps earlier in its sequence.

    Before the sequence starts, it is the optional second input, or else `defaultHiddenActivation`.
    """

    old_operations = ("Delay",)
    direction = -1


@register
class FutureValue(DelayedValue):
    """The input `timeStep` steps later in its sequence.

    Past the sequence's end, it is the optional second input, or else `defaultHiddenActivation`.
    """

    direction = 1
