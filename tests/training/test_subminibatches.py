import numpy as np
import pytest

import cntklite
from cntklite import MBLayout, Network, nodes
from cntklite.core.minibatch import Stream
from cntklite.training.options import EpochSettings
from cntklite.training.subminibatches import split
from cntklite.training.trainer import Trainer
from tests.support import DEVICES, GPU
from tests.training.jobs import EMBEDDED, IN_ORDER, LINEAR, RECURRENT, TRUNCATED, VALIDATED, X, Y, job, weights
from tests.training.learners.test_learner import rule_of

SEQUENCES = "reader=[file=sequences.txt]"
FOR_EACH_SAMPLE = f"{LINEAR} ; gap = y - z ; squares = gap .* gap"


@pytest.mark.parametrize("device", ["cpu", pytest.param(GPU, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("parts", "sgd", "network", "more"),
    [
        ("numSubminibatches = 3", "L2RegWeight = 0.1 ; clippingThresholdPerSample = 1", LINEAR, [VALIDATED]),
        ("maxSamplesInRAM = 3", "trainCriterionNodeName = squares ; L2RegWeight = 0.1", FOR_EACH_SAMPLE, []),
        ("numSubminibatches = 99", "gradUpdateType = AdaGrad", EMBEDDED, []),
        ("numSubminibatches = 2", "minibatchSize = 20", RECURRENT, [SEQUENCES]),
        ("maxSamplesInRAM = 4", "", RECURRENT, [TRUNCATED]),
    ],
    ids=["frames", "several values", "sparse", "sequences", "truncated"],
)
def test_a_minibatch_in_parts_takes_the_same_step(data, parts, sgd, network, more, device):
    whole, in_parts = (
        cntklite.run(*job(folder, options, network, *more, f"deviceId={device}"))[0].epochs[-1]
        for folder, options in (("whole", sgd), ("parts", f"{sgd} ; {parts}"))
    )
    np.testing.assert_allclose(weights("parts"), weights("whole"), atol=1e-9)
    for found, expected in zip(in_parts[1:], whole[1:], strict=True):
        np.testing.assert_allclose(list(found.values()), list(expected.values()), rtol=1e-9)


def test_batch_normalization_takes_the_statistics_of_each_part(data):
    network = "x = Input {3} ; z = Slice (0, 2, BatchNormalizationLayer {epsilon = 0} (x))"
    sgd = "maxEpochs = 1 ; epochSize = 8 ; numSubminibatches = 2"
    figure = cntklite.run(*job("out", sgd, network, IN_ORDER))[0].figures["sq"]
    normalised = np.vstack([(half - half.mean(0)) / half.std(0) for half in (X[:4], X[4:8])])
    assert figure.total == pytest.approx(np.square(Y[:8] - normalised[:, :2]).sum(), rel=1e-4)


@DEVICES
def test_the_parts_need_only_their_share_of_the_memory(device):
    def arena_bytes(options):
        loss = nodes.Times(
            nodes.Parameter((2, 100)), nodes.Tanh(nodes.Times(nodes.Parameter((100, 1)), nodes.Input(1, name="x")))
        )
        trainer = Trainer(Network(loss, device=device), loss, [], rule_of(options))
        trainer.start_epoch(0, EpochSettings(800, 0.01, 0, 0))
        trainer.step({"x": Stream(np.ones((800, 1)), MBLayout.of_samples(800))})
        return trainer.plan.executable.pool.arena_bytes

    assert arena_bytes("maxSamplesInRAM = 100") < arena_bytes("") / 4


@pytest.mark.parametrize(
    ("lengths", "expected"), [([1] * 8, [[0, 1, 2], [3], [4, 5, 6, 7]]), ([2, 1, 3, 2], [[0, 1, 2], [3, 4, 5, 6, 7]])]
)
def test_no_query_is_cut(lengths, expected):
    layout, rows = MBLayout(lengths), np.array([range(8), [7, 7.5, 7, 2, 9, 9, 9, 9]]).T
    parts = [part["x"] for part in split({"x": Stream(layout.interleave(rows), layout)}, 4, [("x", 1)])]
    assert [np.vstack(part.layout.split(part.rows))[:, 0].tolist() for part in parts] == expected
