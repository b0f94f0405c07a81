"""Splits instructions that take several launches, so that each stage can share a launch with other work."""

from collections import Counter

from cntklite.backends.cuda.compiler import THREADS
from cntklite.backends.cuda.tasks import (
    DOUBLE,
    PAIRED_SUMS,
    Combine,
    Group,
    Parts,
    largest_team,
    room_for_parts,
    temporary,
)
from cntklite.matrix.instructions import CONVOLUTIONS, Instruction, Map, MatMul, Op, Product, Step
from cntklite.matrix.tensor import Buffer

TERMS_OF_A_THREAD = 8  # with fewer, a part would spend its time on starting and finishing
_MOST_BLOCKS_OF_PARTS = 512  # about what a large card runs at once


def without_epilogue(item: Instruction) -> list[Instruction]:
    """Returns a matrix product and its epilogue apart, since cuBLAS can only store the product."""
    if isinstance(item, MatMul) and item.epilogue:
        return [MatMul(item.factors, item.transposed, item.product, item.origin), item.epilogue]
    return [item]


def with_reductions_merged(instructions: list[Instruction], kept: set[Buffer]) -> list[Instruction]:
    """Makes one reduction of one over frames and a second over the last dimensions, as in the gradient of a bias."""
    readings = Counter(tensor.buffer for item in instructions for tensor in item.inputs)
    over_frames: dict[Buffer, Instruction] = {}
    replacements: dict[Instruction, list[Instruction]] = {}
    for item in instructions:
        if item.op is not Op.REDUCE:
            continue
        (source,), (result,), kind = item.inputs, item.outputs, item.settings["kind"]
        if item.settings["length"] is None:
            over_frames[result.buffer] = item
            continue
        first, is_private = over_frames.get(source.buffer), readings[source.buffer] == 1 and source.buffer not in kept
        if first and is_private and first.settings["kind"] == kind and item.settings["inner"] == result.size:
            sizes = (1, item.settings["length"], result.size)
            replacements[first], replacements[item] = _in_parts(first, item, kind, sizes), []
    return [stage for item in instructions for stage in replacements.get(item, [item])]


def staged(item: Instruction) -> list[Instruction]:
    """Returns the stages of an instruction, each of which needs one launch at most."""
    if isinstance(item, Parts | Combine | Group):
        return [item]
    if item.op is Op.REDUCE:
        return _staged_reduction(item)
    if isinstance(item, Product) and item.op in CONVOLUTIONS and not item.settings.get("is_arranged"):
        return _with_arranged_weights(item)
    if item.op in PAIRED_SUMS:
        channels = item.outputs[0].size
        partial = room_for_parts(item, 2 * channels, _most_parts(channels, channels))
        first = Parts(item.inputs, partial, item.op, (1, item.inputs[0].size // channels, channels), item.origin)
        values = item.inputs if item.op is Op.MOMENTS else []
        return [first, Combine(partial, item.outputs, item.op, item.origin, values)]
    if item.op is Op.TALLY and (item.axis or item.inputs[0].size != 1):
        total = Instruction(Op.REDUCE, item.inputs, [temporary(item, (1,), DOUBLE)], {}, item.origin)
        tally = Instruction(Op.TALLY, total.outputs, item.outputs, {}, item.origin)
        return [*_in_parts(item, total, "sum", (1, item.inputs[0].size, 1)), tally]
    return [item]


def _with_arranged_weights(item: Product) -> list[Instruction]:
    """Copies a convolution's weights into the order of its patches: [depth x taps x rows x groups]."""
    (image, weights), groups = item.factors, item.settings["groups"]
    taps, channels, maps = weights.shape
    order = (2, 0, 1, 3) if item.op is Op.CONVOLVE_BACK else (1, 0, 2, 3)
    source = weights.reshape((taps, channels, maps // groups, groups)).transpose(order)
    arranged = temporary(item, source.shape)
    arranging = Map({arranged.squeeze(): Step("copy", (source.squeeze(),))}, item.origin)
    settings = {**item.settings, "is_arranged": True}
    product = Product(item.op, (image, arranged.reshape(weights.shape)), item.product, settings, item.origin)
    return [arranging, product.followed_by(item.epilogue) if item.epilogue else product]


def _staged_reduction(item: Instruction) -> list[Instruction]:
    """A reduction to few results is cut into parts, so that it has work for every multiprocessor."""
    (result,), inner, length = item.outputs, item.settings["inner"], item.settings["length"]
    is_long = length is None or length >= 4 * TERMS_OF_A_THREAD * largest_team(inner)
    if result.axis or not is_long or _most_parts(result.size, inner) == 1:
        return [item]
    return _in_parts(item, item, item.settings["kind"], (result.size // inner, length or 1, inner))


def _most_parts(results: int, inner: int) -> int:
    return max(1, _MOST_BLOCKS_OF_PARTS * THREADS // (results * largest_team(inner)))


def _in_parts(first: Instruction, last: Instruction, kind: str, sizes: tuple[int, int, int]) -> list[Instruction]:
    """Returns the two stages of a reduction from the input of `first` to the output of `last`."""
    results = last.outputs[0].size
    partial = room_for_parts(last, results, _most_parts(results, sizes[2]))
    return [Parts(first.inputs, partial, kind, sizes, first.origin), Combine(partial, last.outputs, kind, last.origin)]
