import struct
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, DataReader
from cntklite.readers.batching import chunks
from cntklite.readers.binary import header
from tests.support import DATA, write

STORED = DATA / "sequences-v1.bin"
TEXT = """\
0 |x 1 2 |y 0:1 2:0.5
0 |x 3 4 |y
1 |x 5 6 |y 1:-2
2 |x 7 8 |y 2:3
2 |x 9 10
"""
TEXT_READER = """readerType = CNTKTextFormatReader ; file = data.txt
input = [ x = [ dim = 2 ; format = dense ] ; y = [ dim = 3 ; format = sparse ] ]"""


def values(path, *options):
    reader = DataReader(f"readerType = CNTKBinaryReader ; file = {path} ; randomize = false", *options)
    reader.StartMinibatchLoop(100)
    return {name: [each.tolist() for each in sequences] for name, sequences in reader.GetMinibatch().items()}


@pytest.mark.parametrize("precision", ["float", "double"])
def test_a_stored_file_is_read_in_either_precision(precision, parser):
    assert values(STORED, f"precision={precision}") == {
        "x": [[[1, 2], [3, 4]], [[5, 6]], [[7, 8], [9, 10]]],
        "y": [[[1, 0, 0.5], [0, 0, 0]], [[0, -2, 0]], [[0, 0, 3]]],
    }


def test_convert_writes_the_stored_file():
    write("data.txt", TEXT)
    cntklite.run("convert", "data.bin", TEXT_READER)
    assert Path("data.bin").read_bytes() == STORED.read_bytes()


@pytest.mark.parametrize("threads", [1, 3])
def test_a_stream_with_fewer_samples_is_joined_across_chunks(threads):
    write("data.txt", TEXT.replace("|x 3 4 ", ""))
    cntklite.run("convert", "data.bin", TEXT_READER, "--chunk-bytes", "1")
    assert values("data.bin", f"numCPUThreads={threads}")["x"] == [[[1, 2]], [[5, 6]], [[7, 8], [9, 10]]]


def test_input_renames_streams():
    assert list(values(STORED, "input = [ features = [ alias = y ; dim = 3 ; format = sparse ] ]")) == ["features", "x"]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("input = [ a = [ alias = z ] ]", "has no stream 'z'; it has 'x', 'y'"),
        ("input = [ x = [ dim = 5 ] ]", "dim is 5, but 'x' has 2"),
        ("input = [ X = [ alias = y ] ]", "two streams of .* have the name 'x'"),
        ("frameMode = true", "frameMode=true expects 1"),
        ("file = .", "is a folder or a pipe"),
        ("file = absent.bin", "does not exist"),
    ],
)
def test_wrong_options(option, message):
    with pytest.raises(CntkError, match=message):
        values(STORED, option)


def test_it_joins_a_text_file_by_the_number_of_the_sequence():
    write("labels.txt", "|z 7\n|z 8\n|z 9\n")
    reader = DataReader(f"""deserializers = (
        [ type = CNTKBinaryFormatDeserializer ; file = {STORED} ] :
        [ type = CNTKTextFormatDeserializer ; file = labels.txt ; input = [ z = [ dim = 1 ; format = dense ] ] ] )""")
    reader.StartMinibatchLoop(100)
    minibatch = reader.GetMinibatch()
    assert {x[0, 0]: z[0, 0] for x, z in zip(minibatch["x"], minibatch["z"], strict=True)} == {1: 7, 5: 8, 7: 9}


# Words 3 to 5 are the lengths, 6 to 18 the records of x, and 19 to 36 those of y. The header follows.
HEADER = 37 * 4


@pytest.mark.parametrize("held_bytes", [0, 1000])
@pytest.mark.parametrize(
    ("offset", "replacement", "message"),
    [
        (0, b"text", "not in CNTK's binary format"),
        (8, 2, "version is 2; expected 1"),
        (3 * 4, 0, "sequence 1 has no samples"),
        (3 * 4, 9, "chunk 1 is listed with 5 samples, but has 12"),
        (3 * 4, struct.pack("<II", 1, 2), "sequence 1 is listed with 1 samples, but has 2"),
        (6 * 4, 2**32 - 1, "sequence 1 of the stream 'x' runs past the end"),
        (12 * 4, struct.pack("<f", np.nan), "sequence 2 of the stream 'x' has the value nan"),
        (20 * 4, 2**31, "sequence 1 of the stream 'y' runs past the end"),
        (30 * 4, 3, "sequence 2 of the stream 'y' has the index 3; expected 0 to 2"),
        (25 * 4, 1, "sequence 1 of the stream 'y' has 2 values, but its samples' counts have another sum"),
        (HEADER + 8, 2**32 - 1, "expected 68719476720 bytes of the table of chunks"),
        (HEADER + 8, 0, "has no sequences"),
        (HEADER + 12, 2**32 - 1, "it has 4294967295 streams"),
        (HEADER + 16, b"\7", "has the encoding 7"),
        (HEADER + 17, 2**30, "the name of stream 1 has 1073741824 bytes"),
        (HEADER + 23, 0, "'x' has the dimension 0"),
        (HEADER + 46, 2**32 - 1, "chunk 1 cannot hold 4294967295 sequences"),
        (HEADER + 54, 2**31, "put the header at byte 2147483648"),
    ],
)
def test_damage_is_named(offset, replacement, message, held_bytes, parser, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_HELD_BYTES", held_bytes)
    data = bytearray(STORED.read_bytes())
    patch = struct.pack("<I", replacement) if isinstance(replacement, int) else replacement
    data[offset : offset + len(patch)] = patch
    Path("bad.bin").write_bytes(data)
    with pytest.raises(CntkError, match=f"bad.bin: .*{message}"):
        values("bad.bin")


def test_a_file_that_is_cut_short_is_refused():
    data = STORED.read_bytes()
    for size in range(0, len(data), 5):
        Path("short.bin").write_bytes(data[:size])
        with pytest.raises(CntkError, match=r"short\.bin: "):
            values("short.bin")


def test_a_chunk_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(header, "MAX_CHUNK_BYTES", 100)
    with pytest.raises(CntkError, match="chunk 1 has 136 bytes, past the limit"):
        values(STORED)


def test_a_double_that_no_float_holds_is_refused():
    write("data.txt", TEXT.replace("9 10", "9 1e300"))
    cntklite.run("convert", "data.bin", TEXT_READER, "precision=double")
    assert values("data.bin", "precision=double")["x"][2][1] == [9, 1e300]
    with pytest.raises(CntkError, match=r"sequence 3 of the stream 'x' has the value 1e\+300"):
        values("data.bin")


def test_a_file_that_changes_is_refused():
    Path("data.bin").write_bytes(STORED.read_bytes())
    reader = DataReader("readerType = CNTKBinaryReader ; file = data.bin")
    Path("data.bin").write_bytes(b"")
    with pytest.raises(CntkError, match="changed while it was being read"):
        reader.StartMinibatchLoop(1)
