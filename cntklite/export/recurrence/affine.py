"""The arithmetic of a recurrence as algebra, in which cells that are written differently look the same.

Every value is a flat vector, and an affine function of atoms. An atom is a node that is not looked into, such as a
delay or an input, or else an activation or a product of other such functions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from cntklite.core.types import Array, DType
from cntklite.export.building.graph import Value
from cntklite.export.translators.recorded import NodeRecording, positions_of
from cntklite.matrix.instructions import Instruction, Map, MatMul
from cntklite.matrix.tensor import Buffer, Tensor
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.recurrent import DelayedValue
from cntklite.nodes.sequences import ReconcileDynamicAxis

ACTIVATIONS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}  # each formula's name in ONNX
MAX_SELECTION = 2**26  # elements of a matrix that only picks or scales, and is not one of the model's own
MAX_DEPTH = 64  # nodes in a chain; a cell has far fewer


class Unrecognised(Exception):
    """The arithmetic is not that of a cell that ONNX has."""


@dataclass(frozen=True, eq=False)
class Activation:
    formula: str
    argument: Affine


@dataclass(frozen=True, eq=False)
class Product:
    factors: tuple[Affine, Affine]


Atom = ComputationNode | Activation | Product


def as_matrix(coefficient: Array) -> Array:
    if coefficient.ndim == 2:
        return coefficient
    _require_small(len(coefficient), len(coefficient))
    return np.diag(coefficient)


def _require_small(rows: int, columns: int) -> None:
    if rows * columns > MAX_SELECTION:
        raise Unrecognised


@dataclass(frozen=True, eq=False)
class Affine:
    """A constant, plus each atom times its coefficient: a matrix, or a vector that stands for a diagonal one."""

    terms: Mapping[Atom, Array]
    constant: Array

    @staticmethod
    def of(atom: Atom, like: Array) -> Affine:
        return Affine({atom: np.ones_like(like)}, np.zeros_like(like))

    def __add__(self, other: Affine) -> Affine:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if atom not in terms:
                terms[atom] = coefficient
            elif terms[atom].ndim == coefficient.ndim:
                terms[atom] = terms[atom] + coefficient
            else:
                terms[atom] = as_matrix(terms[atom]) + as_matrix(coefficient)
        return Affine({atom: part for atom, part in terms.items() if part.any()}, self.constant + other.constant)

    def __neg__(self) -> Affine:
        return self.scaled(-np.ones_like(self.constant))

    def __sub__(self, other: Affine) -> Affine:
        return self + -other

    def __mul__(self, other: Affine) -> Affine:
        if self.terms and other.terms:
            return Affine.of(Product((self, other)), self.constant)
        return self.scaled(other.constant) if self.terms else other.scaled(self.constant)

    def scaled(self, factors: Array) -> Affine:
        return Affine({atom: (part.T * factors).T for atom, part in self.terms.items()}, self.constant * factors)

    def multiplied_by(self, matrix: Array) -> Affine:
        terms = {atom: matrix @ part if part.ndim == 2 else matrix * part for atom, part in self.terms.items()}
        return Affine(terms, matrix @ self.constant)

    def taken(self, positions: Array) -> Affine:
        """Picks elements. Those of an activation are the activation of its argument's, since gates may share one."""
        constant = self.constant[positions]
        terms: dict[Atom, Array] = {}
        for atom, part in self.terms.items():
            if part.ndim == 2:
                terms[atom] = part[positions]
            elif isinstance(atom, Activation):
                terms[Activation(atom.formula, atom.argument.taken(positions))] = part[positions]
            else:
                _require_small(len(positions), len(part))
                terms[atom] = np.zeros((len(positions), len(part)), part.dtype)
                terms[atom][np.arange(len(positions)), positions] = part[positions]
        return Affine(terms, constant)

    def placed(self, positions: Array, size: int) -> Affine:
        """Puts the elements at these positions of a longer vector of zeros."""

        def spread(rows: Array) -> Array:
            longer = np.zeros((size, *rows.shape[1:]), rows.dtype)
            longer[positions] = rows
            return longer

        return Affine({atom: spread(as_matrix(part)) for atom, part in self.terms.items()}, spread(self.constant))

    def without(self, atoms: Collection[Atom]) -> Affine:
        return Affine({atom: part for atom, part in self.terms.items() if atom not in atoms}, self.constant)

    def equals(self, other: Affine) -> bool:
        return self.constant.shape == other.constant.shape and (self - other).is_zero

    @property
    def is_zero(self) -> bool:
        return not self.terms and not self.constant.any()

    @property
    def atom(self) -> Atom | None:
        """The atom that the function is equal to, if there is one."""
        if len(self.terms) != 1 or self.constant.any():
            return None
        ((atom, part),) = self.terms.items()
        return atom if part.ndim == 1 and (part == 1).all() else None


def total(parts: Iterable[Affine]) -> Affine:
    return reduce(Affine.__add__, parts)


_FORMULAS: dict[str, Callable[..., Affine]] = {
    "copy": lambda a: a,
    "negate": Affine.__neg__,
    "add": Affine.__add__,
    "subtract": Affine.__sub__,
    "multiply": Affine.__mul__,
    "multiply_add": lambda a, b, c: a * b + c,
}


