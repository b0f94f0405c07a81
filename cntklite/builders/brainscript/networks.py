"""Networks as values: loading one, editing it, and making a function of a part of it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from cntklite.builders.brainscript.budget import spend
from cntklite.builders.brainscript.gathering import listed_nodes, network_of_record, network_of_roots, scores_of_classes
from cntklite.builders.brainscript.node_factory import NodeFactory
from cntklite.builders.brainscript.values import Function, Lazy, Record, Value, expect, extended, flattened
from cntklite.core.errors import CntkError, quoted
from cntklite.core.graph import ordered_components
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter, ValueHolder
from cntklite.system.files import input_path

_STEPS_PER_NODE = 8
_ELEMENTS_PER_STEP = 4096

Links = Callable[[ComputationNode], Iterable[ComputationNode]]


def network_member(network: Network, name: str) -> ComputationNode:
    """A node by its name, in which `_` may stand for `.`."""
    if name not in network:
        spend(len(network.nodes) / 4)
        name = min((node.name for node in network.nodes if node.name.replace(".", "_") == name), default=name)
    return network[name]


def _load(factory: NodeFactory, record: Record) -> Network:
    """Loads a model, whose nodes keep their tags and dynamic axes in any network that they join."""
    path, context = input_path(expect(record.field("pathName"), str, "the path")), factory.context
    network = context.models.load(path, factory.site, context.precision, context.backend)
    for group, nodes in network.groups.items():
        for node in nodes:
            factory.groups.setdefault(node, []).append(group)
    for node in network.nodes:
        _spend_on(node)
        if (axis := node.setting_values.get("dynamicAxis")) and axis in network:
            factory.dynamic_axes[node] = network[axis]
    return network


def _edit(factory: NodeFactory, record: Record) -> Network:
    """The model, with links to each node led to what the first edit that changes it gives. The model stays as it is."""
    model = expect(record.field("inputModel"), Network, "the model")
    nodes, old = sorted(model.nodes, key=lambda node: node.name.lower()), set(model.nodes)
    edits = [expect(edit, Function, "an edit") for edit in flattened(record.field("editFunctions"))]
    added = _nodes(record, "additionalRoots") + listed_nodes(factory, record)
    replacements = {}
    for node in nodes:
        results = (edit.apply([Lazy.of(node)], {}, node.name) for edit in edits)
        replacement = next((result for result in results if result is not node), node)
        if replacement is not node:
            replacements[node] = expect(replacement, ComputationNode, "what an edit gives")

    # A replacement may be computed from the node that it replaces, as in Dropout (h) for h. That link must stay.
    wrappers = {
        node: set(_reached([new], lambda part: () if part in old else factory.inputs_of(part))) - old
        for node, new in replacements.items()
    }

    def redirected(source: ComputationNode, reader: ComputationNode | None = None) -> ComputationNode:
        for _ in range(len(replacements) + 1):
            if source not in replacements or reader in wrappers[source]:
                return source
            source = replacements[source]
        raise CntkError(f"the edits replace node '{source.name}' by others in a circle.")

    def links(node: ComputationNode) -> list[ComputationNode]:
        return [redirected(source, node) for source in factory.inputs_of(node)]

    read = {source for node in nodes for source in node.inputs}
    roots = [redirected(node) for node in [*(node for node in nodes if node not in read), *added]]
    kept = _reached(roots, links)
    copies = _copied(factory, [node for node in kept if node.inputs], links, {})
    named = {copies.get(node, node) for node in kept if node in old}
    return network_of_roots(factory, [copies.get(root, root) for root in roots], named)


def _clone_function(factory: NodeFactory, record: Record) -> Function:
    """Makes a function that copies the nodes between the inputs and the outputs, and any unshared parameters."""
    inputs, wanted = _nodes(record, "inputNodes"), record.field("outputNodes")
    members = wanted.members if isinstance(wanted, Record) else {"": Lazy.of(wanted)}
    outputs = {name: expect(member.force(), ComputationNode, "an output") for name, member in members.items()}
    treatment = expect(record.field("parameters"), str, "parameters")
    if treatment not in ("learnable", "constant", "shared"):
        raise CntkError(f"parameters is {quoted(treatment)}; expected learnable, constant or shared.")
    used = set(_reached(outputs.values(), factory.inputs_of))
    if unused := [node for node in inputs if node not in used]:
        raise CntkError(f"no output of the cloned function depends on its input '{unused[0].name}'.")

    given = set(inputs)
    inside = _reached(outputs.values(), lambda node: () if node in given else node.inputs)
    readers = defaultdict(list)
    for node in inside:
        for source in node.inputs:
            readers[source].append(node)
    parameters = [node for node in inside if isinstance(node, LearnableParameter) and treatment != "shared"]
    cloned = [node for node in _reached(inputs + parameters, readers.__getitem__) if node not in given]
    names = [f"input_{index}" for index in range(len(inputs))]

    def call(arguments: dict[str, Lazy], path: str) -> Value:
        actual = [expect(arguments[name].force(), ComputationNode, "an argument") for name in names]
        copies = _copied(factory, cloned, factory.inputs_of, dict(zip(inputs, actual, strict=True)))
        for node in cloned:
            copies[node].name = extended(path, node.name)
            if treatment == "constant":
                copies[node].freeze()
        results = {name: Lazy.of(copies.get(node, node)) for name, node in outputs.items()}
        return Record(results) if isinstance(wanted, Record) else results[""].force()

    return Function(names, {}, call)


def _copied(
    factory: NodeFactory, nodes: list[ComputationNode], links: Links, given: dict[ComputationNode, ComputationNode]
) -> dict[ComputationNode, ComputationNode]:
    """What stands for each node: those `given`, and copies of `nodes`, which read what stands for their links."""
    copies = dict(given)
    for node in nodes:
        _spend_on(node)
        copy = copies[node] = node.CopyTo()
        copy.axis = None  # or a loop would go on confirming the axis that it had
        factory.groups[copy] = list(factory.groups.get(node, []))
    for node in nodes:
        copies[node].attach_inputs(*(copies.get(source, source) for source in links(node)))
    return copies


def _nodes(record: Record, field: str) -> list[ComputationNode]:
    return [expect(value, ComputationNode, f"an item of {field}") for value in flattened(record.field(field))]


def _reached(roots: Iterable[ComputationNode], links: Links) -> list[ComputationNode]:
    nodes = [node for component in ordered_components(roots, links) for node in component]
    spend(len(nodes))
    return nodes


def _spend_on(node: ComputationNode) -> None:
    elements = math.prod(node.shape) if isinstance(node, ValueHolder) else 0
    spend(_STEPS_PER_NODE + elements / _ELEMENTS_PER_STEP)


NETWORK_TYPES: dict[str, Callable[[NodeFactory, Record], Value]] = {
    "ComputationNetwork": network_of_record,
    "ComputationNetworkFromFile": _load,
    "ComputationNetworkWithEdits": _edit,
    "CloneFunctionConfigLambda": _clone_function,
    "ScoresOfClasses": scores_of_classes,
}
