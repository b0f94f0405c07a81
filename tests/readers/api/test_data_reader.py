import re
from pathlib import Path

import numpy as np
import pytest

from cntklite import CntkError
from cntklite.readers.api.data_reader import DataReader
from tests.support import write

TABLE = """
readerType = UCIFastReader ; file = data.txt ; randomize = none
x = [ start = 1 ; dim = 2 ]
y = [ start = 0 ; dim = 1 ; labelMappingFile = labels.txt ]
"""
SEQUENCES = "readerType = CNTKTextFormatReader ; file = data.ctf ; input = [ x = [ dim = 3 ; format = sparse ] ]"


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    write("data.txt", "oak 0 1\nelm 2 3\nelm 4 5\noak 6 7\nelm 8 9\n")
    write("labels.txt", "oak\nelm\n")
    write("data.ctf", "1 |x 0:1\n1 |x 2:5\n2 |x 1:1\n")


def firsts(reader):
    return [minibatch["x"][:, 0].tolist() for minibatch in iter(reader.GetMinibatch, None)]


def test_an_epoch_gives_its_minibatches_and_then_ends():
    reader = DataReader(TABLE)
    reader.StartMinibatchLoop(3)
    first = reader.GetMinibatch()
    assert (first["x"].tolist(), first["y"].tolist()) == ([[0, 1], [2, 3], [4, 5]], [[1, 0], [0, 1], [0, 1]])
    assert first["x"].dtype == np.float32
    assert not reader.DataEnd() and not reader.DataEnd()
    assert firsts(reader) == [[6, 8]]
    assert reader.DataEnd() and reader.GetMinibatch() is None

    first["x"][:] = -1  # the arrays are the caller's
    reader.StartMinibatchLoop(3, 1, 4)
    assert firsts(reader) == [[8, 0, 2], [4]]


def test_a_config_is_text_or_a_file_with_the_reader_at_any_of_three_levels():
    write("a.cntk", f"precision = double\nfit = [ reader = [ {TABLE} ] ]")
    readers = [
        DataReader(f"reader = [ {TABLE} ]", "precision=double"),
        DataReader("configFile=a.cntk", section="fit"),
        DataReader(Path("a.cntk"), section="fit"),
    ]
    for reader in readers:
        reader.StartMinibatchLoop(9, streams=["X"])
        ((name, rows),) = reader.GetMinibatch().items()
        assert (name, rows.dtype, rows.shape) == ("x", np.float64, (5, 2))


def test_a_worker_whose_share_is_empty_stays_in_step():
    reader, shares = DataReader(TABLE), []
    for worker in range(2):
        reader.StartDistributedMinibatchLoop(4, 0, worker, 2)
        shares.append(firsts(reader))
    assert shares == [[[0, 2], []], [[4, 6], [8]]]


def test_sequences_come_as_lists_even_where_a_minibatch_has_only_short_ones():
    reader = DataReader(SEQUENCES, "randomize = false")
    reader.StartMinibatchLoop(2)
    found = [[part.tolist() for part in minibatch["x"]] for minibatch in iter(reader.GetMinibatch, None)]
    assert found == [[[[1, 0, 0], [0, 0, 5]]], [[[0, 1, 0]]]]
    assert [part.tolist() for part in reader.GetData("x", 1, 1)] == [[[0, 1, 0]]]


def test_records_come_in_the_files_order():
    reader = DataReader(TABLE, "randomize = auto")
    assert reader.GetData("x", 2, 1).tolist() == [[2, 3], [4, 5]]
    assert reader.GetData("y").argmax(1).tolist() == [0, 1, 1, 0, 1]
    assert reader.GetData("x", 0, 5).shape == (0, 2)


def test_a_label_mapping_can_be_replaced_without_touching_its_file():
    reader = DataReader(TABLE)
    assert reader.GetLabelMapping("Y") == {0: "oak", 1: "elm"}
    assert reader.GetData("y", 1).tolist() == [[1, 0]]
    reader.SetLabelMapping("y", {0: "fir", 1: "elm", 2: "oak"})
    assert reader.GetLabelMapping("y") == {0: "fir", 1: "elm", 2: "oak"}
    assert reader.GetData("y", 2).tolist() == [[0, 0, 1], [0, 1, 0]]
    assert Path("labels.txt").read_text() == "oak\nelm\n"


@pytest.mark.parametrize(
    ("options", "before", "after"),
    [
        ("oneLinePerFile = false", [4, 1], [4, 1]),
        ("oneLinePerFile = true", [1] * 5, [3, 2]),
        ("oneLinePerFile = true ; nbruttsineachrecurrentiter = 2", [2, 2, 1], [3, 2]),
    ],
)
def test_parallel_sequences_size_the_minibatch_only_with_one_line_per_file(options, before, after):
    reader = DataReader(TABLE, options)
    reader.StartMinibatchLoop(4)
    assert list(map(len, firsts(reader))) == before
    reader.SetNumParallelSequences(3)
    reader.StartMinibatchLoop(4)
    assert list(map(len, firsts(reader))) == after


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda reader: reader.GetMinibatch(), "call StartMinibatchLoop first"),
        (lambda reader: reader.StartMinibatchLoop(0), "mbSize is 0; expected an integer from 1."),
        (lambda reader: reader.StartMinibatchLoop(2, 0.5), "epoch is 0.5"),
        (
            lambda reader: reader.StartDistributedMinibatchLoop(2, 0, 2, 2),
            "subsetNum is 2; expected an integer from 0 to 1",
        ),
        (lambda reader: reader.GetData("z"), "there is no stream 'z'; the reader has x, y"),
        (lambda reader: reader.GetData("x", 3, 3), "numRecords is 3; expected an integer from 0 to 2"),
        (lambda reader: reader.GetLabelMapping("x"), "the stream 'x' has no label mapping"),
        (lambda reader: reader.SetLabelMapping("y", {1: "oak"}), "the classes 0, 1, 2"),
        (lambda reader: reader.SetLabelMapping("y", {0: "oak", 1: "oak"}), "a different line"),
        (lambda _: DataReader(TABLE, "file = absent.txt"), "'absent.txt' does not exist"),
        (lambda _: DataReader(TABLE, "currentDirectory=.."), "takes no currentDirectory"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        misuse(DataReader(TABLE))
    assert Path("data.txt").exists()


@pytest.mark.parametrize("arguments", [({"readerType": "UCIFastReader"},), ("readerType = UCIFastReader", {"dim": 1})])
def test_options_that_are_not_text_are_refused(arguments):
    with pytest.raises(CntkError, match="found a dict; expected the text of a config"):
        DataReader(*arguments)
