"""However a table is saved, it gives the same cells, or an error that names the cause."""

import csv
import gzip
import io
import re
import sys

import pytest

from cntklite import CntkError
from cntklite.preprocessing.cells import texts_of
from cntklite.readers.named_table import table as table_module
from cntklite.readers.named_table.header import Expected
from cntklite.readers.named_table.opening import open_table
from cntklite.system.log import Log
from tests.support import write
from tests.tabular.samples import HEADER, loans, table

ROWS = [[str(cell) for cell in row] for row in loans(30)]
ALL = [HEADER, *ROWS]
PLAIN = table(ALL)


def read(content, expected=("approve",), has_header=None):
    with open_table(write("t.csv", content), Expected(expected, has_header), Log()) as opened:
        rows = opened.all_rows({name: place for place, name in enumerate(opened.names)})
        cells = [list(row) for row in zip(*map(texts_of, rows.columns.values()), strict=True)]
        return [opened.names, *cells], rows.places.tolist()


SAVED = {
    "plain": PLAIN,
    "semicolons": table(ALL, ";", "\r\n"),
    "tabs": table(ALL, "\t", "\r"),
    "bars": table(ALL, "|", quoting=csv.QUOTE_ALL),
    "blanks": "".join("  " + "   ".join(row) + " \n" for row in ALL),
    "blank after comma": PLAIN.replace(",", ", "),
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "Unicode text": table(ALL, "\t", "\r\n").encode("utf-16"),
    "spreadsheet": "\ufeffLoans of 2024,,,,\r\n,,,,\r\n" + table(ALL, end=",\r\n") + ",,,,\r\n,,,,\r\n",
    "comments": "sep=,\n# Exported: 2024-03-22, by hand\n" + PLAIN + "# the end",
    "groups": "Money,,Other,\n" + PLAIN,
    "blank lines": PLAIN.replace("\n", "\n\n", 5).replace("\n\n", "\n  \n", 1) + "\n\n",
    "total": PLAIN + "\nTotal,1500,,\nSource: the bank\n",
    "joined": table(ALL[:9]) + table([HEADER, *ALL[9:]]),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize(("names", "has_header"), [(["approve"], None), (["-1"], None), (HEADER, True)])
def test_ways_to_save_a_table(how, names, has_header):
    assert read(SAVED[how], names, has_header)[0] == ALL


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_long_file_is_read_in_parts(end, monkeypatch):
    monkeypatch.setattr(table_module, "_CELLS_AT_ONCE", 1)
    rows = [[str(cell) for cell in row] for row in loans(900)]
    rows[400][2], rows[500:700] = "two\nlines", [[""] * 4] * 200
    text = table([HEADER, *rows[:300], HEADER, *rows[300:], ["Total", "1", "", ""]], end=end)
    cells, lines = read(text.replace("two\nlines", '"two\nlines"').replace('""', '"'))
    assert cells == [HEADER, *rows]
    assert lines == [*range(2, 302), *range(303, 404), *range(405, 904)]


def test_quoted_cells_and_their_lines():
    rows = [["a", "note"], ["1", 'two\nlines, "quoted"'], ["2", "x;y;z"], ["3", ""]]
    assert read(table(rows), ["a"]) == (rows, [2, 4, 5])


def test_a_row_of_gaps_is_a_row_wherever_it_is():
    assert read("a,b\n,\n1,2\n,\n\n3,4\n,\n", ["a", "b"], True)[1] == [2, 3, 4, 6, 7]


def test_a_table_that_is_known_to_have_no_header():
    assert read("Loans,,,\n,,,\n" + table(ROWS), [], False)[0][1:] == ROWS
    assert read("5,,,\n,,,\n" + table(ROWS), [], False)[0][1:] == [["5", "", "", ""], [""] * 4, *ROWS]


def test_rows_that_end_at_their_last_value():
    assert read("a,b,c,d\n1,2\n3,4,5,6\n7,8,9\n", ["a"])[0][1:] == [["1", "2", "", ""], list("3456"), [*"789", ""]]


@pytest.mark.parametrize(
    ("content", "label", "names"),
    [
        (table(ROWS), "4", ["1", "2", "3", "4"]),
        (table([["0", "1", "2", "approve"], *ROWS]), "approve", ["0", "1", "2", "approve"]),
        (table([list("0123"), *ROWS]), "3", list("0123")),
        (table([["colour", "edible"], *(row[2:] for row in ROWS)]), "2", ["colour", "edible"]),
        (table([row[2:] for row in ROWS]), "2", ["1", "2"]),
        (table([["NA", "NA", "red", "no"], *ROWS[1:]]), "4", ["1", "2", "3", "4"]),
        (table([HEADER[1:], *ROWS]), "approve", ["Unnamed: 0", *HEADER[1:]]),
        (table([["a", "", "a", "b"], *ROWS]), "b", ["a", "Unnamed: 1", "a.1", "b"]),
        (table([[f"No {n} West", *row] for n, row in enumerate(ROWS)]), "5", list("12345")),
    ],
    ids=["none", "pandas", "numbers", "words", "only words", "gaps", "R", "repeated", "blanks in text"],
)
def test_headers(content, label, names):
    (found, *rows), _ = read(content, [label])
    assert (found, len(rows)) == (names, len(ROWS))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv: found no rows"),
        (PLAIN + "1,2,red\n", "line 32: found 3 columns in '1,2,red'; expected 4"),
        (PLAIN + "1,2,re\nd,no\n", "line 32: found 3 columns"),
        (PLAIN + "1,234,2,red,no\n", "line 32: found 5 columns"),
        (PLAIN + '1,2,"red,no\n3,4,blue,no\n', "line 32: cannot read this row"),
        (PLAIN.encode("utf-16-le"), "the file is not text"),
        (PLAIN.encode("utf-16")[:-1], "damaged or cut short"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-20], "damaged or cut short"),
        (b"PAR1\x15 and nothing", "cannot read the Parquet file"),
        (b"PK\x03\x04 and nothing", "cannot read the spreadsheet"),
    ],
    ids=range(10),
)
def test_errors(content, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        read(content)


def test_parquet():
    import pyarrow.parquet

    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(dict(zip(HEADER, zip(*loans(30), strict=True), strict=True))), file)
    assert read(file.getvalue())[0] == ALL


def test_a_spreadsheet(monkeypatch):
    import xlsxwriter

    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate([["Loans"], [], HEADER, *loans(30)]):
            sheet.write_row(number, 0, row)
    assert read(file.getvalue()) == (ALL, list(range(4, 34)))
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(CntkError, match=re.escape("pip install pyarrow python-calamine")):
        read(file.getvalue())
