"""The files here are written from the formats' definitions in docs/reference/old-formats.md."""

import struct
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from cntklite.core.minibatch import SparseRows
from tests.support import job_for, write

RNG = np.random.default_rng(0)
QUERIES = RNG.integers(1, 9, (6, 5)) * (RNG.random((6, 5)) < 0.5) * (np.arange(6) != 2)[:, None]
DOCUMENTS = RNG.integers(1, 9, (6, 4)) * (RNG.random((6, 4)) < 0.6)
LABELS = np.arange(6.0)[:, None]
SIZES = {"query": 5, "doc": 4, "y": 1}


def entries(rows, dtype):
    where = np.nonzero(rows)
    return struct.pack("<i", len(where[0])) + rows[where].astype(dtype).tobytes() + where[-1].astype("<i4").tobytes()


def with_offsets(parts):
    return np.array([0, *accumulate(map(len, parts[:-1]))], "<i8").tobytes() + b"".join(parts)


def libsvm_binary(dtype="<f4", queries=QUERIES, labels=LABELS):
    blocks = []
    for rows in (slice(0, 4), slice(4, 6)):
        block = struct.pack("<i", len(labels[rows]))
        for matrix in (queries[rows], DOCUMENTS[rows]):
            block += entries(matrix, dtype) + np.cumsum([0, *np.count_nonzero(matrix, axis=1)]).astype("<i4").tobytes()
        blocks.append(block + labels[rows].astype(dtype).tobytes())
    names = [struct.pack("<i", len(name)) + name.encode() + struct.pack("<i", size) for name, size in SIZES.items()]
    write("data", struct.pack("<qqii", 6, 2, 2, 1) + b"".join(names) + with_offsets(blocks))
    return "readerType = LibSVMBinaryReader ; file = data"


def sparse_pc(dtype="<f4", queries=QUERIES, labels=LABELS, code=b""):
    rows = zip(queries, DOCUMENTS, labels.astype(dtype), strict=True)
    write("data", b"".join(entries(q, dtype) + entries(d, dtype) + y.tobytes() + code for q, d, y in rows))
    return "readerType = SparsePCReader ; file = data ; doc = [ dim = 4 ] ; query = [ dim = 5 ] ; y = [ labelDim = 1 ]"


def dssm(dtype="<f4", queries=QUERIES):
    for name, rows in (("data", queries), ("docs", DOCUMENTS)):
        header = struct.pack("<qiq", *rows.shape, np.count_nonzero(rows))
        write(name, header + with_offsets([entries(row, dtype) for row in rows]))
    streams = "query = [ dim = 5 ; file = data ] ; doc = [ dim = 4 ; file = docs ] ; y = [ labelType = category ]"
    return f"readerType = DSSMReader ; {streams}"


FORMATS = pytest.mark.parametrize("written", [libsvm_binary, sparse_pc, dssm])


def reader_for(options, *arguments):
    job = job_for(f"reader = [ {options} ]", *arguments)
    return job.reader(job.root, "train")


def read(options, sizes=SIZES, *arguments):
    batches = [streams for streams, _ in reader_for(options, *arguments).minibatches(sizes, 4)]
    parts = {name: [batch[name].rows for batch in batches] for name in sizes}
    return {
        name: np.concatenate([rows.to_dense() if isinstance(rows, SparseRows) else rows for rows in each]).tolist()
        for name, each in parts.items()
    }


@FORMATS
@pytest.mark.parametrize(("precision", "dtype"), [("float", "<f4"), ("double", "<f8")])
def test_every_row_comes_in_the_order_of_the_file(written, precision, dtype):
    found = read(written(dtype), SIZES, f"precision={precision}")
    labels = [[1]] * 6 if written is dssm else LABELS.tolist()
    assert found == {"query": QUERIES.tolist(), "doc": DOCUMENTS.tolist(), "y": labels}


@FORMATS
def test_shuffling_keeps_the_pairs_together(written):
    found = read(written() + " ; randomize = auto")
    pairs, expected = np.hstack([found["query"], found["doc"]]).tolist(), np.hstack([QUERIES, DOCUMENTS]).tolist()
    assert pairs != expected
    assert sorted(pairs) == sorted(expected)


