"""What is learnt from a table before any network sees it."""

import json
import re

import numpy as np
import pytest

from cntklite import CntkError
from cntklite.preprocessing.encoding import TableEncoding
from cntklite.readers.named_table.fitting import Wishes, plan_table
from cntklite.system.log import Log

COUNT = 200
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=COUNT)
SORTED_LABELS = ["no"] * (COUNT // 2) + ["yes"] * (COUNT // 2)


def plan(columns, labels=SORTED_LABELS, **wishes):
    return plan_table({"noise": NOISE, **columns, "label": labels}, Wishes("label", **wishes), Log())


def cycle(*cells):
    return (list(cells) * COUNT)[:COUNT]


@pytest.mark.parametrize(
    ("name", "cells", "outcome"),
    [
        ("", [n + (n > 2) for n in range(COUNT)], "identifies the rows"),
        ("customerId", RANDOM.integers(0, 10**9, COUNT), "identifies the rows"),
        ("Order ID", [f"order of {n}" for n in range(COUNT)], "identifies the rows"),
        ("record", np.arange(COUNT) + 5000, "numbers the rows"),
        ("record", RANDOM.permutation(3 * COUNT)[:COUNT], "numbers the rows"),
        (
            "file",
            [f"{label}_{n}.png" for n, label in enumerate(SORTED_LABELS)],
            "has a different value in nearly every row",
        ),
        ("x", cycle("", "NA"), "is empty"),
        ("x", cycle("7"), "has one value only"),
        ("day", np.arange(COUNT), "number"),
        ("salary", RANDOM.integers(20_000, 90_000, COUNT), "number"),
        ("x", [f"{n / 7:.2f}" if n % 10 == 0 else "" for n in range(COUNT)], "number"),
        ("x", [f"{n / 7:.2f}" if n % 2 else "not asked" for n in range(COUNT)], "number"),
        ("x", cycle("2024-03-01", "2024-03-02", ""), "date"),
        ("x", cycle("0", "1", "2", "0", "1", "2", "3+"), "category"),
        ("shop_id", cycle(17, 4, 230), "category"),
        ("x", cycle("yes", ""), "category"),
        ("x", [f"city {n % 70}" for n in range(COUNT)], "category"),
        ("x", [f"a {'good' if n % 2 else 'poor'} meal for {n}" for n in range(COUNT)], "text"),
    ],
    ids=range(18),
)
def test_what_each_column_is_taken_for(name, cells, outcome):
    found = plan({name: cells})
    assert (found.kinds | found.left_out)[name or "Unnamed: 1"] == outcome


def test_wishes_overrule_the_guesses():
    columns = {"id": np.arange(COUNT), "floor": cycle(1, 2, 3)}
    found = plan(columns, keep=["ID"], kinds={"category": ["floor"]}, ignore=["1"])
    assert (found.kinds, found.ignored) == ({"id": "number", "floor": "category"}, ["noise"])
    with pytest.raises(CntkError, match="'id' is listed under both 'ignore' and 'keep'"):
        plan(columns, keep=["id"], ignore=["id"])


def test_a_counter_that_explains_a_quantity_needs_a_decision():
    with pytest.raises(CntkError, match=r"'x' numbers the rows, and the label rises.*--ignore.*--keep"):
        plan({"x": np.arange(COUNT)}, np.sort(NOISE))
    assert "x" in plan({"x": np.arange(COUNT)}, np.sort(NOISE), keep=["x"]).kinds
    assert "x" in plan({"x": np.arange(COUNT)}, NOISE).left_out


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        (cycle("10", "9", "-1", "9.0"), None, ["-1", "9", "10"]),
        (cycle("10", "9", "-1"), "regression", []),
        (cycle("0.5", "1"), None, []),
        (cycle(*range(30)), None, []),
        (cycle(*range(30)), "classification", [str(n) for n in range(30)]),
        (cycle("Yes", "Yes", "yes ", "no", "NA"), None, ["Yes", "no"]),
        (cycle("AA", "Aa", "aa"), None, ["AA", "Aa", "aa"]),
        (cycle("EU", "NA", ""), None, ["EU", "NA"]),
        (cycle("None", "Mild"), None, ["Mild", "None"]),
    ],
)
def test_classes(labels, task, classes):
    assert plan({}, labels, task=task).target.classes == classes


