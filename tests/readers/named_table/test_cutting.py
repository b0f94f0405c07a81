import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntklite.preprocessing.cells import Distinct
from cntklite.readers.named_table.cutting import cut_into_columns

CELLS = ["", "a", " a", "a ", '"a"', ' "a, b;"', '""', 'a"b', "é\udce9", "\0", "12345678", "123456789", "12345678a"]


def lines_of(text):
    return list(io.StringIO(text, newline=""))


@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3), min_size=1, max_size=40),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
)
def test_regular_lines_are_cut_as_the_csv_module_does(rows, mark, newline, has_last_newline):
    lines = lines_of(newline.join(map(mark.join, rows)) + newline * has_last_newline)
    expected = list(map(list, zip(*csv.reader(lines, delimiter=mark, skipinitialspace=True), strict=True)))
    columns = cut_into_columns(lines, mark, 3)
    assert columns == expected
    for column, plain in zip(map(Distinct.of, columns), map(Distinct.of, expected), strict=True):
        assert (column.texts, column.codes.tolist()) == (plain.texts, plain.codes.tolist())


@pytest.mark.parametrize("line", ["a", "a,b,c", "", '"a""b",c', '"a" ,b', '"a\nb",c', 'a,"b'])
@pytest.mark.parametrize("after", ["\n", "\n3,4"])
def test_other_lines_are_left_to_the_csv_module(line, after):
    assert cut_into_columns(lines_of(f"1,2\n{line}{after}"), ",", 2) == []
