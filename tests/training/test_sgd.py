import math
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, Network, nodes
from cntklite.training.criteria import Figure, format_figure
from tests.support import DEVICES, write

RNG = np.random.default_rng(0)
X, Y, START = RNG.normal(size=(10, 3)).round(2), RNG.normal(size=(10, 2)).round(2), RNG.normal(size=(2, 3)).round(2)
LINEAR = "W = Parameter (2, 3, initFromFilePath = 'w.txt') ; z = W * x"


def train(sgd, *arguments, network=LINEAR):
    np.savetxt("data.txt", np.hstack([X, Y]))
    np.savetxt("w.txt", START)
    config = f"""modelPath = out/model ; precision = double ; deviceId = -1
        BrainScriptNetworkBuilder = {{ x = Input {{3}} ; y = Input {{2}} ; {network}
            sq = SquareError (y, z, tag = 'criterion') }}
        reader = [ readerType = UCIFastReader ; file = data.txt ; randomize = none
            x = [ dim = 3 ] ; y = [ start = 3 ; dim = 2 ] ]
        train = [ SGD = [ maxEpochs = 3 ; minibatchSize = 4 ; {sgd} ] ]"""
    return cntklite.run(f"configFile={write('a.cntk', config)}", *arguments)[0]


def by_hand(rates, momentum, l1=0, l2=0, limit=math.inf, by_norm=False, nesterov=False, decay=0, averaging=1e-9):
    weights, velocity, average, steps = START.copy(), 0, 0, 0
    for rate in rates:
        for x, y in zip(np.split(X, [4, 8]), np.split(Y, [4, 8]), strict=True):
            n, gradient = len(x), 2 * (x @ weights.T - y).T @ x
            shrunk = gradient * min(1, limit * n / np.linalg.norm(gradient))
            gradient = (shrunk if by_norm else np.clip(gradient, -limit * n, limit * n)) + l2 * n * weights
            push = (1 - momentum**n) * rate * gradient
            velocity = momentum**n * velocity + push
            weights -= momentum**n * velocity + push if nesterov else velocity
            weights *= 1 - rate * decay
            weights = np.sign(weights) * np.maximum(abs(weights) - rate * l1 * n, 0)
            steps += 1
            average += max(1 - math.exp(-n / averaging), 1 / steps) * (weights - average)
    return average


@DEVICES
@pytest.mark.parametrize(
    ("sgd", "expected"),
    [
        ("learningRatesPerSample = 0.02:0.01", by_hand([0.02, 0.01, 0.01], 0.9**0.25)),
        ("learningRatesPerMB = 0.1 ; momentumPerMB = 0", by_hand([0.025] * 3, 0)),
        ("learningRatesPerMB = 0.1 ; momentumAsTimeConstant = 5", by_hand([0.025] * 3, math.exp(-0.2))),
        ("learningRatesPerMB = 0.1 ; momentumPerSample = 0.8 ; useNAG", by_hand([0.025] * 3, 0.8, nesterov=True)),
        (
            "learningRatesPerMB = 0.1 ; L1RegWeight = 0.5 ; L2RegWeight = 0.2 ; clippingThresholdPerSample = 0.7",
            by_hand([0.025] * 3, 0.9**0.25, l1=0.5, l2=0.2, limit=0.7),
        ),
        (
            "learningRatesPerMB = 0.1 ; clippingThresholdPerSample = 2 ; gradientClippingWithTruncation = false",
            by_hand([0.025] * 3, 0.9**0.25, limit=2, by_norm=True),
        ),
        ("learningRatesPerSample = 0.02:0", by_hand([0.02], 0.9**0.25)),  # ends early, and still leaves the model
        (
            "learningRatesPerMB = 0.1 ; weightDecay = 2 ; weightAveragingTimeConstant = 12",
            by_hand([0.025] * 3, 0.9**0.25, decay=2, averaging=12),
        ),
    ],
    ids=["per-sample", "no-momentum", "time-constant", "nesterov", "regularised", "norm-clipped", "ended", "averaged"],
)
def test_updates_follow_cntks_formulas(sgd, expected, device):
    train(sgd, f"deviceId={device}")
    np.testing.assert_allclose(cntklite.load_model("out/model")["W"].value.T, expected, atol=1e-6)


