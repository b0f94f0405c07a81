import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntklite import CntkError, DataIter, Network, nodes
from tests.support import SHARED, needs_shared, shared_json, tensor, write

CASES = shared_json("golden/mxnet/iterators.json", {"cases": []})["cases"]
INVALID = {
    "CSVIter_short_label": "short_label.csv: found 2 samples; expected 7, as in 'data.csv'",
    "CSVIter_wrong_shape": "data.csv, line 1: found 4 columns in '0.0,1.5,2.0,3.5'; expected 3",
    "CSVIter_empty_field": "empty_field.csv, line 2: found '' in column 2",
}


def counting(rows, **params):
    path = write("rows.csv", "".join(f"{row + 1}\n" for row in range(rows)))
    return DataIter("CSVIter", data_csv=path, data_shape=1, **params)


def passes(iterator, count=3):
    return [(number, batch) for number in range(count) for batch in iterator]


@needs_shared
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_traces_match_mxnet(case, monkeypatch):
    monkeypatch.chdir(SHARED / "golden/mxnet")
    if case["id"] in INVALID:
        with pytest.raises(CntkError, match=re.escape(INVALID[case["id"]])):
            DataIter(case["iterator"], **case["params"])
        return
    found, recorded = passes(DataIter(case["iterator"], **case["params"])), case["result"]["batches"]
    fills = case["params"].get("round_batch") is False or case["iterator"] == "MNISTIter"
    assert len(found) == len(recorded) if case["result"]["status"] != "error" else len(found) > len(recorded)
    for (number, batch), expected in zip(found, recorded, strict=False):
        assert (number, batch.pad) == (expected["pass"], expected["pad"])
        real = len(batch.index) - batch.pad * fills
        for values, key in ((batch.data, "data"), (batch.label, "label")):
            assert values.shape == tuple(expected[key]["shape"])
            assert isinstance(values, np.ndarray) == (expected[key]["storage"] == "default")
            assert np.array_equal(np.asarray(values)[:real], tensor(expected[key])[:real])
        if case["iterator"] != "MNISTIter":
            assert batch.index[:real].tolist() == expected["index"][:real]

    # Also where MXNet gave up, or gave stale memory or no index, each sample is the file's row of its index, or zeros.
    whole = {"batch_size": 7, "num_parts": 1, "part_index": 0} | (
        {"shuffle": False} if "image" in case["params"] else {}
    )
    (rows,) = DataIter(case["iterator"], **case["params"] | whole)
    for _, batch in found:
        is_real = np.arange(len(batch.index)) < len(batch.index) - batch.pad * fills
        assert not batch.index[~is_real].any()
        for values, in_file in ((batch.data, rows.data), (batch.label, rows.label)):
            assert np.array_equal(np.asarray(values)[is_real], np.asarray(in_file)[batch.index[is_real]])
            assert not np.asarray(values)[~is_real].any()


@given(st.integers(1, 20), st.integers(1, 50))
def test_wrapping_passes_go_round_and_round_the_data(rows, size):
    found = passes(counting(rows, batch_size=size), 4)
    indices = np.concatenate([batch.index for _, batch in found])
    assert indices.tolist() == [position % rows for position in range(size * len(found))]
    assert np.array_equal(np.concatenate([batch.data for _, batch in found]), indices[:, None] + 1)
    for number in range(4):
        *others, last = (batch for own, batch in found if own == number)
        assert last.index[size - last.pad - 1] == rows - 1
        assert not any(batch.pad for batch in others)


@given(st.integers(1, 20), st.integers(1, 30), st.booleans())
def test_each_shuffled_pass_gives_every_sample_once(rows, size, prefetch):
    iterator = counting(rows, batch_size=size, round_batch=False, randomize="auto", prefetch=prefetch)
    for _ in range(3):
        values = np.concatenate([batch.data.ravel() for batch in iterator]).tolist()
        assert (sorted(values[:rows]), values[rows:]) == (list(range(1, rows + 1)), [0] * (-rows % size))


def test_parts_share_out_the_rows():
    parts = [next(iter(counting(7, batch_size=3, num_parts=3, part_index=part))) for part in range(3)]
    assert [batch.index[: 3 - batch.pad].tolist() for batch in parts] == [[0, 1], [2, 3], [4, 5, 6]]


