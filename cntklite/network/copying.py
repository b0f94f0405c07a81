"""Copies a graph of nodes. In between it is a flat list, which pickle can take however deep the graph is."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cntklite.nodes.node import ComputationNode

Groups = dict[str, list[ComputationNode]]


class FlatGraph(NamedTuple):
    """Copies of nodes that have no inputs yet, with the links and the groups as positions among them."""

    nodes: list[ComputationNode]
    links: list[list[int]]
    groups: dict[str, list[int]]


def flattened(nodes: Iterable[ComputationNode], groups: Mapping[str, Iterable[ComputationNode]]) -> FlatGraph:
    positions = {node: position for position, node in enumerate(nodes)}
    copies = [node.CopyTo() for node in positions]
    for copy in copies:
        copy.inputs, copy.axis = (), None
    links = [[positions[source] for source in node.inputs] for node in positions]
    members = {group: [positions[node] for node in held if node in positions] for group, held in groups.items()}
    return FlatGraph(copies, links, members)


def relinked(graph: FlatGraph) -> tuple[list[ComputationNode], Groups]:
    """Gives the copies their inputs, and returns them with their groups."""
    for node, sources in zip(graph.nodes, graph.links, strict=True):
        node.attach_inputs(*(graph.nodes[source] for source in sources))
    return graph.nodes, {group: [graph.nodes[member] for member in held] for group, held in graph.groups.items()}


def copied_graph(
    nodes: Iterable[ComputationNode], groups: Mapping[str, Iterable[ComputationNode]]
) -> tuple[list[ComputationNode], Groups]:
    """Copies that read each other and are in no network yet, and which of them are in each group."""
    return relinked(flattened(nodes, groups))
