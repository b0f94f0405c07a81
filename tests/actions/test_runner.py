"""The command as users run it, on the shipped example."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError
from tests.support import DATA, ROOT, write

DIGITS = (f"configFile={ROOT / 'configs/digits.cntk'}", f"dataDir={ROOT / 'configs/data'}")
REFUSED = ("parallelTrain=true", "train=[SGD=[ParallelTrain=[parallelizationMethod=DataParallelASGD]]]")
BRIEFLY = "train=[SGD=[maxEpochs=1]]"


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "cntklite", *arguments], capture_output=True, text=True, check=False)


def test_the_example_learns_the_digits_and_writes_their_names(capsys):
    _, test, _ = cntklite.run(*DIGITS)
    truth = [line.split()[0] for line in (ROOT / "configs/data/digits-test.txt").read_text().splitlines()]
    predicted = Path("output/digits/predicted.z").read_text().splitlines()
    assert sum(a != b for a, b in zip(truth, predicted, strict=True)) == test.figures["errs"].total < 0.04 * 359
    log = capsys.readouterr().err
    assert re.search(r"Final Results: Minibatch\[1-1\]: errs = \d\.\d{3}% \* 359; ce = \S+ \* 359; perplexity = ", log)
    assert "WARNING" not in log
    assert log.endswith("COMPLETED.\n")


def test_backends_threads_and_sharing_give_the_same_figures():
    variants = ["numCPUThreads=1", "numCPUThreads=5", "shareNodeValueMatrices=false", "deviceId=reference"]
    first, *same, reference = (cntklite.run(*DIGITS, BRIEFLY, "makeMode=false", text)[1].figures for text in variants)
    assert same == [first] * 2
    assert reference["ce"].mean == pytest.approx(first["ce"].mean, rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["configFile=none.cntk"], "the config file 'none.cntk' does not exist"),
        (["none.cntk"], "expected configFile=none.cntk"),
        (["configFile=bad.cntk"], "bad.cntk, line 2: this [ is never closed"),
        ([*DIGITS, "dataDir=nowhere"], "digits.cntk, line 44: the data file 'nowhere/digits-train.txt' does not exist"),
        (
            [*DIGITS, "train=[reader=[features=[dim=63]]]"],
            "gives 63 numbers for each sample of 'features'; the network expects 64",
        ),
        ([*DIGITS, "command=test", "modelPath=cut.dnn"], "cut.dnn: the model is truncated"),
        ([*DIGITS, "command=train:tset"], "the command 'tset' has no section"),
        ([*DIGITS, "test=[action=Test]"], "Did you mean 'test'?"),
        ([*DIGITS, "train=[reader=[readerType=BinaryReader]]"], "BinaryReader is not supported"),
        (
            [
                "BrainScriptNetworkBuilder={z=Parameter(3,5)*Input{2}}",
                "train=[action=test;reader=[readerType=UCIFastReader;file=f;x=[dim=2]]]",
            ],
            "[3 x 5] and 'z.TimesArgs[1]' [2]",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_users_error_is_one_message_and_status_1(arguments, message):
    write("bad.cntk", "command = a\na = [")
    write("cut.dnn", (DATA / "simple-double.dnn").read_bytes()[:999])
    done = command(*arguments)
    assert done.returncode == 1
    assert message in done.stderr.splitlines()[-1]
    assert (done.stderr.count("EXCEPTION occurred"), done.stderr.count("Traceback")) == (1, 0)
    assert not Path("output").exists()


def test_unread_options_are_pointed_out_before_training(capsys):
    cntklite.run(*DIGITS, BRIEFLY, "train=[SGD=[regWeight=1;colour=red]]", "mkMode=false", "myVariable=1")
    before = capsys.readouterr().err.partition("Finished Epoch")[0]
    assert [line for line in before.splitlines() if "WARNING" in line] == [
        "WARNING: command line: the option 'mkMode' is not used. Did you mean 'makeMode'?",
        "WARNING: command line: the option 'regWeight' is not used. Did you mean 'L2RegWeight'?",
        "WARNING: command line: the option 'colour' is not used.",
    ]


def test_a_refusal_does_not_blame_the_options_that_were_still_to_be_read(capsys):
    with pytest.raises(CntkError, match="not supported"):
        cntklite.run(*DIGITS, *REFUSED, "train=[SGD=[plotFile=curves.png]]")
    assert "WARNING" not in capsys.readouterr().err


def test_other_commands_and_their_variables_are_not_taken_for_misspellings(capsys):
    others = ("myModelPath=m", "tests=[action=test;modelPath=$myModelPath$]")
    cntklite.run("check", *DIGITS, "command=train:test", *others)
    assert "the option" not in capsys.readouterr().err


def test_check_builds_the_network_and_writes_nothing(capsys):
    cntklite.run("check", *DIGITS, "stderr=log.txt", "dataDir=nowhere", *REFUSED)
    log = capsys.readouterr().err
    for text in ("Model has 16 nodes", "Training 9610 parameters", "ASGD is not supported", "digits.dnn' does not"):
        assert text in log
    assert "digits-train.txt' does not exist" in log
    assert os.listdir() == []  # noqa: PTH208
    with pytest.raises(CntkError, match="--strict"):
        cntklite.run("check", "--strict", *DIGITS)
    assert command("check", *DIGITS, "command=train", "--strict").returncode == 0
    with pytest.raises(CntkError, match="the network expects 64"):
        cntklite.run("check", *DIGITS, "train=[reader=[features=[dim=63]]]")


def test_a_builder_that_hides_the_trained_model_is_pointed_out(capsys):
    untrained = "{ s = ReduceSum (Parameter (2, 64) * features, tag = 'criterion') ; features = Input {64} }"
    cntklite.run(*DIGITS, "command=test", f"BrainScriptNetworkBuilder={untrained}")
    assert "'test' does not load modelPath, but uses the untrained weights" in capsys.readouterr().err
    loading = 'test=[BrainScriptNetworkBuilder=(BS.Network.Load("$modelPath$"))]'
    cntklite.run(*DIGITS, BRIEFLY, "command=train:test", loading)
    assert "WARNING" not in capsys.readouterr().err


@pytest.mark.parametrize(("name", "count"), [("fashion-mnist", 235146), ("fashion-mnist-conv", 207098)])
def test_the_fashion_configs_lack_nothing_but_their_data(name, count, capsys):
    cntklite.run("check", f"configFile={ROOT}/configs/{name}.cntk", "dataDir=absent")
    log = capsys.readouterr().err
    assert f"Training {count} parameters" in log
    assert [line for line in log.splitlines() if "WARNING" in line and "does not exist" not in line] == []


def test_check_without_a_command_builds_the_top_level_network(capsys):
    cntklite.run("check", "BrainScriptNetworkBuilder = { z = LinearLayer {20000} (Input {100000}) }")
    assert "Model has 5 nodes" in capsys.readouterr().err


def test_the_log_goes_to_a_file_and_the_directory_comes_back(capsys):
    Path("elsewhere").mkdir()
    arguments = ("currentDirectory=elsewhere", *DIGITS, BRIEFLY, "stderr=logs/run", "timestamping", "doneFile=done")
    cntklite.run(*arguments, "command=train:test", "deviceId=0")
    log = Path("elsewhere/logs/run_train_test.log").read_text()
    assert re.search(r"^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d: __COMPLETED__\n\Z", log, re.MULTILINE)
    assert log.count("Using the CPU for deviceId=0: ") == 1
    assert "Epoch" not in capsys.readouterr().err
    assert Path("elsewhere/done").exists()
    with pytest.raises(CntkError):
        cntklite.run(*arguments, "command=test", "modelPath=none")
    assert "EXCEPTION occurred" in Path("elsewhere/logs/run_test.log").read_text()


def test_check_builds_the_network_of_a_config_that_is_only_for_eval(capsys):
    arguments = ["deviceId=-1", "command=c", "c=[action=write]", "NDLNetworkBuilder=[run=n;n=[y=Exp(Input(1))]]"]
    cntklite.run("check", *arguments)
    log = capsys.readouterr().err
    assert "the command 'c' has no reader, so it cannot run." in log
    assert "Model has 2 nodes" in log
    with pytest.raises(CntkError, match="needs a value for"):
        cntklite.run(*arguments)


def test_parallel_training_in_one_process_is_plain_training():
    arguments = [*DIGITS, "command=train", "makeMode=false", "numCPUThreads=1", "train=[SGD=[maxEpochs=1]]"]
    assert cntklite.run(*arguments, "parallelTrain=true")[0].figures == cntklite.run(*arguments)[0].figures
