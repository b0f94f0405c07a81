"""Updating only an embedding's touched columns gives what updating all of them gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cntklite import MBLayout
from cntklite.core.minibatch import SparseRows, Stream
from cntklite.matrix.instructions import Op
from cntklite.training.learners import sparse_gradients
from cntklite.training.options import EpochSettings
from cntklite.training.trainer import Trainer
from tests.support import DEVICES, PLAIN, assert_close, build
from tests.training.learners.test_learner import rule_of

NETWORK = """
    words = SparseInput {{{0}}} ; pairs = SparseInput {{{0} : 2}} ; ids = Input {{1}} ; y = Input {{3}}
    E = ParameterTensor {{3 : {0}}}
    h = Tanh (E * words + ReduceSum (E * pairs, axis = 2) + E * OneHot (ids, {0}, axis = 0, sparse = true)
              + PastValue (3, h))
    ce = SquareError (y, h)
"""
RULES = [
    "momentumPerMB = 0",
    "useNAG",
    "clippingThresholdPerSample = 0.05 ; gradientClippingWithTruncation = false",
    "gradUpdateType = AdaGrad",
]


def minibatch(rng, vocabulary, density):
    layout = MBLayout(rng.integers(1, 4, 2))
    count = layout.frame_count

    def sparse(width):
        return SparseRows.from_dense(rng.normal(size=(count, width)) * (rng.random((count, width)) < density))

    ids = rng.integers(-1, vocabulary, (count, 1)) if density else np.full((count, 1), -1)
    rows = {"words": sparse(vocabulary), "pairs": sparse(2 * vocabulary), "ids": ids, "y": rng.normal(size=(count, 3))}
    return {name: Stream(value, layout) for name, value in rows.items()}


def trainer_of(network, rule, device):
    copy = network.CopyTo(precision="double", device=device)
    trainer = Trainer(copy, copy["ce"], [], rule_of(rule))
    trainer.start_epoch(0, EpochSettings(4, 0.1, 0.9, 0))
    return trainer


@DEVICES
@pytest.mark.parametrize("rule", RULES)
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_both_ways_agree(monkeypatch, device, rule, seed):
    rng, network = np.random.default_rng(seed), build(NETWORK.format(20))
    minibatches = [minibatch(rng, 20, density) for density in (0.05, 0, 0.3, 0.02)]
    results = []
    for fewest, backend in ((np.inf, PLAIN), (0, device)):
        monkeypatch.setattr(sparse_gradients, "MIN_WEIGHTS_WORTH_SELECTING", fewest)
        trainer = trainer_of(network, rule, backend)
        assert (Op.PUT in {item.op for item in trainer.plan.executable.instructions}) == (fewest == 0)
        for each in minibatches:
            trainer.step(each)
        state = {name: resident.array for name, resident in trainer.learner.state["E"].items()}
        results.append({"E": trainer.network["E"].value, **state})
    assert_close(*results, 1e-12)


@pytest.mark.parametrize("rule", RULES)
def test_a_step_makes_nothing_as_large_as_the_vocabulary(rule):
    pool = trainer_of(build(NETWORK.format(100_000)), rule, "cpu").plan.executable.pool
    assert pool.bytes_needed(samples=10) < 100_000
