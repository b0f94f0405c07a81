"""The ops that take a whole minibatch, at sizes that fill several threads, blocks and levels of CTC's scratch."""

import numpy as np
import pytest

from cntklite.backends import Backend
from cntklite.backends.cpu.library import instruction_sets
from cntklite.matrix.instructions import WHOLE_MINIBATCH_OPS
from tests.nodes.cases.criteria import ctc_labels, one_hot_rows
from tests.support import PLAIN, assert_close, build, poison_arenas

CLASSES = 20
NETWORK = f"""
    z = Input {{{CLASSES}}} ; tokens = Input {{{CLASSES}}} ; ends = SparseInput {{{CLASSES}}}
    gain = Input {{1}} ; query = Input {{1}}
    ctc = ForwardBackward (LabelsToGraph (tokens), z, 0)
    path = SequenceDecoder (ends, z, Parameter (0, 0, initValueScale = 50))
    ranks = LambdaRank (gain, Slice (0, 1, z), query) + ExactLambdaRank (gain, Slice (1, 2, z), query)
    cosines = CosDistanceWithNegativeSamples (z, Tanh (z), 3, 4)
    loss = ctc + ranks + SumElements (cosines .* cosines) + SumElements (StopGradient (path))
"""


def minibatch(rng, lengths):
    makers = {
        "z": lambda length: rng.normal(size=(length, CLASSES)),
        "tokens": lambda length: ctc_labels(0, density=0.9)(rng, (length, CLASSES)),
        "ends": lambda length: one_hot_rows(rng, (length, CLASSES)),
        "gain": lambda length: rng.integers(0, 4, (length, 1)),
        "query": lambda length: np.sort(rng.integers(0, 3, (length, 1)), axis=0),
    }
    return {name: [make(length) for length in lengths] for name, make in makers.items()}


def outcome(network, data):
    results = network.evaluate(data, ["ctc", "path", "ranks", "cosines"]) | network.gradients("loss", data, ["z"])
    poison_arenas(network)
    return results


def test_they_agree_with_the_reference_over_minibatches_that_share_graphs(backends):
    rng, network = np.random.default_rng(0), build(NETWORK).CopyTo(precision="double", device=PLAIN)
    copy = network.CopyTo(device=backends[-1])
    for lengths in ([10, 9, 9, 7], [9, 9, 9, 9], [9, 9, 9, 8], [300, 1, 2], [1] * 3):
        data = minibatch(rng, lengths)
        assert_close(outcome(copy, data), outcome(network, data), 1e-10)
    queries = copy._local.queries.values()
    assert {item.op for query in queries for item in query.plan.executable.instructions} >= set(WHOLE_MINIBATCH_OPS)


@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_any_number_of_threads_gives_the_same_bits(instruction_set):
    network, data = build(NETWORK), minibatch(np.random.default_rng(1), [70, 3, 200, 1, 40] * 3)
    first, *others = (outcome(network.CopyTo(device=Backend(instruction_set, count)), data) for count in (1, 2, 5))
    for other in others:
        assert_close(other, first, 0)


def test_ctc_with_as_many_tokens_as_frames_takes_linear_memory():
    network, length = build(NETWORK).CopyTo(precision="double"), 1500
    data = minibatch(np.random.default_rng(2), [length])
    data["tokens"] = [2 * np.eye(CLASSES)[1 + np.arange(length) % 2]]  # whose only alignment is themselves
    softmax = np.exp(data["z"][0]) / np.exp(data["z"][0]).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        network.gradients("ctc", data, ["z"])["z"][0], softmax - data["tokens"][0] / 2, atol=1e-9
    )
    assert network.query([network["z"]], network["ctc"]).plan.executable.arena.nbytes < 3000 * length


@pytest.mark.parametrize("precision", ["float", "double"])
def test_every_place_in_a_wide_row_is_ranked_and_searched_for_nan(backends, precision):
    width = 75  # whole vectors of each instruction set, and a rest
    description = f"y = Input {{{width}}} ; z = Input {{{width}}}"
    network = build(f"{description} ; best = ClassificationError (y, z) ; some = ClassificationError (y, z, topN = 40)")
    scores = np.random.default_rng(0).integers(3, size=(1, width)).astype(float)
    ranks = np.argsort(np.argsort(-scores[0], kind="stable"))
    for copy in (network.CopyTo(precision=precision, device=backend) for backend in backends):
        for place, label in enumerate(np.eye(width)[:, None]):
            errors = copy.evaluate({"y": label, "z": scores}, ["best", "some"])
            assert (errors["best"], errors["some"]) == (ranks[place] >= 1, ranks[place] >= 40)
            errors = copy.evaluate({"y": label[:, ::-1], "z": np.where(label, np.nan, scores)}, ["best", "some"])
            assert np.isnan([errors["best"], errors["some"]]).all()
