"""Networks in which a dimension follows the minibatch."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import Network, nodes
from cntklite.network import resizing
from cntklite.nodes.packing import NOMINAL_SIZE


def sequences(*lengths):
    return [np.arange(1.0, length + 1).reshape(-1, 1) for length in lengths]


def padded(rows):
    return [[*row.ravel(), *[0] * (max(map(len, rows)) - len(row))] for row in rows]


@pytest.fixture
def network():
    """It unpacks all steps, and those above 2, whose number only the run can tell."""
    x = nodes.Input(1, name="x")
    large = nodes.GatherPacked(nodes.PackedIndex(x, nodes.Where(nodes.Greater(x, nodes.Constant(2)))), x)
    return Network(nodes.UnpackSequence(x, name="all"), nodes.UnpackSequence(large, name="large"))


def check(network, lengths):
    given = sequences(*lengths)
    results = network.evaluate({"x": given})
    assert np.reshape(results["all"], (len(given), -1)).tolist() == padded(given)
    assert np.reshape(results["large"], (len(given), -1)).tolist() == padded([row[2:] for row in given])


def test_a_size_is_compiled_once_and_the_oldest_are_forgotten(network, monkeypatch):
    monkeypatch.setattr(resizing, "MAX_PLANS", 4)
    sizes, compile_for = [], resizing.ResizingNetwork._compile

    def counted(plan, wanted):
        sizes.append(tuple(wanted.values()))
        return compile_for(plan, wanted)

    monkeypatch.setattr(resizing.ResizingNetwork, "_compile", counted)
    for lengths in [(3, 5), (4,), (5, 5, 4), (3, 4), (5,)]:
        check(network, lengths)
    assert sizes == [(5, 5), (5, 3), (4, 3), (4, 2)]  # each wrong guess, and then the right sizes
    for lengths in [(9,), (8,), (5,)]:
        check(network, lengths)
    assert sizes[-1] == (5, 3)
    assert network["all"].shape == (1, NOMINAL_SIZE)


def test_threads_may_have_different_sizes(network):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda length: check(network, (3, length)), range(3, 15)))


def test_free_axes(network):
    assert resizing.free_axes(network.nodes) == {network["all"]: {1}, network["large"]: {1}}


def test_training_and_testing_match_the_same_network_without_unpacking():
    rng = np.random.default_rng(0)
    lines = [
        f"{number} |x {rng.normal():.3f} {rng.normal():.3f}" + (f" |y {number % 3}" if step == 0 else "")
        for number in range(12)
        for step in range(rng.integers(1, 6))
    ]
    Path("data.txt").write_text("\n".join(lines) + "\n")

    def figures(name, largest):
        config = f"""
            command = train:test ; modelPath = {name}.dnn
            reader = [ readerType = CNTKTextFormatReader ; file = data.txt ; randomize = false
                       input = [ x = [ dim = 2 ; format = dense ] ; y = [ dim = 1 ; format = dense ] ] ]
            train = [ action = train ; SGD = [ minibatchSize = 8 ; maxEpochs = 2 ; learningRatesPerSample = 0.1 ]
                BrainScriptNetworkBuilder = {{
                    time = DynamicAxis () ; x = Input {{2, dynamicAxis = time}} ; y = Input {{1}}
                    h = Tanh (ParameterTensor {{(3:2), randomSeed = 1, initValueScale = 9}} * x)
                    error = SquareError (y, ReduceSum ({largest}), tag = "criterion") }} ]
            test = [ action = test ; minibatchSize = 5 ]"""
        Path("job.cntk").write_text(config)
        return cntklite.run("configFile=job.cntk")[-1].figures["error"].total

    unpacked = figures("a", "ReduceMax (UnpackSequence (h, paddingValue = -2), axis = 2)")
    assert unpacked == pytest.approx(figures("b", "ReduceElements (h, 'Max', axis = -2)"), rel=1e-5)
