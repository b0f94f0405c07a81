"""Nodes that move values along and between sequences."""

from functools import partial

from cntklite import nodes
from tests.nodes.cases.makers import few_integers, for_each, mostly_zeros


def gather(condition, x):
    return nodes.GatherPacked(nodes.PackedIndex(x, nodes.Where(condition)), x)


def scatter(condition, x):
    return nodes.ScatterPacked(condition, nodes.PackedIndex(condition, nodes.Where(condition)), x)


def at_edge(delay, x, steps=1):
    return delay(nodes.ReconcileDynamicAxis(nodes.Constant(0), x), timeStep=steps, defaultHiddenActivation=1)


def last(x):
    return gather(at_edge(nodes.FutureValue, x), x)


def repeats(rng, shape):
    """For one sequence, which must keep a step."""
    counts = rng.choice([0, 0, 1, 1, 2, 0.5], shape)
    counts[rng.integers(len(counts))] = 1
    return counts


def selected(case, _):
    """A recurrence over some of the steps, put back among the others."""
    condition, shape = case.input((1,), repeats, gradient=False), case.shape(2)
    x = case.input(shape, mostly_zeros, sparse=True) if case.pick(False, True) else case.input(shape)
    delay = nodes.PastValue()
    state = nodes.Tanh(nodes.Plus(gather(condition, x), delay))
    delay.attach_inputs(state)
    return scatter(condition, state)


def gathered(case, node):
    if case.pick(False, True):
        return selected(case, node)
    return node(case.input((1,), few_integers, gradient=False), case.parameter((*case.pick((), case.shape(2)), 4)))


def reconciled(case, node):
    shape = case.shape(2)
    kinds = (case.parameter, case.input, partial(case.input, dynamicAxis="other"), lambda s: last(case.input(s)))
    return node(case.pick(*kinds)(shape), case.input((2,)))


def named_axis(case, node):
    case.other_roots.append(node(name="other"))
    return nodes.Plus(case.input((3,)), case.input((3,), dynamicAxis="other"))


def delayed(case, node):
    shape = case.shape(2)
    initial = case.pick(None, case.parameter, lambda shape: last(case.input(shape)))
    initial = [initial(case.broadcasting(shape))] if initial else []
    delay = node(timeStep=case.integer(1, 3), defaultHiddenActivation=case.pick(0.1, -2))
    if case.pick(True, False):
        product = nodes.Times(case.parameter(shape + shape), delay, outputRank=len(shape))
        delay.attach_inputs(nodes.Tanh(nodes.Plus(product, case.input(shape))), *initial)
    else:
        delay.attach_inputs(case.input(shape), *initial)
    return delay


CASES = {
    **for_each("PastValue FutureValue", delayed),
    **for_each("Where PackedIndex ScatterPacked", selected),
    "GatherPacked": gathered,
    "ReconcileDynamicAxis": reconciled,
    "DynamicAxis": named_axis,
}
