"""Inputs with free dimensions, whose sizes the data decides.

A network has stand-ins for those sizes. For data of another size, a copy of it runs over the same parameters.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cntklite.core.conversion import as_numbers
from cntklite.core.errors import CntkError
from cntklite.core.shape import TensorShape
from cntklite.network.validation import evaluation_order, validate
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter

Shapes = Mapping[InputValue, TensorShape]
SampleShapes = Callable[[str], tuple[int, ...]]  # by stream, in NumPy's order

MAX_SIZES = 8  # for how many a thread keeps a compiled copy


def free_inputs(nodes: Iterable[ComputationNode]) -> list[InputValue]:
    return [node for node in nodes if isinstance(node, InputValue) and node.free_axes]


def declared_sizes(node: InputValue) -> list[int | None]:
    """In config order, with None for each free dimension."""
    return [None if axis in node.free_axes else size for axis, size in enumerate(node.declared_shape, 1)]


def fitted_shape(node: InputValue, sample: Sequence[int]) -> TensorShape:
    """The input's shape for samples of this shape, which is in NumPy's order. A flat one can fix one dimension."""
    declared = declared_sizes(node)
    shape = tuple(reversed(sample))
    if len(shape) == 1 and declared.count(None) == 1:
        missing = shape[0] // math.prod(size for size in declared if size)
        shape = tuple(size or missing for size in declared)
    is_alike = len(shape) == len(declared) and all(
        size in (None, new) for size, new in zip(declared, shape, strict=True)
    )
    if not is_alike or not 0 < math.prod(shape) == math.prod(sample):
        expected = ", ".join(str(size or "any") for size in reversed(declared))
        raise node.error(f"a sample of the data has the shape {tuple(sample)}; expected ({expected}).")
    return shape


def shape_for_data(node: InputValue, data: Any) -> TensorShape:
    """The input's shape for an array of samples, a list of samples, or a list of sequences."""
    is_listed = isinstance(data, list | tuple) and len(data) > 0
    first = data[0] if is_listed else data
    shape = first.shape if hasattr(first, "shape") else as_numbers(first, None, node.error).shape
    is_one_sample = is_listed and len(shape) == len(node.shape)
    return fitted_shape(node, shape if is_one_sample else shape[1:])


def resized_graph(nodes: Iterable[ComputationNode], shapes: Shapes) -> dict[ComputationNode, ComputationNode]:
    """What stands for each node once these inputs have fixed shapes. The parameters stand for themselves."""
    copies = {node: node if isinstance(node, LearnableParameter) else node.CopyTo() for node in nodes}
    for node, copy in copies.items():
        copy.attach_inputs(*(copies[source] for source in node.inputs))
    for node, shape in shapes.items():
        copies[node].configure(shape=shape, freeAxes=())
    return copies


def following_free_inputs(order: Sequence[ComputationNode]) -> dict[ComputationNode, set[int]]:
    """The nodes with dimensions that follow a free input's, and those dimensions, counted from 0 in config order."""
    free = free_inputs(order)
    if not free:
        return {}
    doubled = {
        node: tuple(size or 2 * old for size, old in zip(declared_sizes(node), node.shape, strict=True))
        for node in free
    }
    copies = resized_graph(order, doubled)
    try:
        validate(list(copies.values()))
    except CntkError:  # the network takes only some sizes, so what follows the inputs cannot be told
        return {node: {axis - 1 for axis in node.free_axes} for node in free}
    sizes = {node: zip(node.shape, copy.shape, strict=False) for node, copy in copies.items()}
    return {node: {k for k, (old, new) in enumerate(pairs) if old != new} for node, pairs in sizes.items()}


def fit_to_streams(roots: Sequence[ComputationNode], streams: Iterable[str], sample_shape: SampleShapes) -> None:
    """Gives the free inputs that the roots need the shapes of a reader's streams. Nothing may be compiled yet."""
    order = evaluation_order(roots)
    if not (free := free_inputs(order)):
        return
    by_name = {stream.lower(): stream for stream in streams}
    for node in free:
        if stream := by_name.get(node.name.lower()):
            if len(sample := sample_shape(stream)) == 1 < len(node.free_axes):
                raise node.error(
                    f"it has {len(node.free_axes)} free dimensions, and the reader's {sample[0]} numbers do not tell "
                    "their sizes. Apply the model to an Input of a fixed shape, with BS.Network.CloneFunction."
                )
            node.configure(shape=fitted_shape(node, sample))
    validate(order)
