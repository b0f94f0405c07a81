import math
import re
from datetime import datetime, timedelta

import numpy as np
import pytest

from cntklite import CntkError
from cntklite.preprocessing.cells import Rows
from cntklite.preprocessing.dates import date_parts
from cntklite.preprocessing.notation import Notation, QuantityReader

GAP = math.nan


def read(cells, kind="number", delimiter=",", given=(), usual=(), beside=None):
    columns = {"x": cells} | ({"y": beside} if beside else {})
    rows = Rows("t.csv", columns, np.arange(len(cells)) + 2)
    return QuantityReader(delimiter, Notation(*given), Notation(*usual)).read(rows, "x", kind)


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1.5", " 2 ", "-3e2", "+.5"], ",", [1.5, 2, -300, 0.5]),
        (["1,012", "539"], ",", [1012, 539]),
        (["1,234.5", "1,23,456", "1'000", "1\xa0000"], ",", [1234.5, 123456, 1000, 1000]),
        (["1.230", "870"], ";", [1230, 870]),
        (["1,230", "870"], "\t", [1230, 870]),
        (["1.230", "2.5", "870"], ";", [1.23, 2.5, 870]),
        (["1.230", "2.500"], ",", [1.23, 2.5]),
        (["1,5", "1.234,5", "1.000", ""], ";", [1.5, 1234.5, 1000, GAP]),
        (["$5", "-$1,200.50", "($3)", "$-2", "7"], ",", [5, -1200.5, -3, -2, 7]),
        (["5,50 \u20ac", "7 \u20ac"], ";", [5.5, 7]),
        (["38%", "0.5 %", "0.2"], ",", [0.38, 0.005, 0.2]),
        (["\u22123", "4-", "\uff11\uff12"], ",", [-3, -4, 12]),
        (["3 kg", "4kg", "5"], ",", [3, 4, 5]),
        (["", "NA", "n/a", "NULL", "None", "?", "-", ".", "#DIV/0!", "NaN", "unknown"], ",", [GAP] * 11),
        (["$5", "-inf"], ",", [5, -math.inf]),
    ],
)
def test_numbers_as_people_write_them(cells, delimiter, expected):
    values, unreadable = read(cells, delimiter=delimiter)
    assert values.tolist() == pytest.approx(expected, nan_ok=True)
    assert len(unreadable) == 0


@pytest.mark.parametrize("cell", ["1.2.3", "1,5", "about 5", "5 lb", "--5", "(5", "12 34"])
def test_what_is_no_number_is_not_guessed_at(cell):
    values, unreadable = read(["1.5 kg", "2.5 kg", "3.5 kg", cell])
    assert (unreadable.tolist(), math.isnan(values[3])) == ([3], True)


def test_a_percentage_may_have_lost_its_sign():
    assert read(["38%", "40"]).unreadable.tolist() == [1]


@pytest.mark.parametrize(
    ("cells", "delimiter"), [(["1.230", "870"], ","), (["1.230", "2.500"], ";"), (["1,230"], "\t")]
)
def test_an_unclear_mark_is_an_error_until_something_settles_it(cells, delimiter):
    with pytest.raises(CntkError, match=r"t.csv, line 2: found '1.230' in the column 'x'; it is unclear.*--decimal"):
        read(cells, delimiter=delimiter)
    with_point, with_comma = (1.23, 1230) if "." in cells[0] else (1230, 1.23)
    assert read(cells, delimiter=delimiter, given=["point"], usual=["comma"]).values[0] == with_point
    assert read(cells, delimiter=delimiter, usual=["comma"]).values[0] == with_comma
    assert read(cells, delimiter=delimiter, usual=["comma"], beside=["0.5"]).values[0] == with_point


def days(text):
    return (datetime.fromisoformat(text) - datetime(1970, 1, 1)) / timedelta(days=1)


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-22 14:30", "2024-03-22T14:30:00+01:00", "2024/3/22 14:30:00", "22/03/2024 14:30", "22.03.24 14:30"),
        *("3/22/2024 2:30 PM", "22 Mar 2024 14:30", "Friday, March 22nd, 2024, 2:30pm", "22-MAR-24 14:30"),
        "45373.6041666667",
    ],
)
def test_dates_as_people_write_them(cell):
    values, unreadable = read([cell, ""], "date")
    assert values.tolist() == pytest.approx([days("2024-03-22 14:30"), GAP], abs=1e-6, nan_ok=True)
    assert len(unreadable) == 0


def test_an_unclear_date_is_an_error_until_something_settles_it():
    with pytest.raises(CntkError, match=re.escape("line 3: found '03/04/2024' in the column 'x'; it is unclear")):
        read(["01/01/2024", "03/04/2024"], "date")
    assert read(["03/04/2024", "25/04/2024"], "date").values[0] == days("2024-04-03")
    assert read(["03/04/2024"], "date", beside=["04/25/2024"]).values[0] == days("2024-03-04")
    assert read(["03/04/2024"], "date", given=["", "day-first"]).values[0] == days("2024-04-03")
    assert read(["2024-02-30", "soon", "2024-02-29"], "date").unreadable.tolist() == [0, 1]


def test_the_parts_of_a_date():
    parts = np.array(date_parts(np.array([days("2024-03-22 14:30"), days("1969-12-31"), GAP]))).T
    assert parts[:2, 1:].tolist() == [[81, 21, 4, 14.5], [364, 30, 2, 0]]
    assert np.isnan(parts[2]).all()
