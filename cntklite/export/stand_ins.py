"""Copies of a network in which the free dimensions have sizes that can be told apart. See `building.free_sizes`."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from itertools import product

from cntklite.core.errors import CntkError
from cntklite.core.shape import UNKNOWN_SHAPE, TensorShape
from cntklite.network.free_inputs import free_inputs, resized_graph
from cntklite.network.validation import evaluation_order, validate
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.packing import UnpackingNode
from cntklite.nodes.parameters import LearnableParameter

Outputs = list[ComputationNode]

# The first size in the rehearsal and in the export, and the step from one free dimension to the next. Networks that
# halve an image and join it again need the multiples of 64, and those for volumes need small sizes.
_FAMILIES = [((331, 44), (502, 76)), ((320, 128), (832, 192)), ((37, 6), (58, 16)), ((32, 32), (48, 80))]


def with_shapes(
    outputs: Sequence[ComputationNode],
    shapes: Mapping[InputValue, TensorShape],
    unpacked_sizes: Mapping[UnpackingNode, int] | None = None,
    *,
    are_stand_ins: bool = False,
) -> Outputs:
    """Copies the outputs and all that they need, with these shapes of inputs. The copies share the parameters."""
    order = evaluation_order(outputs, all_inputs=True)
    copies = resized_graph(order, {node: shape for node, shape in shapes.items() if node in order})
    for node, copy in copies.items():
        if isinstance(node, UnpackingNode) and isinstance(copy, UnpackingNode) and unpacked_sizes:
            copy.measured_size = unpacked_sizes[node]
        if isinstance(node, InputValue) and are_stand_ins:
            copy.configure(freeAxes=node.free_axes)
        if not isinstance(copy, LearnableParameter):
            copy.shape = UNKNOWN_SHAPE  # or else a loop would keep its old one
    validate(list(copies.values()))
    return [copies[node] for node in outputs]


def with_two_sizes(outputs: Sequence[ComputationNode]) -> tuple[Outputs, Outputs] | None:
    """Makes the copies for the rehearsal and for the export, with sizes that are as free as the network allows.

    Returns None if it has no free dimensions, or works only for the sizes that it has now.
    """
    order = evaluation_order(outputs)
    attempts = [True] if any(isinstance(node, UnpackingNode) for node in order) else []
    attempts += [False] if free_inputs(order) else []
    for unpacks_freely, is_tied, family in product(attempts, (False, True), _FAMILIES):
        with suppress(CntkError):
            rehearsed, final = (_with_stand_ins(outputs, *sizes, is_tied, unpacks_freely) for sizes in family)
            return rehearsed, final
    return None


def _with_stand_ins(
    outputs: Sequence[ComputationNode], first: int, step: int, is_tied: bool, unpacks_freely: bool
) -> Outputs:
    """Copies the network with one set of stand-ins.

    With `is_tied`, all inputs have the same size along an axis, and so have all that are unpacked. Without
    `unpacks_freely` those keep their nominal size, as a network for sequences of just one length needs.
    """
    order, sizes = evaluation_order(outputs, all_inputs=True), dict[Hashable, int]()

    def size_for(owner: object, axis: int) -> int:
        return sizes.setdefault(axis if is_tied else (owner, axis), first + step * len(sizes))

    shapes = {
        node: tuple(size_for(node, axis) if axis in node.free_axes else size for axis, size in enumerate(node.shape, 1))
        for node in free_inputs(order)
    }
    unpacked = {
        node: size_for((type(node), node.inputs[0].axis), 0) for node in order if isinstance(node, UnpackingNode)
    }
    return with_shapes(outputs, shapes, unpacked if unpacks_freely else None, are_stand_ins=True)
