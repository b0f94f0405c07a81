"""A table gives one sample for each of its rows, with each value from its own column, or else an error."""

import re

import pytest

from cntklite import CntkError
from cntklite.readers.batching import chunks
from cntklite.readers.tables.detection import choose_dialect
from cntklite.readers.text import text_file
from tests.support import job_for, write

pytestmark = pytest.mark.usefixtures("parser")

COMMA = 'customDelimiter = ","'


def read(data, start=1, options="", purpose="write"):
    write("data.txt", data)
    return read_again(
        f"readerType = UCIFastReader ; file = data.txt ; x = [ start = {start} ; dim = 2 ]\n{options}", purpose
    )


def read_again(options, purpose, name="x"):
    job = job_for(f"reader = [ randomize = none ; {options} ]")
    minibatches = job.reader(job.root, purpose).minibatches({name: 2}, 2)
    return [row for minibatch, _ in minibatches for row in minibatch[name].rows.tolist()]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("Main,1,2\nRoute 66,3,4\nHigh,5,6", COMMA),
        ("Route 1,1,2\nRoute 66,3,4\nRoute 9,5,6", COMMA),
        ("7,1,2\n8 000,3,4\n9,5,6", COMMA),
        ("Main;1;2\nRoute 66;3;4\nHigh;5;6", 'customDelimiter = ";"'),
        ("Main|1|2\nRoute 66|3|4\nHigh|5|6", ""),
        ("Main\t1\t2\nRoute 66\t3\t4\nHigh\t5\t6", ""),
        ("Route 1\t1\t2\nRoute 66\t3\t4\nRoute 9\t5\t6", ""),
        ("Main 1,2\nRoute 3,4\nHigh 5,6", COMMA),
        ("a 1 2\nb 3 4 # checked 2 times\nc 5 6\t\t", ""),
        ("a 1 2 7\nb 3 4 7 7\nc 5 6 7 7 7", ""),
        ("id,x,y,note\n1,1,2\n2,3,4,odd\n3,5,6", ""),
        ("Survey,,\n,,\nid,x,y\nno.,mm,mm\n1,1,2\n\n2,3,4,\n3,5,6\n,,\n,,\n", ""),
    ],
)
def test_each_value_comes_from_its_own_column(data, options):
    assert read(data, options=options) == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("a,900,2\nb,1,250,3\nc,700,1", COMMA, "line 2: found 4 columns; expected 3"),
        ("b,1,250,3\na,900,2\nc,700,1", "", "line 1: found 4 columns; expected 3"),
        ("a,900,2,\nb,1,250,3,\nc,700,1,", "", "line 2: found 5 columns; expected 4"),
        ("a,900,2,yes\nb,1,250,3,no", "", "line 2: found 5 columns; expected 4"),
        ("Main 1 2\nRoute 66 3 4", "", "line 2: found 4 columns; expected 3"),
        ("Main 1 2 yes\n" * 200 + "Route 66 3 4 no", "", "line 201: found 5 columns; expected 4"),
        ("a 1 2 0\nb 4 1\nc 5 6 1", "", "line 2: found 3 columns; expected 4"),
        ("a,1,2,0\nb,4,1\nc,5,6,1", "", "line 2: found 3 columns; expected 4"),
        ("id,x,y\n17,NA,NA\n18,1,2", "", "line 2: found 'NA'"),
        ("id,x,y\nann,,\nbob,1,2", "", "line 2: found ''"),
        ("id,x,y\n17,lost,broken\n18,1,2", "", "line 2: found 'lost'"),
        ("id,x,y\n", "", "line 1: found 'x'"),
        ("17,,\n18,1,2", "", "line 1: found ''"),
        ("ann ? nan\nbob 1 2", "", "line 1: found '?'"),
        ("ann,12%,1e999\nbob,1,2", "", "line 1: found '12%'"),
    ],
)
def test_a_row_that_would_be_shifted_or_lost_is_named(data, options, message):
    with pytest.raises(CntkError, match=re.escape(f"data.txt, {message}")):
        read(data, options=options, purpose="train")


