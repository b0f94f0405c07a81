"""Collects nodes into a Network. The order here is CNTK's: it decides seeds, the order of criteria, and names."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable

from cntklite.builders.brainscript.budget import spend_text
from cntklite.builders.brainscript.node_factory import NodeFactory
from cntklite.builders.brainscript.values import Record, expect, flattened
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode

_TAG_OF_LIST = {f"{tag}Nodes": tag for tag in ("criterion", "evaluation", "feature", "label", "output")}


def network_of_record(factory: NodeFactory, record: Record) -> Network:
    """`new ComputationNetwork {...}`. Of several fields that hold one node, the last in the alphabet names it."""
    roots, fields = listed_nodes(factory, record), []
    for name in sorted(record.members.keys() - _TAG_OF_LIST):
        value = record.members[name].force()
        if isinstance(value, ComputationNode):
            value.name = name
            fields.append(value)
    return network_of_roots(factory, roots + fields, set(fields))


def listed_nodes(factory: NodeFactory, record: Record) -> list[ComputationNode]:
    """Those in `outputNodes` and the like, which get that tag."""
    nodes = []
    for name, tag in _TAG_OF_LIST.items():
        for value in flattened(record.members[name].force()) if name in record.members else []:
            nodes.append(expect(value, ComputationNode, f"an item of {name}"))
            factory.add_tag(value, tag)
    return nodes


def network_of_roots(
    factory: NodeFactory, roots: Iterable[ComputationNode], named: Collection[ComputationNode]
) -> Network:
    """The `named` nodes keep their names. Any other whose name is taken gets a leading underscore."""
    pending = deque(roots)
    reserved = {node.name.lower() for node in named}
    clashes: dict[str, int] = defaultdict(int)
    members: dict[ComputationNode, None] = {}
    groups: dict[str, list[ComputationNode]] = defaultdict(list)
    while pending:
        node = pending.popleft()
        if node in members:
            continue
        members[node] = None
        if node.name and node not in named:
            written = node.name
            while (name := spend_text("_" * clashes[written] + written)).lower() in reserved:
                clashes[written] += 1
            node.name = name
            reserved.add(name.lower())
        pending += factory.inputs_of(node)
        if node in factory.dynamic_axes:
            pending.append(factory.dynamic_axes[node])
        for group in factory.groups.get(node, []):
            groups[group].append(node)
    for node in members.keys() & factory.dynamic_axes.keys():
        axis = factory.dynamic_axes[node]
        axis.name = axis.name or f"{node.name}.dynamicAxis"
        node.configure(dynamicAxis=axis.name)
    return Network.assemble(members, groups, factory.context.precision, factory.context.backend)
