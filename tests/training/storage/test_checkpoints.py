import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from cntklite import CntkError, Network
from cntklite.system.log import Log
from cntklite.training.epochs import Epochs
from cntklite.training.learners.learner import Learner
from cntklite.training.learners.rules import Counts
from cntklite.training.storage.checkpoints import TrainingState, load_checkpoint
from tests.support import DATA, GPU
from tests.training.control.test_adjustment import CV_READER
from tests.training.learners.test_learner import rule_of
from tests.training.test_sgd import train

NORMALISED = "z = LinearLayer {2} (BatchNormalizationLayer {disableRegularization = true} (x))"
EVERYTHING = """learningRatesPerSample = 0.1 ; maxEpochs = 6 ; L2RegWeight = 0.01 ; gaussianNoiseInjectStd = 0.001
    batchNormalizationTimeConstant = 9:0 ; saveBestModelPerCriterion = true ; minLearningRatePerSample = 1e-3
    AutoAdjust = [ autoAdjustLR = after ; learnRateAdjustInterval = 2 ; learnRateDecreaseFactor = 0.2
                   increaseLearnRateIfImproveMoreThan = -1 ; learnRateIncreaseFactor = 30 ]"""


@pytest.mark.parametrize(
    ("kind", "device"),
    [(kind, "cpu") for kind in ("None", "AdaGrad", "RmsProp", "FSAdaGrad", "Adam")]
    + [pytest.param("FSAdaGrad", GPU, marks=pytest.mark.gpu)],
)
def test_a_run_that_is_stopped_before_every_epoch_ends_as_an_unbroken_one(kind, device, monkeypatch):
    arguments = (f"{EVERYTHING} ; gradUpdateType = {kind}", CV_READER, f"deviceId={device}")
    unbroken = train(*arguments, "modelPath=unbroken/model", network=NORMALISED).epochs
    assert len({figures.epoch for figures in unbroken}) < len(unbroken)  # some were undone
    run_epoch, broken = Epochs.finish, []

    def run_only_one(self, *args, is_first):
        if not is_first:
            raise KeyboardInterrupt
        outcome = run_epoch(self, *args, is_first=is_first)
        broken.append(outcome[0])
        return outcome

    monkeypatch.setattr(Epochs, "finish", run_only_one)
    for _ in unbroken[1:]:
        with pytest.raises(KeyboardInterrupt):
            train(*arguments, network=NORMALISED)
    train(*arguments, network=NORMALISED)
    assert broken == unbroken
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(
        path.name for path in Path("unbroken").iterdir()
    )
    assert len(list(Path("out").glob("*.ckp"))) == 1
    for name in ("model", "model_sq"):
        assert Path("out", name).read_bytes() == Path("unbroken", name).read_bytes()


def learner_for(kind):
    network = Network.Load(DATA / "simple-double.dnn")
    return Learner(rule_of(f"gradUpdateType = {kind}"), [network["W0"], network["B2"]], network.dtype)


def filled(learner):
    return [resident.array.any() for state in learner.state.values() for resident in state.values()]


def test_released_checkpoints_open_whole():
    learner = learner_for("None")
    assert load_checkpoint(DATA / "simple-double.dnn.ckp", learner, Log()) == TrainingState(26)
    assert filled(learner) == [True] * 2
    learner = learner_for("FSAdaGrad")
    progress = load_checkpoint(DATA / "fsadagrad-v2.ckp", learner, Log())
    assert progress == TrainingState(26, 0.25, 1, 0.75, [0.5], True, {"ce": [0.125, 3]})
    assert (learner.counts, learner.unregularised) == (Counts(7, 1.5), {"B2"})
    np.testing.assert_array_equal(learner.state["B2"]["velocity"].array, [1, 2, 3])
    assert filled(learner) == [True] * 4


def test_the_state_of_another_rule_is_left_out_with_a_warning(capsys):
    learner = learner_for("Adam")
    assert load_checkpoint(DATA / "fsadagrad-v2.ckp", learner, Log()).samples_seen == 26
    assert not any(filled(learner))
    assert "is of gradUpdateType=FSAdaGrad, so the learner starts afresh" in capsys.readouterr().err


def test_a_damaged_checkpoint_is_named():
    os.truncate(shutil.copyfile(DATA / "simple-double.dnn.ckp", "cut.ckp"), 2000)
    with pytest.raises(CntkError, match=r"cut\.ckp: the checkpoint is damaged"):
        load_checkpoint(Path("cut.ckp"), learner_for("None"), Log())
