"""CTC and the decoder against brute force over all paths, and what they refuse."""

import struct
from itertools import groupby, pairwise, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cntklite
from cntklite import CntkError, Network, nodes
from cntklite.network.recording import Recording
from cntklite.network.truncation import truncation_error
from cntklite.nodes.labelling import ForwardBackward, LabelsToGraph, SequenceDecoder
from tests.formats.trailers import without_trailer
from tests.nodes.cases.criteria import ctc_labels, one_hot_rows
from tests.support import DEVICES, build, flat, write

SEEDS = st.integers(0, 2**32)
CLASSES, BLANK = 3, 2


def ctc_network(device, precision="double", **settings):
    labels, z = nodes.Input(CLASSES, name="labels"), nodes.Input(CLASSES, name="z")
    criterion = ForwardBackward(LabelsToGraph(labels), z, BLANK, name="ctc", **settings)
    return Network(criterion, precision=precision, device=device)


def loss_and_gradient(network, labels, z):
    data = {"labels": labels, "z": z}
    return network.evaluate(data)["ctc"][0], flat(network.gradients("ctc", data, ["z"])["z"])


def is_in_time(path, starts, delay):
    """Each token is over `delay` steps after the next one starts. Above 0, only the last frame may follow the last."""
    ends = [step for step, (label, after) in enumerate(pairwise([*path, BLANK])) if label not in (BLANK, after)]
    waits_for_the_end = delay == 0 or ends[-1] >= len(path) - 2 or len(path) - 2 < delay
    return waits_for_the_end and all(end <= start + delay for end, start in zip(ends, starts[1:], strict=False))


def ctc_by_brute_force(labels, z, delay):
    starts, tokens = np.nonzero(labels == 2)
    p, steps = np.exp(z) / np.exp(z).sum(axis=1, keepdims=True), np.arange(len(z))
    posteriors = np.zeros(z.shape)
    for path in product(range(CLASSES), repeat=len(z)):
        if [label for label, _ in groupby(path) if label != BLANK] == tokens.tolist():
            posteriors[steps, path] += p[steps, path].prod() * (delay < 0 or is_in_time(path, starts, delay))
    likelihood = posteriors[0].sum()
    if 0 < delay < len(z):  # as in CNTK, the last frame then learns the last token
        posteriors[-1] = likelihood * np.eye(CLASSES)[tokens[-1]]
    return -np.log(likelihood), p - posteriors / likelihood


@DEVICES
@given(seed=SEEDS, delay=st.sampled_from([-1, 0, 1, 3]))
def test_ctc_equals_brute_force(device, seed, delay):
    rng = np.random.default_rng(seed)
    labels = [ctc_labels(BLANK)(rng, (length, CLASSES)) for length in rng.integers(1, 7, 2)]
    z = [rng.normal(0, 2, each.shape) for each in labels]
    losses, gradients = zip(*(ctc_by_brute_force(*pair, delay) for pair in zip(labels, z, strict=True)), strict=True)
    loss, gradient = loss_and_gradient(ctc_network(device, delayConstraint=delay), labels, z)
    assert loss == pytest.approx(sum(losses), rel=1e-12)
    np.testing.assert_allclose(gradient, flat(list(gradients)), atol=1e-12)


@DEVICES
@pytest.mark.parametrize("delay", [-1, 1])
def test_a_sequence_without_tokens_is_all_blanks(device, delay):
    labels = np.array([[0, 0, 1], [0, 0, 0], [0, 0, 1], [0, 0, 1]])
    loss, gradient = loss_and_gradient(ctc_network(device, delayConstraint=delay), [labels], [np.zeros((4, CLASSES))])
    assert loss == pytest.approx(4 * np.log(3))
    np.testing.assert_allclose(gradient, [1 / 3, 1 / 3, -2 / 3] * 4)


def test_a_long_sequence_of_confidently_wrong_scores_keeps_its_precision():
    rng = np.random.default_rng(0)
    labels = [ctc_labels(BLANK, density=0.1)(rng, (4000, CLASSES))]
    z = [(rng.normal(0, 10, (4000, CLASSES)) + np.array([0, 0, 100])).astype(np.float32)]
    loss, gradient = loss_and_gradient(ctc_network("cpu", "float"), labels, z)
    expected_loss, expected_gradient = loss_and_gradient(ctc_network("reference"), labels, z)
    assert loss == pytest.approx(expected_loss, rel=1e-6)
    assert loss > 10_000
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4)


@DEVICES
def test_ctc_refuses_bad_labels_and_then_goes_on(device):
    network, good = ctc_network(device), np.array([[2, 0, 0], [0, 2, 0]])
    for rows, problem in [
        ([[1, 0, 0], [0, 1, 0]], "no token starts in them; expected one 2 in the frame where a token starts"),
        ([[2, 0, 0], [3, 0, 0], [0.5, 0, 0]], "malformed in 2 of the minibatch's frames"),
        ([[2, 2, 0], [2, 0, -1], [0, np.nan, 0]], "malformed in 3 of"),
        ([[2, 0, 0], [0, 0, 2]], "the blank starts a token in 1 of"),
        ([[2, 0, 0], [2, 0, 0]], "no alignment is possible for 1 of the minibatch's sequences"),
    ]:
        data = {"labels": [good, np.array(rows)], "z": [np.zeros((2, 3)), np.zeros((len(rows), 3))]}
        for run in (network.evaluate, lambda data: network.gradients("ctc", data, ["z"])):
            with pytest.raises(CntkError, match=rf"node 'ctc' \(ForwardBackward\): .*{problem}"):
                run(data)
    assert loss_and_gradient(network, [good], [np.zeros((2, 3))])[0] == pytest.approx(2 * np.log(3))
    assert np.isnan(loss_and_gradient(network, [good], [np.array([[0, 0, 0], [0, np.nan, 0]])])[0])