def test_the_methods_of_mxnet():
    write("x.csv", "1,2\n3,4\n5,6\n"), write("y.csv", "7\n8\n9\n")
    iterator = DataIter("csviter").SetParam("data_csv", "x.csv").SetParam("label_csv", Path("y.csv"))
    iterator.SetParam("data_shape", "(2,)").SetParam("batch_size", "2").SetParam("dtype", np.float64)
    with pytest.raises(CntkError, match="call CreateDataIter"):
        iterator.Next()
    assert iterator.CreateDataIter() is iterator
    with pytest.raises(CntkError, match="no current batch"):
        iterator.GetData()
    assert iterator.Next()
    iterator.GetData()[:] = 0
    iterator.BeforeFirst()  # in the middle of a pass
    assert iterator.Next()
    assert (iterator.GetData().tolist(), iterator.GetData().dtype) == ([[1, 2], [3, 4]], np.float64)
    assert iterator.Next()
    assert (iterator.GetLabel().tolist(), iterator.GetPadNum(), iterator.GetIndex().tolist()) == ([9, 7], 1, [2, 0])
    assert not iterator.Next()
    assert not iterator.Next()
    iterator.BeforeFirst(), iterator.BeforeFirst()
    assert [batch.index.tolist() for batch in iterator] == [[1, 2]]


def test_it_offers_uci_data_from_a_file_of_any_name():
    path, names = write('$a$ #"b";[.txt', "1 2 no\n3 4 yes\n5 6 no\n"), write("map", "no\nyes\n")
    streams = {"labels": {"start": 2, "labelMappingFile": names}, "features": "[ dim = 2 ]"}
    first, last = DataIter("UCIFastReader", file=path, **streams, randomize="none", batch_size=2, round_batch=False)
    assert (first.data.tolist(), first.label.tolist()) == ([[1, 2], [3, 4]], [[1, 0], [0, 1]])
    assert (last.data.tolist(), last.label.tolist(), last.pad) == ([[5, 6], [0, 0]], [[1, 0], [0, 0]], 1)
    assert len(list(DataIter("UCIFastReader", file=path, **streams, minibatchMode="full", batch_size=2))) == 1


def test_it_offers_sequences_as_lists_that_a_network_takes():
    write("a.ctf", "4 |w 1:1 |y 1\n4 |w 2:1\n9 |w 0:3 |y 2\n")
    inputs = {"y": {"dim": 1, "format": "dense"}, "w": {"dim": 3, "format": "sparse"}}
    params = {"file": "a.ctf", "input": inputs, "randomize": False, "data_name": "W"}
    (batch,) = DataIter("CNTKTextFormatReader", **params, batch_size=3, round_batch=False)
    assert (batch.index.tolist(), [label.tolist() for label in batch.label]) == ([4, 9, 0], [[1], [2], [0]])
    words = nodes.SparseInput(3)
    doubled = Network(nodes.Plus(words, words, name="z")).evaluate({words: batch.data})["z"]
    assert [part.tolist() for part in doubled] == [[[0, 2, 0], [0, 0, 2]], [[6, 0, 0]], [[0, 0, 0]]]


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("CSVItr", {}, "Did you mean 'CSVIter'?"),
        ("CSVIter", {"batch_size": None}, "needs a value for 'batch_size'"),
        ("CSVIter", {"batch_size": 0}, "the parameters of CSVIter: batch_size is '0'; expected an integer from 1"),
        ("CSVIter", {"lable_csv": "x.csv"}, "Did you mean 'label_csv'?"),
        ("CSVIter", {"label_csv": "none.csv"}, "'none.csv' does not exist"),
        ("CSVIter", {"data_shape": (2**20, 2**20)}, "data_shape is past the limit"),
        ("CSVIter", {"dtype": "int32"}, "expected one of float32, float64"),
        ("CSVIter", {"label_name": "y"}, "there is no stream 'y'; expected one of features"),
        ("CSVIter", {"num_parts": 2, "part_index": 2}, "part_index is 2; expected 0 to 1"),
        ("CSVIter", {"num_parts": 2}, "part 0 of 2 gets none of the 1 samples"),
    ],
)
def test_creation_fails_on_a_mistake(name, params, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        DataIter(name, **{"data_csv": write("x.csv", "1"), "data_shape": 1, "batch_size": 1} | params)
