"""The operations that came with CNTK's Python API, written in BrainScript, against what CNTK 2.7 computed."""

import json
import math
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from cntklite import CntkError, Network, nodes
from tests.support import PLAIN, assert_close, build, flat

DATA = Path(__file__).parents[1] / "data"
RECORDED = json.loads((DATA / "operations.json").read_text())  # by tools/generate/record_operations.py
GIVEN = {name: np.array(values) for name, values in RECORDED["data"].items()}
INPUTS = {
    "x": np.split(GIVEN["x"].reshape(-1, 2, 3), [2, 6]),
    "b": GIVEN["b"].reshape(3, 2, 3),
    "n": GIVEN["n"].reshape(3, 2).astype(float),
}
LEAVES = """
    time = DynamicAxis () ; x = Input {3:2, dynamicAxis = time} ; b = Input {3:2} ; n = Input {2}
    w = ParameterTensor {3:4} ; weights = ConstantFromString ("1\n8\n0\n3\n2\n5")
"""
EXPRESSIONS = {
    "tan": "Tan (x)",
    "atan": "Atan (Constant (3) .* x)",
    "straight_through": "StraightThrough (Constant (2) .* x)",
    "ones_like": "ConstantLike (x, value = 1) .* x",
    "eye_like": "ConstantLike (w, value = 1, diagonal = true) .* w",
    "eye_like_samples": "ConstantLike (NewReshape (b, 6), value = 1, diagonal = true) .* NewReshape (b, 6)",
    "squeeze": "Squeeze (NewReshape (x, (3:1:2:1))) .* ConstantFromString ('1\n2\n3')",
    "pad": "Padding (x, (2:1), (1:0), value = 0.5)",
    "reflect": "Padding (x, (2:1), (1:1), mode = 'reflect')",
    "symmetric": "Padding (x, (3:0), (1:2), mode = 'symmetric')",
    "gather": "Gather (n, w)",
    "top_values": "TopK (b, 2)",
    "top_indices": "TopK (b, 2, indices = true)",
    "top_of_columns": "TopK (w, 3, axis = 2)",
    "assign": "Assign (ConstantTensor (0, (3:4)), Constant (2) .* w)",
    "sequence_sum": "ReduceElements (x, 'Sum', axis = -2)",
    "sequence_max": "ReduceElements (x, 'Max', axis = -2)",
    "unpack": "UnpackSequence (x, paddingValue = -1)",
    "mask": "UnpackSequence (x, mask = true)",
    "to_sequence": "ToSequence (b)",
    "to_sequence_of_lengths": "ToSequenceWithLengths (b, Greater (Slice (0, 1, n), Constant (1)) + Constant (1))",
    "softmax_in_time": """{ e = Exp (UnpackSequence (x, paddingValue = -1e9))
                            result = ToSequenceLike (e .* Reciprocal (ReduceSum (e, axis = 3)), x) }.result""",
    "unpack_batch": "UnpackBatchAxis (b)",
    "to_batch": "ToBatchAxis (w)",
    "uniform": "RandomDistribution (shape = (3:2), location = 1, scale = 2, rngSeed = 5)",
    "gumbel": "RandomDistributionLike (weights, distribution = 'gumbel', location = 1, scale = 2, rngSeed = 5)",
    "bernoulli": "RandomDistribution (shape = 12, distribution = 'bernoulli', location = 0.3, rngSeed = 5)",
    "sample": "RandomSample (weights, 7, allowDuplicates = true, rngSeed = 5)",
    "distinct": "RandomSample (weights, 4, rngSeed = 5)",
    "frequency": "GetInclusionFrequency (weights, 7, true)",
    "inclusion": "RandomSampleInclusionFrequency (weights, 4, rngSeed = 5)",
}


def network_of(expressions):
    lines = [
        f"{name} = Pass ({text}, tag = 'output') ; {name}_squared = {name} .* {name}"
        for name, text in expressions.items()
    ]
    network = build("\n".join([LEAVES, *lines]))
    network["w"].value = GIVEN["w"].reshape(4, 3)
    return network


