import numpy as np
import pytest

from cntklite import CntkError
from tests.support import job_for


def build(options):
    job = job_for(f"SimpleNetworkBuilder = [ trainingCriterion = CrossEntropyWithSoftmax ; {options} ]")
    return job.build(job.root)


def test_names_shapes_and_seeds_are_cntks():
    network = build("layerSizes = 2:50*2:2 ; evalCriterion = ErrorPrediction ; applyMeanVarNorm ; needPrior = true")
    assert len(network.nodes) == 25
    shapes = {"W0*features": (50,), "W1*H1+B1": (50, 1), "W2*H1": (2, 1), "ScaledLogLikelihood": (2, 1), "Prior": (2,)}
    assert {name: network[name].shape for name in shapes} == shapes
    assert [network[f"W{layer}"].random_seed for layer in range(3)] == [1, 2, 3]
    assert [node.name for node in network.groups["evaluations"]] == ["EvalClassificationError"]


def test_layer_types_repeat_their_last():
    network = build("layerSizes = 2:3*3:2 ; layerTypes = None:Tanh ; evalCriterion = SquareError ; addDropoutNodes")
    assert [network[name].operation for name in ("H1", "H2", "H3", "DropH3")] == ["Plus", "Tanh", "Tanh", "Dropout"]


def test_layer_type_is_a_second_name():
    assert build("layerSizes = 2:3:2 ; layerType = Tanh ; evalCriterion = SquareError")["H1"].operation == "Tanh"


def test_logistic_gets_probabilities():
    network = build("layerSizes = 1:1 ; evalCriterion = Logistic")
    network["W0"].value = 2
    loss = network.evaluate({"features": [1], "labels": [1]}, "Logistic")["Logistic"]
    assert loss == pytest.approx(-np.log(sigmoid(2)))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def log_softmax(x):
    return x - np.log(np.exp(x).sum())


def matrices(network):
    return {node.name: node.value.T.astype(float).squeeze() for node in network.nodes if hasattr(node, "value")}


@pytest.mark.parametrize("is_constant", [False, True])
def test_the_lstm_has_peepholes_over_a_lookup_table(is_constant):
    network = build(
        "rnnType = LSTM ; layerSizes = 6:2:3:4 ; lookupTableOrder = 2 ; evalCriterion = ErrorPrediction ; "
        "initValueScale = 20 ; forgetGateInitVal = 2 ; defaultHiddenActivity = -0.5\n"
        f"constOutputGateValue = {is_constant}"
    )
    seeded = ["E0", "WXO0", "WXI0", "WXF0", "WXC0", "WHI0", "WCI0", "WHF0", "WCF0", "WHO0", "WCO0", "WHC0", "W2"]
    assert [network[name].random_seed for name in seeded] == list(range(1, 14))
    w, sequence = matrices(network), np.random.default_rng(0).normal(size=(4, 6))
    h, c, expected = np.full(3, -0.5), np.full(3, -0.5), []
    for x in (sequence.reshape(4, 2, 3) @ w["E0"].T).reshape(4, 4):
        i = sigmoid(w["WXI0"] @ x + w["WHI0"] @ h + w["WCI0"] * c - 1)
        f = sigmoid(w["WXF0"] @ x + w["WHF0"] @ h + w["WCF0"] * c + 2)
        c = f * c + i * np.tanh(w["WXC0"] @ x + w["WHC0"] @ h)
        h = np.tanh(c) * (1 if is_constant else sigmoid(w["WXO0"] @ x + w["WHO0"] @ h + w["WCO0"] * c - 1))
        expected.append(w["W2"] @ h)
    np.testing.assert_allclose(network.evaluate({"features": [sequence]})["outputs"][0][:, 0], expected, atol=1e-5)


def test_recurrent_layer_picks_the_later_lstms():
    network = build("rnnType = LSTM ; layerSizes = 2:3:4:5:2 ; recurrentLayer = 2 ; evalCriterion = SquareError")
    assert [network[name].shape for name in ("WXI0", "U1", "WXI2", "W3")] == [(3, 2), (4, 3), (5, 4), (2, 5)]


def test_the_class_based_model_scores_a_class_and_then_a_word_in_it():
    criteria = "trainingCriterion = classCrossEntropyWithSoftmax ; evalCriterion = classCrossEntropyWithSoftmax"
    network = build(
        f"rnnType = CLASSLM ; layerSizes = 5:3:5 ; recurrentLayer = 1 ; nbrClass = 2 ; initValueScale = 20 ; {criteria}"
    )
    w, h, expected = matrices(network), np.full(3, 0.1), 0
    words, labels = np.eye(5)[[0, 3, 1]], [[3, 1, 2, 5], [1, 0, 0, 2], [4, 1, 2, 5]]
    for x, (word, word_class, first, end) in zip(words, labels, strict=True):
        h = sigmoid(w["U0"] @ x + w["W0"] @ h)
        expected -= log_softmax(w["WeightForClassPostProb"] @ h)[word_class]
        expected -= log_softmax(h @ w["W1"][:, first:end])[word - first]
    results = network.evaluate({"features": [words], "labels": [np.array(labels)]})
    assert results["TrainNodeClassBasedCrossEntropy"].item() == pytest.approx(expected, 1e-5)
    with pytest.raises(CntkError, match=r"2 of the minibatch's labels name no word or class, or a word outside"):
        network.evaluate({"features": [words], "labels": [np.array([[1, 1, 2, 5], [1, 2, 0, 2], labels[2]])]})


