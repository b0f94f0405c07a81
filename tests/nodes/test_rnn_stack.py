"""OptimizedRNNStack against cuDNN's equations and layout, written out in NumPy."""

import io
import re

import numpy as np
import pytest

from cntklite import CntkError, Network, nodes
from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.matrix.instructions import Loop, Op
from cntklite.nodes.rnn_stack import OptimizedRNNStack
from tests.nodes.cases.rnn_stack import GATES
from tests.support import build, flat

HIDDEN = 3


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def one_direction(kind, sequence, w, r, input_bias, state_bias):
    h = c = np.zeros(HIDDEN)
    for x in sequence:
        a, b = (np.split(sums, GATES[kind]) for sums in (w @ x + input_bias, r @ h + state_bias))
        if kind == "lstm":
            c = sigmoid(a[1] + b[1]) * c + sigmoid(a[0] + b[0]) * np.tanh(a[2] + b[2])
            h = sigmoid(a[3] + b[3]) * np.tanh(c)
        elif kind == "gru":
            kept = sigmoid(a[1] + b[1])
            h = (1 - kept) * np.tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]) + kept * h
        else:
            h = np.tanh(a[0] + b[0]) if kind == "rnnTanh" else np.maximum(a[0] + b[0], 0)
        yield h


def stack(kind, layers, directions, weights, sequence):
    rows = GATES[kind] * HIDDEN
    biases, used = iter(weights[-layers * len(directions) * 2 * rows :].reshape(-1, 2, rows)), 0
    for _ in range(layers):
        outputs = []
        for way in directions:
            w, r, _ = np.split(weights[used:], np.cumsum([rows * sequence.shape[1], rows * HIDDEN]))
            used += w.size + r.size
            steps = one_direction(kind, sequence[::way], w.reshape(rows, -1), r.reshape(rows, -1), *next(biases))
            outputs.append(np.array(list(steps))[::way])
        sequence = np.hstack(outputs)
    return sequence


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize(("layers", "directions"), [(1, [1]), (3, [1, -1])])
def test_values_and_gradients(kind, layers, directions):
    weights = nodes.Parameter((0, 0), init="normal", initValueScale=0.5)
    settings = {"numLayers": layers, "bidirectional": len(directions) == 2, "recurrentOp": kind}
    network = Network(
        OptimizedRNNStack(weights, nodes.Input(2, name="x"), HIDDEN, name="y", **settings), precision="double"
    )
    sequences = [np.random.default_rng(length).standard_normal((length, 2)) for length in (3, 1, 5)]
    expected = [stack(kind, layers, directions, weights.elements, sequence) for sequence in sequences]
    np.testing.assert_allclose(flat(network.evaluate({"x": sequences})["y"]), flat(expected), atol=1e-10)
    assert weights.shape[0] == HIDDEN

    move = 1e-6 * np.random.default_rng(0).standard_normal(weights.elements.size)
    above, below = (
        sum(stack(kind, layers, directions, moved, sequence).sum() for sequence in sequences)
        for moved in (weights.elements + move, weights.elements - move)
    )
    gradient = network.gradients("y", {"x": sequences})[weights.name]
    assert gradient.ravel() @ move == pytest.approx((above - below) / 2, rel=1e-5)


def test_along_axis_2_each_sample_is_a_sequence():
    weights, settings = nodes.Parameter((0, 0)), {"numLayers": 2, "bidirectional": True}
    in_time = OptimizedRNNStack(weights, nodes.Input(2, name="steps"), HIDDEN, name="y", **settings)
    in_columns = OptimizedRNNStack(weights, nodes.Input((2, 4), name="x"), HIDDEN, axis=2, name="z", **settings)
    network, x = Network(in_time, in_columns, precision="double"), np.random.default_rng(0).standard_normal((3, 4, 2))

    def outcome(result, name, data):
        values = network.evaluate({name: data}, result)[result]
        return [flat(each) for each in (values, *network.gradients(result, {name: data}, [weights, name]).values())]

    assert in_columns.shape == (2 * HIDDEN, 4)
    for actual, expected in zip(outcome("z", "x", [x[:1], x[1:]]), outcome("y", "steps", list(x)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_only_the_products_with_the_state_run_step_by_step():
    network = build("W = ParameterTensor {0:0} ; y = RNNStack (Input {2}, W, numLayers = 2) ; loss = SumElements (y)")
    instructions = network.query([network["W"]], network["loss"]).plan.executable.instructions
    loops = [instruction for instruction in instructions if isinstance(instruction, Loop)]
    assert [sum(step.op is Op.MATMUL for step in loop.body) for loop in loops] == [1] * 4


def test_models_before_version_14_have_other_names_and_the_weights_last():
    file = io.BytesIO()
    writer = BinaryWriter(file, np.dtype("f4"))
    writer.number("Q", 1, 2, 3)
    writer.string("RNN_RELU")
    node, x, weights = OptimizedRNNStack.blank("y"), nodes.Input(2), nodes.Parameter((0, 0))
    node.Load(BinaryReader(file.getvalue(), "old.dnn"), 13)
    node.attach_inputs(x, weights)
    Network(node)
    assert (node.inputs, node.shape, node.recurrent_op, node.layers) == ((weights, x), (6,), "rnnReLU", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("W, Input {2}, 3, recurrentOp = 'rnn'", "recurrentOp is 'rnn'; expected lstm, gru, rnnReLU, rnnTanh"),
        ("Parameter (3, 27), Input {2}, 3", "expected a parameter of [3 x 28]"),
        ("W, Input {2:2}, 3", "is not a vector"),
        ("W, Parameter (2, 1), 3", "must be minibatch data"),
        ("W, Input {2:2}, 3, axis = 1", "expected -1, along time, or 2"),
        ("W, Input {2:2:2}, 3, axis = 2", "is not a matrix"),
        ("W, Input {2}, 3, numLayers = 1e9", "past the limit of 1000"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        build(f"r = {{ W = ParameterTensor {{0:0}} ; y = OptimizedRNNStack ({arguments}) }} ; y = r.y")
