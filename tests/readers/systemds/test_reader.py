import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cntklite
from cntklite import CacheDataInput, CntkError, DataIter
from tests.support import SHARED, needs_shared, shared_json, write

GOLDEN = shared_json("golden/systemds/blocks.json", {"blocks": [], "damaged": [], "scalars": []})
FILES = SHARED / "golden/systemds/files"
SYNC = bytes(range(16))


def cases(*kinds):
    return pytest.mark.parametrize("case", [case for kind in kinds for case in GOLDEN[kind]], ids=lambda c: c["id"])


def block_bytes(values, kind):
    """What SystemDS writes for a block of this type."""
    cells = [(row, column, values[row, column]) for row, column in zip(*np.nonzero(values), strict=True)]
    head = struct.pack(">iib", *values.shape, kind)
    if kind == 3:
        return head + values.astype(">f8").tobytes()
    head += struct.pack(">i", len(cells))
    if kind == 1:
        if values.shape[1] == 1:
            return head + b"".join(struct.pack(">id", row, value) for row, _, value in cells)
        return head + b"".join(struct.pack(">iid", *cell) for cell in cells)
    for row in range(len(values)):
        own = [struct.pack(">id", *cell[1:]) for cell in cells if cell[0] == row]
        head += struct.pack(">i", len(own)) + b"".join(own)
    return head


