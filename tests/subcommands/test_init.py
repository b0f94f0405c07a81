import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from tests.support import write

RANDOM = np.random.default_rng(0)
WIDTHS, HEIGHTS = RANDOM.uniform(1, 9, (2, 60)).round(2)
KINDS = np.where(WIDTHS > HEIGHTS, "wide one", "tall")
ROWS = [[f"{w}", kind, f"{h}"] for w, kind, h in zip(WIDTHS, KINDS, HEIGHTS, strict=True)]
HEADER = ["width", "Kind", "height"]
BRIEFLY = "train=[SGD=[maxEpochs=3]]"


def table(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def lines(name):
    return Path(name).read_text().splitlines()


def init(text, label, *options, name="t.csv"):
    cntklite.run("init", str(write(name, text)), "--label", label, *options)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (table([HEADER, *ROWS]), "kind"),
        (table(ROWS), "2"),
        (table([HEADER, *ROWS], ";").replace(".", ","), "-2"),
        (table([HEADER, *ROWS], "\t"), "KIND"),
        (table([[f'"{cell}"' for cell in row] for row in [HEADER, *ROWS]], " "), "Kind"),
        (table([[f'"{cell}"' for cell in row] for row in [HEADER, *ROWS]], "|"), "Kind"),
        ("\ufeffShapes of 2024,,,\r\n,,,\r\n" + table([HEADER, *ROWS], end=",\r\n\r\n").rstrip(), "Kind"),
        (gzip.compress(table([HEADER, *ROWS], ", ").encode(), mtime=0), "Kind"),
    ],
    ids=["header", "none", "semicolons", "tabs", "blanks", "bars", "spreadsheet", "gzip"],
)
def test_it_trains_validates_and_predicts(text, label, capsys):
    init(text, label)
    train, validate, _ = cntklite.run("configFile=t.cntk", BRIEFLY)
    assert lines("t-model/labels.txt") == ["tall", "wide one"]
    assert validate.figures["errs"].samples == train.epochs[-1].validation["errs"].samples == 12
    assert len(set(lines("t-model/train.csv") + lines("t-model/validation.csv"))) == 60
    assert (np.array(lines("t-model/predicted.classes")) == KINDS).mean() > 0.9
    assert "WARNING" not in capsys.readouterr().err


def test_regression_uses_categories_and_leaves_out_ids_and_text(capsys):
    prices = 5e5 + 1e4 * WIDTHS + 5e4 * (KINDS == "tall")
    rows = [[f"{n}", f"{n * 7919 % 1000}", f'"No. {n}, Main St"', f"{prices[n]:.0f}", *ROWS[n][:2]] for n in range(60)]
    init(table([["", "houseId", "address", "price", "width", "kind"], *rows]), "price")
    log = capsys.readouterr().err
    assert re.findall(r"leaves out column (\d)", log) == ["1", "2", "3"]
    validate = cntklite.run("configFile=t.cntk")[1]
    predicted = np.loadtxt("t-model/predicted.value")
    assert max(np.abs(predicted - prices).mean(), validate.figures["absoluteError"].mean) < 0.1 * prices.std()

    for command, cells in (("predict", [""]), ("predictUnlabelled", [])):
        write("new.csv", table([row[:3] + cells + row[4:] for row in rows[:5]]))
        cntklite.run("configFile=t.cntk", f"command={command}", "predictFile=new.csv")
        assert np.loadtxt("t-model/predicted.value") == pytest.approx(predicted[:5])


def test_a_table_of_categories_alone():
    init(table([["colour", "edible"], *[["red", "no"], ["brown", "yes"], ["?", "no"]] * 10]), "2")
    cntklite.run("configFile=t.cntk", BRIEFLY)
    assert lines("t-model/predicted.classes") == ["no", "yes", "no"] * 10


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["10", "9", "-1"] * 20, [], ["-1", "9", "10"]),
        (["10", "9", "-1"] * 20, ["--task", "regression"], None),
        (["0.5", "1"] * 30, [], None),
        ([str(n % 30) for n in range(60)], [], None),
        ([str(n % 30) for n in range(60)], ["--task=Classification"], [str(n) for n in range(30)]),
    ],
)
def test_few_whole_numbers_are_classes(labels, options, classes):
    init(table([[row[0], label] for row, label in zip(ROWS, labels, strict=True)]), "2", *options)
    assert (lines("t-model/labels.txt") if Path("t-model/labels.txt").exists() else None) == classes


def test_incomplete_rows_and_columns_are_left_out_and_named(capsys):
    rows = [[*row, "NA" if number % 2 else row[0]] for number, row in enumerate(ROWS)]
    rows[3][0], rows[7][1], rows[9][2] = "", "", "1.2.3"
    init(table([[*HEADER, "age"], *rows]), "kind")
    log = capsys.readouterr().err
    assert "t.csv, line 5: found '' in column 1 ('width'); expected a number. Such rows are left out: 1 of 60" in log
    assert "line 9: found '' in column 2 ('Kind'); expected a class" in log
    assert "line 11: found '1.2.3' in column 3" in log
    assert "leaves out column 4 ('age'), which lacks 30 of its 60 values, such as 'NA' on line 3" in log
    assert len(lines("t-model/train.csv") + lines("t-model/validation.csv")) == 57
    assert cntklite.run("configFile=t.cntk", BRIEFLY)[2].samples_written == 12


