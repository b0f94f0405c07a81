"""Collects nodes into a Network. The order here is CNTK's: it decides seeds, the order of criteria, and names."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable

from cntklite.builders.brainscript.budget import spend_text
from cntklite.builders.brainscript.node_factory import NodeFactory
from cntklite.builders.brainscript.values import Array, Record, Value, expect, expect_integer, flattened
from cntklite.core.errors import CntkError, nearest, quoted
from cntklite.core.shape import padded
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode

_TAG_OF_LIST = {f"{tag}Nodes": tag for tag in ("criterion", "evaluation", "feature", "label", "output")}
_TAG_OF_FOLDED_LIST = {name.lower(): tag for name, tag in _TAG_OF_LIST.items()}


def network_of_record(factory: NodeFactory, record: Record) -> Network:
    """Makes `new ComputationNetwork {...}`. Of several fields that hold one node, the last in the alphabet names it."""
    roots, fields, lookalikes = listed_nodes(factory, record), [], {}
    for name in sorted(record.members.keys() - _TAG_OF_LIST):
        value = record.members[name].force(is_use=False)
        if _resembles_a_list(name, value, record):
            if tag := _TAG_OF_FOLDED_LIST.get(name.lower()):  # one of CNTK's own examples has OutputNodes
                roots += _tagged(factory, value, name, tag)
            else:
                lookalikes[name] = record.members[name]
        if isinstance(value, ComputationNode):
            value.name = name
            fields.append(value)
    network = network_of_roots(factory, roots + fields, set(fields))
    for name, member in lookalikes.items():
        if not member.is_used:
            raise CntkError(f"nothing uses the field {quoted(name)}. The lists of nodes are {', '.join(_TAG_OF_LIST)}.")
    return network


def _resembles_a_list(name: str, value: Value, record: Record) -> bool:
    """Whether a field is named like one of the five lists, and only refers to nodes that are made elsewhere."""
    meant = nearest(name, _TAG_OF_LIST) if "nod" in name.lower() else None
    if not (name.endswith("Nodes") or (meant and meant not in record.members)):
        return False
    if isinstance(value, Array):
        return bool(value.items) and isinstance(value.items[0].force(), ComputationNode)
    return isinstance(value, ComputationNode) and value.name != name


def listed_nodes(factory: NodeFactory, record: Record) -> list[ComputationNode]:
    """Tags the nodes in `outputNodes` and the other lists, and returns them."""
    nodes = []
    for name, tag in _TAG_OF_LIST.items():
        if name in record.members:
            nodes += _tagged(factory, record.members[name].force(), name, tag)
    return nodes


def _tagged(factory: NodeFactory, value: Value, name: str, tag: str) -> list[ComputationNode]:
    nodes = [expect(item, ComputationNode, f"an item of {name}") for item in flattened(value)]
    for node in nodes:
        factory.add_tag(node, tag)
    return nodes


def network_of_roots(
    factory: NodeFactory, roots: Iterable[ComputationNode], named: Collection[ComputationNode]
) -> Network:
    """Collects all that the roots need. The `named` nodes keep their names.

    Any other node whose name is taken gets a leading underscore.
    """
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
    network = Network.assemble(members, groups, factory.context.precision, factory.context.backend)
    _require_several_classes(factory, members)
    return network


def _require_several_classes(factory: NodeFactory, members: Collection[ComputationNode]) -> None:
    for scores, axis, where in factory.class_axes:
        if scores in members and axis > 0 and padded(scores.shape, axis)[axis - 1] == 1:
            found = f"{scores.describe_all([scores])} has one output along axis {axis}"
            raise CntkError(f"{found}, so every answer would count as right. Name the axis of the classes.", where)


def scores_of_classes(factory: NodeFactory, record: Record) -> ComputationNode:
    """Hands on the scores of a criterion that has an `axis`, and notes that this axis must have several classes."""
    scores = expect(record.field("scores"), ComputationNode, "the second argument")
    factory.class_axes.append((scores, expect_integer(record.field("axis"), "axis"), factory.site))
    return scores
