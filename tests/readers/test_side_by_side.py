import numpy as np
import pytest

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


@pytest.mark.parametrize(
    ("options", "second", "message"),
    [
        (READERS, "|y 1\n", r"b\.txt.*found 1 sequences; expected 20"),
        (READERS + "maxErrors = 5", "|y oops\n" + "|y 1\n" * 20, r"b\.txt.*oops"),
        (READERS.replace("y = [", "X = ["), "|X 1\n", "two of the readers have the stream 'X'"),
        (READERS.replace("UCIFastReader", "ImageReader"), "", "ImageReader as one of several readers"),
    ],
    ids=range(4),
)
def test_readers_that_do_not_pair_up_are_refused(options, second, message):
    write("b.txt", second)
    with pytest.raises(CntkError, match=message):
        DataReader(options).StartMinibatchLoop(7)
