"""The criteria that were recorded from CNTK 2.7, beyond the bare nodes of test_goldens.py."""

from functools import partial

import numpy as np

from cntklite import nodes
from cntklite.nodes.labelling import ForwardBackward, LabelsToGraph
from cntklite.nodes.ranking import LambdaRank
from cntklite.nodes.similarity import CosDistance, CosDistanceWithNegativeSamples
from tests.nodes.goldens import cases, check, check_with_gradients
from tests.support import DEVICES, needs_shared

pytestmark = needs_shared


def dot(a, b):
    return nodes.ReduceElements(nodes.ElementTimes(a, b), "Sum", axis=1)


def binary_cross_entropy(_, p, label):
    """CNTK's composite keeps the logarithms' arguments a little above 0."""
    yes = nodes.Log(nodes.Plus(p, nodes.Constant(np.float32(1e-6))))
    no = nodes.Log(nodes.Minus(nodes.Constant(np.float32(1 + 1e-6)), p))
    unlabelled = nodes.Minus(nodes.Constant(1), label)
    return nodes.Negate(nodes.Plus(nodes.ElementTimes(label, yes), nodes.ElementTimes(unlabelled, no)))


def negative_samples(attrs, x, y):
    counts = (nodes.Constant(attrs[key]) for key in ("shift", "num_negative_samples"))
    return CosDistanceWithNegativeSamples(x, y, *counts)


MAKERS = {
    "cross_entropy_with_softmax": lambda _, z, label: nodes.Minus(
        nodes.ReduceElements(z, "LogSum", axis=1), dot(label, z)
    ),
    "squared_error": lambda _, x, y: dot(nodes.Minus(x, y), nodes.Minus(x, y)),
    "binary_cross_entropy": binary_cross_entropy,
    "cosine_distance": lambda _, x, y: CosDistance(x, y),
    "cosine_distance_with_negative_samples": negative_samples,
    "ctc": lambda attrs, labels, z: ForwardBackward(LabelsToGraph(labels), z, **attrs),
    "LambdaRank": lambda _, *inputs: LambdaRank(*inputs),
    "CrossEntropyWithSoftmax": lambda _, *inputs: nodes.CrossEntropyWithSoftmax(*inputs),
    "Logistic": lambda _, *inputs: nodes.Logistic(*inputs),
}

# CNTK's gradient is 1e30 or NaN for the first, takes the labels to sum to 1 in the second, and slips at tied gains.
WRONG_GRADIENTS = {"cosine_distance_zero_vector", "cross_entropy_node_unnormalised", "lambda_rank_1", "lambda_rank_2"}


@DEVICES
@cases("criteria", keep=lambda case: "caveat" in case or case["op"] not in nodes.__all__ or case["op"] == "LambdaRank")
def test_criteria(case, device):
    make = partial(MAKERS[case["op"]], case["attrs"])
    if case["id"] in WRONG_GRADIENTS:
        check(case, make, device, "double")
    else:
        check_with_gradients(case, make, device)
