"""CSV, LibSVM and IDX files, through both of their faces."""

import gzip
import re
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cntklite
from cntklite import CntkError, DataIter, DataReader
from cntklite.readers.text import text_file as text
from tests.support import write

ROWS = [[1.5, 0, -2], [0, 30, 0]]


def whole(name, **params):
    return next(iter(DataIter(name, batch_size=2, round_batch=False, **params)))


def libsvm(data, **params):
    return whole("LibSVMIter", **{"data_libsvm": write("x", data), "data_shape": 3} | params)


def idx(values, code=0x08, dtype="u1"):
    values = np.array(values, dtype)
    return struct.pack(f">HBB{values.ndim}I", 0, code, values.ndim, *values.shape) + values.tobytes()


@pytest.mark.parametrize(
    "data",
    [
        "1.5,0,-2\n0,30,0\n",
        '\ufeffExport of 2024,,\r\na,b,c\r\n"1.5", 0,-2\r\n,,\r\n\r\n0,3e1,0',
        "a;b;c\n1,5;0;-2\n0;30;0\n",
        "1.5\t0\t-2\t\n0\t30\t0\t\n",
        " 1.5  0 -2\n 0   30  0\n",
        gzip.compress(b"1.5,0,-2\n0,30,0\n", mtime=0),
    ],
)
def test_csv_as_people_save_it(data):
    assert whole("CSVIter", data_csv=write("x", data), data_shape=3).data.tolist() == ROWS


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("line", [1, 300])
def test_a_csv_row_with_a_column_too_many_is_refused(separator, line):
    data = ("1,2\n" * (line - 1) + "1,2,3\n").replace(",", separator)
    with pytest.raises(CntkError, match=f"x, line {line}: found 3 columns.*expected 2"):
        whole("CSVIter", data_csv=write("x", data), data_shape=2)


@pytest.mark.parametrize(
    ("name", "key", "parts"),
    [
        ("CSVIter", "data_csv", ["a,b,c\n1.5,0,-2", "a,b,c\n0,30,0"]),
        ("LibSVMIter", "data_libsvm", ["0 0:1.5 2:-2", "0 1:30"]),
    ],
)
def test_a_folder_stands_for_its_parts(name, key, parts):
    write("x/part-0", parts[0]), write("x/part-1", parts[1]), write("x/part-2", ""), write("x/_SUCCESS", "?")
    assert np.asarray(whole(name, **{key: "x"}, data_shape=3).data).tolist() == ROWS


@pytest.mark.parametrize(
    "data",
    [
        "1 0:1.5 2:-2\n-1 1:30\n",
        "\ufeffExport of 2024\r\n# by: x\r\n+1\t2:-2  0:1.5 #docid = 7:1\r\n\r\n -1.0 1:1e1 1:20 ",
        gzip.compress(b"1 0:1.5 2:-2\n-1 1:30", mtime=0),
    ],
)
def test_libsvm_as_people_save_it(data, parser):
    batch = libsvm(data)
    assert (batch.data.to_dense().tolist(), batch.label.tolist()) == (ROWS, [1, -1])
    assert list(batch.streams) == ["features", "labels"]


@given(st.lists(st.dictionaries(st.integers(0, 99), st.floats(allow_nan=False, allow_infinity=False)), min_size=1))
def test_libsvm_numbers_are_exact_across_blocks(monkeypatch, rows):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    lines = [f"{n} qid:{n // 2} " + " ".join(f"{i}:{v!r}" for i, v in row.items()) for n, row in enumerate(rows)]
    path = write("x", "\n".join(lines))
    (batch,) = DataIter("LibSVMIter", data_libsvm=path, data_shape=100, batch_size=len(rows), dtype="float64")
    assert batch.data.to_dense().tolist() == [[row.get(index, 0) for index in range(100)] for row in rows]
    assert batch.streams["qid"].tolist() == (batch.label // 2).tolist() == [n // 2 for n in range(len(rows))]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("1 0:1\n1 3:1", "line 2: found '3:1'; expected an index from 0 to 2, as data_shape says. For a file that"),
        ("1 0:1\n\n1 1:", "line 3: found '1:'; expected index:number"),
        ("1 0:nan", "line 1: found '0:nan'"),
        ("1 0:1e39", "found '0:1e39'"),
        ("1 0:1,5", "found '0:1,5'"),
        ("1 -1:1", "found '-1:1'"),
        ("1 0:1 1 0:1", "found '1'; expected index:number"),
        ("cat 0:1\n1 0:1", "line 1: the line starts with 'cat'; expected one number"),
        ("0:1 1:1", "starts with '0:1'"),
        ("1,2 0:1", "starts with '1,2'"),
        ("1 qid:1 0:1\n1 0:1", "line 2: this row has no qid"),
        ("1 0:1\n1 qid:1 0:1", "line 2: this row has a qid"),
        ("1 qid:x 0:1", "found 'qid:x'"),
        ("1 qid:16777217", "expected at most 16777216"),
        ("# nothing", "x: found no rows of data"),
    ],
)
def test_libsvm_errors(data, message, parser):
    with pytest.raises(CntkError, match=re.escape(message)):
        libsvm(data)


