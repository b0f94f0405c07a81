import kaldiio
import numpy as np
import pytest
from PIL import Image

import cntklite
from cntklite import CntkError, DataReader
from tests.support import write

READERS = """
    readers = a:b
    a = [ readerType = UCIFastReader ; file = a.txt ; x = [ start = 0 ; dim = 1 ] ]
    b = [ readerType = Cntk.Deserializers.TextFormat ; file = b.txt ; input = [ y = [ dim = 1 ; format = dense ] ] ]
"""


@pytest.fixture(autouse=True)
def files():
    write("a.txt", "".join(f"{row}\n" for row in range(20)))
    write("b.txt", "".join(f"|y {-row}\n" for row in range(20)))


def test_rows_stay_paired_in_each_new_order():
    reader, orders = DataReader(READERS + "randomize = auto"), []
    for epoch in range(2):
        reader.StartMinibatchLoop(7, epoch)
        batches = list(iter(reader.GetMinibatch, None))
        x, y = (np.concatenate([batch[name] for batch in batches]).ravel() for name in "xy")
        assert (sorted(x), (-y).tolist()) == (list(range(20)), x.tolist())
        orders.append(x.tolist())
    assert orders[0] != orders[1]


def test_writing_keeps_the_order_of_the_files():
    builder = "BrainScriptNetworkBuilder = { x = Input {1} ; y = Input {1} ; z = Minus (x, y, tag = 'output') }"
    cntklite.run(f"command = w\nw = [ action = write ; outputPath = out\n{builder}\nreader = [ {READERS} ] ]")
    assert np.loadtxt("out.z").tolist() == list(range(0, 40, 2))


def image_reader():
    for row in range(20):
        Image.new("L", (1, 1), row).save(f"{row}.png")
    write("map.txt", "".join(f"{row}.png\t0\n" for row in range(20)))
    streams = "x = [ width = 1 ; height = 1 ; channels = 1 ] ; c = [ labelDim = 1 ]"
    return f"readerType = ImageReader ; file = map.txt ; {streams}"


def speech_reader():
    frames = np.arange(20, dtype="f4")[:, None]
    kaldiio.save_ark("f.ark", {"u": frames[:13], "v": frames[13:]})
    return "readerType = Kaldi2Reader ; x = [ rx = ark:f.ark ; dim = 1 ]"


@pytest.mark.parametrize("order", ["a:b", "b:a"])
@pytest.mark.parametrize("other", [image_reader, speech_reader])
def test_images_and_frames_pair_up_in_each_share(other, order):
    text = "readerType = CNTKTextFormatReader ; file = b.txt ; input = [ y = [ dim = 1 ; format = dense ] ]"
    reader, seen = DataReader(f"readers = {order} ; randomize = auto\na = [ {other()} ]\nb = [ {text} ]"), []
    for share in range(2):
        reader.StartDistributedMinibatchLoop(7, 0, share, 2)
        for batch in iter(reader.GetMinibatch, None):
            assert batch["x"].ravel().tolist() == (-batch["y"]).ravel().tolist()
            seen += batch["x"].ravel().tolist()
    assert sorted(seen) == list(range(20))


def test_sentences_pair_up_with_sequences():
    write("words.txt", "a\nb\nc\n")
    write("text.txt", "a X\nb Y\n\nc X\n\n")
    write("labels.txt", "X\nY\n")
    write("b.txt", "0 |y 0\n0 |y 1\n1 |y 2\n")
    words = """readerType = LUSequenceReader ; file = text.txt ; wordContext = 0 ; x = [ dim = 0 ]
        labelIn = [ labelType = Category ; token = words.txt ] ; c = [ labelType = Category ; token = labels.txt ]"""
    reader = DataReader(
        READERS.replace("readerType = UCIFastReader ; file = a.txt ; x = [ start = 0 ; dim = 1 ]", words)
    )
    reader.StartMinibatchLoop(7)
    batch = reader.GetMinibatch()
    assert sorted(each.ravel().tolist() for each in batch["y"]) == [[0, 1], [2]]
    assert [each.argmax(1).tolist() for each in batch["x"]] == [each.ravel().tolist() for each in batch["y"]]


@pytest.mark.parametrize(
    ("options", "second", "message"),
    [
        (READERS, "|y 1\n", r"b\.txt.*found 1 sequences; expected 20"),
        (READERS + "maxErrors = 5", "|y oops\n" + "|y 1\n" * 20, r"b\.txt.*oops"),
        (READERS.replace("y = [", "X = ["), "|X 1\n", "two of the readers have the stream 'X'"),
        (READERS.replace("UCIFastReader", "TableReader"), "", "TableReader as one of several readers"),
    ],
    ids=range(4),
)
def test_readers_that_do_not_pair_up_are_refused(options, second, message):
    write("b.txt", second)
    with pytest.raises(CntkError, match=message):
        DataReader(options).StartMinibatchLoop(7)
