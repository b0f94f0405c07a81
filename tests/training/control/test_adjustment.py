import math
from pathlib import Path

import pytest

from cntklite import CntkError, nodes
from cntklite.config.section import Section
from cntklite.config.source import SourceText
from cntklite.training.control.adjustment import followed_cost, judge, settings_for
from cntklite.training.criteria import EpochFigures, Figure
from cntklite.training.options import SGDOptions
from cntklite.training.storage.checkpoints import TrainingState
from tests.formats.trailers import without_trailer
from tests.training.test_sgd import train

HALVING = "autoAdjustLR = adjustAfterEpoch ; learnRateDecreaseFactor = 0.5"
CV_READER = (
    "cvReader = [ readerType = UCIFastReader ; file = data.txt ; x = [ dim = 3 ] ; y = [ start = 3 ; dim = 2 ] ]"
)


def options_for(adjust, rates="8"):
    text = f"modelPath = m ; maxEpochs = 99 ; learningRatesPerSample = {rates} ; AutoAdjust = [ {HALVING} ; {adjust} ]"
    return SGDOptions(Section(SourceText.of_string(text, "test")))


def course(options, criteria):
    """Each epoch that is run as number@rate, given the criteria that they end with."""
    progress, epoch, steps = TrainingState(), 0, []
    for criterion in [*criteria, 0]:
        rate = settings_for(options, progress, epoch).learning_rate
        steps.append(f"{epoch + 1}@{rate:g}")
        verdict = judge(options, progress, epoch, rate, criterion)
        epoch += 1 - verdict.epochs_undone
        if verdict.ending:
            return " ".join([*steps, "end"])
    return " ".join(steps)


@pytest.mark.parametrize(
    ("adjust", "rates", "criteria", "expected"),
    [
        ("", "8", [9, 8, 8], "1@8 2@8 3@8 4@4"),
        ("", "8", [5, 7, 6, 4], "1@8 2@8 2@4 2@2 3@2"),
        ("", "8", [5, math.nan, 4], "1@8 2@8 2@4 3@4"),
        ("", "8:6:4", [5, 6, 7, 8], "1@8 2@6 3@4 4@4 4@2"),
        ("loadBestModel = false", "8", [5, 7, 6], "1@8 2@8 3@4 4@4"),
        ("reduceLearnRateIfImproveLessThan = 0.2", "8", [10, 9, 5], "1@8 2@8 3@4 4@4"),
        (
            "increaseLearnRateIfImproveMoreThan = 0.2 ; learnRateIncreaseFactor = 2",
            "8",
            [9, 5, 4.5],
            "1@8 2@8 3@16 4@16",
        ),
        ("continueReduce = true", "8", [9, 9, 8, 7, 7], "1@8 2@8 3@4 4@2 5@1 end"),
        ("learnRateAdjustInterval = 2", "8", [4, 6, 9, 2, 1, 7], "1@8 2@8 3@8 4@8 3@4 4@4 5@4"),
        ("", "1e-12", [1, 2], "1@1e-12 2@1e-12 end"),
        # CNTK repeats an epoch for ever in the rest.
        ("learnRateAdjustInterval = 2", "8*3", [4, 6, 9, 2, 1, 7], "1@8 2@8 3@8 4@8 3@4 4@4 5@4"),
        ("learnRateDecreaseFactor = 1", "8", [5, 7], "1@8 2@8 3@8"),
        ("reduceLearnRateIfImproveLessThan = -1", "8", [5, 7], "1@8 2@8 2@4"),
    ],
)
def test_the_rate_follows_the_criterion(adjust, rates, criteria, expected):
    assert course(options_for(adjust, rates), criteria) == expected


@pytest.mark.parametrize(
    ("adjust", "with_validation", "without"),
    [("", 3, 1), ("useEvalCriterionControlLR = true", 4, 2), ("useCVSetControlLRIfCVExists = false", 1, 1)],
)
def test_which_figure_is_followed(adjust, with_validation, without):
    training, validation = ({"ce": Figure(ce, 1), "errs": Figure(ce + 1, 1)} for ce in (1, 3))
    adjustment, judges = options_for(adjust).adjustment, [nodes.SquareError(name="ce"), nodes.SquareError(name="errs")]
    costs = [followed_cost(adjustment, judges, EpochFigures(1, training, each)) for each in (validation, {})]
    assert costs == [with_validation, without]


