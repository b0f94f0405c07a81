"""How to make a random instance of each registered node. A node without an entry here fails the suite."""

import numpy as np
from hypothesis import strategies as st

from cntklite import Network, nodes
from cntklite.nodes.node import REGISTRY


def normal(rng, shape):
    return rng.standard_normal(shape)


def positive(rng, shape):
    return rng.uniform(0.3, 2, shape)


def inside_unit(rng, shape):
    return rng.uniform(-0.9, 0.9, shape)


def probability(rng, shape):
    return rng.uniform(0.1, 0.9, shape)


def few_integers(rng, shape):
    return rng.integers(-1, 4, shape).astype(float)


def mostly_zeros(rng, shape):
    return rng.standard_normal(shape) * (rng.random(shape) < 0.3)


def distributions(rng, shape):
    weights = positive(rng, shape)
    return weights / weights.sum(axis=tuple(range(1, len(shape))), keepdims=True)


class Case:
    """Makes the leaves of a small graph, and later data for them."""

    def __init__(self, draw):
        self.draw = draw
        self.rng = np.random.default_rng(draw(st.integers(0, 2**32)))
        self.generators = {}
        self.differentiable = []
        self.count = 0

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def integer(self, lowest, highest):
        return self.draw(st.integers(lowest, highest))

    def shape(self, most_rank=3):
        return tuple(self.draw(st.lists(st.sampled_from([3, 1, 2, 5, 9]), min_size=1, max_size=most_rank)))

    def input(self, shape, values=normal, *, sparse=False, gradient=True):
        node = (nodes.SparseInput if sparse else nodes.Input)(shape)
        self.generators[self._named(node, gradient)] = values
        return node

    def parameter(self, shape, values=normal, *, gradient=True):
        return self._named(nodes.Parameter(value=values(self.rng, shape[::-1])), gradient)

    def operand(self, shape, values=normal, *, gradient=True):
        return self.pick(self.input, self.parameter)(shape, values, gradient=gradient)

    def broadcasting(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(self.pick(size, size, 1) for size in shape[: len(shape) - self.integer(0, len(shape) - 1)])

    def _named(self, node, gradient):
        self.count += 1
        node.name = f"leaf{self.count}"
        if gradient:
            self.differentiable.append(node.name)
        return node

    def lengths(self):
        count = self.rng.integers(1, 6)
        return np.ones(count, int) if self.rng.random() < 0.25 else self.rng.integers(1, 7, count)

    def data(self, lengths):
        return {
            node.name: [values(self.rng, (length, *node.declared_shape[::-1])) for length in lengths]
            for node, values in self.generators.items()
        }

    def network(self, node, precision, device):
        """It has the nodes `result`, and `loss`, which weighs each of the result's elements differently."""
        node.name = "result"
        Network(node, precision="double")  # settles its shape
        weights = (self.input if node.axis else self.parameter)(node.shape, gradient=False)
        loss = nodes.SumElements(nodes.ElementTimes(node, weights), name="loss")
        return Network(node, loss, precision="double").CopyTo(precision=precision, device=device)


def unary(values=normal, gradient=True):
    return lambda case, node: node(case.operand(case.shape(), values, gradient=gradient))


def zipped(*values, gradients=(True, True, True)):
    def make(case, node):
        shape = case.shape()
        operands = zip(values, gradients, strict=False)
        return node(*(case.operand(case.broadcasting(shape), kind, gradient=wanted) for kind, wanted in operands))

    return make


def criterion(*values, gradients=(True, True), sparse=False):
    def make(case, node, **settings):
        shape = case.shape(2)
        operands = zip(values, gradients, strict=False)
        inputs = [case.input(shape, kind, sparse=sparse and case.pick(False, True), gradient=g) for kind, g in operands]
        return node(*inputs, **settings)

    return make


def times(case, node):
    outer, inner, extra = case.shape(2), case.shape(2), case.pick((), (), (2,), (1,))
    left = case.pick(case.parameter, case.parameter, case.input)(outer + inner)
    if case.pick(False, False, True):
        return node(left, case.input(inner + extra, mostly_zeros, sparse=True), outputRank=len(outer))
    return node(left, case.operand(inner + extra), outputRank=len(outer))


def transpose_times(case, node):
    inner = case.shape(1)
    return node(case.operand(inner + case.pick((4,), ())), case.operand(inner + case.pick((), (3,))))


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


def statistic(case, node):
    shape = case.shape()
    made = node(case.input(shape, gradient=False))
    Network(made, precision="double")
    made.finish(normal(case.rng, shape), positive(case.rng, shape))
    return nodes.Plus(made, case.input(shape))


def normalization(case, node):
    shape = case.pick(case.shape(), (1, 1, 3))
    of_statistics = (3, 1) if shape == (1, 1, 3) else case.broadcasting(shape)
    return node(case.input(shape), case.parameter(of_statistics), case.parameter(of_statistics, positive))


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


def classification_error(case, node):
    shape = (case.integer(1, 9),)
    labels, scores = (case.input(shape, few_integers, sparse=case.pick(False, True)) for _ in range(2))
    return node(labels, scores, topN=case.integer(1, shape[0]))


def edit_distance(case, node):
    penalties = case.pick((1, 1, 1), (2, 1, 1), (0.3, 0.1, 0.2))
    settings = dict(zip(("subPen", "delPen", "insPen"), penalties, strict=True))
    settings |= {"squashInputs": case.pick(False, True), "tokensToIgnore": case.pick((), (0,), (1, 2))}
    return criterion(few_integers, few_integers, sparse=True)(case, node, **settings)


def one_hot(case, node):
    shape = case.shape(2)
    settings = {"axis": case.integer(-len(shape) - 1, len(shape)), "sparse": case.pick(False, True)}
    return node(case.operand(shape, few_integers), case.integer(1, 4), **settings)


def for_each(names, make):
    return dict.fromkeys(names.split(), make)


CASES = {
    "InputValue": lambda case, _: case.input(case.shape()),
    "SparseInputValue": lambda case, _: case.input(case.shape(), mostly_zeros, sparse=True),
    "LearnableParameter": lambda case, _: case.parameter(case.shape()),
    **for_each("Pass Negate Abs Floor Exp Sigmoid StableSigmoid Tanh RectifiedLinear ExponentialLinearUnit", unary()),
    **for_each("Sin Cosine Sinh Cosh Asinh Softmax LogSoftmax Hardmax Dropout", unary()),
    **for_each("SumElements SumColumnElements MatrixL1Reg MatrixL2Reg", unary()),
    **for_each("Reciprocal Sqrt Log", unary(positive)),
    **for_each("Asin Acos Atanh", unary(inside_unit)),
    **for_each("Plus Minus ElementTimes DiagTimes LogPlus", zipped(normal, normal)),
    **for_each(
        "Less LessEqual Greater GreaterEqual Equal NotEqual", zipped(few_integers, few_integers, gradients=[0, 0])
    ),
    **for_each("PerDimMeanVarNormalization PerDimMeanVarDeNormalization", normalization),
    **for_each("PastValue FutureValue", delayed),
    **for_each("Mean InvStdDev", statistic),
    "StopGradient": unary(gradient=False),
    "Pow": zipped(positive, normal),
    "If": zipped(few_integers, normal, normal, gradients=(False, True, True)),
    "Clip": zipped(lambda rng, shape: -positive(rng, shape), positive, normal, gradients=(False, False, True)),
    "Times": times,
    "TransposeTimes": transpose_times,
    "Reshape": reshape,
    "TransposeDimensions": lambda case, node: node(case.operand(case.shape()), axis1=case.integer(1, 4), axis2=2),
    "Slice": sliced,
    "RowStack": stacked,
    "ReduceElements": reduced,
    "CrossEntropyWithSoftmax": criterion(distributions, normal),
    "CrossEntropy": criterion(distributions, probability),
    "SquareError": criterion(normal, normal, sparse=True),
    "Logistic": criterion(probability, probability, gradients=(False, True)),
    "ClassificationError": classification_error,
    "NDCG1Eval": lambda case, node: node(*(case.input((1,), few_integers) for _ in range(3))),
    "EditDistanceError": edit_distance,
    "OneHot": one_hot,
}

WITHOUT_GRADIENT = {"ClassificationError", "NDCG1Eval", "EditDistanceError", "OneHot"}
OPERATIONS = sorted({node_class.operation for node_class in REGISTRY.values()})


def make(operation, data, precision="double", device="cpu"):
    case = Case(data.draw)
    return case, case.network(CASES[operation](case, REGISTRY[operation]), precision, device)