def test_transforms_are_fitted_to_the_training_rows_only():
    held_out = plan({}).held_out(0.2, 0)
    columns = {"x": np.where(held_out, 1e6, NOISE), "c": np.where(held_out, "late", cycle("a", "b"))}
    _, x, c = plan(columns).fit(0.2, 0).columns
    assert (x.scalings[0].median, x.scalings[0].knots[-1]) == (np.median(NOISE[~held_out]), NOISE[~held_out].max())
    assert c.vocabulary.names == ["a", "b"]


def test_each_class_gives_its_share_of_rows_and_keeps_one():
    held_out = plan({}, ["rare"] + ["few"] * 19 + ["many"] * 180).held_out(0.2, 0)
    assert (held_out[0], held_out[1:20].sum(), held_out.sum()) == (False, 4, 40)


def test_queries_are_held_out_whole():
    held_out = plan({"q": cycle(*range(20))}, cycle(0, 1, 2), query="q").held_out(0.2, 0).reshape(-1, 20)
    assert (held_out == held_out[0]).all()
    assert held_out[0].sum() == 4


@pytest.mark.parametrize("numbers", [1_700_000_000 + np.arange(COUNT) % 60, np.arange(COUNT) % 60 * 1e-50])
def test_scaling_comes_before_rounding_to_float(numbers):
    found = plan({"x": numbers}, ignore=["noise"])
    streams = found.fit(0, 0).streams(found.values, COUNT, 100, np.dtype(np.float32))
    assert len(np.unique(streams["numbers"])) == len(np.unique(streams["ranks"])) == 60
    assert 0.3 < streams["numbers"].std() < 1


def test_numbers_that_act_as_codes_get_slots():
    numbers = np.arange(COUNT) % 20 / 10
    smooth, jagged = (plan({"x": numbers}, label + NOISE / 10) for label in (numbers, np.arange(COUNT) % 2))
    assert smooth.fit(0, 0).columns[1].scalings[0].values == []
    scaling = jagged.fit(0, 0).columns[1].scalings[0]
    found = scaling.slots(np.array([0, 0.1 + 0.2, 0.35, 1.9, 5, np.nan]))
    assert np.where(found.weights, found.slots, -1).tolist() == [0, 3, -1, 19, -1, -1]


def test_the_inputs_of_a_row():
    columns = {
        "n": cycle("1", "2", "3", ""),
        "c": ["once", *cycle("b", "ant", "ANT.", "")[1:]],
        "t": [f"{'red wine' if n % 2 else 'tea for'} {n}" for n in range(COUNT)],
    }
    found = plan(columns, ignore=["noise"])
    encoding = TableEncoding.of_records(json.loads(json.dumps(found.fit(0, 0).to_records())))
    assert encoding == found.fit(0, 0)
    streams = encoding.streams(found.values, COUNT, encoding.slot_count, np.dtype(float))
    assert streams["numbers"][:4, 0].tolist() == [-0.5, 0, 0.5, 0]
    assert streams["ranks"][:4, 0].tolist() == pytest.approx([0, 0.5, 1, 0.5])
    half = 0.5**0.5
    # The gap of n; other, the gap, ant and b of c; tea, for, red and wine of t.
    expected = [
        [0, 1, 0, 0, 0, half, half, 0, 0],
        [0, 0, 0, 1, 0, 0, 0, half, half],
        [0, 0, 0, 1, 0, half, half, 0, 0],
        [1, 0, 1, 0, 0, 0, 0, half, half],
    ]
    np.testing.assert_allclose(streams["categories"].to_dense()[:4], expected)


@pytest.mark.parametrize(
    ("labels", "wishes", "message"),
    [
        (cycle("a"), {}, "the label 'label' has only the class 'a'"),
        ([f"n{n}" for n in range(COUNT)], {}, "has 200 values in 200 rows"),
        ([*map(str, NOISE[1:]), "1.2.3"], {}, "row 200: found '1.2.3' in the column 'label'; expected a number"),
        (cycle(0, 1), {"task": "ranking"}, "a ranking needs a column of queries"),
        (cycle(0, -1), {"query": "noise"}, "expected a gain of 0 or more"),
        (cycle(0, 1), {"ignore": ["noise"]}, "no column can be learnt from"),
        (cycle(0, 1), {"ignore": ["nose"]}, "Did you mean 'noise'?"),
    ],
    ids=range(7),
)
def test_errors(labels, wishes, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        plan({}, labels, **wishes)
