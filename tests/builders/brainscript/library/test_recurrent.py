"""The library's LSTMs and GRUs, against their equations in NumPy."""

import re

import numpy as np
import pytest

from cntklite import Network
from cntklite.nodes import LearnableParameter
from tests.support import CORPUS, build, flat, job_for, needs_shared

SEQUENCES = [np.random.default_rng(length).standard_normal((length, 2)) for length in (4, 1, 3)]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def with_random_weights(description):
    network, rng = build(f"x = Input {{2}}\n{description}"), np.random.default_rng(0)
    for node in network.learnable_parameters("y"):
        node.value = rng.uniform(-1, 1, node.value.shape)
    return network


def scan(step, sequence, state, backwards=False):
    outputs = []
    for x in sequence[::-1] if backwards else sequence:
        state = step(x, *state)
        outputs.append(state[0])
    return np.array(outputs[::-1] if backwards else outputs)


def check(network, expected_for):
    actual = network.evaluate({"x": SEQUENCES}, "y")["y"]
    np.testing.assert_allclose(flat(actual), flat([expected_for(sequence) for sequence in SEQUENCES]), atol=1e-5)


def softplus_scale(parameter):
    return np.log1p(np.exp(4 * parameter)) / 4


def block_step(network, prefix):
    def value(name, absent=0):
        return network[prefix + name].value if prefix + name in network else absent

    def scale(name):
        return softplus_scale(value(f"{name}.param")) if f"{prefix}{name}.param" in network else 1

    def step(x, h, c):
        i, g, f, o = np.split(value("B") + x @ value("W") + scale("Sdh") * h @ value("H"), 4)
        i, f = (sigmoid(gate + value(name) * scale("Sdc") * c) for gate, name in ((i, "Ci"), (f, "Cf")))
        c = f * c + i * np.tanh(g)
        h = sigmoid(o + value("Co") * scale("Sct") * c) * np.tanh(c)
        return (scale("Sht") * h) @ value("Wmr", np.eye(len(h))), c

    return step


@pytest.mark.parametrize(
    ("options", "parameters"),
    [
        ("init = 'gaussian'", "B H W"),
        ("goBackwards = true, usePeepholes = true", "B Cf Ci Co H W"),
        (
            "cellShape = 4, usePeepholes = true, enableSelfStabilization = true, allowOptimizedEngine = true",
            "B Cf Ci Co H Sct.param Sdc.param Sdh.param Sht.param W Wmr",
        ),
    ],
)
def test_lstm_layer(options, parameters):
    network = with_random_weights(f"f = RecurrentLSTMLayer {{3, {options}}} ; y = f (x)")
    assert sorted(node.name.removeprefix("f.lstm.") for node in network.learnable_parameters("y")) == parameters.split()
    step, start = block_step(network, "f.lstm."), (np.full(3, 0.1), 0.1)
    check(network, lambda sequence: scan(step, sequence, start, "goBackwards" in options))


def test_lstm_layer_with_a_trained_initial_state():
    network = with_random_weights("f = RecurrentLSTMLayer {3, trainInitialState = true} ; y = f (x)")
    start = [network[f"f.previousHook.initial{part}"].value for part in "HC"]
    check(network, lambda sequence: scan(block_step(network, "f.lstm."), sequence, start))


def test_lstm_layer_stack():
    network = with_random_weights("f = RecurrentLSTMLayerStack {3:2, cellShapes = 4:2} ; y = f (x)")
    first, second = (block_step(network, f"f.arrayOfFunctions[{index}].lstm.") for index in (0, 1))
    check(network, lambda sequence: scan(second, scan(first, sequence, (np.full(3, 0.1), 0.1)), (np.full(2, 0.1), 0.1)))


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        ("RecurrentLSTMLayer {3", {"f.W": (3, 28)}),
        ("RecurrentLSTMLayerStack {3:3", {"f.W": (3, 60)}),
        ("RecurrentLSTMLayerStack {3:2", {"f.arrayOfFunctions[0].W": (3, 28), "f.arrayOfFunctions[1].W": (2, 28)}),
    ],
)
def test_the_optimized_engine_has_one_parameter(layer, shapes):
    network = build(f"f = {layer}, allowOptimizedEngine = true}} ; y = f (Input {{2}})")
    assert {node.name: node.shape for node in network.learnable_parameters("y")} == shapes


def test_an_lstms_seeds_follow_its_output_back_to_its_input():
    network = build(
        "f = RecurrentLSTMLayer {3, cellShape = 4, usePeepholes = true} ; y = f (Parameter (2, 2) * Input {2})"
    )
    seeded = sorted((node.random_seed, node.name) for node in network.learnable_parameters("y") if node.random_seed > 0)
    assert [name.split(".")[-1] for _, name in seeded] == ["Wmr", "W", "TimesArgs[0]", "H", "Co", "Cf", "Ci"]


