"""A broken model, or a label that makes no sense, never gives a figure that looks good."""

import numpy as np
import pytest

from cntklite import CntkError, Network, nodes
from tests.support import DEVICES, build

LABELS = np.eye(3)[[0, 0]]


def outcome(description, device, precision="float", **data):
    """The value of the node `c`."""
    network = build(description).CopyTo(device=device, precision=precision)
    return network.evaluate({name: [np.array(rows, float).reshape(len(rows), -1)] for name, rows in data.items()}, "c")[
        "c"
    ]


@DEVICES
@pytest.mark.parametrize(
    "node",
    [
        "ClassificationError (y, z)",
        "ClassificationError (z, y)",
        "ClassificationError (y, z, topN = 2)",
        "ClassificationError (z, y, topN = 2)",
        "ClassificationError (y, sparse)",
        "ClassificationError (y, Hardmax (z))",
        "EditDistanceError (y, z)",
        "EditDistanceError (z, y, subPen = 2)",
        "EditDistanceError (y, Hardmax (z))",
        "SumElements (Hardmax (z))",
        "SumElements (Parameter (2, 3) * Hardmax (z))",
    ],
)
def test_a_nan_anywhere_in_a_sample_makes_the_result_nan(node, device):
    network = build(f"y = Input {{3}} ; z = Input {{3}} ; sparse = SparseInput {{3}} ; c = {node}").CopyTo(
        device=device
    )
    for place in (0, 1, 2, slice(None)):
        scores = LABELS.copy()
        scores[1, place] = np.nan
        assert np.isnan(network.evaluate({"y": [LABELS], "z": [scores], "sparse": [scores]}, "c")["c"]).all()
    scores[1] = np.inf, -np.inf, 0
    assert np.isfinite(network.evaluate({"y": [LABELS], "z": [scores], "sparse": [scores]}, "c")["c"]).all()


@DEVICES
def test_hardmax_spoils_only_the_sample_with_the_nan(device):
    (found,) = outcome("z = Input {3} ; c = Hardmax (z)", device, z=[[1, 3, 2], [1, np.nan, 0]])
    np.testing.assert_array_equal(found, [[0, 1, 0], [np.nan] * 3])


RANKER = "g = Input {{1}} ; s = Input {{1}} ; q = Input {{1}} ; c = {} (g, s, q)"
rankers = pytest.mark.parametrize("ranker", [RANKER.format(name) for name in ("NDCG1Eval", "LambdaRank")], ids="NL")


@DEVICES
@rankers
def test_a_nan_score_or_gain_makes_a_ranking_nan(ranker, device):
    for row in range(4):
        spoilt = np.where(np.arange(4) == row, np.nan, 1)
        assert np.isnan(outcome(ranker, device, g=[2, 1, 1, 0], s=spoilt, q=[1, 1, 2, 3]))
    assert np.isnan(outcome(ranker, device, g=[2, np.nan], s=[1, 0], q=[1, 1]))


@DEVICES
@rankers
@pytest.mark.parametrize(("precision", "limit"), [("float", 2**24), ("double", 2**53)])
def test_query_ids_stay_distinct_or_are_refused(ranker, precision, limit, device):
    def value(*ids):
        return outcome(ranker, device, precision, g=[2, 1, 4, 1], s=[9, 1, 2, 6], q=np.repeat(ids, 2))

    assert value(limit - 2, limit - 1) == value(7, 8) != value(7, 7)
    for ids in [(limit, limit + 1), (0, -limit), (0, np.nan)]:
        with pytest.raises(CntkError, match=f"a query id in 'q' is not a number below {limit}"):
            value(*ids)


@pytest.mark.parametrize("node", ["OneHot (x, 16777217)", "ClassificationError (y, y)", "EditDistanceError (y, y)"])
def test_more_classes_than_a_float_can_number_are_refused(node):
    network = build(f"x = Input {{1}} ; y = SparseInput {{16777217}} ; c = {node}")
    with pytest.raises(CntkError, match=r"can tell only 16777216 apart\. Use precision=double"):
        network.evaluate({"x": [1], "y": np.array([1])}, "c")


def test_double_precision_tells_such_classes_apart():
    network = "a = Input {1} ; b = Input {1} ; c = ClassificationError (OneHot (a, 20000000), OneHot (b, 20000000))"
    assert outcome(network, "cpu", "double", a=[2**24, 2**24 + 1], b=[2**24 + 1] * 2) == 1


