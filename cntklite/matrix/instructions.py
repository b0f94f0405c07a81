"""The op table, and the instructions that a Program is made of. Every backend implements all of it."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, Self

from cntklite.core.shape import TensorShape
from cntklite.matrix.tensor import Buffer, Tensor


class Op(StrEnum):
    """The kinds of instruction. `matrix.ops` and its neighbours say what each one computes."""

    MAP = auto()
    MATMUL = auto()
    LOOP = auto()
    REDUCE = auto()
    LOG_SOFTMAX = auto()
    SHIFT = auto()
    GATHER = auto()
    PUT = auto()
    ARGMAX = auto()
    RANK = auto()
    TOP_K = auto()
    NDCG1 = auto()
    EDIT_DISTANCE = auto()
    LAMBDA_RANK = auto()
    CTC = auto()
    VITERBI = auto()
    ROTATED_DOT = auto()
    ROTATED_SUM = auto()
    UNIFORM = auto()
    TALLY = auto()
    ONE_HOT = auto()
    DENSIFY = auto()
    SPARSE_ARGMAX = auto()
    SPARSE_MATMUL = auto()
    SPARSE_OUTER = auto()
    CONVOLVE = auto()
    CONVOLVE_BACK = auto()
    CORRELATE = auto()
    MAX_POOL = auto()
    MAX_UNPOOL = auto()
    PICK = auto()
    MEAN_POOL = auto()
    MEAN_UNPOOL = auto()
    REGION_POOL = auto()
    REGION_UNPOOL = auto()
    MOMENTS = auto()
    CENTRED_SUMS = auto()


# These have a result for each frame, but need all frames for it, so they cannot run step by step.
WHOLE_MINIBATCH_OPS = (Op.LAMBDA_RANK, Op.CTC, Op.VITERBI, Op.ROTATED_DOT, Op.ROTATED_SUM)
CONVOLUTIONS = (Op.CONVOLVE, Op.CONVOLVE_BACK, Op.CORRELATE)

# The elementwise formulas, each with its number of arguments.
FORMULAS: dict[str, int] = {
    **dict.fromkeys(["copy", "negate", "abs", "sign", "floor", "reciprocal", "sqrt", "exp", "log"], 1),
    **dict.fromkeys(["sigmoid", "tanh", "relu", "sinh", "cosh", "asinh", "atanh"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan"], 1),
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "power", "log_add", "maximum"], 2),
    **dict.fromkeys(["less", "less_equal", "equal", "not_equal"], 2),
    **dict.fromkeys(["select", "clip", "multiply_add"], 3),
}

# A fused map stays within these, so that backends can give it fixed resources.
MAX_MAP_STEPS = 48
MAX_MAP_OPERANDS = 32


class Instruction:
    """One op. `origin` names the node that recorded it."""

    def __init__(
        self, op: Op, inputs: Iterable[Tensor], outputs: Iterable[Tensor], settings: Mapping[str, Any], origin: str
    ) -> None:
        self.op = op
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.settings = settings
        self.origin = origin

    @property
    def axis(self) -> str | None:
        """The axis whose frames it runs over."""
        if self.op is Op.GATHER:  # it reads any frames of its source, also for a result that has none
            return self.outputs[0].axis
        return next((tensor.axis for tensor in self.outputs + self.inputs if tensor.axis), None)


@dataclass(frozen=True, eq=False)
class Step:
    """A formula applied to tensors and to the results of other steps."""

    formula: str
    arguments: tuple[Step | Tensor, ...]


class Map(Instruction):
    """Elementwise work. All its tensors have one shape, and it reads each element before it writes any."""

    def __init__(self, stores: Mapping[Tensor, Step], origin: str) -> None:
        self.stores = dict(stores)
        steps: dict[Step, None] = {}
        loads: dict[Tensor, None] = {}

        def visit(term: Step | Tensor) -> None:
            if isinstance(term, Tensor):
                loads[term] = None
            elif term not in steps:
                for argument in term.arguments:
                    visit(argument)
                steps[term] = None

        for step in self.stores.values():
            visit(step)
        self.steps = list(steps)  # each after its arguments
        super().__init__(Op.MAP, loads, self.stores, {}, origin)

    @property
    def shape(self) -> TensorShape:
        return self.outputs[0].shape

    def with_loads_replaced(self, replacement: Callable[[Tensor], Step | Tensor]) -> dict[Tensor, Step]:
        """The stores, with each tensor that is read swapped for another term. Copies of a step fall away."""
        rebuilt: dict[Step, Step] = {}
        for step in self.steps:
            terms = tuple(replacement(term) if isinstance(term, Tensor) else rebuilt[term] for term in step.arguments)
            first = terms[0]
            rebuilt[step] = first if step.formula == "copy" and isinstance(first, Step) else Step(step.formula, terms)
        return {target: rebuilt[step] for target, step in self.stores.items()}


class Product(Instruction):
    """An op whose result, the `product`, is a matrix with frames extending its columns.

    With an epilogue, the product is never stored: that map takes it while it is still in the cache.
    """

    def __init__(
        self, op: Op, factors: tuple[Tensor, Tensor], product: Tensor, settings: Mapping[str, Any], origin: str
    ) -> None:
        super().__init__(op, factors, [product], settings, origin)
        self.factors, self.product = factors, product
        self.epilogue: Map | None = None

    def followed_by(self, epilogue: Map) -> Self:
        merged = copy.copy(self)
        merged.epilogue, merged.outputs = epilogue, epilogue.outputs
        merged.inputs = [*self.factors, *(load for load in epilogue.inputs if load.buffer is not self.product.buffer)]
        return merged

    def as_epilogue(self) -> tuple[Map, Tensor, list[Tensor]]:
        """The epilogue, or else a map that only stores the product; its view of the product; and its other inputs."""
        product = self.product.squeeze()
        epilogue = self.epilogue or Map({product: Step("copy", (product,))}, self.origin)
        view, *others = sorted(epilogue.inputs, key=lambda load: load.buffer is not product.buffer)
        return epilogue, view, others


class MatMul(Product):
    """`product = left · right`, either one transposed first. The frames of a tensor extend its columns."""

    def __init__(
        self, factors: tuple[Tensor, Tensor], transposed: tuple[bool, bool], product: Tensor, origin: str
    ) -> None:
        super().__init__(Op.MATMUL, factors, product, {}, origin)
        self.transposed = transposed


class Loop(Instruction):
    """Runs its body on the frames of one time step after another, forwards or backwards."""

    def __init__(self, body: list[Instruction], step_starts: Tensor, *, forwards: bool) -> None:
        self.body, self.step_starts, self.forwards = body, step_starts, forwards
        inputs = [step_starts, *(tensor for instruction in body for tensor in instruction.inputs)]
        outputs = [tensor for instruction in body for tensor in instruction.outputs]
        super().__init__(Op.LOOP, inputs, outputs, {}, body[0].origin)


def readers_by_buffer(instructions: Iterable[Instruction]) -> defaultdict[Buffer, set[Instruction]]:
    """A loop counts as one reader of all that its body reads."""
    readers: defaultdict[Buffer, set[Instruction]] = defaultdict(set)
    for item in instructions:
        for tensor in item.inputs:
            readers[tensor.buffer].add(item)
    return readers


def matrix_strides(view: Tensor, rows: int) -> tuple[int, int] | None:
    """The strides that walk `view` as a column-major matrix of `rows` rows, frames included; None if none do."""
    dimensions = list(zip(view.shape, view.strides, strict=True))
    if view.axis:
        dimensions.append((0, view.frame_stride))  # of unknown size, and last
    runs: list[tuple[int, int]] = []
    for size, stride in dimensions:
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        else:
            runs.append((size, stride))
    if len(runs) <= 1:
        stride = runs[0][1] if runs else 0
        return stride, stride * rows
    return (runs[0][1], runs[1][1]) if len(runs) == 2 and runs[0][0] == rows else None
