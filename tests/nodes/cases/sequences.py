"""Nodes that move values along and between sequences."""

from cntklite import nodes
from tests.nodes.cases.makers import (
    for_each,
)


def delayed(case, node):
    shape = case.shape(2)
    initial = [case.parameter(case.broadcasting(shape))] if case.pick(False, True) else []
    delay = node(timeStep=case.integer(1, 3), defaultHiddenActivation=case.pick(0.1, -2))
    if case.pick(True, False):
        product = nodes.Times(case.parameter(shape + shape), delay, outputRank=len(shape))
        delay.attach_inputs(nodes.Tanh(nodes.Plus(product, case.input(shape))), *initial)
    else:
        delay.attach_inputs(case.input(shape), *initial)
    return delay


CASES = for_each("PastValue FutureValue", delayed)
