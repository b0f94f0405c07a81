import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cntklite import CntkError
from tests.support import job_for, write

pytestmark = pytest.mark.usefixtures("parser")

STREAMS = "y = [ start = 0 ; dim = 1 ; labelMappingFile = labels.txt ] ; x = [ start = 1 ; dim = 2 ]"
INPUTS = {"x": 2, "y": 3}


def reader_for(data, options="", streams=STREAMS, purpose="test"):
    write("data.txt", data)
    write("labels.txt", "\ufeffoak\r\n\r\nelm \r\nred fir")
    job = job_for(
        f"reader = [ readerType = UCIFastReader ; file = data.txt\n{streams}\n{options} ]", "precision=double"
    )
    return job.reader(job.root, purpose)


def read(data, options=""):
    ((minibatch, _),) = reader_for(data, options).minibatches(INPUTS, 100)
    return minibatch["x"].rows.tolist(), minibatch["y"].rows.argmax(1).tolist()


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("elm 1.5 -2\noak 30 .25\n", ""),
        ("  elm\t1.5   -2.\n\n \noak\t\t+3e1 25E-2 extra\t", ""),
        ("\ufeffelm 1.5 -2\r\n\r\noak 30 .25\r\n", ""),
        ("elm 1.5 -2\roak 30 .25\r", ""),
        ("elm,1.5,-2\noak , 30 , .25,\n", ""),
        ('Trees,,\n,,\nkind,girth,height\n"elm","1.5",-2\n,,\n"oak",30,.25\n', ""),
        ("sep=;\nkind;girth;height\nelm;1,5;-2\noak;30;0,25\n", ""),
        ("elm\t1.5\t-2\ta\tb\noak\t30\t.25\t\tb\n", ""),
        ("elm;1.5;-2\noak;30;.25\n", ""),
        ("elm\t1,5\t-2\noak\t30\t,25\n", ""),
        ("elm|1.5 -2\noak 30|.25\n", 'customDelimiter = "|"'),
        ("elm;1,5;-2\noak;30;0,25\n", 'customDelimiter = ";" ; customDecimalPoint = ","'),
    ],
)
def test_files_as_people_save_them(data, options):
    assert read(data, options) == ([[1.5, -2], [30, 0.25]], [1, 0])


@pytest.mark.parametrize("data", ["oak,1,2\nred fir,3,4", "oak\t1\t2\nred fir\t3\t4", 'oak 1 2\n"red fir" 3 4'])
def test_a_label_may_have_a_space(data):
    assert read(data) == ([[1, 2], [3, 4]], [0, 2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("oak 1 2\n\noak 1\noak 1 2", "line 3: found 2 columns in 'oak 1'; expected 3"),
        ("oak 1 2\noak 1 N/A", "line 2: found 'N/A' in column 3 (start=2); expected a number"),
        ("oak NA NA\noak 1 2", "line 1: found 'NA'"),
        ("oak 1 2\noak nan 2", "line 2: found 'nan'"),
        ("oak 1 2\noak 1e999 2", "line 2: found '1e999'"),
        ("oak 1 2\noak 1-2 2", "line 2: found '1-2'"),
        ("oak 1 2\noak 1_0 2", "line 2: found '1_0'"),
        (
            'oak,1,2,"two\nlines"',
            "line 2: found 1 columns in 'lines\"'; expected 3. It lacks column 2 (start=1). The line",
        ),
        ("oak,1,2\noak,,2", "line 2: found '' in column 2"),
        ("oak,1,2\noak,1,234,2", "line 2: found 4 columns; expected 3"),
        (
            "oak;1;2\n" * 100 + "oak;1,5;2",
            "line 101: found '1,5' in column 2 (start=1); expected a number. If its comma",
        ),
        ("oak;1,5;2,5\noak;1.234;2", "line 2: found '1.234'"),
        ("oak\t1\t2\t3\noak\t\t2\t3", "line 2: the row has an empty cell at column 2"),
        ("oak 1 2\nOak 1 2", "line 2: found the label 'Oak' in column 1 (start=0); expected one from labels.txt. Did"),
        ("oak 1 2\nkind girth height\noak 1 2", "line 2: found 'girth'"),
        ("kind girth height\n", "line 1: found 'girth'"),
        ("\n\n", "no rows"),
        ("oak 1 2".encode("utf-16"), "UTF-16"),
    ],
)
def test_bad_rows_are_named(data, message):
    with pytest.raises(CntkError, match=r"data\.txt.*" + re.escape(message)):
        read(data)