def test_validation_judges_the_averaged_weights_that_are_saved():
    cv_reader = "cvReader = [ readerType = UCIFastReader ; file = data.txt ; x = [ dim = 3 ] ; y = [ dim = 2 ] ]"
    figure = train("learningRatesPerMB = 0.1 ; weightAveragingTimeConstant = 12", cv_reader).epochs[-1].validation["sq"]
    assert figure.total == pytest.approx(np.square(X[:, :2] - X @ cntklite.load_model("out/model")["W"].value).sum())


def test_training_traces_the_nodes_that_it_is_asked_to(capsys):
    train("learningRatesPerMB = 0.1 ; traceNodeNamesReal = z")
    assert capsys.readouterr().err.count("Trace --> z = Times") == 9
    with pytest.raises(CntkError, match="no node called 'zz'"):
        train("learningRatesPerMB = 0.1 ; traceNodeNamesReal = zz", "makeMode=false")


def test_learning_rate_multipliers():
    scaled = LINEAR.replace("')", "', learningRateMultiplier = 0.5)") + " + Constant (0)"
    train("learningRatesPerSample = 0.04", network=scaled)
    np.testing.assert_allclose(cntklite.load_model("out/model")["W"].value.T, by_hand([0.02] * 3, 0.9**0.25), atol=1e-6)


@DEVICES
def test_sparse_inputs_move_only_their_own_columns_as_in_real_cntk(device):
    write("data.ctf", "".join(f"|x {index}:1 |y 1 1\n" for index in (0, 1, 1, 2, 0, 3)))
    cntklite.run(
        f"modelPath = model ; deviceId = {device}",
        """BrainScriptNetworkBuilder = { x = SparseInput {4} ; y = Input {2} ; criterionNodes = SquareError (y, W * x)
            W = Parameter (2, 4, initFromLiteral = '0 .25 .5 .75\n.125 .375 .625 .875') }
        reader = [ readerType = CNTKTextFormatReader ; file = data.ctf ; randomize = false
            input = [ x = [ dim = 4 ; format = sparse ] ; y = [ dim = 2 ; format = dense ] ] ]
        train = [ SGD = [ maxEpochs = 1 ; minibatchSize = 2 ; learningRatesPerSample = 0.1 ; momentumPerMB = 0.5 ] ]""",
    )
    expected = [[0.24, 0.335], [0.43, 0.525], [0.55, 0.6625], [0.775, 0.8875]]
    np.testing.assert_allclose(cntklite.load_model("model")["W"].value, expected, rtol=1e-6)


@DEVICES
def test_a_sparse_column_keeps_its_momentum_when_its_gradient_is_zero(device):
    write("data.ctf", "|x 0:1 |y 1\n|x 0:1 |y 0.25\n")
    cntklite.run(
        f"modelPath = model ; deviceId = {device}",
        """BrainScriptNetworkBuilder = { x = SparseInput {2} ; y = Input {1} ; criterionNodes = SquareError (y, W * x)
            W = Parameter (1, 2, initFromLiteral = '0 0') }
        reader = [ readerType = CNTKTextFormatReader ; file = data.ctf ; randomize = false
            input = [ x = [ dim = 2 ; format = sparse ] ; y = [ dim = 1 ; format = dense ] ] ]
        train = [ SGD = [ maxEpochs = 1 ; minibatchSize = 1 ; learningRatesPerMB = 0.25 ; momentumPerMB = 0.5 ] ]""",
    )
    # The first step gives 0.25, which fits the second sample exactly. Half of that step then follows.
    np.testing.assert_allclose(cntklite.load_model("model")["W"].value, [[0.375], [0]], rtol=1e-6)


