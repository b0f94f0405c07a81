"""Each example in configs/ does clearly better on its held-out data than it did untrained."""

import gzip
import runpy

import cntklite
from tests.support import ROOT

DATA = ROOT / "configs/data"


def before_and_after(example, metric, capsys, *overrides):
    config = f"configFile={ROOT}/configs/{example}.cntk"
    _, *tests = cntklite.run(config, f"dataDir={DATA}", "numCPUThreads=1", *overrides)
    assert "WARNING" not in capsys.readouterr().err
    return [test.figures[metric].mean for test in tests]


def test_the_ranker(capsys):
    untrained, trained = before_and_after("ranker", "ndcg1", capsys)
    assert untrained < 30 < 85 < trained


def test_the_reader_of_numbers(capsys):
    untrained, trained = before_and_after("numbers", "edits", capsys, "train=[SGD=[maxEpochs=10]]")
    assert trained < 0.15 < 0.9 < untrained


def test_the_net_that_takes_ids(capsys):
    untrained, trained = before_and_after("likes", "errs", capsys)
    assert trained < 0.15 < 0.45 < untrained


def test_the_data_is_what_its_script_writes(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "tools/generate")
    main = runpy.run_path(str(ROOT / "tools/generate/prepare_examples.py"))["main"]
    main(tmp_path)
    written, shipped = (
        {path.name: gzip.decompress(path.read_bytes()) for path in folder.glob("*.gz")} for folder in (tmp_path, DATA)
    )
    assert len(written) == 6
    assert written == shipped
