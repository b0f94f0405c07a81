"""Turns a BrainScript builder's text into a Network."""

from collections import defaultdict, deque
from functools import partial

from cntklite.builders.brainscript import syntax
from cntklite.builders.brainscript.budget import current_budget, spend_text
from cntklite.builders.brainscript.evaluator import Evaluator
from cntklite.builders.brainscript.grammar import parse_expression
from cntklite.builders.brainscript.includes import preprocess
from cntklite.builders.brainscript.library_scope import library_scope
from cntklite.builders.brainscript.node_factory import NodeFactory
from cntklite.builders.brainscript.values import Lazy, Record, Value, describe, expect, flattened
from cntklite.builders.context import BuildContext
from cntklite.common.errors import CntkError
from cntklite.common.recursion import with_deep_stack
from cntklite.config.source import SourceText
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode

_TAG_OF_LIST = {f"{tag}Nodes": tag for tag in ("criterion", "evaluation", "feature", "label", "output")}


def build_brainscript(source: SourceText, context: BuildContext) -> Network:
    """The text is a network's record in { } or [ ], or in ( ) an expression that gives a network."""
    if not source.text.startswith(("{", "[", "(")):
        raise CntkError("expected the BrainScript network in { }, or an expression in ( ).", source.location())
    expression = parse_expression(preprocess(source, context.include_folders))
    if not source.text.startswith("("):
        expression = syntax.New(source.location(), "ComputationNetwork", expression)
    network = evaluate(expression, context)
    if not isinstance(network, Network):
        raise CntkError(f"the builder gives {describe(network)}; expected 'new ComputationNetwork'.", source.location())
    return network


def evaluate(expression: syntax.Expression, context: BuildContext) -> Value:
    factory = NodeFactory(context)
    evaluator = Evaluator(factory, partial(_assemble, factory))
    given = {"deviceId": -1.0, "traceLevel": float(context.trace_level), "precision": context.precision}
    scope = Record({name: Lazy.of(value) for name, value in given.items()}, library_scope(evaluator))

    def run() -> Value:
        current_budget.set(evaluator.budget)
        return evaluator.evaluate(expression, scope, "")

    try:
        return with_deep_stack(run)
    except RecursionError:
        raise CntkError("a value nests without end.", expression.where) from None


def _assemble(factory: NodeFactory, record: Record) -> Network:
    """The order here is CNTK's. It decides seeds, the order of criteria, and which of a node's names wins."""
    pending: deque[ComputationNode] = deque()
    for name, tag in _TAG_OF_LIST.items():
        for value in flattened(record.members[name].force()) if name in record.members else []:
            pending.append(expect(value, ComputationNode, f"an item of {name}"))
            factory.add_tag(value, tag)
    fields = set()
    for name in sorted(record.members.keys() - _TAG_OF_LIST):
        value = record.members[name].force()
        if isinstance(value, ComputationNode):
            value.name = name
            fields.add(value)
            pending.append(value)

    reserved = {node.name.lower() for node in fields}
    clashes: dict[str, int] = defaultdict(int)
    members: dict[ComputationNode, None] = {}
    groups: dict[str, list[ComputationNode]] = defaultdict(list)
    while pending:
        node = pending.popleft()
        if node in members:
            continue
        members[node] = None
        if node.name and node not in fields:
            written = node.name
            while (name := spend_text("_" * clashes[written] + written)).lower() in reserved:
                clashes[written] += 1
            node.name = name
            reserved.add(name.lower())
        if node in factory.deferred_inputs:
            node.attach_inputs(*factory.deferred_inputs.pop(node)())
        for group in factory.groups.get(node, []):
            groups[group].append(node)
        pending += node.inputs
    return Network.assemble(members, groups, factory.context.precision, factory.context.backend)