@pytest.mark.parametrize("how", ["held", "streamed", "cached"])
@pytest.mark.parametrize(
    ("data", "line"),
    [
        ("x,y\n1,2\n,\n3,4\n", 3),
        ("x,y\n,\n1,2\n3,4\n", 2),
        (",\n1,2\n3,4\n", 1),
        ("x\ty\r\n1\t2\r\n\t\r\n3\t4\r\n", 3),
        ('1;2\n\n"";""\n;\n3;4', 3),
    ],
)
def test_an_empty_row_is_skipped_unless_it_needs_a_prediction(data, line, how, monkeypatch):
    if how == "streamed":
        monkeypatch.setattr(chunks, "MAX_HELD_BYTES", 1)
        monkeypatch.setattr(text_file, "BLOCK_BYTES", 5)
    options = "writerType = BinaryReader ; wfile = data.cache" if how == "cached" else ""
    assert read(data, 0, options, "test") == [[1, 2], [3, 4]]
    with pytest.raises(CntkError, match=rf"data\.txt, line {line}: the row has no values"):
        read(data, 0, options, "write")


def test_an_unknown_label_in_the_first_row_is_no_header_where_only_labels_are_read():
    write("labels.txt", "oak\nelm")
    write("data.txt", "fir 1\noak 2")
    with pytest.raises(CntkError, match="line 1: found the label 'fir'"):
        read_again("readerType = UCIFastReader ; file = data.txt ; x = [ labelMappingFile = labels.txt ]", "test")


def test_a_blank_line_is_an_empty_row_only_in_a_table_of_one_column():
    write("data.txt", "x\n1\n\n2\n\n")
    job = job_for("reader = [ readerType = UCIFastReader ; file = data.txt ; x = [ dim = 1 ] ]")
    with pytest.raises(CntkError, match="line 3: the row has no values"):
        job.reader(job.root, "write").load({"x": 1})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("1,2\n,\n3,4", "line 2: the row has no values"),
        ("1 2\n3 4 5\n6 7 8", "line 2: found 3"),
        ("NA,NA\n1,2", "line 1"),
    ],
)
def test_csviter_keeps_its_rows_in_place_too(data, message):
    write("data.txt", data)
    with pytest.raises(CntkError, match=message):
        read_again("readerType = CSVIter ; data_csv = data.txt ; data_shape = 2", "write", "features")


@pytest.mark.parametrize(("purpose", "rows"), [("train", 2), ("validate", 3), ("test", 3), ("write", 3)])
def test_only_training_drops_a_short_last_minibatch(purpose, rows):
    assert len(read("1 2\n3 4\n5 6", 0, "minibatchMode = full", purpose)) == rows


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [
        ("a;1,5;2,5", b";"),
        ('"1,234",5', b","),
        ("a b\t1\t2", b"\t"),
        ("a 1 2", b""),
        ("a b|1|2", b"|"),
        ("1,5 2,5 3", b""),
    ],
)
def test_the_separator_is_found_with_no_columns_known(text, delimiter):
    assert choose_dialect([text.encode()] * 3).delimiter == delimiter


def csv_reader(options=""):
    job = job_for(f"reader = [ readerType = CSVIter ; data_csv = x.csv ; data_shape = 2 ; {options} ]")
    return job.reader(job.root, "test")


def test_empty_rows_do_not_give_a_row_the_label_of_another():
    write("x.csv", "1,1\n,\n3,3\n4,4\n")
    write("y.csv", "1\n\n3\n4\n")
    assert csv_reader("label_csv = y.csv").load({"features": 2, "labels": 1}).sample_count == 3
    write("y.csv", "1\n2\n\n4\n")
    with pytest.raises(CntkError, match=r"x\.csv, line 2: the row is empty, but not in the other file"):
        csv_reader("label_csv = y.csv").load({"features": 2, "labels": 1})


def test_parts_do_not_cut_a_query():
    write("x.csv", "".join(f"0,{query}\n" for query in (1, 1, 2, 2, 2, 3)))
    readers = [csv_reader(f"num_parts = 2 ; part_index = {part}") for part in range(2)]
    for reader in readers:
        reader.keep_queries_together([("features", 1)])
    assert [reader.load({"features": 2}).sample_count for reader in readers] == [2, 4]