@pytest.mark.parametrize("data", ["3,7\n4,25\n", "1,200\ta\n15\tb\n"])
def test_a_comma_that_could_mean_two_things_is_not_guessed_at(data):
    with pytest.raises(CntkError, match="unclear what its comma means"):
        reader_for(data, streams="x = [ dim = 1 ]").load({"x": 1})
    decided = reader_for(data, 'customDecimalPoint = ","', "x = [ dim = 1 ]").load({"x": 1})
    assert decided.streams["x"].rows[0] in (3.7, 1.2)


@pytest.mark.parametrize(("data", "first"), [("1,200;a\n", 1.2), ("1,25\t2,5\n", 1.25), ("3,7,8\n", 3)])
def test_the_rest_of_a_row_settles_what_a_comma_means(data, first):
    assert reader_for(data, streams="x = [ dim = 1 ]").load({"x": 1}).streams["x"].rows[0] == first


@settings(max_examples=25)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.floats(-1e3, 1e3), min_size=1, max_size=30))
def test_numbers_are_rounded_correctly(numbers):
    texts = [format(number, form) for number in numbers for form in ("", ".17g", ".6f", ".20e")]
    corpus = reader_for("\n".join(texts), streams="x = [ dim = 1 ]").load({"x": 1})
    assert corpus.streams["x"].rows.ravel().tolist() == [float(text) for text in texts]


def test_streams_may_overlap_and_labels_are_read_only_if_needed():
    streams = """a = [ start = 0 ; dim = 2 ] ; b = [ start = 1 ; dim = 2 ; labelType = regression ]
        c = [ start = 9 ; dim = 1 ; labelDim = 5 ; labelMappingFile = absent.txt ]"""
    ((minibatch, _),) = reader_for("1 2 3", streams=streams).minibatches({"a": 2, "B": 2}, 9)
    assert (minibatch["a"].rows.tolist(), minibatch["B"].rows.tolist()) == ([[1, 2]], [[2, 3]])


def rows_of(reader, *arguments):
    return [
        minibatch["x"].rows.ravel().astype(int).tolist() for minibatch, _ in reader.minibatches({"x": 1}, *arguments)
    ]


def counting(options, purpose="train"):
    return reader_for("\n".join(map(str, range(10))), options, "x = [ dim = 1 ]", purpose)


def test_epochs_are_consecutive_windows_that_wrap():
    assert rows_of(counting("randomize = None"), 4, 1, 7) == [[7, 8, 9, 0], [1, 2, 3]]
    assert rows_of(counting("randomize = None ; minibatchMode = Full"), 4) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert rows_of(counting("randomize = None"), 30, 0, 25) == [[*range(10), *range(10), *range(5)]]


def test_each_sweep_has_an_order_of_its_own_wherever_reading_starts():
    (first,), (second,) = (rows_of(counting(""), 10, epoch) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(10)) != first != second
    assert rows_of(counting(""), 10, 1, 6) == [first[6:] + second[:2]]
    assert [sorted(rows) for rows in rows_of(counting("randomize = 5"), 5)] == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    assert rows_of(counting("randomize = auto", "write"), 10) == rows_of(counting("", "test"), 10) == [list(range(10))]


def test_many_classes_stay_sparse():
    reader = reader_for("elm 1 2", streams=STREAMS.replace("dim = 1 ;", "dim = 1 ; labelDim = 100000 ;"))
    ((minibatch, _),) = reader.minibatches({"y": 100000}, 1)
    assert np.flatnonzero(minibatch["y"].rows.to_dense()).tolist() == [1]


def test_decimal_commas_are_found_in_any_of_the_first_lines():
    assert read("oak;1;2\n" * 50 + "oak;1;2,5")[0][-1] == [1, 2.5]


def test_labels_may_be_in_several_columns_in_any_order():
    streams = "a = [ start = 2 ; labelMappingFile = labels.txt ] ; b = [ start = 0 ; labelMappingFile = labels.txt ]"
    ((minibatch, _),) = reader_for("oak 1 elm\nelm 2 elm", streams=streams).minibatches({"a": 3, "b": 3}, 9)
    assert [minibatch[name].rows.argmax(1).tolist() for name in "ab"] == [[1, 1], [0, 1]]


def test_the_trace_level_logs_the_file_and_its_rows(capsys):
    read("oak 1 2")
    assert not capsys.readouterr().err
    read("oak 1 2\nelm 3 4", "traceLevel = 1")
    assert capsys.readouterr().err == "Reading UCI file data.txt\n2 records found.\n"


@pytest.mark.parametrize("name", ["Route 66", ""])
def test_a_skipped_cell_between_tabs_may_hold_anything_however_far_down(name):
    data = "1\tMain\t2\t3\t4\n" * 300 + f"1\t{name}\t2\t3\t4\n"
    ((minibatch, _),) = reader_for(data, streams="x = [ start = 2 ; dim = 2 ]").minibatches({"x": 2}, 1000)
    assert minibatch["x"].rows.tolist() == [[2, 3]] * 301
