from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from tests.support import DEVICES
from tests.training.jobs import IN_ORDER, LINEAR, VALIDATED, X, Y, interrupt, job, model_bytes, weights, write_data

KL = "adaptationRegType = KL ; adaptationRegWeight = 0.25"


@pytest.fixture(autouse=True)
def original(in_scratch_folder):
    write_data()
    cntklite.run(*job("original", "maxEpochs = 1", LINEAR, IN_ORDER))


def adapt(folder, sgd="", *more):
    section = "train=[action=adapt;origModelFileName=original/model;refNodeName=z]"
    return job(folder, f"momentumPerMB = 0 ; {sgd}", LINEAR, IN_ORDER, section, *more)


@DEVICES
@pytest.mark.parametrize(("sgd", "weight"), [("", 0), ("adaptationRegWeight = 0.25", 0), (KL, 0.25)])
def test_labels_are_mixed_with_the_original_models_answers(sgd, weight, device):
    (result,) = cntklite.run(*adapt("out", sgd, VALIDATED, f"deviceId={device}"))
    w = weights("original").reshape(3, 2)
    labels = (1 - weight) * Y + weight * X @ w
    for start in [*range(0, len(X), 8)] * 3:
        rows = slice(start, start + 8)
        w -= 2**-6 * 2 * X[rows].T @ (X[rows] @ w - labels[rows])
    np.testing.assert_allclose(weights("out"), w.ravel())
    assert result.epochs[-1].validation["sq"].total == pytest.approx(np.square(X @ w - Y).sum())


def test_a_resumed_adaptation_keeps_to_the_original():
    interrupt(adapt("broken", KL), 8)
    for folder in ("broken", "unbroken"):
        cntklite.run(*adapt(folder, KL))
    assert model_bytes("broken") == model_bytes("unbroken")


@pytest.mark.parametrize("mode", [[], ["check", "--strict"]])
@pytest.mark.parametrize(
    ("sgd", "change", "message"),
    [
        (KL, "refNodeName=zz", "no node called 'zz'"),
        (KL, "refNodeName=x", r"refNodeName must give a value like that of 'y', \[2\]"),
        (f"{KL} ; adaptationRegWeight = 2", "", "expected a number from 0 to 1"),
        ("", "origModelFileName=out/model", "would overwrite"),
        ("", "origModelFileName=absent", "'absent' does not exist|allows no warnings"),
    ],
)
def test_bad_options_are_refused(sgd, change, message, mode):
    with pytest.raises(CntkError, match=message):
        cntklite.run(*mode, *adapt("out", sgd, f"train=[{change}]"))
    assert not Path("out").exists()
