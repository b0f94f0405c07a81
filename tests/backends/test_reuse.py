"""What the CPU backend keeps from run to run follows every change of a parameter."""

import gc
import threading

import numpy as np
import pytest

from cntklite import MBLayout, Network, nodes
from cntklite.backends.cpu import reuse
from cntklite.core.minibatch import Stream
from cntklite.training.options import EpochSettings, UpdateRule
from cntklite.training.trainer import Trainer
from tests.support import FAST_DEVICES, PLAIN, assert_close, build, poison_arenas

# The products read a parameter, a value made of parameters, and a parameter inside a loop.
DESCRIPTION = """
    x = Input {40} ; y = Input {40}
    W = ParameterTensor {40:40} ; V = ParameterTensor {40:40} ; R = ParameterTensor {40:40} ; s = ParameterTensor {40}
    first = W * x .* Exp (s) ; second = Tanh (V) * first ; h = Tanh (second + R * PastValue (40, h))
    ce = SquareError (y, h) ; criterionNodes = (ce) ; outputNodes = (h)
"""
NAMES = pytest.mark.parametrize("name", "WVRs")
DATA = np.random.default_rng(0).normal(size=(5, 40)).astype(np.float32)
FEEDS = pytest.mark.parametrize("feed", [DATA, [DATA]], ids=["samples", "sequence"])


@pytest.fixture
def network():
    return build(DESCRIPTION).CopyTo(device="cpu")


def kept_arrays(network, output="h"):
    return network.query([network[output]]).plan.executable.reuse.watch.arrays


def settle(network, feed=DATA, output="h"):
    """Evaluates until values are kept, and returns the result, which must be the same every time."""
    results = []
    while len(results) < 2 or not kept_arrays(network, output):
        results.append(network.evaluate({"x": feed}, output)[output])
        poison_arenas(network)
        assert len(results) < 40
    results.append(network.evaluate({"x": feed}, output)[output])
    assert all(np.array_equal(result, results[0]) for result in results)
    return results[0]


def assert_follows(network, before, feed=DATA):
    after = network.evaluate({"x": feed})["h"]  # first, since a copy borrows the parameters
    assert not np.allclose(after, before, atol=1e-4)
    assert_close({"h": after}, network.CopyTo(device=PLAIN).evaluate({"x": feed}), 1e-4)


def train(network):
    trainer = Trainer(network, network["ce"], [], UpdateRule())
    trainer.start_epoch(0, EpochSettings(5, 0.05, 0, 0))
    stream = Stream(DATA, MBLayout([5]))
    return lambda: trainer.step({"x": stream, "y": stream})


def test_one_evaluation_keeps_nothing(network):
    network.evaluate(DATA)
    assert kept_arrays(network) is None


@NAMES
@FEEDS
def test_a_new_value_takes_effect(network, name, feed):
    before = settle(network, feed)
    network[name].value = network[name].value * 3 + 0.1
    assert_follows(network, before, feed)
    assert not np.allclose(settle(network, feed), before, atol=1e-4)


@NAMES
@pytest.mark.parametrize(
    "hold", [lambda value: value, lambda value: value[1:].T, memoryview], ids=["all", "part", "raw"]
)
def test_writes_through_a_held_view_take_effect(network, name, hold):
    held = hold(network[name].value)
    for _ in range(4):
        before = network.evaluate({"x": [DATA]})["h"]
    np.asarray(held)[...] += 0.1
    assert_follows(network, before, [DATA])
    del held
    settle(network)


def test_a_view_counts_while_a_later_one_is_gone(network):
    held = network["W"].value
    network["W"].value.sum()
    for _ in range(4):
        before = network.evaluate(DATA)["h"]
    held *= 2
    assert_follows(network, before)


@FAST_DEVICES
def test_training_through_another_network_with_the_same_parameters_takes_effect(network, device):
    step = train(Network(network["ce"], device=device))
    for _ in range(3):
        before = settle(network)
        step()
        assert_follows(network, before)


def test_training_follows_a_frozen_parameter_that_is_changed(network):
    network["V"].configure(learningRateMultiplier=0)
    networks = network, network.CopyTo(device=PLAIN)
    for each in networks:
        step = train(each)
        for count in range(6):
            if count == 4:
                each["V"].value[...] *= -2
            step()
    assert_close(*({"W": each["W"].value} for each in networks), 1e-4)


def in_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def test_threads_and_programs_share_one_copy(network):
    settle(network)
    own = set(map(id, kept_arrays(network)))
    assert in_thread(lambda: (settle(network), set(map(id, kept_arrays(network)))))[1] == own
    settle(network, output="first")  # not "second", whose product the loop takes in and packs in its own way
    assert set(map(id, kept_arrays(network, "first"))) <= own


def test_a_change_in_another_thread_takes_effect_and_frees_the_copies(network):
    gc.collect()
    others = len(reuse._filled)
    before = settle(network)
    assert len(reuse._filled) > others
    in_thread(train(network))
    assert len(reuse._filled) == others
    assert_follows(network, before)


def test_values_that_outlive_their_program_are_not_found_after_training(network):
    before, leftovers = in_thread(lambda: (settle(network), kept_arrays(network)))
    gc.collect()
    train(network)()
    settle(network)
    assert_follows(network, before)
    assert leftovers


@pytest.mark.parametrize("by_training", [False, True])
def test_a_change_while_values_are_made_leaves_none_behind(network, monkeypatch, by_training):
    before = network.evaluate({"x": [DATA]})["h"]
    executable, step = network.query([network["h"]]).plan.executable, train(network)
    play = executable._play

    def play_and_change():
        play()
        if by_training:
            step()
        else:
            network["V"].value[...] += 0.1

    with monkeypatch.context() as patch:
        patch.setattr(executable, "_play", play_and_change)
        network.evaluate({"x": [DATA]})
    assert kept_arrays(network) is None
    assert_follows(network, before, [DATA])


def test_values_that_are_soon_thrown_away_are_made_ever_more_rarely(network):
    made = 0
    for _ in range(10):
        network["s"].value[...] += 0.01
        for _ in range(3):
            network.evaluate(DATA)
        made += kept_arrays(network) is not None
    assert made == 2


def test_work_that_differs_only_in_its_formula_or_its_part_is_not_shared():
    weights, x = nodes.LearnableParameter(value=DATA), nodes.InputValue(20, name="x")
    halves = [nodes.Slice(weights, beginIndex=begin, endIndex=begin + 20) for begin in (0, 20)]
    outputs = [nodes.TransposeTimes(formula(half), x) for half in halves for formula in (nodes.Exp, nodes.Tanh)]
    network = Network(*outputs, device="cpu")
    expected = network.CopyTo(device=PLAIN).evaluate(DATA[:, :20])
    for name, values in expected.items():
        assert_close({name: settle(network, DATA[:, :20], name)}, {name: values}, 1e-4)


def test_evaluation_goes_on_without_memory_for_the_copies(network, monkeypatch):
    def refuse(sizes):
        raise MemoryError

    monkeypatch.setattr(reuse, "_lasting_memory", refuse)
    results = [network.evaluate(DATA)["h"] for _ in range(4)]
    assert kept_arrays(network) is None
    assert np.array_equal(results[0], results[-1])
