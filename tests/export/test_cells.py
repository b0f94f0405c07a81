"""Recurrences become ONNX's LSTM, GRU or RNN where their arithmetic allows it, and otherwise a Scan."""

import pytest

from cntklite.export.model import export
from tests.export.running import LENGTHS, operators, random_inputs, run, session_for, with_random_weights
from tests.support import assert_close, build, job_for, write

PARTS = """
    x = Input {3} ; other = Input {2}
    P (rows) = ParameterTensor {rows} ; M (rows, v) = ParameterTensor {rows : Inferred} * v
    one = Constant (1) ; h = PastValue (2, y) ; Sum () = M (2, x) + M (2, h) + P (2) ; Gate () = Sigmoid (Sum ())
"""
LSTM = "c = PastValue (2, cell) ; y = Gate () .* Tanh (cell)"
CELLS = {
    "layer": ("LSTM", "y = RecurrentLSTMLayer {2} (DenseLayer {4} (x))"),
    "everything": (
        "LSTM",
        "y = RecurrentLSTMLayer {2, goBackwards = true, usePeepholes = true, trainInitialState = true, "
        "enableSelfStabilization = true} (x)",
    ),
    "peepholes from zeros": (
        "LSTM",
        "c = PastValue (2, cell, defaultHiddenActivation = 0) ; d = PastValue (2, y, defaultHiddenActivation = 0)\n"
        "G (v) = Sigmoid (M (2, x) + M (2, d) + P (2) .* v) ; cell = G (c) .* c + G (c) .* Tanh (M (2, d))\n"
        "y = G (cell) .* Tanh (cell)",
    ),
    "a matrix for each gate": ("LSTM", "y = BS.RNNs.RecurrentLSTMP (2, x, enableSelfStabilization = true).h"),
    "one cell": ("LSTM", "y = RecurrentLSTMLayer {1, usePeepholes = true} (x)"),
    "one product and one sigmoid": (
        "LSTM",
        "s = M (8, Splice (x : h : other)) + P (8) ; g = Sigmoid (Slice (0, 6, s)) ; c = PastValue (2, cell)\n"
        "cell = RectifiedLinear (Slice (6, 8, s)) .* Slice (4, 6, g) + c .* Slice (0, 2, g)\n"
        "y = Dropout (Tanh (cell) .* Slice (2, 4, g))",
    ),
    "coupled gates": ("LSTM", f"{LSTM} ; i = Gate () ; cell = (one - i) .* c + i .* Tanh (Sum ())"),
    "previous output too": ("LSTM", f"{LSTM} ; cell = Gate () .* c + Gate () .* Tanh (Sum ()) ; z = h + y"),
    "memory in the end": (
        "LSTM",
        f"{LSTM} ; cell = Gate () .* c + Gate () .* Tanh (Sum ()) ; z = BS.Sequences.Last (cell)",
    ),
    "memory at the start": (
        "Scan",
        f"{LSTM} ; cell = Gate () .* c + Gate () .* Tanh (Sum ()) ; z = BS.Sequences.First (cell)",
    ),
    "gru": ("GRU", "y = BS.RNNs.RecurrentGRU (2, x, previousHook = BS.RNNs.NextHC).h"),
    "gru that moves to its candidate": ("GRU", "y = h + Gate () .* (Tanh (M (2, x) + M (2, Gate () .* h)) - h)"),
    "gru that resets the product": (
        "GRU",
        "n = Tanh (M (2, x) + P (2) + Gate () .* (M (2, h) + P (2))) ; y = n + Gate () .* (h - n)",
    ),
    "rnn": ("RNN", "y = RectifiedLinear (Sum () + Tanh (other))"),
    "state from the data": (
        "RNN",
        "y = Sigmoid (M (2, x) + M (2, FutureValue (2, y, initialState = other)))",
    ),
    "projection": ("Scan", "y = RecurrentLSTMLayer {2, cellShape = 3} (x)"),
    "stabilized gru": ("Scan", "y = BS.RNNs.RecurrentGRU (2, x, enableSelfStabilization = true).h"),
    "memory as an output": ("Scan", f"{LSTM} ; cell = Gate () .* c + Gate () .* Tanh (Sum ()) ; z = cell + y"),
    "leaking memory": ("Scan", f"{LSTM} ; cell = Gate () .* (P (2) .* c) + Gate () .* Tanh (Sum ())"),
    "peephole matrix": ("Scan", f"{LSTM} ; cell = Sigmoid (Sum () + M (2, c)) .* c + Gate () .* Tanh (Sum ())"),
    "candidate's peephole": ("Scan", f"{LSTM} ; cell = Gate () .* c + Gate () .* Tanh (Sum () + c)"),
    "two initial states": ("Scan", "y = Tanh (Sum () + M (2, PastValue (2, y, defaultHiddenActivation = 1)))"),
    "two steps back": ("Scan", "y = Tanh (M (2, x) + M (2, PastValue (2, y, timeStep = 2)))"),
    "gates that do not add up": ("Scan", "y = Gate () .* h + Gate () .* Tanh (M (2, x) + M (2, Gate () .* h))"),
}


def check(network, expected):
    with_random_weights(network)
    for lengths in (LENGTHS, (3, 3)):
        model = export(network, network.groups["outputs"], with_lengths=lengths is LENGTHS).model
        assert [kind for kind in operators(model).elements() if kind in ("LSTM", "GRU", "RNN", "Scan")] == [expected]
        inputs = random_inputs(network, lengths)
        assert_close(run(session_for(model), inputs), network.evaluate(inputs), 1e-5)


@pytest.mark.parametrize(("expected", "description"), CELLS.values(), ids=CELLS)
def test_brainscript(expected, description):
    check(build(f"{PARTS}\n{description} ; outputNodes = ({'z' if ' z = ' in description else 'y'})"), expected)


NDL = """
    load = macros ; run = network
    macros = [
        Stable(v) = Scale(Exp(Parameter(1, 1)), v)
        Sum(x, h) = Plus(Plus(Times(Parameter(2, 3), x), Parameter(2, 1)), Times(Parameter(2, 2), Stable(h)))
        Gate(x, h, c) = Sigmoid(Plus(Sum(x, h), DiagTimes(Parameter(2, 1), Stable(c))))
    ]
    network = [
        x = Input(3)
        dh = PastValue(2, y) ; dc = PastValue(2, ct)
        ct = Plus(ElementTimes(Gate(x, dh, dc), dc), ElementTimes(Gate(x, dh, dc), Tanh(Sum(x, dh))))
        y = ElementTimes(Gate(x, dh, ct), Tanh(ct))
        OutputNodes = (y)
    ]
"""


def test_ndl():
    job = job_for(f"NDLNetworkBuilder = [networkDescription = {write('lstm.ndl', NDL)}]")
    check(job.build(job.root), "LSTM")


def test_simple_network_builder_with_a_delay_for_each_gate():
    criteria = "trainingCriterion = SquareError ; evalCriterion = SquareError"
    job = job_for(f"SimpleNetworkBuilder = [rnnType = LSTM ; layerSizes = 3:2:4 ; {criteria}]")
    check(job.build(job.root), "LSTM")


def test_double_precision_is_kept_by_a_scan():
    check(build(f"{PARTS}\n{CELLS['layer'][1]} ; outputNodes = (y)").CopyTo(precision="double"), "Scan")
