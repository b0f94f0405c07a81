"""`check` follows a model from one command to the next, without writing it or drawing its values."""

import re
import tracemalloc
from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError, Network, nodes
from tests.support import write

CONFIG = """
    deviceId = -1 ; modelPath = first
    reader = [ readerType = CNTKTextFormatReader ; file = data ; input = [ x = [ dim = 3 ; format = dense ] ] ]
    SGD = [ maxEpochs = 3 ; learningRatesPerSample = 0.1 ]
    train = [
        BrainScriptNetworkBuilder = {
            x = Input {3} ; h = LinearLayer {1e7} (x) ; z = LinearLayer {3} (h)
            se = SquareError (x, z, tag = 'criterion')
        }
    ]
    edit = [ action = edit ; editPath = a.mel ]
    resume = [ modelPath = ./folder/../second ; NDLNetworkBuilder = [ networkDescription = absent ] ]
    wrap = [
        action = edit ; outputModelPath = third
        BrainScriptNetworkBuilder = { y = Exp (BS.Network.Load ("second.2").se, tag = 'evaluation') }
    ]
    test = [ action = test ; modelPath = third ]
"""


def check(*arguments, node="z"):
    write("data", "|x 1 2 3\n")
    write("a.mel", f"m = LoadModel(first) ; t = Tanh({node}) ; SetInput(se, 1, t) ; SaveModel(m, second.0)")
    cntklite.run("check", f"configFile={write('a.cntk', CONFIG)}", *arguments)


def test_each_command_is_checked_with_the_network_of_those_before_it(capsys):
    tracemalloc.start()
    check("command=train:edit:resume:wrap:test")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    log = capsys.readouterr().err
    assert re.findall(r"Model has (\d+)", log) == ["10", "11", "11", "12", "12"]
    assert re.findall(r"WARNING: .*?: (.*)", log) == [
        f"the model '{name}' does not exist yet. Checking goes on with its network."
        for name in ("first", "second.2", "third")
    ]
    assert peak < 100e6  # each matrix would take 120 MB
    assert {path.name for path in Path().iterdir()} == {"a.cntk", "a.mel", "data"}


def test_a_mistake_in_a_later_command_is_found_before_training():
    with pytest.raises(CntkError, match=r"a\.mel, line 1: .*'zz'"):
        check("command=train:edit", node="zz")


def test_only_the_models_that_would_be_saved_are_stood_in_for(capsys):
    check("command=train:test", "test=[modelPath=first.3]")
    assert "the model 'first.3' does not exist.\n" in capsys.readouterr().err
    check("command=train:edit:resume", "makeMode=false")
    assert "file 'absent' does not exist" in capsys.readouterr().err


def test_a_model_that_exists_is_the_one_that_is_checked():
    Network(nodes.Input(3, name="x")).save("first")
    with pytest.raises(CntkError, match="'z'"):
        check("command=train:edit")


def test_a_copy_that_is_made_before_the_values_gets_the_same_ones():
    network = Network(nodes.Parameter((5, 4), name="W", init="heNormal"))
    copy = network.CopyTo(precision="double").CopyTo()
    assert copy["W"].value.dtype == float
    assert (copy["W"].value == network["W"].value).all()
