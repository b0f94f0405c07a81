"""Nodes that rearrange or reduce a sample."""

from cntklite import nodes
from tests.nodes.cases.makers import (
    normal,
)


def reshape(case, node):
    shape = case.shape()
    source = nodes.TransposeDimensions(case.operand((2, *shape)))  # not contiguous
    return node(source, case.pick((0,), (2, 0), (0, 1, 2)))


def sliced(case, node):
    shape = case.shape()
    axis = case.integer(1, len(shape))
    begin = case.integer(0, shape[axis - 1] - 1)
    end = case.integer(begin + 1, shape[axis - 1])
    return node(case.operand(shape), *(index - case.pick(0, shape[axis - 1]) for index in (begin, end)), axis=axis)


def stacked(case, node):
    shape = case.shape()
    axis = case.integer(1, len(shape) + 1)
    shapes = [(*shape[: axis - 1], case.integer(1, 3), *shape[axis:]) for _ in range(case.integer(1, 3))]
    return node(*map(case.operand, shapes), axis=axis)


def reduced(case, node):
    shape, operation = case.shape(), case.pick("Sum", "Mean", "LogSum", "Max", "Min", "Prod")
    values = (lambda rng, size: rng.uniform(0.9, 1.1, size)) if operation == "Prod" else normal
    return node(case.operand(shape, values), operation, axis=case.integer(-1, len(shape)))


CASES = {
    "Reshape": reshape,
    "TransposeDimensions": lambda case, node: node(case.operand(case.shape()), axis1=case.integer(1, 4), axis2=2),
    "Slice": sliced,
    "RowStack": stacked,
    "ReduceElements": reduced,
}
