"""Which nodes are a model's predictions, as opposed to what judges them."""

from collections.abc import Iterable

from cntklite.core.graph import ordered_components
from cntklite.network.network import Network
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.training import Criterion


def readers_of(sources: Iterable[ComputationNode], nodes: Iterable[ComputationNode]) -> set[ComputationNode]:
    """Returns the sources, and those of the nodes that depend on a source."""
    consumers: dict[ComputationNode, list[ComputationNode]] = {}
    for node in nodes:
        for source in node.operands:
            consumers.setdefault(source, []).append(node)
    return {node for part in ordered_components(sources, lambda node: consumers.get(node, ())) for node in part}


def predictions(network: Network) -> list[ComputationNode]:
    """Lists the output nodes that are no criteria and need no labels, or failing those, what the criteria judge."""
    groups = network.groups
    judges = groups["criteria"] + groups["evaluations"] + [n for n in network.nodes if isinstance(n, Criterion)]
    excluded = readers_of([*groups["labels"], *judges], network.nodes)
    if tagged := [node for node in groups["outputs"] if node not in excluded]:
        return tagged
    sources = (source for node in evaluation_order(judges) if node in excluded for source in node.operands)
    judged = [node for node in dict.fromkeys(sources) if node not in excluded and node.axis and node.operands]
    # Of z and ReduceLogSum (z), only z is a prediction.
    return [node for node in judged if not any(source in judged for source in node.operands)] or judged
