import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite.config.section import Section
from cntklite.config.source import SourceText
from cntklite.system.log import Log
from cntklite.training.control.adjustment import note_choice, settings_for
from cntklite.training.control.search import Search
from cntklite.training.options import SGDOptions
from cntklite.training.storage.checkpoints import TrainingState
from tests.support import DEVICES
from tests.training.jobs import LINEAR, NOISY, VALIDATED, job, model_bytes, weights

pytestmark = pytest.mark.usefixtures("data")

RATE, SIZE = "autoAdjustLR = searchBeforeEpoch", "autoAdjustMinibatch = true"


def search(adjust, criterion, epoch, sgd="learningRatesPerMB = 1", samples=10**6, **known):
    """What is chosen, and the settings that were tried, if the criterion is this function of them."""
    text = f"modelPath = m ; maxEpochs = 9 ; minibatchSize = 64 ; {sgd} ; AutoAdjust = [ {adjust} ]"
    options, progress, tried = SGDOptions(Section(SourceText.of_string(text, "test"))), TrainingState(**known), []

    def trial(settings):
        tried.append(settings)
        return criterion(settings)

    return Search(options, progress, epoch, samples, trial, Log()).choose(settings_for(options, progress, epoch)), tried


def valley(settings):
    """Best at a rate of 0.002, and as bad as no training at 0.004."""
    return 1 + ((settings.learning_rate - 0.002) / 0.002) ** 2


@pytest.mark.parametrize(
    ("known", "first", "trials"),
    [({}, 1 / 64, 4), ({"found_rates": [0.001, 0.004]}, 0.004 / 0.618, 3), ({"previous_criterion": 100}, 1 / 64, 2)],
)
def test_the_highest_rate_that_does_no_harm_is_taken(known, first, trials):
    chosen, (base, *tried) = search(RATE, lambda s: valley(s) + (0.01 if s.learning_rate else 0), 1, **known)
    assert (base.learning_rate, base.momentum) == (0, 0)
    assert [each.learning_rate for each in tried] == pytest.approx([first * 0.618**k for k in range(trials)])
    assert chosen == tried[-1]


def test_the_first_epochs_get_the_best_rate_and_need_no_schedule():
    assert 0.002 * 0.618 < search(RATE, valley, 0, sgd="")[0].learning_rate < 0.002 / 0.618
    assert search(RATE, valley, 0)[1] == []


def test_a_search_in_which_everything_diverges_ends():
    assert search(RATE, lambda _: math.inf, 1, "minLearningRatePerSample = 0")[0].learning_rate < 1e-29


def test_only_the_last_rates_are_remembered():
    text = f"modelPath = m ; maxEpochs = 9 ; AutoAdjust = [ {RATE} ; numPrevLearnRates = 2 ]"
    options, progress = SGDOptions(Section(SourceText.of_string(text, "test"))), TrainingState(found_rates=[9, 8])
    note_choice(options, progress, 3, options.for_epoch(3))
    assert progress.found_rates == [8, 0.5 / 256]


@pytest.mark.parametrize(
    ("adjust", "epoch", "more", "tried", "chosen"),
    [
        ("", 0, {}, [], 64),
        ("", 1, {}, [64, 128, 192, 256, 384], 256),
        ("minibatchSearchCriterionErrorMargin = 0.4", 1, {}, [64, 128, 192], 128),
        ("minibatchSizeTuningMax = 130", 1, {}, [64, 128], 128),
        ("", 1, {"samples": 200}, [64, 128, 192], 192),
        ("", 1, {"sgd": "learningRatesPerMB = 1:0.25"}, [128, 192, 256, 384, 512], 384),
        ("", 2, {"minibatch_size": 64}, [64, 128], 128),
        ("", 2, {"minibatch_size": 1024}, [512, 704, 1024], 704),
        ("minibatchSizeTuningFrequency = 2", 2, {"minibatch_size": 192}, [], 192),
        ("", 1, {"sgd": "learningRatesPerMB = 1 ; minibatchSize = 16", "samples": 40}, [16, 23, 64], 64),
    ],
)
def test_the_largest_size_within_the_margin_is_taken(adjust, epoch, more, tried, chosen):
    result, trials = search(f"{SIZE} ; {adjust}", lambda s: 1 + s.minibatch_size / 25600, epoch, **more)
    assert ([each.minibatch_size for each in trials], result.minibatch_size) == (tried, chosen)


def test_a_size_that_diverges_is_not_taken():
    assert search(SIZE, lambda s: math.inf if s.minibatch_size > 128 else 1, 1)[0].minibatch_size == 128


@DEVICES
def test_trials_leave_no_trace(device, capsys):
    common, more = "dropoutRate = 0.2 ; gradUpdateType = FSAdaGrad ; momentumPerSample = 0.9", f"deviceId={device}"
    adjust = f"AutoAdjust = [ {RATE} ; {SIZE} ; numMiniBatch4LRSearch = 2 ]"
    cntklite.run(*job("searched", f"{common} ; {adjust}", NOISY, more, "metricsFile=metrics"))
    assert re.search(r"Mini-Epoch\[2\]: sq = \S+ \* 24; ", capsys.readouterr().err)
    epochs = [json.loads(line) for line in Path("metrics").read_text().splitlines()]
    rates, sizes = (":".join(str(epoch[key]) for epoch in epochs) for key in ("learningRatePerSample", "minibatchSize"))
    assert len(set(rates.split(":"))) > 1
    cntklite.run(*job("told", f"{common} ; learningRatesPerSample = {rates} ; minibatchSize = {sizes}", NOISY, more))
    np.testing.assert_allclose(weights("searched"), weights("told"), atol=1e-5)  # a schedule is rounded to float


@pytest.mark.parametrize(
    ("options", "validates", "epochs", "kept"),
    [
        ("patience = 2", True, 4, 2),
        ("patience = 1 ; nodeName = SIZE", True, 2, 1),
        ("patience = 1 ; minImprovement = 0.99", False, 2, 1),
    ],
)
def test_early_stopping_keeps_the_best_model(options, validates, epochs, kept, capsys):
    network = f"{LINEAR} ; size = SumElements (W .* W, tag = 'eval')"
    sgd = f"maxEpochs = 9 ; momentumPerMB = 0 ; learningRatesPerSample = 0.01*2:0.4 ; EarlyStopping = [ {options} ]"
    arguments = job("out", sgd, network, *([VALIDATED] if validates else []))
    assert len(cntklite.run(*arguments)[0].epochs) == epochs
    assert f"The final model is that of epoch {kept}," in capsys.readouterr().err
    assert model_bytes("out") == Path(f"out/model.{kept}").read_bytes()
    assert cntklite.run(*arguments)[0].epochs == []