def write_matrix(name, values, kind=3, step=2, skip=(), **metadata):
    values = np.array(values, float)
    data = b"SEQ\x06\x0fa.MatrixIndexes\x0da.MatrixBlock" + bytes(6) + SYNC
    for top, left in np.ndindex(*(-(-size // step) for size in values.shape)):
        body = struct.pack(">qq", top + 1, left + 1)
        body += block_bytes(values[top * step :, left * step :][:step, :step], kind)
        if (top, left) not in skip:
            data += struct.pack(">ii", len(body), 16) + body + struct.pack(">i", -1) + SYNC
    sizes = {"rows": len(values), "cols": values.shape[1], "rows_in_block": step, "cols_in_block": step}
    write(f"{name}.mtd", json.dumps(sizes | {"nnz": int(np.count_nonzero(values)), "format": "binary"} | metadata))
    return write(name, data)


def read_matrix(path):
    reader = cntklite.DataReader(f'readerType = SystemDSReader ; precision = double ; x = [ file = "{path}" ]')
    return reader.GetData("x")


@needs_shared
@cases("blocks", "damaged")
def test_blocks_match_systemds(case):
    source, expected = CacheDataInput(bytes.fromhex(case["hex"])), case["result"]
    if expected["status"] == "error":
        with pytest.raises(CntkError, match=r"damaged at byte \d+"):
            source.read_matrix_block()
        return
    values, nnz = source.read_matrix_block()
    if isinstance(values, np.ndarray):
        cells = [(*place, value) for place, value in np.ndenumerate(values) if value != 0 or np.signbit(value)]
    else:
        cells = zip(values.rows.tolist(), values.columns.tolist(), values.values, strict=True)
    assert (*values.shape, nnz) == (expected["rows"], expected["cols"], expected["nnz"])
    assert [(*place, repr(float(value))) for *place, value in cells] == [
        (*place, repr(float(value))) for *place, value in expected["cells"]
    ]
    assert source.remaining == (3 if case["id"] == "dense_trailing_bytes" else 0)


@needs_shared
@cases("scalars")
def test_scalars_match_systemds(case):
    # SystemDS refuses these, which Java's DataInput defines.
    unsupported = {
        "readUTF_00026869": "hi",
        "readUTF_0000": "",
        "readUnsignedByte_ff": 255,
        "readLine_410a": "A",
        "skipBytes_0000": 1,
        "readFully_0102": b"\x01\x02",
    }
    name = re.sub("([A-Z]+)", r"_\1", case["method"]).lower()
    method = getattr(CacheDataInput(bytes.fromhex(case["hex"])), name)
    if case["id"] in unsupported:
        assert method(*{"skip_bytes": [1], "read_fully": [2]}.get(name, [])) == unsupported[case["id"]]
    elif case["result"]["status"] == "error":
        with pytest.raises(CntkError, match="at byte 0: expected 4 bytes"):
            method()
    else:
        convert = {"read_char": chr, "read_float": float, "read_double": float}.get(name, lambda value: value)
        assert repr(method()) == repr(convert(case["result"]["value"]))


@needs_shared
@pytest.mark.parametrize("name", ["small", "tall", "wide", "scattered", "parts"])
def test_files_match_systemds(name):
    found = read_matrix(FILES / f"{name}.bin")
    if name == "parts":
        expected = np.arange(1, 30001)[:, None] / 4
    else:
        metadata = json.loads((FILES / f"{name}.ijv.mtd").read_text())
        expected = np.zeros((metadata["rows"], metadata["cols"]))
        for row, column, value in np.loadtxt(FILES / f"{name}.ijv"):
            expected[int(row) - 1, int(column) - 1] = value
    assert np.array_equal(found, expected)


def test_strings_arrays_and_lines_follow_each_other():
    text = b"a\xc0\x80\xc3\xa9\xed\xa0\xbd\xed\xb8\x80"
    source = CacheDataInput(struct.pack(">H", len(text)) + text + struct.pack(">3d", 0, np.nan, 2) + b"a\r\n\rb")
    assert source.read_utf() == "a\0\xe9\U0001f600"
    values, nnz = source.read_double_array(3)
    assert (values[[0, 2]].tolist(), nnz, source.position) == ([0, 2], 2, 37)
    assert [source.read_line() for _ in range(4)] == ["a", "", "b", None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (struct.pack(">iib", 2**31 - 1, 2**31 - 1, 3), "at byte 9: expected 36893488113059364872 bytes"),
        (struct.pack(">iibq", 2**31 - 1, 9, 2, 0), "at byte 17: 2147483647 sparse rows cannot fit"),
        (struct.pack(">iibii", 1, 9, 2, 1, 2**31 - 1), "at byte 17: expected 25769803764 bytes for a sparse row"),
        (struct.pack(">iibii", 1, 9, 2, 0, -1), "expected -12 bytes"),
        (struct.pack(">iibiiid", 1, 9, 2, 2, 1, 0, 1), "have 1 values; expected 2"),
        (struct.pack(">iibiiid", 1, 9, 2, 1, 1, 9, 1), "a cell is in column 9; expected 0 to 8"),
        (struct.pack(">iibiiid", 2, 9, 1, 1, -1, 0, 1), "a cell is in row -1"),
        (struct.pack(">iibiidid", 3, 1, 1, 2, 1, 5, 1, 6), "the cell (1, 0) has two values"),
        (struct.pack(">iibi", 3, 3, 1, 2**31 - 1), "for 2147483647 cells"),
        (struct.pack(">iib", -1, -1, 3), "has -1 rows"),
        (struct.pack(">iib", 1, 1, 4), "deduplicated"),
    ],
)
def test_no_count_in_a_block_is_trusted(data, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        CacheDataInput(data).read_matrix_block()


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 40), st.sampled_from([1, 2, 3]), st.floats(0, 1))
def test_any_matrix_comes_back(rows, columns, step, kind, density):
    random = np.random.default_rng(rows)
    values = random.normal(size=(rows, columns)) * (random.random((rows, columns)) < density**3)
    assert np.array_equal(read_matrix(write_matrix("x.bin", values, kind, step)), values)


def test_a_wide_sparse_matrix_stays_sparse():
    write_matrix("x.bin", [[0, 0], [0, 7]], kind=1, cols=10**12)
    (batch,) = DataIter("SystemDSReader", x={"file": "x.bin"}, batch_size=2, randomize="none")
    assert batch.data.shape == (2, 10**12)
    assert [batch.data.rows.tolist(), batch.data.columns.tolist(), batch.data.values.tolist()] == [[1], [1], [7]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": [(1, 0)]}, "x.bin.mtd: nnz is 6; expected the 4 values that the blocks hold"),
        ({"skip": [(1, 0)], "nnz": -1}, "has 1 blocks; expected 2"),
        ({"rows": 10**12}, "rows is 1000000000000; expected at most 64 for each"),
        ({"rows": 2}, "x.bin: the block (2, 1) has the shape (1, 2), which does not fit"),
        ({"rows": "3"}, 'rows is "3"; expected an integer from 1'),
        ({"format": "csv"}, 'format is "csv"; expected "binary"'),
        ({"data_type": "frame"}, 'data_type is "frame"; expected "matrix"'),
        ({"values": [[1, 2], [3, 4], [5, np.nan]]}, "x.bin: found nan in row 3, column 2"),
        ({"values": [[1, 2], [3, 4], [np.inf, 6]], "kind": 2}, "x.bin: found inf in row 3, column 1"),
    ],
)
def test_a_matrix_that_is_not_whole_is_refused(options, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        read_matrix(write_matrix("x.bin", **{"values": [[1, 2], [3, 4], [5, 6]]} | options))


def test_a_file_cut_short_anywhere_is_refused():
    data = write_matrix("x.bin", [[1, 2], [3, 0], [5, 6]], kind=2).read_bytes()
    for size in range(len(data) - 20):  # the last 20 bytes are a sync marker
        with pytest.raises(CntkError, match=r"x\.bin"):
            read_matrix(write("x.bin", data[:size]))


def test_it_trains_on_classes_from_1_and_predicts_without_them():
    points = np.random.default_rng(0).normal(size=(200, 2))
    write_matrix("X.bin", points, step=64)
    write_matrix("y.bin", 1 + (points[:, :1] > 0), step=64)
    config = """
        modelPath = model ; deviceId = -1
        reader = [ readerType = SystemDSReader ; features = [ file = X.bin ]
                   labels = [ file = y.bin ; labelDim = 2 ] ]
        train = [
            action = train
            SimpleNetworkBuilder = [
                layerSizes = 2:2 ; trainingCriterion = CrossEntropyWithSoftmax ; evalCriterion = ClassificationError
            ]
            SGD = [ maxEpochs = 10 ; minibatchSize = 10 ; learningRatesPerSample = 0.1 ]
        ]
        predict = [ action = write ; outputPath = out ; format = [ type = category ] ]
    """
    write("run.cntk", config)
    cntklite.run("configFile=run.cntk", "command=train")
    Path("y.bin").unlink()
    cntklite.run("configFile=run.cntk", "command=predict")
    assert (np.loadtxt("out.HLast") == (points[:, 0] > 0)).mean() > 0.95
