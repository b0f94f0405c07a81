"""The nodes that hold values between minibatches."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.conversion import as_numbers
from cntklite.core.errors import quoted, suggestion
from cntklite.core.resident import Resident
from cntklite.core.shape import TensorShape, describe, is_known
from cntklite.core.types import PRECISIONS, Array, DType, aligned_zeros, precision_name
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.initializers import RANDOM_INITS, fans, fill_bilinear, parse_matrix
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.settings import FLOAT32, SHAPE, TEXT, Setting, integer
from cntklite.system.files import input_path, read_lines


def _converted(elements: Array, dtype: DType) -> Array:
    result = aligned_zeros(elements.size, dtype)
    result[:] = elements
    return result


class ValueHolder(ComputationNode):
    """A node whose value is an array. Programs read that array in place, so it is never replaced once they can."""

    def _start(self, name: str) -> None:
        super()._start(name)
        self.dtype: DType | None = None  # of the network that it has joined
        self._first_dtype: DType | None = None  # of the first that it or its original joined; it decides the rounding
        self._resident: Resident | None = None

    @property
    def resident(self) -> Resident:
        """The array that Programs read. It is made on first use, so that checking a huge network costs nothing."""
        if self._resident is None:
            if self.dtype is None:
                raise self.error("it has no value until it is part of a Network.")
            elements = aligned_zeros(math.prod(self.shape), self._first_dtype or self.dtype)
            self._initialise(elements)
            self._resident = Resident(elements if elements.dtype == self.dtype else _converted(elements, self.dtype))
        return self._resident

    @property
    def elements(self) -> Array:
        """The value as a flat array."""
        return self.resident.array

    @property
    def value(self) -> Array:
        """The value, with its dimensions in NumPy's order: the reverse of `shape`. Writing to it takes effect."""
        return self.elements.reshape(self.shape[::-1])

    @value.setter
    def value(self, value: ArrayLike) -> None:
        value = as_numbers(value, self.dtype, self.error)
        if np.ndim(value) and np.shape(value) != self.shape[::-1]:
            raise self.error(f"the new value has shape {np.shape(value)}; expected {self.shape[::-1]}.")
        if self._resident or self.dtype is None:
            self.value[...] = value
        else:  # the initial value need never be drawn
            elements = aligned_zeros(math.prod(self.shape), self.dtype)
            elements.reshape(self.shape[::-1])[...] = value
            self._resident = Resident(elements)

    def replace_loaded(self, elements: Array) -> None:
        """Replaces the value that was read from a model. The node must not have joined a network yet."""
        self._resident = Resident(elements)

    def _initialise(self, elements: Array) -> None:
        """Fills the zeros of a node that was given no value."""

    def set_precision(self, dtype: DType) -> None:
        if self.dtype is None:
            self.dtype = dtype
            if self._resident:
                self._resident = Resident(_converted(self.elements, dtype))
        elif self.dtype != dtype:
            raise self.error(
                f"it is part of a {precision_name(self.dtype)} network already. "
                f"Use that network's CopyTo(precision='{precision_name(dtype)}')."
            )

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return program.state(self.resident, self.shape)

    def CopyTo(self, target: Self | None = None, name: str | None = None) -> Self:
        if target is not None and getattr(target, "dtype", None) is not None:
            raise self.error(f"it cannot be copied over '{target.name}', which is part of a network; set its value.")
        target = super().CopyTo(target, name)
        target._first_dtype = self._first_dtype or self.dtype
        target._resident = Resident(self.elements.copy()) if self._resident else None
        return target

    def _save_matrix(self, writer: BinaryWriter) -> None:
        writer.matrix(self.elements, self.shape[0] if self.shape else 1)


