"""The speech example learns, and writes files that a decoder can read."""

import runpy
from pathlib import Path

import kaldiio
import numpy as np

import cntklite
from tests.support import ROOT

DATA = ROOT / "configs/data"


def test_both_outputs_have_the_posteriors_that_the_test_scored(capsys):
    _, test, *_ = cntklite.run(f"configFile={ROOT}/configs/speech.cntk", f"dataDir={DATA}", "numCPUThreads=1")
    assert "WARNING" not in capsys.readouterr().err
    reader = cntklite.DataReader(ROOT / "configs/speech.cntk", f"dataDir={DATA}")
    states = reader.GetData("labels").argmax(axis=1)
    likelihoods = dict(kaldiio.load_ark("output/speech/likelihoods.ark"))
    assert list(likelihoods) == [f"test{number:02}" for number in range(10)]
    files = [np.fromfile(f"output/speech/{key}.htk", ">f4", offset=12).reshape(-1, 24) for key in likelihoods]
    log_posteriors = np.vstack(files)
    assert (log_posteriors.argmax(axis=1) != states).mean() == test.figures["errs"].mean < 0.12
    priors = np.exp(log_posteriors - np.vstack(list(likelihoods.values())))
    np.testing.assert_allclose(priors.sum(axis=1), 1, rtol=1e-4)


def test_the_data_is_what_its_script_writes():
    runpy.run_path(str(ROOT / "tools/generate/prepare_speech.py"))["main"](Path("speech"))
    written, shipped = (
        {path.name: path.read_bytes() for path in folder.iterdir()} for folder in (Path("speech"), DATA / "speech")
    )
    assert len(written) == 8
    assert written == shipped
