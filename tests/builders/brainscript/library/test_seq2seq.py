"""Attention against NumPy, and the decoders against searches in plain Python."""

import numpy as np
import pytest

from tests.support import build, job_for

WORDS = 4
MODEL = f"""
    inputAxis = DynamicAxis {{}}
    inputSequence = Input {{2, dynamicAxis = inputAxis}} ; labelSequence = Input {{{WORDS}}}
    encoded = {{ h = inputSequence ; dim = 2 }}
    attend = BS.Seq2Seq.CreateAugmentWithFixedWindowAttentionHook (3, 3, labelSequence, encoded)

    E = ParameterTensor {{3 : {WORDS}}} ; H = ParameterTensor {{3 : 3}} ; A = ParameterTensor {{3 : 2}}
    W = ParameterTensor {{{WORDS} : 3}}
    decoderHistoryHook = Pass (E * labelSequence) ; decoderHistoryFromOutput = E * Hardmax (z)
    beamSearchReorderHook = Pass (BS.Constants.OnesTensor (1:1))
    before = {{ h = BS.Loop.Previous (state * beamSearchReorderHook) ; dim = 3 }}
    context = attend (None, before)
    state = Tanh (BS.Loop.Previous (decoderHistoryHook) + H * before.h + A * context)
    z = W * state
"""
_RNG = np.random.default_rng(0)
INPUTS = [_RNG.standard_normal((length, 2)) for length in (2, 5, 3, 1, 4, 2)]
LABELS = [np.eye(WORDS)[_RNG.integers(WORDS, size=length)] for length in (6, 1, 5, 7, 4, 6)]
DATA = {"inputSequence": INPUTS, "labelSequence": LABELS}
START = np.full(3, 0.1)


@pytest.fixture
def model():
    network, rng = build(MODEL).CopyTo(precision="double"), np.random.default_rng(1)
    for node in network.learnable_parameters("z"):
        node.value = rng.standard_normal(node.value.shape)
    network.Save("model.dnn")
    return network


def step(model, source, state, history):
    """The next state, and the scores of the words."""
    names = ("attend.projectedAttentionWindowBroadcast.W", "context.W", "context.v.h", "H", "A", "W")
    keys, query, v, h, a, w = (model[name].value for name in names)
    window = source[-3:]
    weights = np.exp(np.tanh(window @ keys + state @ query) @ v).ravel()
    state = np.tanh(history + state @ h + weights / weights.sum() @ window @ a)
    return state, state @ w


def beam_search(model, source, length, depth):
    beam = [(0, [], START, START)]
    for _ in range(length):
        candidates = []
        for score, words, state, history in beam:
            state, z = step(model, source, state, history)
            for word, log_probability in enumerate(z - np.log(np.exp(z).sum())):
                candidates.append((score + log_probability, [*words, word], state, model["E"].value[word]))
        beam = sorted(candidates, key=lambda candidate: -candidate[0])[:depth]
    return beam[0][1]


def decoded(decoder):
    job = job_for(f"BrainScriptNetworkBuilder = (BS.Seq2Seq.{decoder})".replace("@", "BS.Network.Load ('model.dnn')"))
    results = job.build(job.root).evaluate(DATA)
    assert results.keys() == {"network.decodeOut", "network.inputsOut", "network.labelsOut"}
    assert all(
        np.array_equal(np.sort(words.reshape(-1, WORDS))[:, -2:], [[0, 1]] * len(words))
        for words in results["network.decodeOut"]
    )
    return [words.reshape(-1, WORDS).argmax(1).tolist() for words in results["network.decodeOut"]]


def searched(model, depth):
    return [beam_search(model, source, len(labels), depth) for source, labels in zip(INPUTS, LABELS, strict=True)]


def test_attention_weighs_the_steps_that_there_are(model):
    for source, labels, actual in zip(INPUTS, LABELS, model.evaluate(DATA, "z")["z"], strict=True):
        state, history = START, START
        for label, row in zip(labels, actual, strict=True):
            (state, z), history = step(model, source, state, history), label @ model["E"].value
            np.testing.assert_allclose(row.ravel(), z, rtol=1e-6)


def test_the_greedy_decoder_takes_the_best_word_at_each_step(model):
    assert decoded("GreedySequenceDecoderFrom (@)") == searched(model, 1)


@pytest.mark.parametrize("depth", [1, 2, WORDS + 2])
def test_the_beam_decoder_agrees_with_a_plain_search(model, depth):
    assert decoded(f"BeamSearchSequenceDecoderFrom (@, {depth})") == searched(model, depth)


def test_a_deeper_beam_finds_other_sentences(model):
    """Or the tests above could not tell one decoder from another."""
    assert searched(model, 1) != searched(model, 2) != searched(model, WORDS + 2)