@DEVICES
def test_dropout_draws_real_cntks_mask_and_is_off_in_evaluation(device):
    x = nodes.Input(3, name="x")
    dropout = nodes.Dropout(x, name="y")
    dropout.start_epoch(0.4, 2)
    network, data = Network(dropout, device=device), {x: [np.ones((length, 3)) for length in (2, 4, 1, 3)]}
    kept = "111 111 100 100 011 101 000 000 011 101".replace(" ", "")
    first, second = (np.concatenate(network.gradients(dropout, data, [x])["x"]).ravel() for _ in range(2))
    np.testing.assert_allclose(first, [int(bit) / 0.6 for bit in kept], rtol=1e-6)
    assert not np.array_equal(first, second)
    assert np.concatenate(network.evaluate(data)["y"]).min() == 1


def test_statistics_come_from_all_the_data_even_when_one_needs_another():
    network = "m = Mean (x) ; s = InvStdDev (x) ; again = InvStdDev (3 * (x - m) .* s) ; z = LinearLayer {2} (x)"
    train("learningRatesPerSample = 0.01 ; epochSize = 4", network=network)
    model = cntklite.load_model("out/model.0")
    for name, expected in (("m", X.mean(0)), ("s", 1 / X.std(0)), ("again", [1 / 3] * 3)):
        np.testing.assert_allclose(model[name].value, expected)


def test_a_resumed_run_ends_as_an_unbroken_one(capsys):
    sgd = "learningRatesPerSample = 0.02 ; dropoutRate = 0.2:0.4 ; epochSize = 7 ; keepCheckPointFiles = true"
    arguments = (sgd, "reader=[randomize=auto]")
    network = "z = LinearLayer {2} (Dropout (MeanVarNorm (x)))"
    unbroken = train(*arguments, network=network)
    Path("out/model").rename("unbroken")
    Path("out/model.2").unlink()
    assert train(*arguments, network=network).epochs == unbroken.epochs[1:]
    assert Path("out/model").read_bytes() == Path("unbroken").read_bytes()
    assert capsys.readouterr().err.count("totalSamplesSeen = 21;") == 2
    assert train(*arguments, network=network).epochs == []
    assert "No further training is necessary." in capsys.readouterr().err
    assert len(train(*arguments, "makeMode=false", network=network).epochs) == 3


def test_only_the_last_checkpoint_is_kept_and_a_missing_one_is_a_warning(capsys):
    train("learningRatesPerSample = 0.02")
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "model",
        "model.0",
        "model.1",
        "model.2",
        "model.ckp",
    ]
    Path("out/model").unlink()
    assert len(train("learningRatesPerSample = 0.02").epochs) == 1
    assert "'out/model.2.ckp' does not exist, so momentum starts again" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sgd", "name"),
    [("learningRatesPerSample = 0.01:1e30", "sq"), ("learningRatesPerSample = 0.01:9e37 ; minibatchSize = 10", "W")],
)
def test_a_diverged_run_keeps_its_last_good_model(sgd, name):
    with pytest.raises(CntkError, match=rf"diverged in epoch 2: '{name}'.*'out/model\.1'"):
        train(f"{sgd} ; momentumPerMB = 0", "precision=float")
    assert sorted(path.name for path in Path("out").iterdir()) == ["model.0", "model.1", "model.1.ckp"]


def test_log_lines_are_cntks(capsys):
    cv_reader = "cvReader = [ readerType = UCIFastReader ; file = data.txt ; x = [ dim = 3 ] ; y = [ dim = 2 ] ]"
    result = train(
        "learningRatesPerMB = 0.2 ; numMBsToShowResult = 2", "traceLevel=1", "train=[SGD=[minibatchSize=5]]", cv_reader
    )
    log, first = capsys.readouterr().err, result.epochs[0]
    for line in (
        "Training 6 parameters in 1 out of 1 parameter tensors and 3 nodes with gradient:",
        "Starting Epoch 1: learning rate per sample = 0.040000  effective momentum = 0.900000  "
        "momentum as time constant = 47.5 samples",
        f" Epoch[ 1 of 3]-Minibatch[   1-   2]: sq = {first.training['sq'].mean:.8f} * 10; time = ",
        " Epoch[ 2 of 3]-Minibatch[   1-   2, 100.00%]: sq = ",
        " * 10; totalSamplesSeen = 30; learningRatePerSample = 0.039999999; epochTime=",
        f"Finished Epoch[ 1 of 3]: [Validate] sq = {first.validation['sq'].mean:.8f} * 10\n",
    ):
        assert line in log


