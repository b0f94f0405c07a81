"""A GPU finds bad data a few steps late, but before anything that it computed is given out."""

import numpy as np
import pytest

from cntklite import CntkError, MBLayout, Network, nodes
from cntklite.backends.cuda.checks import MOST_UNSEEN_STEPS
from cntklite.core.minibatch import Stream
from cntklite.training.options import EpochSettings, UpdateRule
from cntklite.training.trainer import Trainer
from tests.support import GPU

pytestmark = pytest.mark.gpu


def logistic_trainer(device):
    x, labels, weights = nodes.Input(1, name="x"), nodes.Input(1, name="labels"), nodes.Parameter(value=[1], name="w")
    loss = nodes.Logistic(labels, nodes.Sigmoid(nodes.ElementTimes(weights, x), name="scores"), name="loss")
    trainer = Trainer(Network(loss, device=device), loss, [], UpdateRule())
    trainer.start_epoch(0, EpochSettings(4, 0.01, 0, 0))
    return trainer


def minibatch(bad_labels=0):
    layout, labels = MBLayout.of_samples(4), np.where(np.arange(4) < bad_labels, 7.0, 1.0)
    return {"x": Stream(np.ones((4, 1)), layout), "labels": Stream(labels[:, None], layout)}


def message_on_the_cpu():
    with pytest.raises(CntkError) as caught:
        logistic_trainer("cpu").step(minibatch(bad_labels=2))
    return str(caught.value)


ENDINGS = {
    "figures": lambda trainer: trainer.sums.figures(),
    "parameter": lambda trainer: trainer.network["w"].value,
    "evaluation": lambda trainer: trainer.network.evaluate({"x": [[1.0]]}, "scores"),
    "model": lambda trainer: trainer.network.save("model.dnn"),
    "more-steps": lambda trainer: [trainer.step(minibatch()) for _ in range(MOST_UNSEEN_STEPS - 1)],
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("good_steps", [0, 6])
def test_the_first_bad_minibatch_is_reported_once_as_on_the_cpu(ending, good_steps, tmp_path):
    trainer = logistic_trainer(GPU)
    for bad_labels in [0] * good_steps + [2, 3]:
        trainer.step(minibatch(bad_labels))  # which does not wait, and so cannot know
    with pytest.raises(CntkError) as caught:
        ENDINGS[ending](trainer)
    assert str(caught.value) == message_on_the_cpu()
    assert not list(tmp_path.rglob("model.dnn*"))
    trainer.sums.reset()
    trainer.step(minibatch())
    assert trainer.sums.figures()["loss"].samples == 4


def test_an_evaluation_reports_at_once():
    network = logistic_trainer(GPU).network
    with pytest.raises(CntkError) as caught:
        network.evaluate({name: stream.rows for name, stream in minibatch(bad_labels=2).items()}, "loss")
    assert str(caught.value) == message_on_the_cpu()
