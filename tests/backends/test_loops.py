"""Recurrences on the CPU, at sizes that reach each way to cut their steps and to share them between threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cntklite.backends import Backend
from cntklite.backends.cpu.loops import PointingShift
from cntklite.backends.cpu.step_products import StepProduct
from cntklite.matrix.instructions import Loop
from tests.backends.test_products import assert_all_builds_agree
from tests.support import C_BUILDS, PLAIN, assert_close, build

COMMON = """
    x = Input {5} ; previous (state) = DELAY (n, state, timeStep = STEP, defaultHiddenActivation = START)
    affine (size) = ParameterTensor {size : 5} * x + ParameterTensor {size}
    recurrent (size, state) = ParameterTensor {size : n, initValueScale = 3} * state
    layer (size, state) = affine (size) + recurrent (size, state)
    gate (k) = Slice (k * n, (k + 1) * n, gates)
    loss = SumElements (h .* h) ; outputNodes = (h)
"""
LSTM = """
    c = Sigmoid (gate (0)) .* Tanh (gate (2)) + Sigmoid (gate (1) + ParameterTensor {n} .* previous (c)) .* previous (c)
    gates = layer (4 * n, previous (h)) ; out = Sigmoid (gate (3)) .* Tanh (c)
"""
CELLS = {
    "lstm": LSTM + "h = out",
    "projected": LSTM + "h = ParameterTensor {n : n} * out",
    "narrowed": LSTM + "h = ParameterTensor {n : 3} * (ParameterTensor {3 : n} * out)",
    "gru": """gates = layer (2 * n, old) ; old = previous (h)
        h = old + Sigmoid (gate (0)) .* (Tanh (layer (n, Sigmoid (gate (1)) .* old)) - old)""",
    "three gates": "gates = layer (3 * n, previous (h)) ; h = Tanh (gate (0)) .* Sigmoid (gate (1) - gate (2))",
    "plain": "h = Tanh (layer (n, previous (h)))",
    "late bias": "h = Tanh (ParameterTensor {n : 5} * x + recurrent (n, previous (h)) + ParameterTensor {n})",
    "input used twice": "u = affine (n) ; g = Tanh (u + recurrent (n, previous (g))) ; h = g + u",
    "input not linear": "h = Tanh (Sigmoid (affine (n)) + recurrent (n, previous (h)))",
    "stacked": """g = Tanh (layer (n, FutureValue (n, g)))
        h = Tanh (TransposeTimes (ParameterTensor {n : n}, g) + recurrent (n, previous (h)))""",
}


def cell(kind, width, delay="PastValue", step=1, start=0):
    common = COMMON.replace("DELAY", delay).replace("STEP", str(step)).replace("START", str(start))
    return build(f"n = {width} {common} {CELLS[kind]}")


def sequences(lengths):
    rng = np.random.default_rng(0)
    return {"x": [rng.normal(size=(length, 5)).astype(np.float32) for length in lengths]}


@pytest.mark.parametrize(
    ("kind", "width", "lengths", "options"),
    [
        ("lstm", 16, [3], {}),
        ("lstm", 90, [2] * 15, {"start": 0.1}),  # too short to pack for
        ("lstm", 90, [4, 1, 6, 6, 2] * 6 + [9], {}),  # parted by sequences, but for the last steps
        ("lstm", 70, [5, 3, 1], {"delay": "FutureValue", "start": 0.1}),
        ("lstm", 33, [7, 4, 7] * 5, {"step": 2}),
        ("lstm", 165, [3, 2], {}),  # its gradient has two blocks of depth
        ("projected", 65, [3, 4] * 35, {"delay": "FutureValue"}),  # two blocks of rows
        ("narrowed", 20, [3, 4] * 20, {}),
        ("gru", 50, [5, 2, 4] * 8, {}),
        ("three gates", 47, [3, 1, 2], {"start": 0.1}),
        ("plain", 270, [3, 4], {}),  # two blocks of columns
        ("plain", 40, [12] * 150, {}),  # long enough for one thread to take sequences from another
        ("projected", 110, [5, 3], {"delay": "FutureValue", "start": 0.1}),  # in lockstep, with shifts that copy
        ("late bias", 30, [3, 1] * 10 + [5], {}),
        ("input used twice", 30, [3, 2], {}),
        ("input not linear", 30, [3, 2], {}),
        ("stacked", 30, [3, 2] * 10, {}),
    ],
)
def test_cells(kind, width, lengths, options):
    network, data = cell(kind, width, **options), sequences(lengths)
    assert_all_builds_agree(network, lambda copy: copy.evaluate(data))
    assert_all_builds_agree(network, lambda copy: copy.gradients("loss", data))


@pytest.mark.parametrize("kind", ["lstm", "narrowed"])
def test_weights_that_were_kept_after_single_steps_serve_longer_sequences(kind):
    network = cell(kind, 20).CopyTo(device="cpu")
    for _ in range(3):
        network.gradients("loss", sequences([1, 1]))
    data = sequences([4, 2])
    assert_close(network.gradients("loss", data), network.CopyTo(device=PLAIN).gradients("loss", data), 1e-4)


@pytest.mark.parametrize("lengths", [[30], [10] * 80])
def test_callers_that_compete_for_the_threads_get_the_same_bits(lengths):
    """A caller that finds the team busy does all shares itself."""
    network, data = cell("lstm", 110).CopyTo(device=Backend(C_BUILDS[0].instruction_set, 3)), sequences(lengths)
    expected = network.evaluate(data)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(network.evaluate, [data] * 12):
            assert_close(result, expected, 0)


def loops_of(network, nodes, criterion=None):
    return [item for item in network.query(nodes, criterion).plan.executable.instructions if isinstance(item, Loop)]


def test_a_step_of_an_lstm_is_one_product_that_stores_each_state_once():
    network = cell("lstm", 20).CopyTo(device="cpu")
    (loop,) = loops_of(network, network.groups["outputs"])
    *shifts, product = loop.body
    assert {type(shift) for shift in shifts} == {PointingShift}
    assert (type(product), len(product.gates), len(product.outputs)) == (StepProduct, 4, 3)  # h, c and the feed
    assert product.feed


def test_no_gradient_is_worked_out_for_the_state_before_the_first_step():
    network = cell("lstm", 20).CopyTo(device="cpu")
    _, backwards = loops_of(network, network.learnable_parameters("loss"), network["loss"])
    assert any(isinstance(item, StepProduct) for item in backwards.body)
    assert not any(isinstance(item, StepProduct) for item in backwards.last_body)