@pytest.mark.parametrize(
    ("name", "total", "text"),
    [("ce", 1, "0.25000000"), ("errs", 1, "25.000%"), ("ce", 4e-5, "1.00000000e-05"), ("errs", 40, "1.000e+03%")],
)
def test_figures_are_formatted_as_cntk_does(name, total, text):
    assert format_figure(name, Figure(total, 4)) == f"{name} = {text} * 4"


@pytest.mark.parametrize(
    ("sgd", "message"),
    [
        ("", "needs learningRatesPerSample or learningRatesPerMB"),
        ("learningRatesPerMB = 1 ; learningRatesPerSample = 1", "found both"),
        ("learningRatesPerMB = 1 ; momentumPerMB = 1", "expected numbers from 0 to below 1"),
        ("learningRatesPerMB = 1 ; gradUpdateType = AdaDelta", "expected one of None, AdaGrad, RmsProp, FSAdaGrad"),
        (
            "learningRatesPerMB = 1 ; gradUpdateType = RmsProp ; rms_gamma = 2",
            "rms_gamma is 2; expected a number from 0 to 1",
        ),
        ("learningRatesPerMB = 1 ; batchNormalizationTimeConstant = 5:x", r"a\.cntk.*Constant is 'x'"),
        ("learningRatesPerMB = 1 ; EarlyStopping = [ nodeName = z ]", "EarlyStopping is 'z'; expected sq"),
        ("learningRatesPerMB = 1 ; AutoAdjust = [ autoAdjustLR = after ; learnRateIncreaseFactor = 0.5 ]", "from 1"),
        ("learningRatesPerMB = 1 ; plotFile = curves.txt", r"expected a name that ends in \.png"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(sgd, message):
    with pytest.raises(CntkError, match=message):
        train(sgd)
    assert not Path("out").exists()


def test_training_on_an_evaluation_node_is_a_clear_error():
    with pytest.raises(CntkError, match=r"'errs' \(ClassificationError\): it has no gradient"):
        train(
            "learningRatesPerMB = 1 ; trainCriterionNodeName = errs",
            network=f"{LINEAR} ; errs = ClassificationError (y, z)",
        )
    assert not Path("out").exists()


@DEVICES
def test_a_recurrent_net_learns_what_needs_memory_from_ragged_sequences(device):
    rng, lines = np.random.default_rng(1), []
    for sequence in range(60):
        symbols = rng.integers(3, size=rng.integers(1, 9))
        lines += [f"{sequence} |x {symbol}:1 |y {[3, *symbols][step]}:1" for step, symbol in enumerate(symbols)]
    write("data.ctf", "\n".join(lines))
    result = cntklite.run(
        f"command = train:test ; modelPath = model ; deviceId = {device} ; test = [ action = test ]",
        """train = [ SGD = [ maxEpochs = 15 ; minibatchSize = 30 ; learningRatesPerSample = 0.05 ; momentumPerMB = 0.5 ]
            BrainScriptNetworkBuilder = { x = SparseInput {3} ; y = SparseInput {4}
                h = Tanh (EmbeddingLayer {12} (x) + LinearLayer {12} (PastValue (12, h))) ; z = LinearLayer {4} (h)
                criterionNodes = CrossEntropyWithSoftmax (y, z) ; errs = ClassificationError (y, z, tag = 'eval') } ]
        reader = [ readerType = CNTKTextFormatReader ; file = data.ctf
            input = [ x = [ dim = 3 ; format = sparse ] ; y = [ dim = 4 ; format = sparse ] ] ]""",
    )
    assert result[0].epochs[0].training["errs"].mean > 0.2
    assert result[1].figures["errs"] == (0, len(lines))