WORDS = np.eye(5)[[0, 3, 1, 4, 4, 2]]


def scores(options, seeded):
    """The weights, and the output for WORDS."""
    network = build(f"evalCriterion = ErrorPrediction ; initValueScale = 20 ; {options}")
    assert [network[name].random_seed for name in seeded.split()] == list(range(1, len(seeded.split()) + 1))
    for node in network.nodes:
        if node.name.startswith(("bi", "B")) and hasattr(node, "value"):
            node.value = 0.3
    (output,) = network.evaluate([WORDS]).values()
    return matrices(network), output[0].reshape(len(WORDS), -1)


def delayed(x, steps):
    return np.vstack([np.full((steps, x.shape[1]), 0.1), x[: len(x) - steps]])


def recur(x, weights, activation):
    states = [np.full(x.shape[1], 0.1)]
    for row in x:
        states.append(activation(row + weights @ states[-1]))
    return np.array(states[1:])


def test_the_simple_rnn_has_a_bias_only_in_layers_that_do_not_recur():
    options = "rnnType = SIMPLERNN ; layerSizes = 5:3:4:2 ; recurrentLayer = 1"
    w, found = scores(options, "U0 W0 U1 W2")
    hidden = sigmoid(recur(WORDS @ w["U0"].T, w["W0"], sigmoid) @ w["U1"].T + 0.3)
    np.testing.assert_allclose(found, hidden @ w["W2"].T, atol=1e-5)
    groups = build(f"{options} ; evalCriterion = ErrorPrediction").groups
    assert [groups[key][0].name for key in ("criteria", "evaluations", "outputs")] == ["criterion", "eval", "outputs"]


def test_the_log_bilinear_model_adds_earlier_words_and_has_no_activation():
    options = "rnnType = LBLM ; layerSizes = 5:3:4:2 ; lookupTableOrder = 1 ; maOrder = 2 ; recurrentLayer = 2"
    w, found = scores(options, "E0 DD1 DD2 U1 R2 W2")
    x = WORDS @ w["E0"].T
    x = x + delayed(x, 1) @ w["DD1"].T + delayed(x, 2) @ w["DD2"].T
    np.testing.assert_allclose(found, (recur(x @ w["U1"].T, w["R2"], np.positive) + 0.3) @ w["W2"].T, atol=1e-4)


def test_the_conditional_lstm_adds_a_bias_from_a_second_input():
    options = (
        "layerSizes = 5:2:3:5 ; lookupTableOrder = 1 ; nbrClass = 2 ; auxFeatDim = 4 ; initValueScale = 20\n"
        "trainingCriterion = classCrossEntropyWithSoftmax ; evalCriterion = classCrossEntropyWithSoftmax"
    )
    plain, conditional = (build(f"rnnType = {kind} ; {options}") for kind in ("CLASSLSTM", "CLSTM"))
    assert [conditional[name].random_seed for name in ("AuxTrans0", "W2", "WeightForClassPostProb")] == [13, 14, 15]
    assert [node.name for node in conditional.groups["features"]] == ["features", "binaryFeature"]
    plain["W2"].value = conditional["W2"].value
    w, condition = matrices(conditional), np.random.default_rng(0).normal(size=(6, 4))
    found = conditional.evaluate({"features": [WORDS], "binaryFeature": [condition]})["outputs"][0]
    change = found - plain.evaluate([WORDS])["outputs"][0]
    np.testing.assert_allclose(change[:, 0], sigmoid(condition @ w["AuxTrans0"].T) @ w["W2"], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("layerSizes = 2", "one size"),
        ("layerSizes = 2:2 ; rnnType = NCELSTM", "rnnType=NCELSTM is not supported"),
        ("layerSizes = 2:2 ; rnnType = GRU", "rnnType is 'GRU'; expected one of SIMPLENET, SIMPLERNN"),
        ("layerSizes = 2:2 ; rnnType = CRF", "rnnType=CRF is not supported"),
        ("layerSizes = 2:2:2 ; rnnType = NPLM", "rnnType=NPLM is not supported"),
        ("layerSizes = 2:2:2 ; rnnType = CLSTM", "CLSTM needs a lookupTableOrder"),
        ("layerSizes = 5:2:2:2 ; rnnType = LSTM ; lookupTableOrder = 2", "a multiple of lookupTableOrder"),
        ("layerSizes = 4:2:2 ; rnnType = LSTM ; lookupTableOrder = 2", "an embedding's, an LSTM's"),
        ("layerSizes = 2:2:2 ; rnnType = CLASSLSTM", "needs a lookupTableOrder"),
        ("layerSizes = 2:2:2 ; rnnType = CLASSLM ; nbrClass = 2", "expected one of ClassCrossEntropyWithSoftmax"),
        ("layerSizes = 2:2 ; layerTypes = Relu", "layerTypes has 'Relu'"),
    ],
)
def test_errors(options, message):
    with pytest.raises(CntkError, match=message):
        build(f"evalCriterion = SquareError ; {options}")
