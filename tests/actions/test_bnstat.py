from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import Network
from tests.support import DEVICES, build, write

DATA = np.random.default_rng(0).normal(3, 2, (20, 2)).round(3)
READER = "reader=[readerType=CNTKTextFormatReader;file=data;randomize=false;input=[x=[dim=2;format=dense]]]"


def bnstat(*arguments):
    write("data", "".join(f"|x {a} {b}\n" for a, b in DATA))
    cntklite.run(*arguments, "command=b", f"b=[action=bnstat;modelPath=m;itersPerNode=3;minibatchSize=4;{READER}]")


@DEVICES
def test_each_node_averages_its_own_minibatches_after_those_before_it_are_fixed(device, capsys):
    old = build("""
        x = Input {2} ; one = BatchNormalizationLayer {initialScale = 2} ; two = BatchNormalizationLayer {}
        first = one (x) ; second = two (Tanh (first)) ; ce = SquareError (second, Input {2}, tag = 'criterion')
    """)
    for node in old["first"].inputs[3:] + old["second"].inputs[3:]:
        node.value = 1000
    old.save("m")
    bnstat(f"deviceId={device}")
    new, batches = Network.Load("m.PBN"), np.tile(DATA, (2, 1)).reshape(-1, 4, 2)
    for name, own in (("first", slice(0, 3)), ("second", slice(3, 6))):
        mean, variance = batches[own].mean((0, 1)), batches[own].var(1, ddof=1).mean(0)
        found = np.concatenate([node.elements for node in new[name].inputs[3:]])
        assert found == pytest.approx([*mean, *variance, 12], abs=1e-5)
        assert new[name].is_frozen
        batches = np.tanh(2 * (batches - mean) / np.sqrt(variance + 1e-5))
    assert "Estimating Statistics --> first\nEstimating Statistics --> second\n" in capsys.readouterr().err


def test_the_statistics_of_a_convolution_are_those_of_each_channel():
    old = build("""
        x = Input {2:1:1} ; c = ConvolutionalLayer {3, (1:1)} (x)
        y = BatchNormalizationLayer {spatialRank = 2} (c) ; s = ReduceSum (y, tag = 'criterion')
    """)
    old.save("m")
    bnstat("deviceId=-1")
    pixels = DATA[:12].reshape(3, 8, 1) * old["c.W"].elements
    mean, variance = (node.elements for node in Network.Load("m.PBN")["y"].inputs[3:5])
    assert mean == pytest.approx(pixels.mean((0, 1)), rel=1e-5)
    assert variance == pytest.approx(pixels.var(1, ddof=1).mean(0), rel=1e-5)


def test_a_model_without_batch_normalization_is_refused():
    build("x = Input {2} ; s = ReduceSum (x, tag = 'criterion')").save("m")
    for subcommand in (["check"], []):
        with pytest.raises(cntklite.CntkError, match="no BatchNormalization is among"):
            bnstat(*subcommand, "deviceId=-1", "newModelPath=n")
    assert not Path("n").exists()
