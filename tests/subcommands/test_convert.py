from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cntklite
from cntklite import CntkError, DataReader
from cntklite.readers.binary.file import BinaryFile
from tests.support import CORPUS, needs_shared, write

TABLE = """readerType = UCIFastReader ; file = table.txt ; features = [ start = 0 ; dim = 2 ]
labels = [ start = 2 ; dim = 1 ; labelDim = 2 ; labelMappingFile = labels.txt ]"""
READERS = {
    "table": TABLE,
    "text": """readerType = CNTKTextFormatReader ; file = text.txt
        input = [ features = [ dim = 2 ; format = dense ] ; labels = [ dim = 500 ; format = sparse ] ]""",
    "images": """readerType = ImageReader ; file = map.txt
        features = [ width = 2 ; height = 2 ; channels = 3 ] ; labels = [ labelDim = 2 ]""",
    "sentences": """readerType = LMSequenceReader ; file = sentences.txt ; features = [ dim = 0 ; mode = softmax ]
        labelIn = [ labelDim = 300 ; labelMappingFile = labels.txt ] ; labels = [ labelType = nextWord ]""",
}


@pytest.fixture(autouse=True)
def data():
    write("table.txt", "".join(f"{row} {row / 7} {'ab'[row % 2]}\n" for row in range(100)))
    write("labels.txt", "a\nb\n")
    lines = [f"{row // 3} |features {row} 0.1 |labels {row}:1 {'499:0.3' * (row % 2)}\n" for row in range(50)]
    write("text.txt", "".join(lines))
    write("sentences.txt", "a b a\nb b\n")
    Image.fromarray(np.arange(12, dtype=np.uint8).reshape(2, 2, 3)).save("one.png")
    write("map.txt", "one.png\t1\none.png\t0\n")


def binary(*options):
    return DataReader("readerType = CNTKBinaryReader ; file = out.bin", *options)


@pytest.mark.parametrize("options", [["precision=float"], ["precision=double", "--chunk-bytes", "300"]])
@pytest.mark.parametrize("kind", READERS)
def test_the_file_has_the_readers_values_in_order(kind, options):
    cntklite.run("convert", "out.bin", READERS[kind], *options)
    for stream in ("features", "labels"):
        found, expected = binary(options[0]).GetData(stream), DataReader(READERS[kind], options[0]).GetData(stream)
        assert [each.tolist() for each in found] == [each.tolist() for each in expected] != []


def test_chunks_are_nearly_full_and_never_larger_than_asked():
    cntklite.run("convert", "out.bin", TABLE, "--chunk-bytes", "1000")
    sizes = np.diff(BinaryFile(Path("out.bin"), None).header.offsets)
    assert len(sizes) == 3
    assert 900 < sizes[:-1].min() <= sizes.max() <= 1000


@needs_shared
@pytest.mark.parametrize(("name", "precision"), [("dense", "double"), ("sparse", "float")])
def test_cntks_own_files_come_out_byte_for_byte(name, precision):
    source = CORPUS / f"Tests/UnitTests/ReaderTests/Data/CNTKBinaryReader/50x20_jagged_sequences_{name}.bin"
    cntklite.run("convert", "out.bin", "readerType=CNTKBinaryReader", f"file={source}", f"precision={precision}")
    assert Path("out.bin").read_bytes() == source.read_bytes()


def test_a_command_may_inherit_its_reader():
    reader = TABLE.replace("file = table.txt ;", "")
    cntklite.run("convert", "out.bin", f"reader = [ {reader} ] ; test = [ file = table.txt ]", "--reader", "test")
    assert len(binary().GetData("features")) == 100


def test_a_reader_and_its_streams_are_chosen_by_name():
    config = f"train = [ reader = [ {TABLE} ] ; cvReader = [ {READERS['text']} ] ]"
    cntklite.run("convert", "out.bin", config, "--reader", "train")
    assert len(binary().GetData("features")) == 100
    cntklite.run("convert", "out.bin", config, "--reader", "train.cvreader", "--stream", "Labels")
    assert len(binary().GetData("labels")) == 17
    with pytest.raises(CntkError, match="there is no stream 'features'"):
        binary().GetData("features")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["table.txt", TABLE], "would destroy the job's data file"),
        (["labels.txt", TABLE], "would destroy the job's"),
        (["one.png", READERS["images"]], "would destroy the job's image"),
        (["configFile=a.cntk", "out.bin"], "expected the binary file to write"),
        (["out.bin", "a=1"], "the config has no reader"),
        (
            ["out.bin", f"a = [ reader = [ {TABLE} ] ] ; b = [ {TABLE} ]"],
            "several readers; give --reader one of a.reader, b",
        ),
        (["out.bin", f"a = [ {TABLE} ]", "--reader", "c"], "there is no reader 'c'"),
        (["out.bin", TABLE, "--stream", "feature"], "Did you mean 'features'"),
        (["out.bin", TABLE, "--chunk-bytes", "0"], "--chunk-bytes is 0"),
        (["out.bin", TABLE, "file=text.txt"], "text.txt"),
    ],
)
def test_a_refusal_changes_no_file(arguments, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(CntkError, match=message):
        cntklite.run("convert", *arguments)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
