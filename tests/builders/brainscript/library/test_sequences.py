"""The library's functions along time, against NumPy."""

import re

import numpy as np
import pytest

from cntklite import CntkError, Network
from tests.support import build

SEQUENCES = [np.random.default_rng(length).standard_normal((length, 2)) for length in (4, 3, 6)]
for sequence in SEQUENCES:
    sequence[1, 0] = 1  # so that `positive` selects something


def steps(x):
    return np.arange(len(x))


def window(x, size):
    return np.vstack([x[::-1], np.zeros((size, x.shape[1]))])[:size]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("Slice (1, 0, x, axis = -1)", lambda x: x[1:]),
        ("Slice (1, -1, x, axis = -1)", lambda x: x[1:-1]),
        ("Slice (-2, 0, x, axis = -1)", lambda x: x[-2:]),
        ("CNTK2.Slice (x, 0, 2, axis = -1)", lambda x: x[:2]),
        ("-Slice (0, 0, x, axis = -1)", lambda x: -x),
        ("S.First (x) - S.Last (x)", lambda x: x[0] - x[-1]),
        ("S.Gather (positive, x)", lambda x: x[x[:, 0] > 0]),
        ("S.Scatter (positive, S.Gather (positive, x))", lambda x: x * (x[:, :1] > 0)),
        ("S.BroadcastSequenceAs (x, S.Last (x)) - x", lambda x: x[-1] - x),
        ("CastAs (x, S.Map (Exp, S.First (x)))", lambda x: np.exp(x[0]) + 0 * x),
        ("S.FoldL (Plus, 1, x)", lambda x: 1 + x.sum(0)),
        ("S.FoldR (Minus, 0, x)", lambda x: (-1) ** steps(x) @ x),
        ("S.PastValueWindow (5, x).value", lambda x: window(x, 5)),
        ("S.PastValueWindow (5, x, axis = 3).valid", lambda x: np.arange(5) < len(x)),
        ("TimeReverse (Scale (2, x))", lambda x: 2 * x[::-1]),
        (
            "Shift (x, 2, 7) + Shift (x, -1, 0)",
            lambda x: np.vstack([x[2:], [[7, 7]] * 2]) + np.vstack([[0, 0], x[:-1]]),
        ),
        ("L.Iteration (x)", lambda x: steps(x) + 1),
        ("L.Count (x)", len),
        ("L.IsFirstN (2, x) + 2 * L.IsLast (x)", lambda x: (steps(x) < 2) + 2 * (steps(x) == len(x) - 1)),
        ("L.Previous (x)", lambda x: np.vstack([[0.1, 0.1], x[:-1]])),
        ("L.NextOrDefault (x)", lambda x: np.vstack([x[1:], [0, 0]])),
        ("L.PreviousOrDefault (x, defaultValue = S.Last (x))", lambda x: np.roll(x, 1, 0)),
        ("B.Toggle (positive, initialValue = B.True)", lambda x: (1 + np.cumsum(x[:, 0] > 0)) % 2),
        ("B.And (x > 0, B.Not (positive))", lambda x: (x > 0) & (x[:, :1] <= 0)),
        (
            "B.Or (x > 0, positive) + 2 * B.Xor (x > 0, positive)",
            lambda x: ((x > 0) | (x[:, :1] > 0)) + 2 * ((x > 0) ^ (x[:, :1] > 0)),
        ),
        ("BS.Constants.OnesLike (x) + BS.Constants.ZeroesLike1 (x) + BS.Constants.Range (2)", lambda x: 0 * x + [1, 2]),
        (
            "CNTK2.PastValue (CNTK2.Square (x), 2, timeStep = 2)",
            lambda x: np.vstack([np.full((2, 2), 0.1), x[:-2] ** 2]),
        ),
    ],
)
def test_functions(expression, expected):
    network = build(
        f"""S = BS.Sequences ; L = BS.Loop ; B = BS.Boolean
        x = Input {{2}} ; positive = Slice (0, 1, x) > 0 ; y = {expression}"""
    )
    for actual, sequence in zip(network.evaluate({"x": SEQUENCES}, "y")["y"], SEQUENCES, strict=True):
        np.testing.assert_allclose(actual.ravel(), np.ravel(expected(sequence)), atol=1e-5)


def test_a_slice_along_time_takes_a_tag():
    network = build("y = Slice (0, 1, Input {2}, axis = -1, tag = 'output')")
    assert list(network.outputs) == ["y"]


@pytest.mark.parametrize(
    ("axis", "name"), [("t = DynamicAxis {} ; u = t", "u"), ("r = { t = DynamicAxis {} } ; t () = r.t", "r.t")]
)
def test_an_input_takes_the_final_name_of_its_axis(axis, name):
    use = "t ()" if name == "r.t" else "t"
    build(f"a = Input {{1, dynamicAxis = {use}}} ; b = Input {{1}} ; {axis}").Save("model.dnn")
    network = Network.Load("model.dnn")
    assert (network["a"].dynamic_axis, network["b"].dynamic_axis) == (name, "")
    assert network[name].operation == "DynamicAxis"


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("y = Input {1, dynamicAxis = Input {1}}", "dynamicAxis is a node; expected a string or a DynamicAxis"),
        ("y = Slice (0, 1, Input {1}, axis = 0)", "axis is 0"),
        ("y = BS.Sequences.PastValueWindow (2, Input {1}, axis = 1).value", "axis is 1; expected 2 or more"),
        ("y = BS.Sequences.Lst (Input {1})", "Did you mean 'Last'?"),
    ],
)
def test_errors(description, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        build(description)