def test_training_stops_at_a_sequence_that_cannot_be_aligned():
    write("data.txt", "0 |y 0:2\n0 |y 0:2\n")
    with pytest.raises(CntkError, match=r"node 'c' .*no alignment is possible"):
        cntklite.run(
            "modelPath=model ; train = [ SGD = [ maxEpochs = 1 ; minibatchSize = 2 ; learningRatesPerSample = 1 ] ]",
            "reader = [ readerType = CNTKTextFormatReader ; file = data.txt ; input = [ y = [dim=3;format=sparse] ] ]",
            "BrainScriptNetworkBuilder = { y = Input {3} ; "
            "c = ForwardBackward (LabelsToGraph (y), LinearLayer {3} (y), 2, tag = 'criterion') }",
        )


def decoder_network(transitions, device):
    """`transitions[j, k]`, in NumPy's order, is the score of k after j."""
    inputs = [nodes.Input(len(transitions), name=name) for name in ("labels", "z")]
    return Network(
        SequenceDecoder(*inputs, nodes.Constant(transitions), name="path"), precision="double", device=device
    )


@DEVICES
@given(seed=SEEDS, classes=st.integers(1, 4), has_ties=st.booleans())
def test_the_decoder_equals_brute_force(device, seed, classes, has_ties):
    rng = np.random.default_rng(seed)

    def scores(rows):
        drawn = rng.normal(size=(rows, classes))
        return np.where(drawn < -1.5, -np.inf, drawn.round() if has_ties else drawn)

    def score_of(path, z):
        return sum(z[range(len(z)), path]) + sum(transitions[step] for step in pairwise(path))

    transitions = scores(classes)
    network = decoder_network(transitions, device)
    for _ in range(2):  # the second minibatch has other ends
        labels = [one_hot_rows(rng, (length, classes)) for length in rng.integers(1, 7, 4)]
        all_z = [scores(len(each)) for each in labels]
        for each in labels:
            each[1:-1] = 0
        for decoded, own, z in zip(
            network.evaluate({"labels": labels, "z": all_z})["path"], labels, all_z, strict=True
        ):
            ends = tuple(own[[0, -1]].argmax(axis=1))
            paths = [path for path in product(range(classes), repeat=len(z)) if (path[0], path[-1]) == ends]
            chosen = tuple(decoded.argmax(axis=1))
            np.testing.assert_array_equal(decoded, np.eye(classes)[list(chosen)])
            assert chosen in paths
            assert score_of(chosen, z) == max(score_of(path, z) for path in paths)


def test_neither_takes_truncated_sequences():
    for network, name in ((ctc_network("cpu"), "ctc"), (decoder_network(np.eye(3), "cpu"), "path")):
        message = str(truncation_error(Recording([network[name]], network.dtype)))
        assert f"node '{name}'" in message
        assert "needs whole sequences" in message


@DEVICES
@pytest.mark.parametrize("end", [0, -1])
def test_the_decoder_refuses_a_missing_end(device, end):
    labels = np.eye(3)
    labels[end] = 0
    with pytest.raises(CntkError, match=r"'path' .*first or last label is all zeros in 1 of the minibatch's sequences"):
        decoder_network(np.eye(3), device).evaluate({"labels": [np.eye(3), labels], "z": [np.eye(3)] * 2})


def test_a_row_of_a_configs_transitions_is_the_class_after():
    network = build("""y = Input {3} ; z = Input {3}
        path = SequenceDecoder (y, z, ConstantFromString ("0 0 0\n0 0 0\n9 0 0"), tag = 'output')""")
    decoded = network.evaluate({"y": [np.eye(3)[[0, 0, 1]]], "z": [np.zeros((3, 3))]})["path"]
    assert decoded[0].argmax(axis=1).tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        ("ForwardBackward (y, z, 2)", r"first input is 'y' \(InputValue\); expected LabelsToGraph"),
        ("ForwardBackward (LabelsToGraph (y), z, 3)", "blankTokenId is 3; expected a class from 0 to 2"),
        ("ForwardBackward (LabelsToGraph (y), z, 2, delayConstraint = -2)", "expected an integer from -1"),
        ("ForwardBackward (LabelsToGraph (y), Input {4}, 2)", "expected samples of one shape"),
        ("SequenceDecoder (y, z, Parameter (3, 4))", r"\[3 x 4\]; expected \[3 x 3\]"),
        ("SequenceDecoder (y, z, Input {3 : 3})", "are minibatch data; expected one matrix"),
        ("SequenceDecoder (y, z + PastValue (3, c), Parameter (0, 0))", "cannot be part of a recurrence"),
    ],
)
def test_mistakes_in_a_config(node, problem):
    with pytest.raises(CntkError, match=f"line 2: node 'c' .*{problem}"):
        build(f"y = Input {{3}} ; z = Input {{3}} ; c = {node}")


def test_cntks_payload_has_the_delay_first_and_the_largest_number_for_the_last_class():
    ctc_network("cpu", delayConstraint=5).Save("model")
    saved = without_trailer(Path("model").read_bytes())
    own, last = (struct.pack("<iQ", 5, blank) for blank in (BLANK, 2**64 - 1))
    assert saved.count(own) == 1
    data = {"labels": [np.array([[2, 0, 0], [1, 0, 0]])], "z": [np.eye(2, 3)]}
    assert Network.Load(write("last", saved.replace(own, last))).evaluate(data) == Network.Load("model").evaluate(data)
