"""From a table through init's config to a model."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from tests.support import DATA, write
from tests.tabular.samples import HEADER, MODEL, briefly, column, init, loans, predict, read_csv, table, train

ROWS = loans()


def lines(name):
    return Path(name).read_text().splitlines()


def test_it_trains_reports_and_predicts_for_every_row(capsys):
    rows = [[number, "" if number % 8 == 0 else row[0], *row[1:]] for number, row in enumerate(ROWS)]
    trial, validate, final, _ = train([["", *HEADER], *rows], "APPROVE")
    log = capsys.readouterr().err
    assert "It leaves out the column 'Unnamed: 0', which identifies the rows." in log
    assert "WARNING" not in log
    assert validate.figures["errs"].samples == trial.epochs[-1].validation["errs"].samples == 20
    assert validate.figures["errs"].mean <= 0.15
    assert f"On 20 held-out rows of t.csv:\nAccuracy: {1 - validate.figures['errs'].mean:.2%}. Always guessing" in log
    assert len(final.epochs) <= len(trial.epochs)

    predicted = lines("t-model/predicted.classes")
    assert predicted == column(read_csv("t-model/predictions.csv"))
    assert np.mean(np.array(predicted) == [row[-1] for row in ROWS]) > 0.9
    files = sorted(path.name for path in Path("t-model").rglob("*.*"))
    assert files == ["model.dnn", "predicted.classes", "predictions.csv", "trial.model"]

    write("test.csv", "income,debt,colour,approve\n90,5,red,no\n5,90,red,yes\n")
    (scored,) = cntklite.run("configFile=t.cntk", "command=validate", "file=test.csv")
    assert (scored.figures["errs"].mean, scored.figures["errs"].samples) == (1, 2)
    cntklite.run("configFile=t.cntk", "command=validate", "predictFile=test.csv")
    assert "'validate' does not read predictFile" in capsys.readouterr().err
    cntklite.run("configFile=t.cntk", "command=predict", "predictFile=test.csv")
    assert lines("t-model/predicted.classes") == ["yes", "no"]

    write("t.csv", table([["", *HEADER], *rows[1:]]))
    with pytest.raises(CntkError, match="has changed since the model was trained"):
        cntklite.run("configFile=t.cntk", "command=validate")


def test_no_row_is_lost_for_its_gaps():
    random = np.random.default_rng(0)
    values = random.normal(size=(1000, 30)).round(3)
    cells = np.where(random.random(values.shape) < 0.07, "", values.astype(str))
    rows = [[*row, "a" if first > 0 else "b"] for row, first in zip(cells, values[:, 0], strict=True)]
    init(table([[*(f"c{n}" for n in range(30)), "kind"], *rows]), "kind")
    trial, validate = cntklite.run("configFile=t.cntk", "command=trial:validate", *briefly(1), "trial=[epochSize=0]")
    assert (trial.figures["ce"].samples, validate.figures["ce"].samples) == (800, 200)


def test_regression_in_the_units_of_the_label(capsys):
    days = np.datetime64("2024-01-01") + np.arange(100)
    prices = [1.7e9 + row[0] + 100 * (not np.is_busday(day)) for row, day in zip(ROWS, days, strict=True)]
    rows = [[f"${row[0]}", day, price] for row, day, price in zip(ROWS, days, prices, strict=True)]
    validate = train([["cost", "day", "price"], *rows], "price", epochs=6)[1]
    assert validate.figures["absoluteError"].mean < 0.2 * np.std(prices)
    assert f"RMSE: {validate.figures['squaredError'].mean ** 0.5:.4g}. Always guessing" in capsys.readouterr().err
    assert np.abs(np.loadtxt("t-model/predicted.value") - prices).mean() < 0.2 * np.std(prices)
    friday, saturday = map(float, column(predict("day,cost\n19 Apr 2024,50\n20 Apr 2024,50\n")))
    assert 60 < saturday - friday < 140


def test_ranking_keeps_queries_together_however_they_lie(capsys):
    rows = [[f"q{n % 25}", row[0], row[1], row[0] // 25] for n, row in enumerate(loans(200))]
    validate = train([["search", "match", "noise", "gain"], *rows], "gain", "--task=ranking", "--query=search")[1]
    assert validate.figures["ndcg"].mean > 90
    assert f"NDCG1Eval: {validate.figures['ndcg'].mean:.2f} of 100, over 5 queries." in capsys.readouterr().err
    assert np.corrcoef(np.loadtxt("t-model/predicted.value"), [row[1] for row in rows])[0, 1] > 0.8


def test_a_table_without_a_header_goes_by_position():
    train([[row[3], *row[:3]] for row in ROWS], "1")
    for text in ("no,90,5,red\n,5,90,red\n", "90,5,red\n5,90,red\n"):
        assert column(predict(text)) == ["yes", "no"]
    with pytest.raises(CntkError, match=r"'t-model' is a folder; expected a model, such as .*model\.dnn"):
        predict("90,5,red\n", model="t-model")
    with pytest.raises(CntkError, match=r"found 2 columns. The model's table had no header"):
        predict("90,5\n5,90\n")


def test_words_alone():
    rows = [[f"the {'best' if row[3] == 'yes' else 'worst'} of {n} meals", row[3]] for n, row in enumerate(ROWS)]
    train([["review", "liked"], *rows], "liked", epochs=2)
    assert column(predict('review\nBest ever\n"Well, the worst"\n')) == ["yes", "no"]


def test_names_and_paths_stay_text():
    header = ['a $x$ ] ; "b" {0} %41', "command=none # \x85\ninclude=x", "default", "(*:"]
    rows = [[*row[:3], row[3].replace("yes", "$y$ #]")] for row in ROWS]
    init(table([header, *rows]), "4", name='in $x$ "here"/a+b #1\n.csv')
    assert cntklite.run("configFile=a_b_1.cntk", *briefly(1))[-1].samples_written == 100
    assert set(lines("a_b_1-model/predicted.classes")) == {"$y$ #]", "no"}


def test_the_config_can_be_checked_and_edited(capsys):
    init(table([HEADER, *ROWS]), "approve")
    cntklite.run("check", "configFile=t.cntk")
    assert "is not used" not in capsys.readouterr().err
    config = Path("t.cntk")
    config.write_text(config.read_text().replace(' : "debt" )', ' )\n    ignoredColumns = "debt"'))
    with pytest.raises(CntkError, match=r"the reader gives 1 numbers for each sample of '(numbers|ranks)'"):
        cntklite.run("configFile=t.cntk", *briefly(1))
    config.write_text(config.read_text().replace("numberCount = 2", "numberCount = 1"))
    cntklite.run("configFile=t.cntk", *briefly(1))
    assert len(predict("income,colour\n5,red\n", model=MODEL)) == 1


def test_a_config_that_the_first_release_wrote():
    shutil.copytree(DATA / "tables" / "release-0.1.0", ".", dirs_exist_ok=True)
    cntklite.run("configFile=t.cntk", "train=[SGD=[maxEpochs=2]]")
    assert np.mean(np.array(lines("t-model/predicted.classes")) == column(read_csv("t.csv"), "kind")) > 0.85
    with pytest.raises(CntkError, match="this model does not know the columns of a table"):
        predict(Path("t.csv").read_text())


@pytest.mark.parametrize("mine", ["t.cntk", "t-model/notes.txt"])
def test_it_replaces_nothing(mine):
    write(mine, "mine")
    with pytest.raises(CntkError, match="exists already"):
        init(table(ROWS), "4")
    assert (lines(mine), len(list(Path().iterdir()))) == (["mine"], 2)


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        (table([HEADER, *ROWS]), "aprove", "the label is 'aprove'; expected one of 'income', 'debt', 'colour', 'app"),
        (table(ROWS), "approve", "the table has no header; expected a number from 1 to 4"),
        (table(ROWS), "0", "expected a number from 1 to 4"),
        (table([["ab", "AB", "c", "d"], *ROWS]), "Ab", "'Ab' may mean any of the columns 'ab', 'AB'"),
        ("a,b\n1,2\n", "b", "found 1 rows; expected at least 2"),
        ("a,b\n1,x\n2,y\n", "b", "each class has only one row"),
        ("1\n2\n1\n", "1", "found only the label"),
    ],
    ids=range(7),
)
def test_errors_leave_nothing_behind(text, label, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        init(text, label)
    assert [path.name for path in Path().iterdir()] == ["t.csv"]
