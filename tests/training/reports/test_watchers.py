import io
import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import cntklite
from cntklite import CntkError
from cntklite.readers.text import text_file as text
from cntklite.system import progress
from tests.support import write
from tests.training.jobs import LINEAR, VALIDATED, interrupt, job

pytestmark = pytest.mark.usefixtures("data")

TESTED = ("command=train:score", "score=[action=test]")


def records():
    return [json.loads(line) for line in Path("m.jsonl").read_text().splitlines()]


def test_metrics_are_the_runs_figures():
    trained, tested = cntklite.run(*job("out", "", LINEAR, VALIDATED, *TESTED, "metricsFile=m.jsonl"))
    *epochs, test = records()
    about = {"model": "out/model", "samples": 41}
    assert test == {"command": "score", "set": "test", "criteria": {"sq": tested.figures["sq"].mean}, **about}
    assert [(line["epoch"], line["set"], line["criteria"]["sq"]) for line in epochs] == [
        (each.epoch, name, getattr(each, name)["sq"].mean)
        for each in trained.epochs
        for name in ("training", "validation")
    ]
    expected = {"learningRatePerSample": 2**-6, "minibatchSize": 8, "totalSamplesSeen": 82, **about}
    assert expected.items() <= epochs[2].items()


def test_each_epoch_has_one_line_however_often_it_ran():
    adjust = "autoAdjustLR = after ; increaseLearnRateIfImproveMoreThan = 0 ; learnRateIncreaseFactor = 500"
    sgd = f"AutoAdjust = [ {adjust} ; learnRateAdjustInterval = 2 ; learnRateDecreaseFactor = 0.001 ] ; maxEpochs = 6"
    write("m.jsonl", '{"note": "mine"}\n')
    assert len(cntklite.run(*job("out", sgd, LINEAR, "metricsFile=m.jsonl"))[0].epochs) > 6
    cntklite.run(*job("other", "maxEpochs = 1", LINEAR, "metricsFile=m.jsonl"))
    assert [line.get("epoch") for line in records()] == [None, 1, 2, 3, 4, 5, 6, 1]
    Path("other/model").unlink()
    write("m.jsonl", Path("m.jsonl").read_text() + '{"command": "tra')
    cntklite.run(*job("other", "maxEpochs = 2", LINEAR, "metricsFile=m.jsonl"))
    assert [line.get("epoch") for line in records()] == [None, 1, 2, 3, 4, 5, 6, 1, 2]


def test_a_figure_that_is_not_finite_is_null():
    network = f"{LINEAR} ; huge = SumElements (Exp (Constant (1e9) + z), tag = 'eval')"
    cntklite.run(*job("out", "", network, "metricsFile=m.jsonl"))
    assert records()[0]["criteria"]["huge"] is None


def test_a_metrics_file_that_cannot_be_written_fails_before_training():
    with pytest.raises(CntkError, match=r"cannot write 'frames\.txt/m'"):
        cntklite.run(*job("out", "", LINEAR, "metricsFile=frames.txt/m"))
    assert not Path("out/model.1").exists()


def test_the_plot_has_a_point_for_each_epoch_of_a_resumed_run():
    arguments = job(
        "out", "maxEpochs = 5", f"{LINEAR} ; size = SumElements (W, tag = 'eval')", VALIDATED, "plotFile=p.svg"
    )

    def points_of_curves():
        paths = ElementTree.parse("p.svg").iterfind(".//{*}path[@clip-path]")
        return [len(re.findall("[ML]", path.get("d"))) for path in paths if "#b0b0b0" not in path.get("style")]

    interrupt(arguments, 14)
    assert points_of_curves() == [2] * 4
    cntklite.run(*arguments)
    assert points_of_curves() == [5] * 4


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """What is left to see after the codes that erase a line or go up one."""
        lines, row = [""], 0
        for piece in re.findall(r"\x1b\[[\d;?]*[A-Za-z]|\r|\n|[^\x1b\r\n]+", self.getvalue()):
            if piece == "\n":
                row += 1
                lines += [""] if row == len(lines) else []
            elif piece == "\x1b[1A":
                row -= 1
            elif piece == "\x1b[2K":
                lines[row] = ""
            elif piece.isprintable() or "\t" in piece:
                lines[row] += piece
        return "\n".join(lines).rstrip("\n") + "\n"


@pytest.fixture
def at_once(monkeypatch):
    for name in ("_DELAY_SECONDS", "_REDRAW_SECONDS"):
        monkeypatch.setattr(progress, name, 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")


def without_times(log):
    return re.sub(r"(time|Time|Second) ?= ?[\d.e+-]+", "", log)


def test_bars_come_and_go_on_a_terminal_and_leave_the_plain_log(at_once, monkeypatch, capsys):
    monkeypatch.setattr(text, "BLOCK_BYTES", 256)
    network = LINEAR.replace("W * x", "W * MeanVarNorm (x)")
    arguments = job("out", "numMBsToShowResult = 2", network, VALIDATED, "traceLevel=1", "makeMode=false")
    cntklite.run(*arguments)
    plain = capsys.readouterr().err
    assert not {"\r", "\x1b"} & set(plain)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    cntklite.run(*arguments)
    assert without_times(terminal.screen()) == without_times(plain)
    shown = re.sub(r"\x1b\[[\d;]*m", "", terminal.getvalue())
    for bar in (
        "Reading frames.txt .*(B|bytes)/s",
        "Precomputing .* 100%",
        "Evaluating .* sq ",
        "Epoch 2/3 .* 67% .* left sq ",
    ):
        assert re.search(bar, shown)


@pytest.mark.parametrize("columns", [20, 60, 200])
def test_a_bar_is_one_line_that_fits_and_its_title_stays_text(columns, at_once, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.task("[red]\x1b[2J\n{x}", " samples") as bar:
        bar.show(250, 1000, "ce 0.1234  errs 5.00%")
        (line,) = terminal.screen().splitlines()
        assert terminal.getvalue().rfind("\x1b[?25h") > terminal.getvalue().rfind("\x1b[?25l")  # the cursor shows
    assert len(line) <= columns
    assert terminal.screen() == "\n"
    if columns == 200:
        assert re.fullmatch(r"\[red]\\x1b\[2J\\n\{x} .* 25% 0 samples/s -:--:-- left ce 0.1234  errs 5.00%", line)
