"""The recording of one step's work, symbolic in the size of the minibatch."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.resident import Resident
from cntklite.core.shape import TensorShape, broadcast
from cntklite.core.types import INDEX, Array, DType
from cntklite.matrix.instructions import FORMULAS, Instruction, Map, Op, Step
from cntklite.matrix.tensor import Buffer, Role, Tensor


class Table(NamedTuple):
    """A fed buffer whose contents come from the MBLayout of an axis."""

    tensor: Tensor
    axis: str
    compute: Callable[[MBLayout], Array]


class Result(NamedTuple):
    """What an op's output looks like. The dtype defaults to the Program's."""

    shape: TensorShape
    axis: str | None
    dtype: DType | None = None


class HostStep(NamedTuple):
    """Work on the host that a run waits for. `compute(layouts, *values of the inputs)` gives the fed outputs."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    compute: Callable[..., Sequence[Array]]
    has_effects: bool  # whether it does more than that, such as adding a layout
    origin: str


class Program:
    """Instructions in single-assignment form.

    Each temporary is written once, and state changes only through `assign`, after everything has read it. So
    asking twice for the same computation gives the same tensor, and that is how a node's `BackpropTo` gets at what
    its `ForwardProp` worked out.
    """

    def __init__(self, dtype: DType, *, training: bool = False) -> None:
        self.dtype = dtype
        self.training = training
        self.origin = ""  # the node that is recording
        self.instructions: list[Instruction] = []
        self.assignments: list[Instruction] = []
        self.checks: list[Callable[[], None]] = []  # called after each run; see requirements.py
        self.kept: set[Buffer] = set()
        self.answers: list[Tensor] = []  # what `keep` has returned, in order
        self.axes: list[str] = []  # those of the inputs
        self.tables: dict[Hashable, Table] = {}
        self.host_steps: list[HostStep] = []
        self.joins: dict[Tensor, tuple[int, list[tuple[int, int, Tensor]]]] = {}  # the dimension, and each part's range
        self._recorded: dict[Hashable, list[Tensor]] = {}
        self._constants: dict[str, Tensor] = {}
        self._states: dict[int, Buffer] = {}

    def temporary(self, shape: TensorShape, axis: str | None, dtype: DType | None = None) -> Tensor:
        return self._new(Role.TEMPORARY, shape, axis, dtype)

    def temporary_like(self, model: Tensor | None, shape: TensorShape, axis: str | None) -> Tensor:
        """Returns a temporary whose dimensions are stored in the order of the model's, if there is a model."""
        if model is None:
            return self.temporary(shape, axis)
        stored = self.temporary(tuple(shape[dimension] for dimension in model.storage_order), axis)
        stored.buffer.propagates_layout = True
        return stored.transpose_back(model.storage_order)

    def fed(self, shape: TensorShape, axis: str | None, dtype: DType | None = None) -> Tensor:
        """A buffer that the caller supplies. With no axis, its length is up to the caller too."""
        if axis and axis not in self.axes:
            self.axes.append(axis)
        return self._new(Role.FED, shape, axis, dtype)

    def state(self, contents: Array | Resident, shape: TensorShape | None = None) -> Tensor:
        """A view of a flat array that the caller owns, and may change between runs.

        A plain array travels to a GPU with every minibatch, so anything large or lasting should be a Resident.
        """
        array, resident = (contents.memory, contents) if isinstance(contents, Resident) else (contents, None)
        if id(array) not in self._states:
            self._states[id(array)] = Buffer(Role.STATE, array.dtype, array.size, None, self.origin, array, resident)
        return Tensor.of(self, self._states[id(array)], (array.size,) if shape is None else shape)

    def constant(self, value: float) -> Tensor:
        key = float(value).hex()
        if key not in self._constants:
            with np.errstate(over="ignore"):
                self._constants[key] = self.state(np.array([value], self.dtype), ())
            self._constants[key].buffer.constant = value
        return self._constants[key]

    def table(self, axis: str, name: str, *arguments: int) -> Tensor:
        """The MBLayout attribute `name` of the axis, or what that method returns for the arguments."""
        key = (axis, name, arguments)
        if key not in self.tables:
            compute = methodcaller(name, *arguments) if arguments else attrgetter(name)
            self.tables[key] = Table(self.fed((), None, INDEX), axis, compute)
        return self.tables[key].tensor

    def apply(self, formula: str, *arguments: Tensor | float) -> Tensor:
        """Records an elementwise formula. A copy is always whole."""
        if FORMULAS.get(formula) != len(arguments):
            known = ", ".join(name for name, count in FORMULAS.items() if count == len(arguments)) or "none"
            raise ValueError(f"there is no formula '{formula}' of {len(arguments)} arguments; there are {known}")
        tensors = [self._as_tensor(value) for value in arguments]
        shape = broadcast(*(tensor.shape for tensor in tensors))
        axis = next((tensor.axis for tensor in tensors if tensor.axis), None)
        if formula == "multiply":  # every gradient starts as a 1
            for factor, other in (tensors, tensors[::-1]):
                if factor.buffer.constant == 1:
                    return other.expand(shape, axis)

        def record() -> list[Tensor]:
            models = (tensor for tensor in tensors if formula != "copy" and tensor.lends_order_to(shape))
            result = self.temporary_like(next(models, None), shape, axis)
            self.instructions.append(self._map(result, formula, tensors))
            return [result]

        return self.once((formula, *tensors), record)[0]

    def emit(self, op: Op, inputs: Sequence[Tensor], results: Sequence[Result], **settings: Any) -> list[Tensor]:
        """Records any other op. Scratch space is an output that nothing reads."""

        def record() -> list[Tensor]:
            outputs = [self.temporary(*result) for result in results]
            self.instructions.append(Instruction(op, inputs, outputs, settings, self.origin))
            return outputs

        return self.once((op, *inputs, *results, *settings.values()), record)

    def on_host(
        self,
        key: Hashable,
        inputs: Sequence[Tensor],
        results: Sequence[Result],
        compute: Callable[..., Sequence[Array]],
        *,
        has_effects: bool = False,
    ) -> list[Tensor]:
        """Records a HostStep, once for each key.

        It is for layouts, tables and sampling, not for the network's arithmetic.
        """

        def record() -> list[Tensor]:
            readable = [x if x.buffer.role is Role.FED and x.is_whole else self._temporary_of(x) for x in inputs]
            outputs = [self._new(Role.FED, *result) for result in results]
            self.host_steps.append(HostStep(readable, outputs, compute, has_effects, self.origin))
            return outputs

        return self.once((HostStep, key), record)

    def once(self, key: Hashable, record: Callable[[], list[Tensor]]) -> list[Tensor]:
        if key not in self._recorded:
            self._recorded[key] = record()
        return self._recorded[key]

    def define(self, target: Tensor, value: Tensor) -> None:
        """Gives a temporary, or a slice of one, its contents. It may be in use already: that makes a recurrence."""
        self.instructions.append(self._map(target, "copy", [value]))

    def assign(self, target: Tensor, value: Tensor) -> None:
        """Overwrites state at the end of each run."""
        if value.buffer.role is Role.STATE:
            value = self.apply("copy", value)  # another assignment might overwrite it first
        self.assignments.append(self._map(target, "copy", [value]))

    def keep(self, value: Tensor) -> Tensor:
        """A tensor with these values that can be read after a run."""
        value = self._temporary_of(value)
        self.kept.add(value.buffer)
        self.answers.append(value)
        return value

    def copy(self) -> "Program":
        """Returns a Program with the same buffers, in which recording can go on without changing this one."""
        twin = copy.copy(self)
        vars(twin).update({name: copy.copy(member) for name, member in vars(self).items()})
        twin._recorded, twin._constants = {}, {}  # their tensors would record into this one
        return twin

    def adopt(self, tensor: Tensor) -> Tensor:
        """Returns a tensor of the Program that this is a copy of, as a tensor of this one."""
        return replace(tensor, program=self)

    def part_for(self, tensors: Sequence[Tensor]) -> "Program":
        """A copy that keeps these whole temporaries, and leaves state alone."""
        part = self.copy()
        part.instructions = [item for item in self.instructions if item.outputs[0].buffer.role is not Role.STATE]
        part.assignments, part.kept = [], {tensor.buffer for tensor in tensors}
        return part

    def _as_tensor(self, value: Tensor | float) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if isinstance(value, bool):
            # Tensors are keys of dicts, so == says whether two are the same tensor. That must not pass for a mask.
            raise TypeError(
                f'found {value} in place of a tensor or a number; write ops.apply("equal", x, y) for x == y, '
                'and ops.apply("not_equal", x, y) for x != y'
            )
        return self.constant(value)

    def _temporary_of(self, value: Tensor) -> Tensor:
        is_own = value.buffer.role is Role.TEMPORARY and value.is_whole and value.axis == value.buffer.axis
        return value if is_own else self.apply("copy", value)

    def _new(self, role: Role, shape: TensorShape, axis: str | None, dtype: DType | None = None) -> Tensor:
        buffer = Buffer(role, self.dtype if dtype is None else dtype, math.prod(shape), axis, self.origin)
        return Tensor.of(self, buffer, shape)

    def _map(self, target: Tensor, formula: str, arguments: Sequence[Tensor]) -> Map:
        if target.buffer.propagates_layout:
            order = target.storage_order
            arguments = [argument.expand(target.shape, None).transpose(order) for argument in arguments]
            target = target.transpose(order)
        # Squeezed views make [50] and [50 x 1] the same work, which lets them fuse.
        loads = tuple(argument.expand(target.shape, target.axis).squeeze() for argument in arguments)
        return Map({target.squeeze(): Step(formula, loads)}, self.origin)
