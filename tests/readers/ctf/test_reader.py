import re

import numpy as np
import pytest

from cntklite import CntkError
from cntklite.core.minibatch import SparseRows
from tests.support import job_for, write

pytestmark = pytest.mark.usefixtures("parser")

STREAMS = "x = [ dim = 2 ; format = dense ] ; y = [ alias = Y ; dim = 3 ; format = sparse ]"


def reader_for(data, options="", streams=STREAMS, purpose="test"):
    write("data.ctf", data)
    job = job_for(
        f"reader = [ readerType = CNTKTextFormatReader ; file = data.ctf ; input = [ {streams} ]\n{options} ]"
    )
    return job.reader(job.root, purpose)


def dense(rows):
    return rows.to_dense() if isinstance(rows, SparseRows) else rows


def read(data, options=""):
    ((minibatch, _),) = reader_for(data, options).minibatches({"x": 2, "y": 3}, 100)
    return {name: [part.tolist() for part in layout.split(dense(rows))] for name, (rows, layout) in minibatch.items()}


@pytest.mark.parametrize(
    "data",
    [
        "7 |x 1 2 |Y 0:1 2:-.5\n7 |x 3 4\n3 |Y |x 5 6\n",
        "\ufeff|# title\r\n7\t|Y 2:-0.5 0:1|other a b|x\t1 2e0 |# a |# pipe\r\n\r\n  |x 3 4\r\n3|x 5 6|Y",
    ],
)
def test_sequences_of_dense_and_sparse_samples(data):
    assert read(data) == {"x": [[[1, 2], [3, 4]], [[5, 6]]], "y": [[[1, 0, -0.5]], [[0, 0, 0]]]}


def test_ids_are_ignored_only_if_asked():
    data = "|x 1 2 |Y 0:1\n1 |x 1 2 |Y 0:1\n1 |x 1 2 |Y 0:1"
    assert len(read(data, "skipSequenceIds = true")["x"]) == 3
    with pytest.raises(CntkError, match=r"data\.ctf, line 2: this line has a sequence id, but the first has none"):
        read(data)


@pytest.mark.parametrize(
    "data", ["|x 1 2 |Y 0:1\n|X 3 4 |y 1:1\n|x 5 6 |Y 2:1", "1 |x 1 2 |Y 0:1\n2 |other 3\n3 |x 5 6 |Y 2:1"]
)
def test_a_sequence_of_only_other_streams_is_not_lost(data):
    with pytest.raises(CntkError, match=r"line 2: the sequence that starts here has no '\|x' sample"):
        read(data)


def test_lines_of_only_other_streams_add_nothing_to_a_sequence():
    data = "1 |other 1\n|x 1 2 |Y 0:1\n1 |other 1\n2 |x 5 6 |Y 2:1\n2 |other 1"
    ((minibatch, _),) = reader_for(data).minibatches({"x": 2, "y": 3}, 2)
    rows, layout = minibatch["x"]
    assert [part.tolist() for part in layout.split(rows)] == [[[1, 2]], [[5, 6]]]


def test_short_dense_samples_are_padded_if_asked_with_a_few_warnings(capsys):
    reader = reader_for("|x 1\n" * 50, "padDenseSamples = true", "x = [ dim = 40 ; format = dense ]")
    np.testing.assert_array_equal(reader.load({"x": 40}).streams["x"].rows, np.eye(40)[[0] * 50])
    warnings = capsys.readouterr().err.splitlines()
    assert len(warnings) == 6
    assert "data.ctf, line 1: found 1 numbers" in warnings[0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("|Y 0:1 |x 1 2 3", "found 3 numbers in 'x'; expected 2"),
        ("|Y 0:1 |x 1", "found 1 numbers in 'x'; expected 2. If zeros"),
        ("|x |Y 0:1", "found 0 numbers in 'x'; expected 2"),
        ("|x 1 NaN |Y 0:1", "found 'NaN' in the dense stream 'x'"),
        ("|x 1 1e39 |Y 0:1", "found '1e39'"),
        ("|x 1,5 2 |Y 0:1", "found '1,5'"),
        ("|x 1 2 |Y 0 1 0", "found '0' in the sparse stream 'Y'; expected index:number"),
        ("|x 1 2 |Y 3:1", "found the index 3 in 'Y'; expected 0 to 2"),
        ("|x 1 2 |Y -1:1", "found '-1:1'"),
        ("| x 1 2 |Y 0:1", "straight after the '|'"),
        ("|x 1 2 |Y 0:1 |x 1 2", "on this line twice"),
        ("a |x 1 2 |Y 0:1", "found 'a'"),
        ("1 2 3", "found '1 2 3'"),
        ("|x 1 2", "has no '|Y' sample"),
    ],
)
def test_bad_lines_are_named(line, message):
    with pytest.raises(CntkError, match=r"data\.ctf, line 3: .*" + re.escape(message)):
        read(f"|x 1 2 |Y 0:1\n\n{line}\n|x 1 2 |Y 0:1\n")


