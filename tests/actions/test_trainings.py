"""Which network a command scores when a builder is in sight."""

from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError
from tests.actions.small_job import BUILDER, MODEL, NDL, run, write_job
from tests.support import write


def brainscript(weights):
    return f"""BrainScriptNetworkBuilder = {{ features = Input {{2}} ; labels = Input {{2}} ; W = {weights}
        ce = CrossEntropyWithSoftmax (labels, W * features, tag = 'criterion')
        errs = ClassificationError (labels, W * features, tag = 'evaluation') }}"""


@pytest.mark.parametrize(
    "places",
    [
        {"top": BUILDER, "fit": ""},
        {"score": BUILDER},
        {"score": brainscript("ParameterTensor {(2:2)}")},
        {"score": brainscript("ParameterTensor {(2:2), initValue = 0}")},
    ],
    ids=["shared", "repeated", "random in another language", "equal in another language"],
)
def test_trainings_builder_stands_for_the_trained_model(places):
    write_job(**places)
    with pytest.raises(CntkError, match=r"model\.dnn' does not exist yet"):
        run("command=score")
    together = run("command=fit:score")[1].figures
    assert together["errs"].total == 0
    assert run("command=score")[0].figures == together


def test_write_finds_the_model_path_that_only_the_training_names():
    write_job(top=BUILDER, fit="modelPath = own.dnn")
    write("job.cntk", Path("job.cntk").read_text().replace(f"modelPath = {MODEL}", ""))
    run("command=fit:show")
    expected = cntklite.load_model("own.dnn").evaluate({"features": [[1, 2]]})["z"][0]
    assert expected[1] > 0
    assert list(map(float, Path("out/shown.z").read_text().split()[:2])) == pytest.approx(expected, abs=1e-5)


def test_a_builder_that_no_training_uses_is_scored_itself():
    write_job(score=brainscript("ParameterTensor {(2:2), initValue = 3}"))
    assert run("command=fit:score")[1].figures["ce"].mean == pytest.approx(0.693147)


def test_a_shared_builder_that_loads_a_model_is_scored_before_and_after_training():
    write_job()
    run("modelPath=base.dnn")
    write_job(top='BrainScriptNetworkBuilder = (BS.Network.Load ("base.dnn"))', fit="")
    before, _, after = run("command=score:fit:score")
    assert after.figures["ce"].mean < before.figures["ce"].mean < 0.6
    with pytest.raises(CntkError, match="the model that it starts from"):
        run("modelPath=base.dnn", "makeMode=false")


@pytest.mark.parametrize("samples", [4, 20])
def test_an_epoch_size_that_is_not_the_commands_own_loses_and_repeats_no_row(samples):
    write_job(top=f"epochSize = {samples} ; reader = [ minibatchMode = full ]")
    _, score, show = run("command=fit:score:show", "minibatchSize=3")
    assert score.figures["errs"].samples == show.samples_written == 7
    assert run("command=score", "score=[epochSize=4]")[0].figures["errs"].samples == 4


def test_a_node_that_the_model_will_lack_stops_the_run_before_training():
    write_job(score="evalNodeNames = errs:cee")
    with pytest.raises(CntkError, match="evalNodeNames: the network has no node called 'cee'"):
        run("command=fit:score")
    assert not MODEL.exists()
    assert list(run("command=fit:score", "score=[evalNodeNames=ErrorPrediction]")[1].figures) == ["errs"]


def test_figures_that_are_not_numbers_stop_the_run():
    write_job(fit="", score=BUILDER)
    write(
        "net.ndl",
        NDL.replace("value=0", "value=3e38").replace("Times(W, features", "Minus(u, u") + "u = Times(W, features)",
    )
    with pytest.raises(CntkError, match="not a number"):
        run("command=score")


def test_trace_level_1_lists_every_node(capsys):
    write_job()
    run("traceLevel=1")
    assert "Validating --> z = Times (W, features) : [2 x 2], [2 x *] -> [2 x *]\n" in capsys.readouterr().err


def test_a_training_counts_though_it_has_no_action_and_this_run_lacks_its_variables():
    write_job(top=BUILDER, fit="traceLevel = $level$")
    write("job.cntk", Path("job.cntk").read_text().replace("action = train ;", ""))
    run("level=0")
    assert run("command=score")[0].figures["errs"].total == 0
