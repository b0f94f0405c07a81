import io
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from cntklite.system import interruption
from cntklite.system.host import host
from cntklite.system.ranks import Ranks
from cntklite.training.trainer import Trainer
from tests.formats.trailers import without_trailer
from tests.support import DATA, GPU
from tests.training.jobs import (
    CNTKLITE,
    IN_ORDER,
    LINEAR,
    NOISY,
    RECURRENT,
    TRUNCATED,
    VALIDATED,
    interrupt,
    job,
    model_bytes,
    weights,
)

pytestmark = pytest.mark.usefixtures("data")

RANDOM = "dropoutRate = 0.3 ; L2RegWeight = 0.01 ; gaussianNoiseInjectStd = 0.001"
STORED_RUNS = {  # the folders of tests/data, and the options that they were trained with
    "interrupted-v2": RANDOM,
    "interrupted-rmsprop-v2": "gradUpdateType = RmsProp ; rms_gamma = 0.5 ; normWithAveMultiplier = false",
    "interrupted-v3": f"{RANDOM} ; weightAveragingTimeConstant = 20",
}
SEARCHED = "AutoAdjust = [ autoAdjustLR = before ; autoAdjustMinibatch = true ; numSamples4Search = 10 ]"


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    ("sgd", "network", "more"),
    [
        (RANDOM, NOISY, [VALIDATED]),
        (f"{RANDOM} ; gradUpdateType = FSAdaGrad ; epochSize = 30", NOISY, ["reader=[prefetch=true]"]),
        (RANDOM, RECURRENT, [TRUNCATED]),
        pytest.param(RANDOM, NOISY, [f"deviceId={GPU}"], marks=pytest.mark.gpu),
        pytest.param(RANDOM, RECURRENT, [TRUNCATED, f"deviceId={GPU}"], marks=pytest.mark.gpu),
    ],
    ids=["normalised", "fsadagrad", "truncated", "normalised-gpu", "truncated-gpu"],
)
def test_a_run_that_signals_stop_ends_as_an_unbroken_one(sgd, network, more):
    (unbroken,) = cntklite.run(*job("unbroken", sgd, network, *more))
    for steps in (1, 2, 3, 4):  # the third is at the end of the first epoch, in most of these
        interrupt(job("broken", sgd, network, *more), steps)
        assert Path("broken/model.partial").exists()
    (broken,) = cntklite.run(*job("broken", sgd, network, *more))
    assert broken.epochs == unbroken.epochs[-len(broken.epochs) :]
    assert model_bytes("broken") == model_bytes("unbroken")
    assert files_in("broken").keys() == files_in("unbroken").keys()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_step_and_the_next_run_takes_the_one_after(number, capsys):
    before = signal.getsignal(number)
    stop = interrupt(job("out", "", LINEAR, "stderr=log.txt"), 8, number)
    assert stop.signal_number == number
    assert str(stop).startswith("Interrupted after minibatch 2 of epoch 2. Run the same command again")
    assert Path("log.txt").read_text().endswith(f"{stop}\n")
    assert signal.getsignal(number) == before
    cntklite.run(*job("out", "numMBsToShowResult = 3", LINEAR, "traceLevel=1"))
    assert "Resuming Epoch[ 2 of 3] after minibatch 2.\n Epoch[ 2 of 3]-Minibatch[   3-   3]" in capsys.readouterr().err


