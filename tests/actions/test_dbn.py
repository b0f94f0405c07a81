"""The files here are written from the format's definition in docs/reference/old-formats.md."""

import struct
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, Network
from tests.support import build, write

RNG = np.random.default_rng(0)
MEAN, DEVIATION, PRIORS = np.array([1.0, -2]), np.array([2.0, 0.5]), np.array([0.25, 0.25, 0.5])
KINDS = ["rbmgaussbernoulli", "rbmisalinearbernoulli", "rbmbernoullibernoulli", "perceptron"]
WEIGHTS = [RNG.normal(size=shape) for shape in [(6, 5), (5, 1), (1, 4), (4, 3)]]
BIASES = [RNG.normal(size=weights.shape[1]) for weights in WEIGHTS]
X = RNG.normal(size=(7, 6))
NORMALISED = """
    x = Input {6} ; y = Input {3} ; W = ParameterTensor {3:6} ; B = ParameterTensor {3}
    mean = ParameterTensor {6} ; scale = ParameterTensor {6}
    n = new ComputationNode { operation = "PerDimMeanVarNormalization" ; inputs = (x : mean : scale) }
    e = ClassificationError (y, z, tag = "evaluation")
"""


def matrix(name, values):
    values = values[:, None] if values.ndim == 1 else values
    return b"BMAT" + name + b"\0" + struct.pack("<ii", *values.shape) + values.astype("<f4").tobytes("F") + b"EMAT"


def dbn(layers=4, comment=b"\nby hand", deviation=DEVIATION, weights=WEIGHTS):
    data = b"DBN" + comment + b"\0BDBN" + struct.pack("<ii", 0, layers)
    data += matrix(b"gmean", MEAN) + matrix(b"gstddev", deviation) + b"BNET"
    for kind, w, a in zip(KINDS[:layers], weights, BIASES, strict=False):
        data += kind.encode() + b"\0" + matrix(b"W", w) + matrix(b"a", a) + matrix(b"b", np.empty((0, 0)))
    return data + b"ENET" + (matrix(b"Pu", PRIORS) if layers == 4 else b"") + b"EDBN"


def convert(data, options=""):
    write("in.dbn", data)
    criteria = "trainingCriterion=CrossEntropyWithSoftmax;evalCriterion=ClassificationError"
    cntklite.run(
        "deviceId=-1", "command=c", f"c=[action=convertdbn;dbnModelPath=in.dbn;modelPath=m;{criteria};{options}]"
    )
    return Network.Load("m")


def export(path="out.dbn"):
    cntklite.run("deviceId=-1", "command=e", f"e=[action=exportdbn;modelPath=m;dbnModelPath={path}]")
    return Path(path).read_bytes()


def test_a_converted_model_computes_the_layers_and_is_exported_as_it_was():
    network, x = convert(dbn()), (X - np.tile(MEAN, 3)) / np.tile(DEVIATION, 3)
    for number, (weights, bias) in enumerate(zip(WEIGHTS, BIASES, strict=True)):
        x = x @ weights + bias
        x = 1 / (1 + np.exp(-x)) if number in (0, 2) else x
    found = network.evaluate({"features": X})["ScaledLogLikelihood"]
    np.testing.assert_allclose(np.reshape(found, (7, 3)), x - np.log(PRIORS), atol=1e-5)
    assert export() == dbn(comment=b"")


def test_a_pretrained_model_gets_an_output_layer():
    with pytest.raises(CntkError, match="no output layer; set outputLayerSize"):
        convert(dbn(3))
    network = convert(dbn(3), "outputLayerSize=9;needPrior=true;addDropoutNodes=true")
    assert (network["W3"].shape, network["Prior"].has_computed) == ((9, 4), False)
    assert network["W3*H3"].inputs[1].name == "DropH3"
    with pytest.raises(CntkError, match=r"Prior.*no value yet"):
        export()


@pytest.mark.parametrize("scores", ["(U * V) * n + B", "B + U * Dropout (V * n)"])
def test_factored_weights_become_two_layers(scores, capsys):
    old = build(f"{NORMALISED} U = ParameterTensor {{3:2}} ; V = ParameterTensor {{2:6}} ; z = {scores}")
    old["B"].value, old["scale"].value = [1, 2, 3], np.arange(1, 7)
    old.save("m")
    new = convert(export())
    assert "no priors" in capsys.readouterr().err
    expected = old.evaluate({"x": X}, ["z"])["z"]
    np.testing.assert_allclose(np.ravel(new.evaluate({"features": X})["HLast"]), np.ravel(expected), atol=1e-5)


@pytest.mark.parametrize("scores", ["W * ReLU (n) + B", "Sigmoid (W * n + B)", "W * x + B", "W * n + W * n"])
def test_a_model_that_the_format_cannot_hold_is_refused(scores):
    build(f"{NORMALISED} z = {scores}").save("m")
    with pytest.raises(CntkError, match="the DBN format cannot hold it"):
        export()
    assert not Path("out.dbn").exists()


def test_neither_action_replaces_its_input():
    convert(dbn())
    with pytest.raises(CntkError, match="would destroy"):
        export("m")
    with pytest.raises(CntkError, match="would destroy"):
        convert(dbn(), "modelPath=in.dbn")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"text", "at byte 0, found 'tex'; expected 'DBN'"),
        (dbn()[:200], "ends too soon"),
        (dbn() + b"!", "1 more bytes"),
        (dbn(deviation=np.zeros(2)), "deviations above 0"),
        (dbn(deviation=np.ones(3)), "'gstddev' has 3 values; expected 2"),
        (dbn(weights=[np.ones((5, 5))]), "5 inputs; expected a multiple"),
        (dbn(weights=[WEIGHTS[0], np.ones((4, 1))]), "layer 2 has 4 inputs; expected 5"),
        (dbn(weights=[WEIGHTS[0] * np.nan]), "'W' has values that are not finite"),
    ],
    ids=range(8),
)
def test_a_damaged_file_is_an_error(data, message):
    with pytest.raises(CntkError, match=message):
        convert(data)