@pytest.mark.parametrize(
    "node",
    ["ClassificationError (y, z)", "CrossEntropyWithSoftmax (y, z)", "CrossEntropy (y, p)", "Logistic (y, p)"],
)
def test_a_choice_among_one_class_is_refused_but_its_model_still_predicts(node):
    network = build(f"y = Input {{1}} ; z = Input {{1}} ; p = Softmax (z) ; c = {node} ; out = Negate (z)")
    assert network.evaluate({"z": [2]}, "out")["out"] == -2
    with pytest.raises(CntkError, match=r"node 'c' .*has one output"):
        network.evaluate({"y": [1], "z": [2]}, "c")


@DEVICES
@pytest.mark.parametrize(
    "node", ["ClassificationError", "CrossEntropyWithSoftmax", "CrossEntropy", "EditDistanceError"]
)
def test_a_label_outside_the_classes_is_refused(node, device):
    network = build(f"i = Input {{1}} ; z = Input {{3}} ; y = OneHot (i, 3) ; c = {node} (y, z)").CopyTo(device=device)
    for index in (3, -1, np.nan):
        with pytest.raises(CntkError, match=r"in 'y'.* names? no class; expected .* 0 to 2"):
            network.evaluate({"i": [0, index], "z": LABELS}, "c")
    assert network.evaluate({"i": [0, 2], "z": np.eye(3)[[0, 2]]}, "c")["c"] < 1.2


@DEVICES
@pytest.mark.parametrize(
    ("node", "label", "p", "problem"),
    [
        ("Logistic", -1, 0.1, "labels in 'y' are not from 0"),
        ("Logistic", 2, 0.9, "labels in 'y' are not from 0"),
        ("Logistic", 1, 5, "values in 'p' are not probabilities"),
        ("Logistic", 0, -5, "values in 'p' are not probabilities"),
        ("CrossEntropy", 1, 5, "values in 'p' are not probabilities"),
    ],
)
def test_what_would_give_a_negative_loss_is_refused(node, label, p, problem, device):
    with pytest.raises(CntkError, match=f"1 of the minibatch's {problem}"):
        outcome(f"y = Input {{1}} ; p = Input {{1}} ; c = {node} (y, p)", device, y=[1, 0, label], p=[1, 0, p])


@DEVICES
def test_the_decoder_refuses_nan_scores(device):
    network = "y = Input {3} ; z = Input {3} ; c = SequenceDecoder (y, z, Parameter (3, 3))"
    with pytest.raises(CntkError, match="1 of the minibatch's position scores are NaN"):
        outcome(network, device, y=np.eye(3), z=[[1, 0, 0], [0, np.nan, 0], [0, 0, 1]])


@DEVICES
def test_ctc_refuses_a_nan_in_its_labels(device):
    network = "y = Input {3} ; z = Input {3} ; c = ForwardBackward (LabelsToGraph (y), z, 2)"
    with pytest.raises(CntkError, match="malformed in 1 of"):
        outcome(network, device, y=[[2, np.nan, 0], [1, 0, 0]], z=LABELS)


@DEVICES
def test_the_softmax_gradient_is_that_of_the_value_for_any_labels(device):
    labels, z = nodes.Input(3), nodes.Input(3, name="z")
    ce = nodes.CrossEntropyWithSoftmax(labels, z)
    found = Network(ce, device=device).gradients(ce, {labels: [[1, 1, 0], [0, 0, 0]], z: np.zeros((2, 3))}, [z])
    np.testing.assert_allclose(found["z"], np.array([[-1, -1, 2], [0, 0, 0]]) / 3, atol=1e-6)


@pytest.mark.parametrize("node", ["ClassificationError", "CrossEntropyWithSoftmax"])
def test_an_axis_with_one_class_is_refused(node):
    inputs = "y = Input {1:3} ; z = Input {1:3}"
    build(f"{inputs} ; c = {node} (y, z, axis = 2)")
    with pytest.raises(CntkError, match=r"line 2: 'z' \[1 x 3\] has one output along axis 1"):
        build(f"{inputs} ; c = {node} (y, z, axis = 1)")


@DEVICES
def test_ctc_hands_a_nan_score_on(device):
    network = "y = Input {3} ; z = Input {3} ; c = ForwardBackward (LabelsToGraph (y), z, 2)"
    for step in range(3):
        scores = np.zeros((3, 3))
        scores[step, 1] = np.nan
        assert np.isnan(outcome(network, device, y=[[2, 0, 0], [1, 0, 0], [1, 0, 0]], z=scores))


@DEVICES
def test_a_call_that_is_wrong_in_two_ways_does_not_spoil_the_next(device):
    network = build("y = Input {1} ; p = Input {1} ; c = Logistic (y, p)").CopyTo(device=device)
    with pytest.raises(CntkError, match="not probabilities"):
        network.evaluate({"y": [-1], "p": [5]}, "c")
    assert network.evaluate({"y": [1], "p": [0.5]}, "c")["c"] == pytest.approx(np.log(2))
