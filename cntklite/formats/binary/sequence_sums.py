"""CNTK's Times with inferInputRankToMap=-2 also sums along each sequence, which takes two nodes here."""

from collections.abc import Iterable, MutableMapping

from cntklite.nodes.linear_algebra import Times
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.reductions import ReduceElements

_EACH_SEQUENCE = -2


def separate_sequence_sums(
    nodes: MutableMapping[str, ComputationNode], groups: Iterable[list[ComputationNode]]
) -> None:
    """Gives each such product's name, readers and groups to a new node that sums it."""
    sums: dict[ComputationNode, ComputationNode] = {
        node: ReduceElements(node, "Sum", axis=_EACH_SEQUENCE, name=node.name)
        for node in nodes.values()
        if type(node) is Times and node.infer_input_rank_to_map == _EACH_SEQUENCE
    }
    if not sums:
        return
    for node in nodes.values():
        node.inputs = tuple(sums.get(source, source) for source in node.inputs)
    for members in groups:
        members[:] = [sums.get(node, node) for node in members]
    for product, total in sums.items():
        nodes[total.name] = total
        while product.name in nodes:
            product.name += ".product"
        product.configure(inferInputRankToMap=-1)
        nodes[product.name] = product