def assert_as_recorded(values, name, key="y"):
    np.testing.assert_allclose(flat(values), RECORDED[name][key], rtol=2e-5, atol=2e-6, err_msg=f"{name}: {key}")


@cache
def everything():
    return network_of(EXPRESSIONS)


@pytest.mark.parametrize("name", sorted(RECORDED.keys() - {"data"}))
def test_values_and_gradients_are_those_of_cntk(name):
    assert_as_recorded(everything().evaluate(INPUTS, name)[name], name)
    if wanted := sorted(RECORDED[name].keys() - {"y"}):
        for leaf, gradient in everything().gradients(f"{name}_squared", INPUTS, wanted).items():
            assert_as_recorded(gradient, name, leaf)


def test_a_stored_model_with_every_one_of_them_still_opens():
    results = Network.Load(DATA / "operations.dnn").evaluate(INPUTS)
    assert results.keys() == EXPRESSIONS.keys()
    for name, values in results.items():
        assert_as_recorded(values, name)


@pytest.mark.parametrize("count", [1, 7, 300])
def test_top_k_puts_nans_first_and_keeps_the_order_of_ties(backends, count):
    scores = np.random.default_rng(0).choice([np.nan, -np.inf, np.inf, *range(-20, 20)], (5, 2, 300))
    x = nodes.Input((300, 2), name="x")
    network = Network(nodes.TopK(x, count, name="values"), nodes.TopK(x, count, indices=True, name="indices"))
    indices = np.argsort(-np.nan_to_num(scores, nan=1000, posinf=100, neginf=-100), kind="stable")[..., :count]
    expected = {"values": np.take_along_axis(scores, indices, -1), "indices": indices}
    for backend in (PLAIN, *backends):
        assert_close(network.CopyTo(device=backend).evaluate({"x": scores}), expected, 0)


def test_no_activation_or_maximum_hides_a_nan(backends):
    x = nodes.Input((4, 4, 20), name="x")
    maps = nodes.Convolution(nodes.Parameter(0), x, (3, 3), mapCount=20)
    unary = (nodes.ReLU, nodes.Sqrt, nodes.ExponentialLinearUnit, nodes.StraightThrough, nodes.Log)
    pools = [nodes.Pooling(source, (2, 2), strideShape=2) for source in (x, nodes.Slice(x, 0, 2, axis=3))]
    results = [*(node(x) for node in unary), *pools, nodes.ReLU(maps), nodes.ReduceElements(x, "Max", axis=-2)]
    network, data = Network(*results), np.ones((2, 20, 4, 4))
    data[0, 0, 0, 0] = np.nan
    for backend in (PLAIN, *backends):
        for name, values in network.CopyTo(device=backend).evaluate({"x": [data]}).items():
            assert math.isnan(flat(values)[0]), name


def test_a_product_has_its_gradient_at_zero():
    network = Network(nodes.ReduceElements(nodes.Input(3, name="x"), "Prod", name="y"))
    gradient = network.gradients("y", {"x": [[2.0, 0, 5], [0, 0, 5], [2, 3, 5]]}, ["x"])["x"]
    assert gradient.tolist() == [[0, 10, 0], [0, 0, 0], [15, 10, 6]]


def test_assign_takes_effect_after_each_minibatch():
    total = nodes.Constant([1.0], name="total")
    added = nodes.Assign(total, nodes.Plus(total, nodes.SumElements(nodes.Input(1, name="x"))), name="new")
    network = Network(added, nodes.Negate(total, name="old"))
    results = [network.evaluate({"x": np.array([[2.0], [3]])}) for _ in range(3)]
    assert [(result["old"].item(), result["new"].item()) for result in results] == [(-1, 6), (-6, 11), (-11, 16)]