def test_classes_are_numbers_from_0_or_those_of_a_map():
    assert libsvm("2\n0", labelDim=3).label.tolist() == [[0, 0, 1], [1, 0, 0]]
    assert libsvm("-1.0\n+1", labelMappingFile=write("map", "1\n-1")).label.tolist() == [[0, 1], [1, 0]]
    assert libsvm("9\n9", label_libsvm=write("y", "1\n0"), labelDim=2).label.tolist() == [[0, 1], [1, 0]]
    for label in ("3", "-1", "0.5"):
        with pytest.raises(CntkError, match=f"x: found the label {label} in sample 2; expected 0 to 2"):
            libsvm(f"2\n{label}", labelDim=3)
    with pytest.raises(CntkError, match="found the label 2 in sample 1; expected one from map"):
        libsvm("2\n1", labelMappingFile="map")


def test_a_query_stays_whole_through_shuffling_and_small_minibatches():
    write("x", "".join(f"{gain} qid:{query} 0:{gain * (-1) ** query}\n" for query in range(40) for gain in (1, 4, 2)))
    (result,) = cntklite.run("""
        command = test ; action = test ; deviceId = -1
        test = [ minibatchSize = 7 ]
        reader = [ readerType = LibSVMIter ; data_libsvm = x ; data_shape = 1 ; randomize = auto ]
        BrainScriptNetworkBuilder = {
            labels = Input {1} ; features = Input {1} ; qid = Input {1}
            ndcg = NDCG1Eval (labels, features, qid, tag = 'evaluation')
        }
    """)
    # Half the queries rank their best row first, and half the one with a quarter of its gain.
    assert (result.figures["ndcg"].samples, result.figures["ndcg"].mean) == (120, pytest.approx(62.5))


def test_a_data_reader_has_the_same_streams():
    write("x", "1 0:1.5 2:-2\n-1 1:30\n")
    reader = DataReader("readerType = LibSVMIter ; data_libsvm = x ; data_shape = 3 ; randomize = none")
    assert reader.GetData("features").tolist() == ROWS
    reader.StartMinibatchLoop(5)
    assert {name: rows.tolist() for name, rows in reader.GetMinibatch().items()} == {
        "features": ROWS,
        "labels": [[1], [-1]],
    }


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_images_and_labels(pack):
    write("x", pack(idx([[[0, 64]], [[128, 255]]]))), write("y", pack(idx([1, 0])))
    batch = whole("MNISTIter", image="x", label="y", shuffle=False)
    assert (batch.data.tolist(), batch.label.tolist()) == ([[[[0, 0.25]]], [[[0.5, 255 / 256]]]], [1, 0])
    assert whole("MNISTIter", image=write("x", pack(idx(ROWS, 0x0D, ">f4"))), shuffle=False).data.tolist() == ROWS


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (b"<html>", idx([1]), "x: the file starts with '<htm'; expected an IDX header"),
        (idx([1]), idx([[1]]), "x: found one number for each sample, as in a file of labels"),
        (idx([[1, 2]]), idx([[1, 2]]), "y: found 2 numbers for each sample; expected 1"),
        (idx([[1, 2]]), idx([1, 2]), "y: found 2 samples; expected 1, as in 'x'"),
        (idx([[1, 2]])[:9], idx([1]), "ends within the 2 sizes"),
        (idx([[1, 2]]) + b"\0", idx([1]), "takes 2 bytes; found more"),
        (b"\0\0\x08\x03" + b"\xff" * 13, idx([1]), "takes 79228162458924105385300197375 bytes; found 1"),
        (gzip.compress(idx([[1, 2]]), mtime=0)[:-5], idx([1]), "x: the gzip file is damaged or cut short"),
        (idx([[1], [np.inf]], 0x0E, ">f8"), idx([1, 2]), "x: found inf in sample 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_idx_errors(images, labels, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        whole("MNISTIter", image=write("x", images), label=write("y", labels))
