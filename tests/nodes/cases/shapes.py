"""Nodes that rearrange or reduce a sample."""

from cntklite import nodes
from tests.nodes.cases.makers import normal


def reshape(case, node):
    shape = case.shape()
    source = nodes.TransposeDimensions(case.operand((2, *shape)))  # not contiguous
    return node(source, case.pick((0,), (2, 0), (0, 1, 2)))


def some_axes(case, shape):
    return case.rng.permutation(len(shape))[: case.integer(1, len(shape))] + 1


def transposed(case, node):
    shape = case.shape()
    if case.pick(False, True):
        return node(case.operand(shape), permutation=case.rng.permutation(len(shape)) + 1)
    return node(case.operand(shape), axis1=case.integer(1, 4), axis2=2)


def sliced(case, node):
    shape, cuts = case.shape(), []
    axes = some_axes(case, shape)
    for length in (shape[axis - 1] for axis in axes):
        begin = case.integer(0, length - 1)
        end = case.integer(begin + 1, length)
        cuts.append((begin - case.pick(0, length), end - case.pick(0, length), case.pick(1, 2, -1, 3, -2)))
    begins, ends, strides = zip(*cuts, strict=True)
    return node(case.operand(shape), begins, ends, axis=axes, strideMultiplier=strides)


def stacked(case, node):
    shape = case.shape()
    axis = case.integer(1, len(shape) + 1)
    shapes = [(*shape[: axis - 1], case.integer(1, 3), *shape[axis:]) for _ in range(case.integer(1, 3))]
    return node(*map(case.operand, shapes), axis=axis)


def reduced(case, node):
    shape, operation = case.shape(), case.pick("Sum", "Mean", "LogSum", "Max", "Min", "Prod", "Argmax", "Argmin")
    values = (lambda rng, size: rng.uniform(0.9, 1.1, size)) if operation == "Prod" else normal
    axis = (
        case.integer(0, len(shape)) if "Arg" in operation else case.pick(tuple(some_axes(case, shape)), 0, -1, -2, -3)
    )
    flag = {"dropAxes" if axis not in (0, -1) else "keepDimensions": case.pick(False, True)}
    if axis == -2:
        x = case.input(shape, values)
        return nodes.ReconcileDynamicAxis(node(x, operation, axis=axis), x)
    return node(case.operand(shape, values), operation, axis=axis, **flag)


def legacy_reshape(case, node):
    source = case.pick(lambda: case.input((4, 3)), lambda: case.parameter((6, 4)))()
    return node(source, 12, **case.pick({}, {"imageWidth": 3, "imageHeight": 2, "imageLayout": "CHW"}))


CASES = {
    "Reshape": reshape,
    "Squeeze": lambda case, node: node(case.operand((1, case.pick(1, 3), 1)), axes=case.pick(0, -1, (1, 3))),
    "TransposeDimensions": transposed,
    "Slice": sliced,
    "RowStack": stacked,
    "RowRepeat": lambda case, node: node(case.operand(case.shape()), case.integer(1, 3)),
    "ReduceElements": reduced,
    "LegacyReshape": legacy_reshape,
    "Diagonal": lambda case, node: node(case.operand((case.integer(1, 4),) * 2)),
    "KhatriRaoProduct": lambda case, node: node(case.operand(case.shape(2)), case.operand(case.shape(1))),
    "EnvironmentInput": lambda case, node: nodes.Plus(case.input((2,)), node("isTraining")),
}
