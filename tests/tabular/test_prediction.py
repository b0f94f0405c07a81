"""One model file, and the new rows that it gets from the command and from Python."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from cntklite.readers.named_table import table as table_module
from cntklite.tabular.output import csv_cell
from tests.support import DATA, write
from tests.tabular.samples import HEADER, briefly, column, loans, predict, table

# It was trained on `loans()`, with the first version of the record of a table.
STORED = DATA / "tables" / "loans-1.dnn"
CLEAN = "income,debt,colour\n90,5,red\n5,90,blue\n"
COLUMNS = {"income": [90, 5], "debt": [5, 90], "colour": ["red", "blue"]}


def run(text, *options):
    return predict(text, *options, model=STORED)


def test_the_columns_of_the_output(capsys):
    first, second = run('id,income,debt,colour\n"=A1, or 7",90,5,red\n007,5,90,blue\n', "--keep", "ID", "--keep=debt")
    assert list(first) == ["id", "debt", "prediction", "probability_no", "probability_yes"]
    assert (first["id"], first["prediction"], second["id"], second["prediction"]) == ("'=A1, or 7", "yes", "007", "no")
    assert float(first["probability_yes"]) == pytest.approx(1 - float(first["probability_no"]), abs=2e-6)
    assert float(first["probability_yes"]) > 0.9
    capsys.readouterr()
    cntklite.run("predict", str(STORED), "new.csv", "--keep", "ID", "--keep=debt")
    assert capsys.readouterr().out == Path("out.csv").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "colour,debt,income\nred,5,90\nblue,90,5\n",
        ",income,debt,colour,approve\n0,90,5,red,\n1,5,90,blue,\n",
        "New loans;;\n INCOME ;Debt;Colour\n90,0;5;Red\n5,0;90; BLUE\n",
        "income\tdebt\tcolour\n$90\t5\tred\n$5\t90\tblue\n".encode("utf-16"),
    ],
    ids=["reordered", "extra", "typed", "Unicode text"],
)
def test_other_forms_give_the_same_predictions(text):
    assert run(text) == run(CLEAN)


def test_every_row_gets_a_prediction_in_order(capsys, monkeypatch):
    predicted = run("income,debt,colour\n90,5,pink\nNA,NA,NA\n,,\n95,,red\n5,90,pink\n")
    assert [column(predicted)[row] for row in (0, 3, 4)] == ["yes", "yes", "no"]
    assert predicted[1] == predicted[2]
    assert re.search(
        r"WARNING: new.csv, line 2: found 'pink' in the column 'colour'.* has 2 such", capsys.readouterr().err
    )

    many = table([HEADER, *loans(900)])
    at_once = run(many)
    monkeypatch.setattr(table_module, "_CELLS_AT_ONCE", 1)
    assert column(run(many)) == column(at_once)
    assert len(at_once) == 900
    assert run("income,debt,colour\n") == []


def test_labels_are_scored(capsys):
    run("income,debt,colour,approve\n90,5,red,YES\n5,90,red,no\n80,9,red,no\n1,2,red,\n9,80,red,maybe\n")
    assert "On the 4 rows that have a label:\nAccuracy: 50.00%." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("incme,debt,colour\n1,2,red\n", [], "needs the column 'income'; found only 'incme', 'debt', 'colour'. Did"),
        ("90,5,red\n5,90,blue\n", [], "needs the columns 'income', 'debt', 'colour'"),
        (CLEAN + "5 kg,9,red\n", [], "line 4: found '5 kg' in the column 'income'; expected a number"),
        ("income;debt;colour\n1.230;5;red\n", [], "it is unclear what its point means"),
        (CLEAN + "1%,9,red\n", [], "line 4: found '1%' in the column 'income'; the model learnt from numbers without"),
        (CLEAN, ["--keep", "id"], "a column to keep is 'id'; expected one of"),
        (CLEAN, ["--output", "new.csv"], "would destroy"),
    ],
    ids=range(7),
)
def test_errors_leave_the_output_alone(text, options, message):
    write("out.csv", "earlier")
    with pytest.raises(CntkError, match=re.escape(message)):
        run(text, *options)
    assert (Path("out.csv").read_text(), Path("new.csv").read_text()) == ("earlier", text)


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((text, text) for text in ("plain", "-5", "+1.5e-3", "-", "a=b", "<=50K")),
        *((text, f"'{text}") for text in ("=1+1", "@SUM(A1)", "-2+3", "+cmd", " =1")),
        ('a,"b"', '"a,""b"""'),
        ("a;=1", '"a;=1"'),
        ("a\n=1", '"a\n=1"'),
    ],
)
def test_text_stays_text_in_a_spreadsheet(text, cell):
    assert csv_cell(text) == cell


def frames():
    import pandas
    import polars

    gappy = {"colour": ["red", None], "extra": [[1], [2]], "debt": [5, None], "income": [90, 5]}
    yield gappy
    yield {"income": np.array([90, 5]), "debt": np.array([5, np.nan], np.float32), "colour": np.array(["red", ""])}
    yield pandas.DataFrame(gappy, index=[7, 3])
    yield pandas.DataFrame(gappy).astype({"debt": "Int64", "colour": "category"})
    yield polars.DataFrame(gappy)


def test_python_takes_paths_frames_and_dicts():
    model, written = cntklite.load_model(shutil.copy(STORED, "m")), run("income,debt,colour\n90,5,red\n5,,\n")
    for source in ("new.csv", Path("new.csv"), *frames()):
        predicted = model.predict(source)
        assert list(predicted) == list(written[0])
        assert predicted["prediction"].tolist() == column(written)
        assert predicted["probability_no"] == pytest.approx(
            list(map(float, column(written, "probability_no"))), abs=1e-6
        )
    with pytest.warns(UserWarning, match="the table, row 2: found 'pink'"):
        model.predict(COLUMNS | {"colour": ["red", "pink"]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((2, 3)), "the table is a ndarray; expected a path"),
        (COLUMNS | {"debt": 5}, "the column 'debt' is a int; expected a list"),
        (COLUMNS | {"debt": [5]}, "the column 'debt' does not have one value for each row"),
    ],
)
def test_python_errors(source, message):
    with pytest.raises(CntkError, match=message):
        cntklite.load_model(STORED).predict(source)


def test_fit_returns_a_model_and_leaves_nothing_behind(capsys):
    incomes, debts, _, _ = np.array(loans(), object).T
    incomes, debts = (1 + (2 * incomes + 1) / 1000).astype(float), [f"{debt},5" for debt in debts]
    columns = {"income": incomes.round(3), "debt": debts, "approve": [int(row[3] == "yes") for row in loans()]}
    model = cntklite.fit(columns, label="approve", options=briefly())
    assert (list(Path().iterdir()), capsys.readouterr().err) == ([], "")
    model.save("m.dnn")
    predicted = cntklite.load_model("m.dnn").predict({"debt": [5, 90], "income": [1.181, 1.011]})
    assert predicted["prediction"].tolist() == [1, 0]
