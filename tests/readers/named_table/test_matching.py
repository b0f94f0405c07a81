"""New tables whose cells would mean something else to the model than to their writer."""

import pytest

from cntklite import CntkError
from cntklite.preprocessing.notation import Notation
from cntklite.readers.named_table.fitting import Wishes, plan_table
from cntklite.readers.named_table.matching import open_matched
from cntklite.system.log import Log
from tests.support import write


def read(trained_on, new, separator=","):
    def saved(name, cells):
        rows = [b"x,y", *(b"%b,%b" % (cell, label) for cell in cells for label in (b"a", b"b"))]
        return write(name, b"\n".join(rows).replace(b",", separator.encode()))

    encoding = plan_table(saved("t.csv", trained_on), Wishes("y", keep=["x"]), Log()).fit(0, 0)
    with open_matched(saved("new.csv", new), encoding, Notation(), Log()) as matched:
        return matched.values(matched.table.all_rows(matched.places))["x"]


def test_percentages():
    assert read([b"10%", b"90%"], [b"0.38"])[0] == read([b"0.1", b"0.9"], [b"38%"])[0] == 0.38
    with pytest.raises(CntkError, match="the model learnt from percentages"):
        read([b"10%", b"90%"], [b"38"])


def test_units():
    assert read([b"$1", b"$9"], [b"5", b"$6"]).tolist() == [5, 5, 6, 6]
    with pytest.raises(CntkError, match="found '5 lb' in the column 'x'; expected a number in kg"):
        read([b"1 kg", b"9 kg"], [b"5 lb"])


def test_the_notation_of_the_training_table_settles_doubts():
    assert read([b"1.470", b"990"], [b"1.230"], ";")[0] == 1230
    assert read([b"25/01/1970", b"26/01/1970"], [b"02/01/1970"])[0] == 1


def test_categories_in_another_encoding():
    names = ["K\xf6ln", "Bonn"]
    with pytest.raises(CntkError, match="only one of this file and the training table is in UTF-8"):
        read([name.encode() for name in names], [name.encode("cp1252") for name in names])
