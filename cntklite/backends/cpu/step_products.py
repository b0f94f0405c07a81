"""The CPU's products in loops, which take in the product before them and the cell after them."""

from dataclasses import replace
from typing import NamedTuple, TypeGuard

from cntklite.core.types import CACHE_LINE
from cntklite.matrix.instructions import MAX_MAP_OPERANDS, MAX_MAP_STEPS, Instruction, Map, MatMul, Step
from cntklite.matrix.tensor import Tensor

MAX_GATES = 8
_MIN_GATE_WIDTH = 16  # the widest vector
_MAX_EPILOGUE_OPERANDS = MAX_MAP_OPERANDS - 4  # leaves room for a start and a feed
_MAX_FEED_DEPTH = 2  # relative to the product's own; a deeper feed is mostly arithmetic, and may gain by skipping zeros


class Feed(NamedTuple):
    """A product of a loop's input, and the bias that is added to it."""

    product: MatMul
    bias: Tensor | None


class StepProduct(MatMul):
    """A product in a loop, whose sums may begin at a `start`. Its epilogue may read it as equal slices, the `gates`.

    With a `feed` it works out the start itself, and that tensor is only room for it.
    """

    def __init__(
        self,
        original: MatMul,
        epilogue: Map | None,
        gates: list[Tensor],
        start: Tensor | None,
        feed: Feed | None = None,
    ) -> None:
        super().__init__(original.factors, original.transposed, original.product, original.origin)
        self.epilogue, self.gates, self.start, self.feed = epilogue, gates, start, feed
        self.loads = [load for load in epilogue.inputs if load.buffer is not self.product.buffer] if epilogue else []
        self.inputs += self.loads
        self.outputs = list(epilogue.outputs) if epilogue else self.outputs
        if feed:
            self.inputs += feed.product.inputs
        if start is not None:
            (self.outputs if feed else self.inputs).append(start)

    @property
    def gate_count(self) -> int:
        return len(self.gates) or 1

    @property
    def padded_rows(self) -> int:
        """The rows of the result, with each gate filled up to whole cache lines."""
        width = self.product.shape[0] // self.gate_count
        return self.gate_count * (width + -width % (CACHE_LINE // self.product.buffer.dtype.itemsize))


def is_wide_product(item: Instruction) -> TypeGuard[MatMul]:
    return type(item) is MatMul and not item.transposed[1] and item.product.shape[0] >= _MIN_GATE_WIDTH


def step_product(item: MatMul) -> StepProduct:
    """If the epilogue begins by adding a tensor to the product, that becomes the start."""
    epilogue, (addition, addend) = item.epilogue, _first_addition(item)
    if not epilogue or not addition or len(epilogue.inputs + epilogue.outputs) > _MAX_EPILOGUE_OPERANDS:
        return StepProduct(item, epilogue, [], None)
    product = item.as_epilogue()[1]
    terms: dict[Step | Tensor, Step | Tensor] = {addition: product}
    for step in (step for step in epilogue.steps if step is not addition):
        terms[step] = Step(step.formula, tuple(terms.get(term, term) for term in step.arguments))
    stores = {output: _as_step(terms[step]) for output, step in epilogue.stores.items()}
    return StepProduct(item, Map(stores, epilogue.origin), [], addend)


def with_gates(item: StepProduct, cell: Map) -> StepProduct | None:
    """Merges a product with the map that reads its one result in slices."""
    epilogue, product, _ = item.as_epilogue()
    result, rows = item.outputs[0], item.product.shape[0]
    if len(cell.shape) != 1 or epilogue.shape != (rows,) or not result.is_whole:
        return None
    width = cell.shape[0]
    if rows % width or rows // width > MAX_GATES or width < _MIN_GATE_WIDTH:
        return None
    starts = range(0, rows, width)
    gates = {result.slice(0, start, start + width): _sliced(epilogue, start, width) for start in starts}
    if {load for load in cell.inputs if load.buffer is result.buffer} != gates.keys():
        return None
    merged = Map(cell.with_loads_replaced(lambda load: gates.get(load, load)), cell.origin)
    if len(merged.steps) > MAX_MAP_STEPS or len(merged.inputs + merged.outputs) > _MAX_EPILOGUE_OPERANDS:
        return None
    return StepProduct(item, merged, [product.slice(0, start, start + width) for start in starts], item.start)


def with_feed(item: StepProduct, source: Instruction) -> StepProduct | None:
    """Merges a product with the instruction that makes its start, if that is a product with a bias at most."""
    start = item.start
    if start is None or not (start.axis and start.is_whole and is_wide_product(source)):
        return None
    bias = _first_addition(source)[1]
    adds_bias = bias is not None and not bias.frame_stride
    is_linear = source.epilogue is None or (adds_bias and len(source.epilogue.steps) == 1)
    is_shallow = source.factors[1].size <= _MAX_FEED_DEPTH * item.factors[1].size
    is_start = [output.is_whole for output in source.outputs] == [True] and source.product.shape == item.product.shape
    if not (is_linear and is_shallow and is_start):
        return None
    rows = item.padded_rows
    room = replace(start, buffer=replace(start.buffer, width=rows), shape=(rows,), frame_stride=rows)
    return StepProduct(item, item.epilogue, item.gates, room, Feed(source, bias))


def _first_addition(item: MatMul) -> tuple[Step, Tensor] | tuple[None, None]:
    """The step that adds a plain vector to the product, if no other step reads the product, and that vector."""
    epilogue, product, _ = item.as_epilogue()
    first, *others = (step for step in epilogue.steps if product in step.arguments)
    if first.formula == "add" and not others and epilogue.shape == (item.product.shape[0],):
        for term in first.arguments:
            if isinstance(term, Tensor) and term != product and term.strides == (1,):
                return first, term
    return None, None


def _as_step(term: Step | Tensor) -> Step:
    return term if isinstance(term, Step) else Step("copy", (term,))


def _sliced(epilogue: Map, start: int, width: int) -> Step | Tensor:
    """What a map with one result computes for a slice of it."""
    (step,) = epilogue.with_loads_replaced(lambda load: load.slice(0, start, start + width)).values()
    return step.arguments[0] if step.formula == "copy" else step