def test_max_errors_skips_so_many_whole_lines_with_a_warning_each(capsys):
    data = "|x 1 2 |Y 0:1\n|Y 1:1 |x 3 b\n|x 5 6 |Y 9:1\n|x 7 8\n|x 9 0 |Y 2:1\n"
    assert read(data, "maxErrors = 3") == {"x": [[[1, 2]], [[9, 0]]], "y": [[[1, 0, 0]], [[0, 0, 1]]]}
    assert re.findall(r"data\.ctf, line (\d): .* It is skipped", capsys.readouterr().err) == ["2", "3", "4"]
    with pytest.raises(CntkError, match=r"data\.ctf, line 4: .* more than maxErrors=2"):
        read(data, "maxErrors = 2")
    with pytest.raises(CntkError, match=r"data\.ctf, line 3: .* more than maxErrors=1"):
        read(data, "maxErrors = 1")


def test_a_sequence_goes_on_without_its_malformed_line_unless_that_leaves_it_incomplete(capsys):
    data = "a title\n1 |x 1 2 |Y 0:1\n1 |x ? ?\n1 |x 3 4\n2 |x 5 6 |Y ?\n|x 7 8\n3 |x 9 0 |Y 2:1\n"
    assert read(data, "maxErrors = 3")["x"] == [[[1, 2], [3, 4]], [[9, 0]]]
    assert "line 5: the sequence that starts here has no '|Y' sample left" in capsys.readouterr().err
    assert reader_for(data, "maxErrors = 3").load({"x": 2, "y": 3}).sample_count == 3


@pytest.mark.parametrize("data", ["|x 1 2\n|Y 0:1\n", "", "|# nothing\n", "?\n"])
def test_a_file_with_nothing_left_is_an_error(data):
    with pytest.raises(CntkError, match=r"data\.ctf: (found no complete sequence|no line has a sample)"):
        read(data, "maxErrors = 9")


def test_frame_mode_refuses_sequences():
    assert len(read("1 |x 1 2 |Y 0:1\n2 |x 1 2 |Y 0:1", "frameMode = true")["x"]) == 2
    with pytest.raises(CntkError, match="line 2: the sequence that starts here has 2 samples; frameMode"):
        read("1 |x 1 2 |Y 0:1\n2 |x 1 2 |Y 0:1\n2 |x 1 2", "frameMode = true")


def test_a_stream_that_is_not_needed_may_be_absent():
    assert reader_for("|x 1 2").load({"x": 2}).sample_count == 1
    with pytest.raises(CntkError, match=re.escape("no line has a sample that starts '|Y'")):
        read("|x 1 2 |y 0:1")


def order(reader, size, epoch=0, epoch_size=0):
    return [sequences.tolist() for _, sequences in reader.minibatches({"x": 1}, size, epoch, epoch_size)]


def numbered(lengths, options):
    data = "".join(f"{index} |x {index}\n" * length for index, length in enumerate(lengths))
    return reader_for(data, options, "x = [ dim = 1 ; format = dense ]", "train")


def test_a_minibatch_takes_whole_sequences_and_an_epoch_those_that_start_in_it():
    reader = numbered([2, 2, 5, 1, 1], "randomize = false")
    assert order(reader, 4) == [[0, 1], [2], [3, 4]]
    assert [order(reader, 4, epoch, 5) for epoch in range(3)] == [[[0, 1], [2]], [[3]], [[4, 0], [1]]]


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ("", [12, 58, 46, 3, 55, 14, 33, 49, 0, 11]),
        ("randomizationWindow = 3 ; randomSeed = 5", [8, 12, 10, 7, 11, 38, 40, 41, 9, 44]),
        ("randomizationWindow = 3 ; randomizationSeed = 5", [8, 12, 10, 7, 11, 38, 40, 41, 9, 44]),
        ("randomizationWindow = 60 ; sampleBasedRandomizationWindow = true", [57, 15, 56, 16, 14, 55, 47, 17, 54, 13]),
    ],
)
def test_shuffling_over_chunks_is_that_of_real_cntk(options, start):
    (shuffled,) = order(numbered([1, 2, 3] * 20, f"chunkSizeInBytes = 100 ; {options}"), 1000)
    assert shuffled[:10] == start
    assert sorted(shuffled) == list(range(60))


def test_the_two_names_of_the_seed_must_agree():
    with pytest.raises(CntkError, match="randomizationSeed and randomSeed differ"):
        numbered([1], "randomSeed = 1 ; randomizationSeed = 2")


def test_a_shuffled_minibatch_ends_with_its_sweep():
    minibatches = order(numbered([1] * 100, ""), 64, 0, 150)
    assert minibatches[0][:4] == [71, 30, 12, 78]
    assert list(map(len, minibatches)) == [64, 36, 50]
