"""Records what a set of nodes computes, forwards and backwards, into a Program."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from cntklite.core.graph import ordered_components
from cntklite.core.shape import broadcast, covers
from cntklite.core.types import DType
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode, Watcher


class Recording:
    """Records the forward pass of the roots, and on request a backward pass.

    Loops need no care here: a value that is used before it is recorded gets a placeholder, and the Program's
    scheduler finds the cycle.
    """

    def __init__(self, roots: Iterable[ComputationNode], dtype: DType, *, training: bool = False) -> None:
        self.program = Program(dtype, training=training)
        self.order = evaluation_order(roots)
        self.values: dict[ComputationNode, Tensor] = {}
        early: dict[ComputationNode, Tensor] = {}
        for node in self.order:
            self.program.origin = node.name
            for source in node.operands:
                if source not in self.values:
                    self.values[source] = early[source] = self.program.temporary(source.shape, source.axis)
            value = node.ForwardProp(self.program, [self.values[source] for source in node.operands])
            _check_value(node, value)
            self.values[node] = value.expand(node.shape, node.axis)
            if node in early:
                self.program.define(early[node], self.values[node])
        self.forward_pass = list(self.program.instructions)
        self._gradients: dict[ComputationNode, Tensor] = {}

    def gradients(self, criterion: ComputationNode, wanted: Sequence[ComputationNode]) -> list[Tensor]:
        """Records the backward pass, and returns the gradient of the criterion's sum for each wanted node."""
        program = self.program
        order = nodes_between(wanted, criterion)
        position = {node: index for index, node in enumerate(order)}
        shares: dict[ComputationNode, list[Tensor]] = defaultdict(list)
        shares[criterion].append(ops.filled(self.values[criterion], 1))
        # In a loop, a node's gradient is needed before the delay that reads the node has added its share.
        late = {
            source: program.temporary(source.shape, source.axis)
            for node in order
            for source in node.operands
            if position.get(source, -1) > position[node]
        }
        gradients: dict[ComputationNode, Tensor] = {}
        for node in reversed(order):
            program.origin = node.name
            terms = shares.pop(node, []) + ([late[node]] if node in late else [])
            if not terms:
                continue
            gradient = gradients[node] = ops.add_up(terms).expand(node.shape, node.axis)
            inputs = [self.values[source] for source in node.operands]
            # Last input first: a weight's gradient then follows its last use, so its update can join that product.
            for index, source in reversed(list(enumerate(node.operands))):
                if source in position:
                    share = node.BackpropTo(index, gradient, inputs, self.values[node])
                    if share is not None:
                        shares[source].append(_summed_to(share, source))
        for node, placeholder in late.items():
            program.origin = node.name
            program.define(placeholder, ops.add_up(shares[node]) if shares[node] else program.constant(0))
        self._gradients = gradients
        zero = program.constant(0)
        return [gradients.get(node, zero.expand(node.shape, node.axis)) for node in wanted]

    def keep_watched(self) -> list[tuple[ComputationNode, Watcher, Tensor]]:
        """Keeps the values and the gradients that have a watcher, so that it can be shown them after each run."""
        watched = [(node, watcher, self.values[node]) for node in self.order for watcher in node.value_watchers]
        watched += [(node, watcher, x) for node, x in self._gradients.items() for watcher in node.gradient_watchers]
        return [(node, watcher, self.program.keep(tensor)) for node, watcher, tensor in watched]


def nodes_between(sources: Sequence[ComputationNode], criterion: ComputationNode) -> list[ComputationNode]:
    """The nodes on some path from a source to the criterion, in evaluation order."""
    return nodes_after(sources, evaluation_order([criterion]))


def nodes_after(sources: Sequence[ComputationNode], order: Sequence[ComputationNode]) -> list[ComputationNode]:
    """The nodes of `order` that are sources, or that depend on one."""
    consumers: dict[ComputationNode, list[ComputationNode]] = defaultdict(list)
    for node in order:
        for source in node.operands:
            consumers[source].append(node)
    reached = {node for component in ordered_components(sources, consumers.__getitem__) for node in component}
    return [node for node in order if node in reached]


def _check_value(node: ComputationNode, value: object) -> None:
    """Tells the author of a node if its ForwardProp and its Validate disagree."""
    if not isinstance(value, Tensor):
        raise TypeError(f"the ForwardProp of {node!r} gave {value!r}; expected a tensor")
    if value.axis and not node.axis:
        raise ValueError(f"{node!r} has no dynamic axis, but its ForwardProp gave a tensor with one")
    if not covers(node.shape, value.shape):
        raise ValueError(f"the Validate of {node!r} set the shape {node.shape}, but its ForwardProp gave {value.shape}")


def _summed_to(share: Tensor, node: ComputationNode) -> Tensor:
    """Undoes broadcasting: sums over what the node lacks, and repeats over what the share lacks."""
    share = share.expand(broadcast(share.shape, node.shape), node.axis)
    return ops.reduce("sum", share, node.shape, over_frames=node.axis is None)
