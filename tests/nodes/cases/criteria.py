"""Ranking, CTC, the decoder and cosines."""

import numpy as np

from cntklite import nodes
from cntklite.nodes.labelling import LabelsToGraph
from tests.nodes.cases.makers import few_integers, normal, unary


def ctc_labels(blank, density=0.5):
    """Frame-aligned labels that can be aligned, since a token that repeats starts at least two frames later."""

    def generate(rng, shape):
        labels, token, just_started = np.zeros(shape), None, False
        for frame in labels:
            drawn = rng.choice([label for label in range(len(frame)) if label != blank % len(frame)])
            just_started = token is None or (rng.random() < density and not (just_started and drawn == token))
            token = drawn if just_started else token
            frame[token] = 1 + just_started
        return labels

    return generate


def one_hot_rows(rng, shape):
    return np.eye(shape[1])[rng.integers(shape[1], size=shape[0])]


def gains(rng, shape):
    return abs(few_integers(rng, shape))


def lambda_rank(case, node):
    """Lambdas are no derivative of the value, which is flat. test_ranking.py checks them."""
    return node(*(case.input((1,), values, gradient=False) for values in (gains, normal, few_integers)))


def forward_backward(case, node):
    """With a delay above 0, CNTK's gradient is not quite the derivative. test_labelling.py checks that case."""
    classes = case.integer(2, 6)
    blank = case.integer(-1, classes - 1)
    labels = case.input((classes,), ctc_labels(blank), sparse=case.pick(False, True), gradient=False)
    return node(LabelsToGraph(labels), case.input((classes,)), blank, delayConstraint=case.pick(-1, 0))


def sequence_decoder(case, node):
    classes = case.integer(1, 9)
    labels = case.input((classes,), one_hot_rows, sparse=case.pick(False, True), gradient=False)
    return node(labels, case.input((classes,)), case.parameter((classes, classes)))


def cos_distance(case, node):
    shape = case.shape(2)
    return node(case.operand(shape), case.operand(shape))


def negative_samples(case, node):
    shape = (case.integer(2, 20),)
    return node(case.input(shape), case.input(shape), *(nodes.Constant(case.integer(0, 9)) for _ in range(2)))


CASES = {
    "LambdaRank": lambda_rank,
    "LabelsToGraph": unary(),
    "ForwardBackward": forward_backward,
    "SequenceDecoder": sequence_decoder,
    "CosDistance": cos_distance,
    "CosDistanceWithNegativeSamples": negative_samples,
}

WITHOUT_GRADIENT = {"SequenceDecoder"}