def test_a_rising_figure_is_an_improvement_where_higher_is_better():
    options, judges = options_for("useEvalCriterionControlLR"), [nodes.LambdaRank(name="r"), nodes.NDCG1Eval(name="n")]
    epochs = [EpochFigures(1, {"n": Figure(ndcg, 1)}, {}) for ndcg in (60, 70, 65, 80)]
    assert (
        course(options, [followed_cost(options.adjustment, judges, each) for each in epochs]) == "1@8 2@8 3@8 3@4 4@4"
    )


def test_an_undone_epoch_leaves_no_trace(capsys):
    growing = "increaseLearnRateIfImproveMoreThan = 0 ; learnRateIncreaseFactor = 512"
    adjust = f"AutoAdjust = [ {HALVING} ; {growing} ; learnRateDecreaseFactor = {2**-10} ]"
    adjusted = train(f"learningRatesPerSample = {2**-7} ; {adjust}")
    log = capsys.readouterr().err
    assert [figures.epoch for figures in adjusted.epochs] == [1, 2, 3, 3]
    assert (
        "Loading (rolling back to) previous model with best training-criterion value: out/model.2.\n"
        "learnRatePerSample reduced to 0.00390625\n"
        "SGD: revoke back to and update checkpoint file for epoch 2\n"
    ) in log
    assert log.count("totalSamplesSeen = 30;") == 2
    train(f"learningRatesPerSample = {2**-7}*2:{2**-8}", "modelPath=scheduled")
    assert without_trailer(Path("out/model").read_bytes()) == without_trailer(Path("scheduled").read_bytes())


def test_a_diverged_epoch_is_undone_if_it_can_be():
    sgd = "learningRatesPerSample = 1e-3:1e30 ; momentumPerMB = 0 ; minLearningRatePerSample = 0"
    with pytest.raises(CntkError, match="diverged in epoch 2"):  # the schedule still holds
        train(f"{sgd} ; AutoAdjust = [ {HALVING} ]", "precision=float", "modelPath=scheduled")
    growing = (
        "increaseLearnRateIfImproveMoreThan = 0 ; learnRateIncreaseFactor = 1e30 ; learnRateDecreaseFactor = 1e-30"
    )
    result = train(f"{sgd} ; learningRatesPerSample = 1e-3 ; AutoAdjust = [ {HALVING} ; {growing} ]", "precision=float")
    assert [math.isfinite(figures.training["sq"].total) for figures in result.epochs] == [True, True, False, True]


def test_the_best_model_of_each_criterion_is_copied(capsys):
    network = "W = Parameter (2, 3, initValue = 0) ; z = W * x ; size = SumElements (W .* W, tag = 'eval')"
    sgd = "learningRatesPerSample = 0.01:0.01:1 ; momentumPerMB = 0 ; saveBestModelPerCriterion = true"
    first, second, _ = (figures.validation for figures in train(sgd, CV_READER, network=network).epochs)
    assert Path("out/model_sq").read_bytes() == Path("out/model.2").read_bytes()
    assert Path("out/model_size").read_bytes() == Path("out/model.1").read_bytes()
    log = capsys.readouterr().err
    assert f"so far: [Validate] sq = {second['sq'].mean:f} (Epoch 2); size = {first['size'].mean:f} (Epoch 1)\n" in log
    assert "Best epoch for criterion 'sq' is 2 and model out/model.2 copied to out/model_sq\n" in log
    with pytest.raises(CntkError, match="saveBestModelPerCriterion needs a cvReader"):
        train(sgd, "modelPath=alone", network=network)


@pytest.mark.parametrize(
    ("adjust", "meant"), [(f"{HALVING} ; loadBestModle", "loadBestModel"), ("autoAdjustRL = after", "autoAdjustLR")]
)
def test_a_misspelt_option_of_autoadjust_stops_the_run(adjust, meant):
    with pytest.raises(CntkError, match=meant):
        train(f"learningRatesPerMB = 0.01 ; AutoAdjust = [ {adjust} ]")


def test_the_options_of_features_that_are_switched_off_get_no_warning(capsys):
    parallel = "ParallelTrain = [ parallelizationMethod = DataParallelSGD ; DataParallelSGD = [ gradientBits = 1 ] ]"
    train(f"learningRatesPerMB = 0.01 ; {parallel} ; AutoAdjust = [ numPrevLearnRates = 3 ; loadBestModel = false ]")
    assert "WARNING" not in capsys.readouterr().err
