"""Nodes that came with CNTK's protobuf models."""

import numpy as np

from cntklite import nodes
from tests.nodes.cases.makers import for_each, inside_unit, positive, unary


def outside_unit(rng, shape):
    """Where StraightThrough's gradient is its true one. test_operations.py has the rest."""
    return rng.uniform(1.1, 2, shape) * rng.choice([-1, 1], shape)


def constant_like(case, node):
    diagonal = case.pick(False, True)
    x = (
        case.pick(lambda: case.input((3,)), lambda: case.parameter((3, 2)))()
        if diagonal
        else case.operand(case.shape())
    )
    return node(x, value=case.pick(1, -2.5), diagonal=diagonal)


def padding(case, node):
    shape, mode = case.shape(), case.pick("constant", "reflect", "symmetric")
    head, foot = ([case.integer(0, size - 1 if mode == "reflect" else size) for size in shape] for _ in range(2))
    return node(case.operand(shape), head, foot, mode=mode, value=0.5)


def gather(case, node):
    table = case.shape()
    indices = case.operand(case.shape(2), lambda rng, shape: rng.integers(0, table[-1], shape) + 0.5)
    return node(indices, case.parameter(table))


def top_k(case, node):
    shape = case.shape()
    axis = case.integer(1, len(shape))
    return node(case.operand(shape), case.integer(1, shape[axis - 1]), axis=axis, indices=case.pick(False, False, True))


def assign(case, node):
    shape = case.shape()
    return node(nodes.Constant(np.zeros(shape[::-1])), case.parameter(case.broadcasting(shape)))


def certain_numbers(case, node):
    """These properties need the same result each time. test_operations.py has the distributions."""
    settings = {"distribution": case.pick("uniform", "normal", "gumbel", "bernoulli"), "location": 1, "scale": 0}
    like = case.input(case.shape())
    return (
        node(like, **settings)
        if case.pick(False, True)
        else nodes.Plus(like, node(shape=like.declared_shape, **settings))
    )


def certain_sample(case, node):
    duplicates = case.pick(False, True)
    sample = node(nodes.Constant([0, 0, 2, 0]), case.integer(1, 3) if duplicates else 1, allowDuplicates=duplicates)
    return nodes.Times(case.parameter((3, 4)), sample)


def frequency(case, node):
    weights = case.parameter((5,), positive, gradient=False)
    return node(weights, case.integer(1, 4), allowDuplicates=case.pick(False, True))


def sequences(case, shape):
    """An input whose minibatches all have the same sizes, since each new size is compiled. See test_resizing.py."""
    case.lengths = lambda: case.rng.permutation([4, 1, case.rng.integers(1, 5)])
    return case.input(shape)


def unpacked(case, node):
    """Each step's share of its sequence, as attention works it out."""
    x = sequences(case, case.shape(2))
    padded = nodes.UnpackSequence(nodes.Exp(x), paddingValue=case.pick(0, 0.5), nominalSize=4)
    mask = nodes.ReduceElements(nodes.UnpackSequence(x, mask=True, nominalSize=4), "Mean")
    total = nodes.ReduceElements(padded, "Sum", axis=len(x.declared_shape) + 1)
    return nodes.ToSequenceLike(nodes.ElementTimes(padded, nodes.Plus(nodes.Reciprocal(total), mask)), x)


def to_sequence(case, node):
    x = sequences(case, case.shape(2))
    lengths = nodes.ReduceElements(nodes.UnpackSequence(x, mask=True), "Sum")
    steps = node(nodes.UnpackSequence(x), *case.pick([], [lengths]))
    return nodes.ReconcileDynamicAxis(nodes.ReduceElements(nodes.PastValue(steps), "Sum", axis=-2), x)


def across_samples(case, node):
    x = sequences(case, (2,))
    samples = nodes.UnpackBatchAxis(nodes.ReduceElements(x, "Mean", axis=-2), nominalSize=3)
    products = nodes.Times(samples, nodes.Tanh(nodes.TransposeTimes(samples, samples)))
    return nodes.ReconcileDynamicAxis(nodes.ToBatchAxis(products), x)


CASES = {
    **for_each("UnpackSequence ToSequenceLike", unpacked),
    **for_each("UnpackBatchAxis ToBatchAxis", across_samples),
    "ToSequence": to_sequence,
    **for_each("Tan Atan", unary(inside_unit)),
    "StraightThrough": unary(outside_unit),
    "ConstantLike": constant_like,
    "Padding": padding,
    "Gather": gather,
    "TopK": top_k,
    "Assign": assign,
    "RandomDistribution": certain_numbers,
    "RandomSample": certain_sample,
    "RandomSampleInclusionFrequency": frequency,
}
