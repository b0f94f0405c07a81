"""Puts nodes in order, and settles their names and shapes."""

import math
from collections.abc import Iterable, Sequence

from cntklite.core.errors import CntkError
from cntklite.core.graph import order_within, ordered_components
from cntklite.core.shape import MAX_ELEMENTS, MAX_RANK, describe, is_known
from cntklite.nodes.node import ComputationNode


def evaluation_order(roots: Iterable[ComputationNode], *, all_inputs: bool = False) -> list[ComputationNode]:
    """Every node that the roots need, each after its inputs, except that a delay in a loop comes before its own.

    With `all_inputs`, also those that only a precomputed statistic needed.
    """
    order: list[ComputationNode] = []
    for component in ordered_components(roots, lambda node: node.inputs if all_inputs else node.operands):
        for members in order_within(component, lambda node: node.inputs[1:] if node.delays_input else node.inputs):
            first = members[0]
            if len(members) > 1 or first in first.inputs:
                raise first.error("it depends on itself, with no PastValue or FutureValue of another node between.")
            order.append(first)
        for node in component:
            if node.whole_inputs and not set(component).isdisjoint(node.whole_inputs):
                raise node.error("it needs whole sequences, so it cannot be part of a recurrence.")
    return order


def assign_names(nodes: Sequence[ComputationNode]) -> dict[str, ComputationNode]:
    """The nodes by their names in lower case, since names ignore case. Those without a name get one."""
    named: dict[str, ComputationNode] = {}
    for node in nodes:
        if node.name and named.setdefault(node.name.lower(), node) is not node:
            raise node.error(f"another node is called '{named[node.name.lower()].name}', and names ignore case.")
    number = 0
    for node in nodes:
        while not node.name:
            number += 1
            if named.setdefault(f"{node.operation}{number}".lower(), node) is node:
                node.name = f"{node.operation}{number}"
    return named


def validate(order: Sequence[ComputationNode]) -> None:
    """Settles the nodes' shapes and axes in lenient passes, until none changes, and then checks them strictly."""
    for node in order:
        node.attach_inputs(*node.inputs)  # checks their number

    def snapshot() -> list[object]:
        return [(node.shape, node.axis) for node in order]

    # Each pass settles at least one more node, unless a loop makes a shape grow for ever.
    for _ in range(len(order) + 2):
        before = snapshot()
        for node in order:
            node.Validate(False)
            if len(node.shape) > MAX_RANK or math.prod(node.shape) > MAX_ELEMENTS:
                limits = f"{MAX_RANK} dimensions and {MAX_ELEMENTS} elements"
                raise node.error(f"its shape {describe(node.shape)} is past the limit of {limits}.")
        if snapshot() == before:
            break
    for node in order:
        if not is_known(node.shape):
            if node.inputs and all(is_known(source.shape) for source in node.inputs):
                node.Validate(True)  # it may know the cause
            raise node.error(f"its shape {describe(node.shape)} cannot be inferred; give the dimensions that are 0.")
    for node in order:
        node.Validate(True)
    changed = [node for node, old, new in zip(order, before, snapshot(), strict=True) if old != new]
    if changed:
        raise CntkError(f"the shape of node '{changed[0].name}' grows with each step of its loop.", changed[0].location)