@pytest.mark.parametrize(("written", "label"), [(libsvm_binary, "DSSMLabel"), (dssm, "y")])
def test_a_dssm_learns_with_a_label_of_its_own_size(written, label):
    (result,) = cntklite.run(f"""
        command = fit ; deviceId = -1
        fit = [
            action = "train" ; modelPath = "model"
            BrainScriptNetworkBuilder = {{
                query = SparseInput {{5}} ; doc = SparseInput {{4}} ; {label} = Input {{3}}
                q = DenseLayer {{8}} (query) + 0.1 ; d = DenseLayer {{8}} (doc) + 0.1
                scores = CosDistanceWithNegativeSamples (q, d, Constant (1), Constant (2))
                ce = CrossEntropyWithSoftmax ({label}, scores .* Constant (5), tag = "criterion")
            }}
            SGD = [ maxEpochs = 30 ; minibatchSize = 6 ; learningRatesPerSample = 0.02 ; momentumPerMB = 0 ]
            reader = [ {written()} ]
        ]
    """)
    assert result.figures["ce"].mean < 0.3
    assert read(written(), {label: 3}) == {label: [[1, 0, 0]] * 6}


def test_a_stream_can_be_renamed():
    assert read(libsvm_binary() + " ; doc = [ rename = page ]", {"page": 4}) == {"page": DOCUMENTS.tolist()}


def test_a_microbatch_is_a_sequence_of_neighbouring_rows():
    batches = reader_for(sparse_pc() + " ; microbatchSize = 3").minibatches({"y": 1}, 3)
    assert [(np.ravel(streams["y"].rows).tolist(), len(numbers)) for streams, numbers in batches] == [
        ([0, 1, 2], 1),
        ([3, 4, 5], 1),
    ]


def test_a_limit_on_the_bytes_is_reported(capsys):
    assert read(sparse_pc(code=struct.pack("<i", 7)) + " ; verificationCode = 7 ; maxReadData = 1")["y"] == [[0]]
    assert "only the first 1 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: libsvm_binary() + " ; page = [ rename = x ]", "no stream 'page' to rename"),
        (lambda: libsvm_binary() + " ; doc = [ rename = Query ]", "two streams have the name 'Query'"),
        (lambda: libsvm_binary(labels=LABELS + np.nan), "row 1 of 'y' has a value that is not finite"),
        (lambda: sparse_pc(code=b"\1\0\0\0") + " ; verificationCode = 7", "row 1 ends with 1; expected the verif"),
        (lambda: sparse_pc() + " ; microbatchSize = 4", "6 rows; expected a multiple of microbatchSize"),
        (lambda: sparse_pc() + " ; z = [ labelDim = 1 ]", "2 sections of features and 2 of labels"),
        (lambda: dssm(queries=QUERIES[:5]), "found 6 samples; expected 5"),
    ],
)
def test_a_fault_is_named(options, message):
    with pytest.raises(CntkError, match=message):
        read(options())


@FORMATS
def test_bad_entries_and_the_wrong_precision_are_errors(written):
    with pytest.raises(CntkError, match="row 3 of 'query' has 1 at index 5; expected"):
        read(written(queries=np.hstack([QUERIES, (LABELS == 2)])))
    with pytest.raises(CntkError, match="row 4 of 'query' has inf at index 0"):
        read(written(queries=np.where(LABELS == 3, np.inf, QUERIES)))
    with pytest.raises(CntkError, match="with precision=float"):
        read(written("<f8"))


@FORMATS
def test_a_damaged_file_gives_an_error_or_all_its_rows(written):
    options = written()
    data = Path("data").read_bytes()
    for damaged in (b"", data[:-1], data[:30], data + b"\0"):
        write("data", damaged)
        with pytest.raises(CntkError, match=r"data.*(at byte|no rows)"):
            read(options)
    refused = 0
    for place in range(0, len(data), 3):
        write("data", data[:place] + b"\xff" + data[place + 1 :])
        try:
            assert len(read(options)["query"]) == 6
        except CntkError:
            refused += 1
    assert refused > 10
