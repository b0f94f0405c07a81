import re

import numpy as np
import pytest

import cntklite
from cntklite.core.random import MersenneTwister64
from cntklite.nodes.initializers import RANDOM_INITS
from tests.support import CORPUS, needs_shared


def fill_polar(values, deviation, seed):
    """Marsaglia's polar method, which is std::normal_distribution on Windows."""
    points = 2 * MersenneTwister64.seeded(seed).uniform(4 * len(values)).reshape(-1, 2) - 1
    points = points[(points**2).sum(axis=1) < 1]
    squares = (points**2).sum(axis=1, keepdims=True)
    values[:] = deviation * (points * np.sqrt(-2 * np.log(squares) / squares)).ravel()[: len(values)]


@needs_shared
def test_sequence_classification_gives_cntks_log_from_the_same_initial_weights(monkeypatch, tmp_path):
    """The log is older than CNTK's move to Boost's normal distribution. It pins the gaps in the minibatch's size."""
    monkeypatch.setitem(RANDOM_INITS, "gaussian", (fill_polar, RANDOM_INITS["gaussian"][1]))
    case = CORPUS / "Tests/EndToEndTests/Text/SequenceClassification"
    (result,) = cntklite.run(
        f"configFile={case}/Config/seqcla.cntk",
        f"OutputDir={tmp_path}",
        f"currentDirectory={case}/Data",
        "DataDir=. ; DeviceId=-1 ; numCPUThreads=1",
    )
    logged = re.findall(r"ce = (\S+) \* 1247; err = (\S+)", (case / "baseline.results.txt").read_text())[:5]
    found = [[figure.total / 1247 for figure in epoch.training.values()] for epoch in result.epochs]
    assert np.array(found) == pytest.approx(np.array(logged, float), abs=2e-6)
