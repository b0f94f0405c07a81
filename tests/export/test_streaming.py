"""With --state, feeding sequences in pieces gives what feeding them whole does."""

import numpy as np
import pytest

from cntklite import CntkError, Network, nodes
from cntklite.export.model import export
from tests.export.running import padded, random_inputs, session_for, with_random_weights
from tests.support import assert_close, build

MODELS = {
    "lstm": "y = RecurrentLSTMLayer {2, usePeepholes = true, trainInitialState = true} (RecurrentLSTMLayer {3} (x))",
    "gru": "y = BS.RNNs.RecurrentGRU (2, x).h",
    "scan": "y = RecurrentLSTMLayer {2, cellShape = 3} (x)",
    "long delays": "y = Tanh (PastValue (3, x, timeStep = 4) + PastValue (3, y, timeStep = 3) .* PastValue (3, y))",
    "position": "y = BS.Loop.Iteration (x) + BS.Loop.IsFirst (x)",
    "stack": "y = OptimizedRNNStack (ParameterTensor {0:0}, x, 2, numLayers = 2)",
    "rnn stack": "y = OptimizedRNNStack (ParameterTensor {0:0}, x, 2, recurrentOp = 'rnnTanh')",
}


def streaming(description, **options):
    network = with_random_weights(build(f"x = Input {{3}} ; {description} ; outputNodes = (y)"))
    return network, session_for(export(network, [network["y"]], with_state=True, **options).model)


def fed_in_pieces(session, sequences, pieces, **others):
    """`pieces` has, for each call, how many steps each sequence gets. Returns each call's outputs."""
    ports = {port.name: port for port in session.get_inputs()}
    state, results = np.zeros((len(sequences), ports["state"].shape[1]), np.float32), []
    for lengths in pieces:
        feed = {"x": padded([x[:n] for x, n in zip(sequences, lengths, strict=True)]).astype(np.float32), **others}
        feed |= {"x_lengths": np.array(lengths)} if "x_lengths" in ports else {}
        y, state = session.run(["y", "next_state"], feed | {"state": state})
        results.append([row[:n] for row, n in zip(y, lengths, strict=True)])
        sequences = [x[n:] for x, n in zip(sequences, lengths, strict=True)]
    return results


def joined(results):
    return {"y": [np.concatenate(parts) for parts in zip(*results, strict=True)]}


@pytest.mark.parametrize("description", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(
    ("with_lengths", "pieces"),
    [(False, [(0, 0), (1, 1), (5, 5), (0, 0), (2, 2)]), (True, [(0, 2), (1, 0), (5, 1), (0, 0), (2, 4)])],
)
def test_pieces_equal_the_whole(description, with_lengths, pieces):
    network, session = streaming(description, with_lengths=with_lengths)
    inputs = random_inputs(network, np.sum(pieces, axis=0))
    assert_close(joined(fed_in_pieces(session, inputs["x"], pieces)), network.evaluate(inputs), 1e-5)


def test_the_last_step_is_the_result_so_far():
    network, session = streaming("y = DenseLayer {2} (BS.Sequences.Last (RecurrentLSTMLayer {3} (x)))")
    sequences = random_inputs(network, (5, 5))["x"]
    for steps, result in zip((2, 5), fed_in_pieces(session, sequences, [(2, 2), (3, 3)]), strict=True):
        assert_close({"y": result}, network.evaluate({"x": [x[:steps] for x in sequences]}), 1e-5)


def test_a_row_of_zeros_restarts_only_its_own_sequence():
    _, session = streaming(MODELS["lstm"])
    x, width = np.ones((2, 3, 3), np.float32), session.get_inputs()[-1].shape[1]
    first, state = session.run(None, {"x": x, "state": np.zeros((2, width), np.float32)})
    state[0] = 0
    second, _ = session.run(None, {"x": x, "state": state})
    assert np.allclose(second[0], first[0])
    assert not np.allclose(second[1], first[1])
    assert [len(part) for part in session.run(None, {"x": x[:0], "state": state[:0]})] == [0, 0]


def test_an_initial_state_from_another_input():
    x, start, delay = nodes.Input(3, name="x"), nodes.Input(3, name="start", dynamicAxis="other"), nodes.PastValue()
    delay.attach_inputs(y := nodes.Tanh(nodes.Plus(x, delay), name="y"), start)
    network = Network(y)
    inputs = random_inputs(network, (4, 4)) | {"start": random_inputs(network, (1, 1))["start"]}
    session = session_for(export(network, [y], with_state=True).model)
    results = fed_in_pieces(session, inputs["x"], [(1, 1), (3, 3)], start=np.array(inputs["start"], np.float32))
    assert_close(joined(results), network.evaluate(inputs), 1e-5)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("y = RecurrentLSTMLayer {2, goBackwards = true} (x)", r"\(FutureValue\).*cannot stream"),
        ("y = OptimizedRNNStack (ParameterTensor {0:0}, x, 2, bidirectional = true)", "node 'y'.*cannot stream"),
        ("y = BS.Sequences.First (PastValue (3, x))", r"\(Where\).*cannot stream"),
        ("y = ReconcileDynamicAxis (BS.Sequences.Last (x), x) + PastValue (3, x)", "cannot stream"),
        ("y = PastValue (3, x) - SumElements (x)", r"\(SumElements\).*cannot stream"),
        ("y = Tanh (x)", "it has no state"),
    ],
)
def test_what_cannot_stream_is_refused(description, message):
    with pytest.raises(CntkError, match=message):
        streaming(description)