def test_normal_numbers_are_fresh_and_differ_between_nodes():
    x = nodes.Input(100, name="x")
    network = Network(*(nodes.RandomDistribution(x, distribution="normal", location=1, scale=2, name=n) for n in "ab"))
    first, second = (network.evaluate({"x": np.zeros((200, 100))}) for _ in range(2))
    drawn = np.array([flat(each) for each in (first["a"], first["b"], second["a"])])
    np.testing.assert_allclose(np.cov(drawn), 4 * np.eye(3), atol=0.15)
    np.testing.assert_allclose(np.quantile(drawn, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), [-3, -1, 1, 3, 5], atol=0.07)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("Gather (n + Constant (1), w)", "2 of its indices are not from 0 to 3"),
        ("Gather (n - Constant (1), w)", "1 of its indices are not from 0 to 3"),
        ("Gather (n, b)", "expected a parameter or a constant"),
        ("GatherPacked (Slice (0, 1, n) + Constant (1), w)", "1 of its indices are not below 4"),
        ("TransposeTimes (x, x, inferInputRankToMap = -2)", "sum the product with ReduceElements"),
        ("Pooling (b, 'max', (2:2), lowerPad = 2)", "would have no effect, since automatic padding is on"),
        ("TopK (b, 4)", "has no 4 elements along axis 1"),
        ("Padding (b, 1, (1:1))", "expected each to have one number for each axis"),
        ("Padding (b, 3, 0, mode = 'reflect')", "mode=reflect can add at most 2 elements"),
        ("Squeeze (b, axes = -1)", "has no axis 2 of size 1"),
        ("ConstantLike (b, diagonal = true)", "is not a matrix"),
        ("Assign (w, Tanh (w))", "it would overwrite what training teaches 'w'"),
        ("Assign (b, w)", "not compatible"),
        ("Assign (ConstantTensor (0, (3:2)), b)", "is minibatch data"),
        ("ToSequenceWithLengths (b, Slice (0, 1, n))", "found the length 3; expected 1 to 2"),
        ("ToSequence (x)", "expected samples, but its input has sequences of the lengths (2, 4, 1)"),
        ("UnpackBatchAxis (x)", "expected samples, but its input has sequences"),
        ("ToSequenceLike (b, x)", "3 samples of 2 steps do not fit sequences of the lengths (2, 4, 1)"),
        ("ToBatchAxis (w) + b", "must be equally long"),
        ("NewReshape (UnpackSequence (x, nominalSize = 5), 30)", "the longest sequence has 4 steps"),
        ("GetRandomSample (weights, 6, false)", "only 5 have a weight above 0"),
        ("GetRandomSample (-weights, 2, true)", "weights must be finite numbers from 0"),
        ("GetInclusionFrequency (ConstantTensor (0, 3), 2, true)", "weights must be finite numbers from 0"),
        ("RandomDistribution (shape = 2, distribution = 'bernoulli', location = 2)", "expected a probability"),
    ],
)
def test_errors(expression, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        network = network_of({"y": expression})
        network.evaluate(INPUTS, "y")
        network.gradients("y", INPUTS, ["w"])


def test_a_product_can_sum_over_each_sequence():
    network = build("a = Input {3:2} ; b = Input {2} ; y = Times (a, b, inferInputRankToMap = -2, tag = 'output')")
    vectors = [matrices[:, :, 0] for matrices in INPUTS["x"]]
    expected = [np.einsum("tkm,tk->m", *pair) for pair in zip(INPUTS["x"], vectors, strict=True)]
    np.testing.assert_allclose(flat(network.evaluate({"a": INPUTS["x"], "b": vectors})["y"]), flat(expected), 1e-5)


def test_cntks_one_node_for_that_sum_loads():
    stored = build(
        "a = Input {3:2} ; b = Input {2} ; y = Times (a, b, tag = 'output') ; z = Negate (y, tag = 'output')"
    )
    stored["y"].configure(inferInputRankToMap=-2)
    stored.Save("sum.dnn")
    vectors = [matrices[:, :, 0] for matrices in INPUTS["x"]]
    expected = flat([np.einsum("tkm,tk->m", *pair) for pair in zip(INPUTS["x"], vectors, strict=True)])
    found = Network.Load("sum.dnn").evaluate({"a": INPUTS["x"], "b": vectors})
    np.testing.assert_allclose([flat(found["y"]), flat(found["z"])], [expected, -expected], 1e-5)