@register
class LearnableParameter(ValueHolder):
    """Weights, or with a `learningRateMultiplier` of 0 a constant. Dimensions of 0 are inferred."""

    declared_shape = Setting("shape", SHAPE, (0,))
    learning_rate_multiplier = Setting("learningRateMultiplier", FLOAT32, 1.0)
    init = Setting("init", TEXT, "")
    init_value = Setting("initValue", FLOAT32, math.nan)
    init_value_scale = Setting("initValueScale", FLOAT32, 1.0)
    init_filter_rank = Setting("initFilterRank", integer("i", 0), 0)
    init_output_rank = Setting("initOutputRank", integer("i"), 1)
    init_from_file_path = Setting("initFromFilePath", TEXT, "")
    init_from_literal = Setting("initFromLiteral", TEXT, "")
    random_seed = Setting("randomSeed", integer("i"), -1)
    counted_seed = 0  # what a builder took for `randomSeed` from the job's counter, which earlier commands have moved

    def __init__(self, shape: Any = 0, *, value: ArrayLike | None = None, name: str = "", **settings: Any) -> None:
        """Makes a parameter. `value`, with its dimensions in NumPy's order, replaces `shape` and `init`."""
        super().__init__(name=name, shape=shape, **settings)
        if value is not None:
            value = as_numbers(value, PRECISIONS["double"], self.error)
            if value.ndim or self.declared_shape != ():  # a lone number has one dimension, unless it is to have none
                self.configure(shape=value.shape[::-1] or 1)
        self.shape = self.declared_shape
        if self.learning_rate_multiplier < 0:
            raise self.error(f"learningRateMultiplier is {self.learning_rate_multiplier:g}; expected 0 or more.")
        if self.init in RANDOM_INITS and not math.isnan(self.init_value):
            raise self.error(f"init={self.init} would leave initValue without effect; give only one of them.")
        if value is not None:
            self._resident = Resident(np.array(value, np.float64).ravel())
        elif self.method == "fromFile":
            path = input_path(self.init_from_file_path)
            self._take_matrix(parse_matrix(read_lines(path, "initFromFilePath file"), str(path)), f"'{path}'")
        elif self.method == "fromLiteral":
            self._take_matrix(parse_matrix(self.init_from_literal.splitlines(), "initFromLiteral"), "the literal")
        elif self.method not in (known := [*RANDOM_INITS, "bilinear", "zero", "fixedValue", "fromValue"]):
            raise self.error(
                f"init is {quoted(self.method)}; expected one of {', '.join(known)}, fromFile or fromLiteral."
                + suggestion(self.method, known)
            )

    @property
    def method(self) -> str:
        """How the parameter is initialised: `init`, or what the other settings imply."""
        if self.init:
            return self.init
        if self.init_from_file_path or self.init_from_literal:
            return "fromFile" if self.init_from_file_path else "fromLiteral"
        return "uniform" if math.isnan(self.init_value) else "fromValue"

    @property
    def is_random(self) -> bool:
        """Whether its values are still to be drawn."""
        return self._resident is None and self.method in RANDOM_INITS

    @property
    def needs_seed(self) -> bool:
        return self.is_random and self.random_seed < 0

    def freeze(self) -> None:
        self.configure(learningRateMultiplier=0)

    def _take_matrix(self, matrix: Array, source: str) -> None:
        rows, columns = matrix.shape
        shape = list(self.shape or (0,))
        if shape == [0] and columns > 1:
            shape.append(0)
        shape[0] = shape[0] or rows
        if shape.count(0) == 1:
            shape[shape.index(0)] = columns // math.prod(size for size in shape[1:] if size)
        if math.prod(shape) != matrix.size or (len(shape) <= 2 and shape[0] != rows):
            raise self.error(f"{source} has {rows} rows of {columns} numbers, but the shape is {describe(self.shape)}.")
        self.shape, self._resident = tuple(shape), Resident(matrix.T.ravel())

    def _initialise(self, elements: Array) -> None:
        if self.method in RANDOM_INITS:
            fill, spread = RANDOM_INITS[self.method]
            real = elements.dtype.type  # CNTK rounds the spread before and after it is scaled
            unscaled = real(spread(*fans(self.shape, self.init_filter_rank, self.init_output_rank)))
            fill(elements, float(unscaled * real(self.init_value_scale)), self.random_seed)
        elif self.method == "bilinear":
            fill_bilinear(elements, self.shape)
        elif self.method != "zero" and not math.isnan(self.init_value):
            elements[:] = self.init_value

    def infer_shape(self, shape: TensorShape) -> None:
        if is_known(self.shape) or not is_known(shape):
            return
        if not any(self.shape):
            self.shape = shape
        elif len(self.shape) <= len(shape):
            own = self.shape + (0,) * (len(shape) - len(self.shape))
            self.shape = tuple(size or offered for size, offered in zip(own, shape, strict=True))

    def Validate(self, final: bool) -> None:
        if final and self.is_random and self.init_filter_rank + abs(self.init_output_rank) > len(self.shape):
            raise self.error(f"initFilterRank and initOutputRank exceed the rank of {describe(self.shape)}.")
        is_square = len(self.shape) == 4 and self.shape[0] == self.shape[1] and self.shape[2] == self.shape[3]
        if final and self._resident is None and self.method == "bilinear" and not is_square:
            raise self.error(f"its shape is {describe(self.shape)}; init=bilinear needs [n x n x channels x channels].")

    def Save(self, writer: BinaryWriter) -> None:
        writer.number("f", self.learning_rate_multiplier)
        writer.shape(self.shape)
        self._save_matrix(writer)

    def Load(self, reader: BinaryReader, version: int) -> None:
        if version >= 3:
            multiplier, shape = reader.number("f"), reader.shape()
        else:
            multiplier, rows, columns = float(reader.number("?")), reader.number("Q"), reader.number("Q")
            shape = (rows, columns) if rows else reader.shape(legacy=True) + ((columns,) if columns > 1 else ())
        self.configure(learningRateMultiplier=multiplier, shape=shape)
        self.shape, self._resident = shape, Resident(reader.matrix().ravel())
        if self.elements.size != math.prod(shape) or not is_known(shape):
            raise reader.damaged(f"'{self.name}' has {self.elements.size} values for the shape {describe(shape)}")


def Constant(value: ArrayLike, name: str = "") -> LearnableParameter:
    """A parameter that training leaves alone."""
    return LearnableParameter(value=value, name=name, learningRateMultiplier=0)


def held_precision(nodes: Sequence[ComputationNode]) -> DType:
    """The precision of a network that some of the nodes have joined, or else float."""
    joined = (node.dtype for node in nodes if isinstance(node, ValueHolder) and node.dtype is not None)
    return next(joined, PRECISIONS["float"])