@pytest.mark.parametrize(("header", "label"), [(["2019", "kind", "2020", "2021"], "kind"), (list("0123"), "1")])
def test_a_header_of_numbers_is_no_row(header, label):
    init(table([header, *([*row, row[0]] for row in ROWS)]), label)
    assert lines("t-model/labels.txt") == ["tall", "wide one"]
    assert len(lines("t-model/train.csv") + lines("t-model/validation.csv")) == 60


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        (table([[f"Route {n}", *row[::2]] for n, row in enumerate(ROWS)], "\t"), "60 rows of 3 columns"),
        (table([[row[0], f"{row[2]} {row[0]}"] for row in ROWS], "\t"), "60 rows of 3 columns"),
        (table([[f"No {n} West", "a", "b", *row[::2]] for n, row in enumerate(ROWS)]), "60 rows of 5 columns"),
        (table([row[::2] for row in ROWS], " ").replace(".", ","), "60 rows of 2 columns"),
        (table([["tall", "NA", "tall"], *([row[1], *row[:2]] for row in ROWS)]), "61 rows of 3 columns"),
        (table([["0", "1", "2", "tall"], *([row[2], row[2], *row[:2]] for row in ROWS)]), "61 rows of 4 columns"),
    ],
    ids=["numbers in text", "tabs and blanks", "blanks in text", "decimal commas", "incomplete", "counting"],
)
def test_tables_that_could_be_taken_for_others(text, summary, capsys):
    init(text, "-1")
    assert f"t.csv has {summary}, and no header" in capsys.readouterr().err


def test_values_that_look_alike_or_like_numbers_are_pointed_out(capsys):
    rows = [[*row, f'"{150 * n:,}"', "Red" if n else "red."] for n, row in enumerate(ROWS)]
    init(table([*rows, ["1", "Tall", "2", "3", "Red"]]), "2")
    log = capsys.readouterr().err
    assert "WARNING: t.csv: 'Tall' and 'tall' in column 2 count as different values" in log
    assert "WARNING: t.csv: 'Red' and 'red.' in column 5 count as different values" in log
    assert "leaves out column 4, which mixes numbers with text, such as '1,050' on line 8" in log


def test_two_columns_of_integers_are_not_one_with_a_decimal_comma():
    init("7,0\n3,1\n" * 10, "2")
    cntklite.run("configFile=t.cntk", BRIEFLY)
    assert lines("t-model/predicted.classes") == ["0", "1"] * 10


def test_names_and_paths_stay_text():
    header = ['"a $x$ ] ; ""b"" {0}"', "\x0bcommand=none # \x85", "include=x"]
    name = 'in $x$ "here"/a+b #1\n.csv'
    init(table([header, *ROWS]).replace("tall", "$y$ #]"), "2", name=name)
    assert cntklite.run("configFile=a_b_1.cntk", BRIEFLY)[2].samples_written == 60
    assert set(lines("a_b_1-model/predicted.classes")) == {"$y$ #]", "wide one"}


@pytest.mark.parametrize("mine", ["t.cntk", "t-model/notes.txt"])
def test_it_replaces_nothing(mine):
    write(mine, "mine")
    with pytest.raises(CntkError, match="exists already"):
        init(table(ROWS), "2")
    assert (lines(mine), len(list(Path().iterdir()))) == (["mine"], 2)


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        (table([HEADER, *ROWS]), "knid", "line 1: --label is 'knid'; expected one of 'width', 'Kind', 'height', or"),
        (table(ROWS), "kind", "the table has no header; expected a number from 1 to 3"),
        (table(ROWS), "0", "expected a number from 1 to 3"),
        (table([["a", "A", "b"], *ROWS]), " a", "the columns 1 and 2 are all called ' a'"),
        (table([*ROWS, ["1", "tall"]]), "2", "line 61: found 2 columns in '1,tall'; expected 3"),
        (table([*ROWS, ["1", '"a\nb"', "1"]]), "2", "A cell may not have a line break"),
        ("1,a\n2,a\n", "2", "column 2 has only the class 'a'"),
        (
            table([[row[0], f"n{n}"] for n, row in enumerate(ROWS)]),
            "2",
            "column 2 has 60 values in 60 rows, such as 'n0' on line 1",
        ),
        (table([[f"n{n}", row[1]] for n, row in enumerate(ROWS)]), "2", "no column can be learnt from: column 1 is"),
        ("1,200\ta\n2,500\tb\n", "2", "line 1: found '1,200'; it is unclear what its comma means"),
        ("a,b\n1,2\n", "b", "found 1 rows; expected at least 2"),
        ("1,2\n" * 3 + "5,6,7\n" * 2 + "5,6,7,8\n", "1", "line 4: found 3 columns"),
        ("1\n2\n", "1", "found one column in '1'"),
        ("", "1", "found no rows"),
    ],
    ids=range(14),
)
def test_errors_leave_nothing_behind(text, label, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        init(text, label)
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_the_command():
    def command(*arguments):
        return subprocess.run([sys.executable, "-m", "cntklite", "init", *arguments], capture_output=True, text=True)

    failed, done = command("t.csv"), command("--label", "-2", write("t.csv", table(ROWS)))
    assert (failed.returncode, failed.stderr.count("\n"), "--label" in failed.stderr) == (1, 1, True)
    assert (done.returncode, "cntklite configFile=t.cntk" in done.stderr) == (0, True)
