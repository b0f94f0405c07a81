"""Sequences that are cut over several minibatches."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cntklite
from cntklite import CntkError, DataReader, MBLayout, Network, nodes
from tests.nodes.cases.sequences import last
from tests.support import DEVICES, PLAIN, assert_close, build, write

NETWORK = """
    x = Input {{2}} ; words = SparseInput {{4}} ; y = Input {{3, tag = "label"}}
    start = ParameterTensor {{3}}
    low = Tanh (LinearLayer {{3}} (Splice (x : PastValue (2, x, timeStep = {0}))) + EmbeddingLayer {{3}} (words)
                + LinearLayer {{3}} (PastValue (3, low, timeStep = {1}, initialState = start)))
    z = low + 0.5 * PastValue (3, Tanh (z))
    ce = CrossEntropyWithSoftmax (y, z, tag = "criterion")
"""
READER = """
    readerType = CNTKTextFormatReader ; file = data.ctf ; randomize = false
    input = [ x = [ dim = 2 ; format = dense ] ; words = [ dim = 4 ; format = sparse ]
              y = [ dim = 3 ; format = sparse ] ]
"""


def write_data(lengths, seed=0):
    rng = np.random.default_rng(seed)
    lines = [
        f"{key} |x {key} {step} |words {rng.integers(4)}:1 |y {rng.integers(3)}:1\n"
        for key, length in enumerate(lengths)
        for step in range(length)
    ]
    write("data.ctf", "".join(lines))


def run(action, *overrides, delays=(1, 1)):
    config = f"""
        precision = double ; modelPath = model.dnn ; makeMode = false ; command = job
        job = [ action = {action} ; reader = [ {READER} ]
                BrainScriptNetworkBuilder = {{ {NETWORK.format(*delays)} }} ]
    """
    return cntklite.run(f"configFile={write('job.cntk', config)}", *overrides)[0]


def cut_at(steps):
    return f"job = [ reader = [ truncated = true ; truncationLength = {steps} ] ]"


@DEVICES
@given(
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=6),
    steps=st.integers(1, 5),
    slots=st.integers(1, 4),
    delays=st.tuples(st.integers(1, 4), st.integers(1, 3)),
)
def test_truncated_evaluation_equals_whole(device, lengths, steps, slots, delays):
    write_data(lengths)
    whole = run("test", "deviceId=-1", delays=delays).figures["ce"]
    cut = run("test", f"deviceId={device}", f"minibatchSize={steps * slots}", cut_at(steps), delays=delays)
    assert cut.figures["ce"] == pytest.approx(whole, rel=1e-12)


@DEVICES
def test_gradients_end_at_the_cut(device):
    x, delay = nodes.Input(1, name="x"), nodes.PastValue(defaultHiddenActivation=0)
    delay.attach_inputs(total := nodes.Plus(x, nodes.ElementTimes(nodes.Parameter(value=[1], name="w"), delay)))
    network = Network(nodes.SumElements(total, name="loss"), device=device)
    first, second = (
        network.gradients("loss", {"x": [1, 1]}, ["x", "w"], layout=MBLayout.of_window(1, 2, [(0, begin, begin + 4)]))
        for begin in (0, -2)
    )
    assert first["x"].ravel().tolist() == second["x"].ravel().tolist() == [2, 1]
    assert (first["w"], second["w"]) == (0 * 2 + 1, 2 * 2 + 3)  # the sums so far, times the steps that they reach


@DEVICES
def test_truncated_training_matches_the_plain_reference(device):
    write_data([9, 2, 14, 5, 1])
    sgd = "job = [ SGD = [ maxEpochs = 2 ; minibatchSize = 8 ; learningRatesPerSample = 0.05 ] ]"
    weights = []
    for overrides in ([cut_at(4), f"deviceId={device}"], [cut_at(4), "deviceId=reference"], []):
        assert [epoch.training["ce"].samples for epoch in run("train", sgd, *overrides).epochs] == [31, 31]
        model = Network.Load("model.dnn", device=PLAIN)
        weights.append({node.name: node.value for node in model.learnable_parameters("ce")})
    assert_close(weights[0], weights[1], 1e-10)
    assert not np.allclose(weights[0]["start"], weights[2]["start"])


def test_slots_take_sequences_as_in_cntk():
    write_data([4, 1, 2, 5, 1])
    reader = DataReader(READER, "truncated=true", "truncationLength=3")
    reader.StartMinibatchLoop(7)
    pieces = [[part.tolist() for part in minibatch["x"]] for minibatch in iter(reader.GetMinibatch, None)]
    assert [[(part[0][0], part[0][1], len(part)) for part in parts] for parts in pieces] == [
        [(0, 0, 3), (1, 0, 1), (2, 0, 2)],
        [(0, 3, 1), (4, 0, 1), (3, 0, 3)],
        [(3, 3, 2)],
    ]


def test_writing_takes_whole_sequences():
    write_data([5, 3])
    for name, overrides in (("whole", []), ("cut", [cut_at(2)])):
        run("write", "outputNodeNames=z", f"outputPath={name}", "minibatchSize=4", *overrides)
    assert Path("cut.z").read_text() == Path("whole.z").read_text()


def test_truncation_without_a_length_says_so(capsys):
    write_data([5])
    run("test", "truncated=true")
    assert "truncated=true needs a truncationLength; whole sequences are read" in capsys.readouterr().err


def test_streams_of_different_lengths_are_refused():
    write("data.ctf", "0 |x 1 2 |words 0:1 |y 0:1\n0 |x 3 4 |words 0:1\n")
    with pytest.raises(CntkError, match="truncated=true needs equally long sequences in all streams"):
        run("test", cut_at(2))


@pytest.mark.parametrize(("make", "need"), [(nodes.FutureValue, "looks ahead"), (last, "looks ahead|needs whole")])
def test_what_cannot_be_cut_is_refused(make, need):
    network = Network(make(nodes.Input(1, name="x")))
    with pytest.raises(CntkError, match=f"({need}).*Set truncated=false"):
        network.evaluate({"x": [1, 2]}, layout=MBLayout.of_window(1, 2, [(0, 0, 4)]))


def test_a_sequence_must_go_on_where_it_stopped():
    network = build("y = PastValue (1, x, tag = 'output') ; x = Input {1}")
    network.evaluate({"x": [1, 2]}, layout=MBLayout.of_window(1, 2, [(0, 0, 9)]))
    with pytest.raises(CntkError, match="slot 0 goes on after 3 steps, but the last minibatch left that slot after 2"):
        network.evaluate({"x": [1, 2]}, layout=MBLayout.of_window(1, 2, [(0, -3, 6)]))