class Algebra:
    """Gives the function that each member of a loop computes, from what its ForwardProp records.

    It also looks into the nodes that feed the loop, as far as the first matrix product. That finds the input's weights.
    """

    def __init__(
        self,
        members: Collection[ComputationNode],
        outside: Mapping[ComputationNode, Value],
        states: Mapping[ComputationNode, DelayedValue],
        dtype: DType,
    ) -> None:
        """`states` maps each delay to the one that stands for all with the same value."""
        self.members, self.outside, self.states, self.dtype = members, outside, states, dtype
        self._known: dict[ComputationNode, Affine] = {}
        self._depth = 0

    def function_of(self, node: ComputationNode, is_multiplied: bool = False) -> Affine:
        """`is_multiplied` says that a matrix will be applied to the result. A node keeps its first answer."""
        if node not in self._known:
            self._depth += 1
            try:
                self._known[node] = self._worked_out(node, is_multiplied)
            finally:
                self._depth -= 1
        return self._known[node]

    def _worked_out(self, node: ComputationNode, is_multiplied: bool) -> Affine:
        if node in self.states:
            return self._opaque(self.states[node])
        if node in self.members:
            return self._recorded(node, is_multiplied)
        if node not in self.outside:  # it is inside an earlier loop
            raise Unrecognised
        value = self.outside[node]
        if not isinstance(value.contents, str):
            return Affine({}, value.contents.reshape(-1))
        if not value.has_frames:
            raise Unrecognised
        if is_multiplied or not node.operands or any(source.axis not in (None, node.axis) for source in node.operands):
            return self._opaque(node)
        try:
            return self._recorded(node, False)
        except Unrecognised:
            return self._opaque(node)

    def _opaque(self, node: ComputationNode) -> Affine:
        return Affine.of(node, np.empty(math.prod(node.shape), self.dtype))

    def _recorded(self, node: ComputationNode, is_multiplied: bool) -> Affine:
        if self._depth > MAX_DEPTH:
            raise Unrecognised
        if isinstance(node, ReconcileDynamicAxis) and node.inputs[0].axis in (None, node.axis):
            return self.function_of(node.inputs[0], is_multiplied)
        within = _NodeAlgebra(self, node)
        return within.of_tensor(within.result, is_multiplied)


class _NodeAlgebra:
    """Works back from a node's result, through the instructions that it records, to its operands."""

    def __init__(self, algebra: Algebra, node: ComputationNode) -> None:
        self.algebra, self.is_member = algebra, node in algebra.members
        self.recording = NodeRecording(node, algebra.dtype)
        self.operands = dict(zip((tensor.buffer for tensor in self.recording.operands), node.operands, strict=True))
        self.result = self.recording.result.expand(node.shape, None)

    def of_tensor(self, tensor: Tensor, is_multiplied: bool) -> Affine:
        whole = self._of_buffer(tensor.buffer, is_multiplied)
        return whole if _is_in_order(tensor) else whole.taken(positions_of(tensor).reshape(-1))

    def _of_buffer(self, buffer: Buffer, is_multiplied: bool) -> Affine:
        if buffer.array is not None:
            return Affine({}, buffer.array)
        if buffer in self.operands:
            return self.algebra.function_of(self.operands[buffer], is_multiplied)
        if buffer in self.recording.joins:
            return total(self._of_piece(item, is_multiplied) for item in self.recording.writers_of(buffer))
        writer = next(self.recording.writers_of(buffer), None)
        if isinstance(writer, Map) and writer.outputs[0].is_whole:
            return self._of_map(writer, is_multiplied)
        if isinstance(writer, MatMul):
            return self._of_product(writer)
        raise Unrecognised

    def _of_piece(self, copying: Instruction, is_multiplied: bool) -> Affine:
        (piece,), (place,) = copying.inputs, copying.outputs
        return self.of_tensor(piece, is_multiplied).placed(positions_of(place).reshape(-1), place.buffer.width)

    def _of_map(self, instruction: Map, is_multiplied: bool) -> Affine:
        (step,) = instruction.steps  # nothing is fused yet
        tensors = [argument for argument in step.arguments if isinstance(argument, Tensor)]
        if step.formula in ACTIVATIONS and self.is_member:
            argument = self.of_tensor(tensors[0], False)
            return Affine.of(Activation(step.formula, argument), argument.constant)
        if step.formula not in _FORMULAS:
            raise Unrecognised
        result = _FORMULAS[step.formula](*(self.of_tensor(tensor, is_multiplied) for tensor in tensors))
        if not self.is_member and any(isinstance(atom, Product) for atom in result.terms):
            raise Unrecognised
        return result

    def _of_product(self, instruction: MatMul) -> Affine:
        (left, right), (transposes_left, transposes_right) = instruction.factors, instruction.transposed
        weights = self.of_tensor(left, True)
        if weights.terms or transposes_right or right.shape[1] != 1:
            raise Unrecognised
        transposed = weights.constant.reshape(left.shape[::-1])  # of a column-major matrix
        return self.of_tensor(right, True).multiplied_by(transposed if transposes_left else transposed.T)


def _is_in_order(tensor: Tensor) -> bool:
    """Says whether a view is all of its buffer's sample, though it may repeat that for each frame."""
    return replace(tensor, axis=tensor.buffer.axis).is_whole