def gate_of(network, prefix):
    """An older cell's gate sum. Its parameters have no names of their own, but come in the order of the terms."""
    below = [node for node in network.nodes if isinstance(node, LearnableParameter) and node.name.startswith(prefix)]
    bias, *weights = (node.value for node in sorted(below, key=lambda node: node.name))
    return lambda *terms: bias + sum(t @ w if w.ndim == 2 else t * w for t, w in zip(terms, weights, strict=True))


def lstmp_step(network, prefix, aux=lambda x, h: ()):
    i, g, f, o = (gate_of(network, f"{prefix}.lstmState._.{name}.") for name in ("it", "bit", "ft", "ot"))
    projection = network[name].value if (name := f"{prefix}.lstmState.h.Wmr") in network else None

    def step(x, h, c):
        terms = (x, *aux(x, h), h)
        c = sigmoid(f(*terms, c)) * c + sigmoid(i(*terms, c)) * np.tanh(g(*terms))
        h = sigmoid(o(*terms, c)) * np.tanh(c)
        return h if projection is None else h @ projection, c

    return step


def gru_step(network, prefix):
    update, reset, candidate = (gate_of(network, f"{prefix}.gruState._.{name}.") for name in ("zt", "rt", "ct"))

    def step(x, h, _):
        kept = sigmoid(update(x, h))
        return (1 - kept) * np.tanh(candidate(x, h * sigmoid(reset(x, h)))) + kept * h, None

    return step


START = (np.full(3, 0.1), 0.1)
CELLS = pytest.mark.parametrize(("cell", "step_of"), [("LSTMP", lstmp_step), ("GRU", gru_step)])


@CELLS
def test_stacks(cell, step_of):
    network = with_random_weights(f"s = BS.RNNs.Recurrent{cell}Stack (3:3, x, cellDims = 4:3) ; y = s[1].h")
    first, second = (step_of(network, f"s.layers[{index}]") for index in (0, 1))
    check(network, lambda sequence: scan(second, scan(first, sequence, START), START))


@CELLS
def test_bidirectional_stacks(cell, step_of):
    network = with_random_weights(f"s = BS.RNNs.RecurrentBidirectional{cell}Stack (3:3, x) ; y = s[1].h")

    def expected(sequence):
        for index in (0, 1):
            steps = {way: step_of(network, f"s.layers[{index}].{way}") for way in ("fwd", "bwd")}
            sequence = np.hstack([scan(step, sequence, START, way == "bwd") for way, step in steps.items()])
        return sequence

    check(network, expected)


def test_hooks_give_a_second_input_and_the_previous_state():
    network = with_random_weights(
        """square (input, state) = state.h .* state.h
        start = BS.RNNs.NextHCWithTrainedInitialState {}
        s = BS.RNNs.RecurrentLSTMP (3, x, augmentInputHook = square, previousHook = start) ; y = s.h"""
    )
    step, start = lstmp_step(network, "s", lambda x, h: [h * h]), [network[f"start.initial{p}"].value for p in "HC"]
    check(network, lambda sequence: scan(step, sequence, start, backwards=True))


@pytest.mark.parametrize(
    ("function", "size"),
    [("StabilizerLayer {}", 1), ("BS.Parameters.Stabilize", 1), ("BS.Parameters.StabilizeElements", 2)],
)
def test_stabilizers_start_as_the_identity(function, size):
    network = build(f"x = Input {{2}} ; y = {function} (x)")
    check(network, lambda sequence: sequence)
    (parameter,) = network.learnable_parameters("y")
    parameter.value = np.linspace(-1, 2, size)
    check(network, lambda sequence: softplus_scale(parameter.value) * sequence)


def outline(network):
    return {node.name: (node.operation, node.shape) for node in network.nodes}


@needs_shared
def test_a_tagger_has_the_nodes_of_the_one_that_cntk_saved():
    folder = CORPUS / "Tutorials" / "SLUHandsOn"
    job = job_for((folder / "SLUHandsOn.cntk").read_text())
    built = job.build(job.root.section("TrainTagger"))
    assert outline(built) == outline(Network.Load(folder / "slu.forward.nobn.cmf"))


@needs_shared
def test_an_attention_model_has_the_nodes_in_cntks_log():
    job = job_for((CORPUS / "Examples/SequenceToSequence/CMUDict/BrainScript/G2P.cntk").read_text())
    ours = outline(job.build(job.root))
    log = (CORPUS / "Tests/EndToEndTests/Examples/Text/G2P/baseline.results.txt").read_text()
    theirs = {
        name: (operation, tuple(int(size) for size in shape.split() if size.isdigit()))
        for name, operation, shape in re.findall(r"^(\S+) = (\w+)\(.*-> \[(.*)\]", log, re.MULTILINE)
        if ".attentionWeights." not in name  # CNTK later changed how Softmax works along an axis
    }
    assert len(theirs) > 700
    assert theirs.items() <= ours.items()
    assert set(re.findall(r"Node '(\S+)' \(Learnable", log)) <= ours.keys()
