"""Turns a BrainScript builder's text into a Network."""

from cntklite.builders.brainscript import syntax
from cntklite.builders.brainscript.budget import current_budget
from cntklite.builders.brainscript.evaluator import Evaluator
from cntklite.builders.brainscript.grammar import parse_expression
from cntklite.builders.brainscript.includes import preprocess
from cntklite.builders.brainscript.library_scope import library_scope
from cntklite.builders.brainscript.node_factory import NodeFactory
from cntklite.builders.brainscript.values import Lazy, Record, Value, describe
from cntklite.builders.context import BuildContext
from cntklite.config.source import SourceText
from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.system.recursion import with_deep_stack


def build_brainscript(source: SourceText, context: BuildContext) -> Network:
    """Builds a network from its record in { } or [ ], or from an expression in ( ) that gives one."""
    if not source.text.startswith(("{", "[", "(")):
        raise CntkError("expected the BrainScript network in { }, or an expression in ( ).", source.location())
    expression = parse_expression(preprocess(source, context.include_folders))
    if not source.text.startswith("("):
        expression = syntax.New(source.location(), "ComputationNetwork", expression)
    network = evaluate(expression, context, "network")  # CNTK makes the builder a field of that name
    if not isinstance(network, Network):
        raise CntkError(f"the builder gives {describe(network)}; expected 'new ComputationNetwork'.", source.location())
    return network


def evaluate(expression: syntax.Expression, context: BuildContext, path: str = "") -> Value:
    evaluator = Evaluator(NodeFactory(context))
    given = {"deviceId": -1.0, "traceLevel": float(context.trace_level), "precision": context.precision}
    scope = Record({name: Lazy.of(value) for name, value in given.items()}, library_scope(evaluator))

    def run() -> Value:
        current_budget.set(evaluator.budget)
        return evaluator.evaluate(expression, scope, path)

    try:
        return with_deep_stack(run)
    except RecursionError:
        raise CntkError("a value nests without end.", expression.where) from None
