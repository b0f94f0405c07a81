"""Leaves, elementwise nodes, products, the plain criteria and the evaluation nodes."""

from cntklite import Network, nodes
from tests.nodes.cases.makers import (
    criterion,
    distributions,
    few_integers,
    for_each,
    inside_unit,
    mostly_zeros,
    normal,
    positive,
    probability,
    unary,
    zipped,
)


def times(case, node):
    outer, inner, extra = case.shape(2), case.shape(2), case.pick((), (), (2,), (1,))
    left = case.pick(case.parameter, case.parameter, case.input)(outer + inner)
    if case.pick(False, False, True):
        return node(left, case.input(inner + extra, mostly_zeros, sparse=True), outputRank=len(outer))
    return node(left, case.operand(inner + extra), outputRank=len(outer))


def transpose_times(case, node):
    inner = case.shape(1)
    return node(case.operand(inner + case.pick((4,), ())), case.operand(inner + case.pick((), (3,))))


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


def classification_error(case, node):
    shape = (case.integer(2, 9),)
    labels, scores = (case.input(shape, few_integers, sparse=case.pick(False, True)) for _ in range(2))
    return node(labels, scores, topN=case.integer(1, shape[0]))


def dummy_criterion(case, node):
    shape = case.shape(2)
    derivatives, prediction = case.input(shape, gradient=False), case.input(shape)
    return node(nodes.ElementTimes(derivatives, prediction), derivatives, prediction)


def edit_distance(case, node):
    penalties = case.pick((1, 1, 1), (2, 1, 1), (0.3, 0.1, 0.2))
    settings = dict(zip(("subPen", "delPen", "insPen"), penalties, strict=True))
    settings |= {"squashInputs": case.pick(False, True), "tokensToIgnore": case.pick((), (0,), (1, 2))}
    return criterion(few_integers, few_integers, sparse=True)(case, node, **settings)


def one_hot(case, node):
    shape = case.shape(2)
    settings = {"axis": case.integer(-len(shape) - 1, len(shape)), "sparse": case.pick(False, True)}
    return node(case.operand(shape, few_integers), case.integer(1, 4), **settings)


CASES = {
    "InputValue": lambda case, _: case.input(case.shape()),
    "SparseInputValue": lambda case, _: case.input(case.shape(), mostly_zeros, sparse=True),
    "LearnableParameter": lambda case, _: case.parameter(case.shape()),
    **for_each(
        "Pass Trace Negate Abs Floor Exp Sigmoid StableSigmoid Tanh RectifiedLinear ExponentialLinearUnit", unary()
    ),
    **for_each("Sin Cosine Sinh Cosh Asinh Softmax LogSoftmax Hardmax Dropout", unary()),
    **for_each("SumElements SumColumnElements MatrixL1Reg MatrixL2Reg", unary()),
    **for_each("Reciprocal Sqrt Log", unary(positive)),
    **for_each("Asin Acos Atanh", unary(inside_unit)),
    **for_each("Plus Minus ElementTimes DiagTimes LogPlus", zipped(normal, normal)),
    **for_each(
        "Less LessEqual Greater GreaterEqual Equal NotEqual", zipped(few_integers, few_integers, gradients=[0, 0])
    ),
    **for_each("PerDimMeanVarNormalization PerDimMeanVarDeNormalization", normalization),
    **for_each("Mean InvStdDev", statistic),
    "StopGradient": unary(gradient=False),
    "Pow": zipped(positive, normal),
    "If": zipped(few_integers, normal, normal, gradients=(False, True, True)),
    "Clip": zipped(lambda rng, shape: -positive(rng, shape), positive, normal, gradients=(False, False, True)),
    "Times": times,
    "TransposeTimes": transpose_times,
    "CrossEntropyWithSoftmax": criterion(positive, normal, fewest=2),
    "CrossEntropy": criterion(distributions, probability),
    "SquareError": criterion(normal, normal, sparse=True),
    "Logistic": criterion(probability, probability, gradients=(False, True)),
    "DummyCriterion": dummy_criterion,
    "ClassificationError": classification_error,
    "NDCG1Eval": lambda case, node: node(*(case.input((1,), few_integers) for _ in range(3))),
    "EditDistanceError": edit_distance,
    "OneHot": one_hot,
}

WITHOUT_GRADIENT = {"ClassificationError", "NDCG1Eval", "EditDistanceError", "OneHot"}
