"""The stack of recurrent layers."""

from cntklite import nodes
from tests.nodes.cases.makers import mostly_zeros

GATES = {"lstm": 4, "gru": 3, "rnnTanh": 1, "rnnReLU": 1}


def stack(case, node):
    kind, hidden, width = case.pick(*GATES), 3, 2
    layers, directions = case.pick((1, 1), (1, 1), (1, 2), (2, 1))
    sizes = [width] + [hidden * directions] * (layers - 1)
    columns = GATES[kind] * directions * sum(size + hidden + 2 for size in sizes)
    weights = case.parameter((hidden, columns), lambda rng, shape: rng.uniform(-0.7, 0.7, shape))
    x = case.input((width,), mostly_zeros, sparse=True) if case.pick(False, True) else case.input((width,))
    settings = {"numLayers": layers, "bidirectional": directions == 2, "recurrentOp": kind}
    if case.pick(False, False, True):
        return node(weights, nodes.RowStack(x, nodes.Tanh(x), axis=2), hidden, axis=2, **settings)
    return node(weights, x, hidden, **settings)


CASES = {"OptimizedRNNStack": stack}