def test_the_command_exits_with_the_signals_status():
    arguments = job("out", "maxEpochs = 1000 ; epochSize = 10000000", LINEAR, "traceLevel=1")
    with subprocess.Popen([*CNTKLITE, *arguments], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Minibatch[" in line)
        with pytest.raises(CntkError, match="another run is training 'out/model'"):
            cntklite.run(*arguments, "makeMode=false")
        process.terminate()
        assert process.stderr.readlines()[-1].startswith("Interrupted after minibatch")
    assert process.returncode == 128 + signal.SIGTERM
    assert sorted(files_in("out")) == ["model.0", "model.partial"]


def test_only_a_later_ctrl_c_stops_at_once(monkeypatch):
    with interruption.Interruption(Ranks()) as watch:
        for number in (signal.SIGINT, signal.SIGINT):
            signal.raise_signal(number)
        monkeypatch.setattr(interruption, "_ECHO_SECONDS", -1)
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert watch.signal_number == signal.SIGINT


def test_training_works_on_a_thread_that_cannot_handle_signals():
    thread = threading.Thread(target=cntklite.run, args=job("out"))
    thread.start()
    thread.join()
    assert Path("out/model").exists()


def test_an_interrupted_epoch_keeps_what_the_search_chose(capsys, monkeypatch):
    cntklite.run(*job("unbroken", SEARCHED))
    assert "Interrupted before epoch 2" in str(interrupt(job("out", SEARCHED), 8))
    steps, step = [], Trainer.step
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", lambda *args: steps.append(step(*args)))
        shutil.copytree("out", "counted")
        cntklite.run(*job("counted", f"{SEARCHED} ; maxEpochs = 2"))
    assert "of epoch 2" in str(interrupt(job("out", SEARCHED), len(steps) - 1))
    capsys.readouterr()
    cntklite.run(*job("out", SEARCHED))
    assert "Mini-Epoch[2]" not in capsys.readouterr().err
    assert model_bytes("out") == model_bytes("unbroken")


@pytest.mark.parametrize("change", ["minibatchSize = 8:5", "learningRatesPerSample = 0.015625:0.01"])
def test_an_epoch_starts_again_if_its_options_have_changed(change, capsys):
    interrupt(job("out"), 8)
    cntklite.run(*job("out", change))
    assert "'out/model.partial' is of other options, data or ranks, so epoch 2 starts again" in capsys.readouterr().err
    cntklite.run(*job("unbroken", change))
    assert files_in("out").keys() == files_in("unbroken").keys()
    assert without_trailer(model_bytes("out")) == without_trailer(model_bytes("unbroken"))


def test_a_damaged_partial_epoch_is_named_and_a_new_run_ignores_it():
    interrupt(job("out"), 8)
    os.truncate("out/model.partial", 900)
    with pytest.raises(CntkError, match=r"model\.partial: the checkpoint is damaged.*from the start of the epoch"):
        cntklite.run(*job("out"))
    assert len(cntklite.run(*job("out"), "makeMode=false")[0].epochs) == 3


@pytest.mark.parametrize("steps", [2, 8])
def test_a_run_that_replaces_a_finished_one_can_be_resumed(steps):
    cntklite.run(*job("out", "maxEpochs = 5 ; learningRatesPerSample = 0.001"))
    for path in Path("out").iterdir():
        os.utime(path, (1, 1))
    interrupt(job("out", "maxEpochs = 5", LINEAR, "makeMode=false"), steps)
    for folder in ("out", "unbroken"):
        cntklite.run(*job(folder, "maxEpochs = 5"))
    assert model_bytes("out") == model_bytes("unbroken")


@pytest.mark.parametrize("name", STORED_RUNS)
def test_a_released_partial_epoch_goes_on(name, capsys):
    shutil.copytree(DATA / name, "out")
    for folder in ("out", "unbroken"):
        cntklite.run(*job(folder, STORED_RUNS[name], NOISY))
    log = capsys.readouterr().err
    assert "Resuming Epoch[ 2 of 3] after minibatch 2." in log
    assert "WARNING" not in log
    assert "other options" not in log
    np.testing.assert_allclose(weights("out"), weights("unbroken"), atol=1e-9)


def test_a_released_run_that_was_replacing_a_finished_one_goes_on():
    shutil.copytree(DATA / "interrupted-v2", "out")
    shutil.copy(DATA / "simple-double.dnn", "out/model")
    assert [figures.epoch for figures in cntklite.run(*job("out", RANDOM, NOISY))[0].epochs] == [2, 3]


@pytest.mark.parametrize(
    "sgd",
    [
        RANDOM,
        "maxEpochs = 9 ; learningRatesPerSample = 0.01:0.5 ; EarlyStopping = [ patience = 1 ]",
        """maxEpochs = 4 ; AutoAdjust = [ autoAdjustLR = after ; learnRateDecreaseFactor = 0.0002
            increaseLearnRateIfImproveMoreThan = -1 ; learnRateIncreaseFactor = 50 ]""",
    ],
    ids=["plain", "stopping-early", "rolling-back"],
)
def test_a_kill_between_any_two_files_changes_nothing(sgd, monkeypatch):
    arguments = job("out", f"{sgd} ; saveBestModelPerCriterion = true", NOISY, VALIDATED)
    moments, replace = [], host.replace_file

    def copying_replace(path, target):
        moments.append(shutil.copytree("out", f"moment-{len(moments)}"))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(host, "replace_file", copying_replace)
        cntklite.run(*arguments)
    expected = {name: data for name, data in files_in("out").items() if not name.endswith(".ckp")}
    assert len(moments) >= 8
    for moment in moments:
        shutil.rmtree("out")
        Path(moment).rename("out")
        cntklite.run(*arguments)
        assert {name: data for name, data in files_in("out").items() if not name.endswith(".ckp")} == expected, moment


@pytest.mark.parametrize(("more", "name"), [([], "out/model.2.ckp"), (["stderr=log.txt"], "log.txt")])
def test_a_write_that_fails_damages_nothing(more, name):
    interrupt(job("out"), 8)
    before, limits = files_in("out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    with redirect_stderr(io.StringIO()):
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
        try:
            with pytest.raises(CntkError, match=f"cannot write.* '{name}': File too large"):
                cntklite.run(*job("out", "", LINEAR, *more))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files_in("out") == before
    for folder in ("out", "unbroken"):
        cntklite.run(*job(folder))
    assert model_bytes("out") == model_bytes("unbroken")


def test_divergence_is_found_in_its_own_minibatch():
    sgd = "learningRatesPerSample = 0.01:1e30 ; momentumPerMB = 0 ; numMBsToShowResult = 0"
    with pytest.raises(CntkError, match=r"epoch 2: 'sq' is not finite after minibatch 2\..*'out/model\.1'"):
        cntklite.run(*job("out", sgd, LINEAR, "precision=float", IN_ORDER))


def test_a_plain_job_imports_nothing_that_it_does_not_use():
    code = "import sys, cntklite; cntklite.run(*sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, *job("out")], capture_output=True, text=True, check=True)
    unused = ("mpi4py", "rich", "matplotlib", "cntklite.training.parallel", "cntklite.training.control.search")
    assert [name for name in modules.stdout.split() if name.startswith(unused)] == []
