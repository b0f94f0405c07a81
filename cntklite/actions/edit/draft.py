"""A model that is being edited, and need not be valid until it is saved."""

from collections.abc import Iterable, Mapping, Sequence

from cntklite.backends import Backend
from cntklite.builders.ndl.evaluator import Evaluator
from cntklite.builders.ndl.syntax import Statement
from cntklite.core.errors import CntkError, quoted, suggestion
from cntklite.core.graph import ordered_components
from cntklite.formats.binary.model_file import GROUP_MARKERS
from cntklite.network.copying import copied_graph
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode


class Draft:
    """A model under edit. Only copies of its nodes join a Network, so the nodes can still be changed."""

    def __init__(self, name: str, ndl: Evaluator) -> None:
        self.name = name
        self.nodes: dict[str, ComputationNode] = {}  # by lower case
        self.groups: dict[str, dict[ComputationNode, None]] = {group: {} for group in GROUP_MARKERS}
        self.records: Mapping[str, object] = {}
        self.has_doubles = False  # whether any of its values come from a model of doubles
        self._ndl = ndl.for_network(self.nodes)
        self._absent: dict[ComputationNode, str] = {}  # what may still be some node's input, and what became of it

    def add(self, nodes: Sequence[ComputationNode], groups: Mapping[str, Iterable[ComputationNode]]) -> None:
        for node in nodes:
            self._place(node)
        self._ndl.count_past(node.name for node in nodes)
        for node in nodes:
            self._adopt_inputs(node)
        for group, members in groups.items():
            self.groups[group] |= dict.fromkeys(node for node in members if node not in self._absent)

    def _place(self, node: ComputationNode) -> None:
        if not node.name:
            raise CntkError("a node's name cannot be empty.")
        if (holder := self.nodes.setdefault(node.name.lower(), node)) is not node:
            raise CntkError(f"the model {quoted(self.name)} has a node called {quoted(holder.name)} already.")

    def _adopt_inputs(self, node: ComputationNode) -> None:
        """Names and adds the constants that a node has made for itself, as for topN or for a count of samples."""
        for index, source in enumerate(node.inputs):
            if source not in self._absent:
                source.name = source.name or f"{node.name}.input{index}"
                self._place(source)

    def run_ndl(self, statements: Sequence[Statement]) -> None:
        self.add(self._ndl.run(statements), self._ndl.groups)
        self._ndl.groups.clear()

    def matching(self, pattern: str) -> list[ComputationNode]:
        """The nodes that fit a name. As in CNTK, one with a * heeds case, and a.*.b fits a.b too."""
        head, star, tail = pattern.partition("*")
        if star:
            fitting = (node for node in self.nodes.values() if node.name.startswith(head) and node.name.endswith(tail))
            found = sorted(fitting, key=lambda node: node.name.lower())
        else:
            node = self.nodes.get(pattern.lower()) or self._ndl.find(pattern)
            found = [node] if node and node not in self._absent else []
        if not found:
            hint = suggestion(pattern, (node.name for node in self.nodes.values()))
            raise CntkError(f"the model {quoted(self.name)} has no node {quoted(pattern)}.{hint}")
        return found

    def below(self, roots: Iterable[ComputationNode]) -> list[ComputationNode]:
        """The roots and all that they depend on."""
        parts = ordered_components(roots, lambda node: [source for source in node.inputs if source not in self._absent])
        return [node for part in parts for node in part]

    def remove(self, node: ComputationNode) -> None:
        del self.nodes[node.name.lower()]
        self._absent[node] = f"was {quoted(node.name)}, which has been removed"
        for members in self.groups.values():
            members.pop(node, None)

    def rename(self, pairs: Sequence[tuple[ComputationNode, str]]) -> None:
        if len(names := dict(pairs)) < len(pairs):
            raise CntkError(f"the node {quoted(pairs[0][0].name)} cannot take several names.")
        axes = {node.name.lower(): name for node, name in pairs if node.operation == "DynamicAxis"}
        for node in names:
            del self.nodes[node.name.lower()]
        for node, name in pairs:
            node.name = name
            self._place(node)
        self._ndl.count_past(names.values())
        for node in self.nodes.values() if axes else ():  # inputs know their axis by its name
            if axis := axes.get(node.setting_values.get("dynamicAxis", "").lower()):
                node.configure(dynamicAxis=axis)

    def set_input(self, node: ComputationNode, index: int, source: ComputationNode) -> None:
        """Replaces one input. The index may be one past the last, where the node takes another input."""
        limit = min(len(node.inputs) + 1, len(node.input_names) + node.optional_inputs)
        if index >= limit:
            expected = f"0 to {limit - 1}" if limit else "a node that has inputs"
            raise CntkError(
                f"the node {quoted(node.name)} ({node.operation}) has no input {index}; expected {expected}."
            )
        node.inputs = (*node.inputs[:index], source, *node.inputs[index + 1 :])

    def set_inputs(self, node: ComputationNode, sources: Sequence[ComputationNode]) -> None:
        """Replaces the node's inputs. Running statistics at the end that are not given, such as a count, stay."""
        rest = node.inputs[len(sources) :] if len(sources) >= len(node.input_names) else ()
        kept = rest if set(rest) <= set(node.running_statistics) else ()
        node.attach_inputs(*sources, *kept)
        self._adopt_inputs(node)

    def copy_in(self, pairs: Sequence[tuple[ComputationNode, str]], *, with_links: bool) -> None:
        """Copies nodes of any model to these names, over the nodes that have them.

        With links, a copy reads the copies of its original's inputs, or else those inputs if they are in this model.
        """
        for node, name in pairs:
            if self.nodes.get(name.lower()) is node:
                raise CntkError(f"the node {quoted(node.name)} would be copied onto itself.")
        fresh = [node.CopyTo(name=name) for node, name in pairs]  # first, since an original may be a target too
        targets = [self.nodes.get(copy.name.lower(), copy) for copy in fresh]
        copies = {node: target for (node, _), target in zip(pairs, targets, strict=True)}
        for copy, target in zip(fresh, targets, strict=True):
            if with_links:
                copy.inputs = tuple(copies.get(source) or self._own_or_gap(source) for source in copy.inputs)
            else:
                copy.inputs = tuple(map(self._gap, copy.inputs)) if target is copy else target.inputs
            if target is not copy:
                copy.CopyTo(target, target.name)
        self.add(targets, {})

    def _own_or_gap(self, node: ComputationNode) -> ComputationNode:
        return node if self.nodes.get(node.name.lower()) is node else self._gap(node)

    def _gap(self, original: ComputationNode) -> ComputationNode:
        gap = ComputationNode.blank(original.name)
        self._absent[gap] = f"was {quoted(original.name)}, which was not copied with it"
        return gap

    def network(self, precision: str, backend: Backend, roots: Iterable[ComputationNode] | None = None) -> Network:
        """A validated copy of the whole model, or of what the roots need."""
        nodes = list(self.nodes.values()) if roots is None else self.below(roots)
        if not nodes:
            raise CntkError(f"the model {quoted(self.name)} has no nodes.")
        for node in nodes:
            for index, source in enumerate(node.inputs):
                if source in self._absent:
                    remedy = f"Give it another with SetInput({node.name}, {index}, ...), or remove it too."
                    raise CntkError(f"input {index} of {quoted(node.name)} {self._absent[source]}. {remedy}")
        return Network.assemble(*copied_graph(nodes, self.groups), precision, backend, self.records)
