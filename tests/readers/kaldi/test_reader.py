"""Kaldi's files as the kaldiio library writes and reads them."""

import re
import struct
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from cntklite import CntkError, DataReader
from tests.support import write

RANDOM = np.random.default_rng(0)
MATRICES = {key: RANDOM.normal(3, 2, (rows, 4)).astype("f4") for key, rows in {"b.1": 12, "a": 3, "ü": 40}.items()}
CLASSES = {key: RANDOM.integers(0, 5, len(rows), "i4") for key, rows in MATRICES.items()}


def read(features="rx = ark:f.ark ; dim = 4", labels=None, stream="features", options=""):
    labels = f"labels = [ mlfFile = {labels} ; labelDim = 5 ]" if labels else ""
    sections = f"features = [ {features} ]\n{labels}"
    return DataReader(f"readerType = Kaldi2Reader ; frameMode = false ; {options}\n{sections}").GetData(stream)


def assert_matrices(found, expected):
    assert len(found) == len(expected)
    for rows, values in zip(found, expected, strict=True):
        np.testing.assert_allclose(rows, values, rtol=1e-6, atol=2e-6)


@pytest.mark.parametrize("table", ["ark:f.ark", "scp:f.scp"])
@pytest.mark.parametrize("form", ["float", "double", "text", b"CM ", b"CM2", b"CM3"])
def test_every_form_of_matrix(form, table):
    options = {"compression_method": {b"CM ": 2, b"CM2": 3, b"CM3": 5}.get(form), "text": form == "text"}
    matrices = {key: rows.astype("f8" if form == "double" else "f4") for key, rows in MATRICES.items()}
    kaldiio.save_ark("f.ark", matrices, scp="f.scp", **options)
    assert isinstance(form, str) or Path("f.ark").read_bytes().count(b"\0B" + form) == 3
    write("f.rx", f"{table}\r\n")
    assert_matrices(read("rx = f.rx ; dim = 4"), [rows for _, rows in kaldiio.load_ark("f.ark")])


def test_the_counts_choose_the_utterances_and_their_order():
    kaldiio.save_ark("f.ark", MATRICES)
    write("counts", "ü 40\n\nb.1\t12\n")
    options = 'rx = "ark,s,cs:f.ark" ; scpFile = counts ; dim = 4 ; featureTransform = NO_FEATURE_TRANSFORM'
    assert_matrices(read(options), [MATRICES["ü"], MATRICES["b.1"]])
    write("counts", "a 4\n")
    with pytest.raises(CntkError, match=r"counts, line 1: .* its number of frames, which is 3"):
        read(options)


def test_a_script_takes_ranges_and_files_of_one_matrix():
    kaldiio.save_mat("one.mat", MATRICES["b.1"])
    write("f.scp", "x one.mat[2:4,1:2]\ny one.mat[10:12,0:1]\n")
    assert_matrices(read("rx = scp:f.scp ; dim = 2"), [MATRICES["b.1"][2:5, 1:3], MATRICES["b.1"][10:, :2]])


@pytest.mark.parametrize("text", [False, True])
def test_a_vector_is_expanded_to_its_utterance(text):
    kaldiio.save_ark("f.ark", MATRICES)
    kaldiio.save_ark("i.ark", {key: MATRICES[key][0] for key in sorted(MATRICES)}, text=text)
    found = read(stream="i", options="i = [ rx = ark:i.ark ; dim = 4 ; expandToUtterance = true ]")
    assert_matrices(found, [np.tile(rows[0], (len(rows), 1)) for rows in MATRICES.values()])


def posteriors(frames_by_key, text):
    def binary(frames):
        pairs = ([struct.pack("<BiBf", 4, label, 4, weight) for label, weight in frame] for frame in frames)
        return struct.pack("<2sBi", b"\0B", 4, len(frames)) + b"".join(
            struct.pack("<Bi", 4, len(frame)) + b"".join(frame) for frame in pairs
        )

    def written(frames):
        return " ".join(f"[ {''.join(f'{label} {weight} ' for label, weight in frame)}]" for frame in frames) + " \n"

    objects = {key: written(frames).encode() if text else binary(frames) for key, frames in frames_by_key.items()}
    return b"".join(f"{key} ".encode() + each for key, each in objects.items())


@pytest.mark.parametrize("form", ["binary", "script", "brackets", "text", "posterior", "text posterior"])
def test_every_form_of_alignment(form):
    kaldiio.save_ark("f.ark", MATRICES)
    classes = dict(sorted(CLASSES.items()))
    kaldiio.save_ark("l.ark", classes, scp="l.scp", text=form == "brackets")
    if form == "text":
        write("l.ark", "".join(f"{key} {' '.join(map(str, each))} \r\n" for key, each in classes.items()))
    if form.endswith("posterior"):
        write("l.ark", posteriors({key: [[(c, 1)] for c in each] for key, each in classes.items()}, "text" in form))
    found = read(labels="scp:l.scp" if form == "script" else "ark:l.ark", stream="labels")
    assert_matrices(found, [np.eye(5)[each] for each in CLASSES.values()])


@pytest.mark.parametrize("text", [False, True])
def test_posteriors_keep_their_weights(text):
    kaldiio.save_ark("f.ark", {"a": MATRICES["a"], "b": MATRICES["a"][:1]})
    write("l.ark", posteriors({"a": [[(0, 0.25), (4, 0.75)], [], [(2, 1)]], "b": [[(3, 1)]]}, text))
    expected = [[[0.25, 0, 0, 0, 0.75], [0] * 5, [0, 0, 1, 0, 0]], [[0, 0, 0, 1, 0]]]
    assert_matrices(read(labels="ark:l.ark", stream="labels"), expected)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"f.rx": "ark:touch ran |"}, "f.rx: 'touch ran |' is a command or standard input"),
        ({"f.rx": "ark:-"}, "Run the command yourself"),
        ({"f.rx": "scp:f.scp", "f.scp": "a touch ran |"}, "f.scp, line 1: 'touch ran |' is a command"),
        ({"f.rx": "f.ark"}, "expected one line such as scp:feats.scp"),
        ({"f.rx": "scp:f.scp", "f.scp": "a f.ark:999"}, "line 1: the utterance 'a' in 'f.ark' starts at byte 999"),
        ({"f.rx": "scp:f.scp", "f.scp": "a f.ark:2[5:9]"}, "has the range '5:9'; expected first:last, from 0 to 1"),
        ({"f.ark": "a [\n1 2\n3 ]"}, "f.ark: the utterance 'a' has '3' as frame 1; expected 2 numbers"),
        ({"f.ark": "a [\n1 2\n3 nan ]"}, "frame 1 of the utterance 'a' has nan"),
        ({"f.ark": "a [\n1 2\nb [ 3 4 ]"}, "'a' has a matrix without its closing ]"),
        ({"f.ark": "a [ 1 2 ]\nb [ 1 ]"}, "'b' has frames of 1 values; expected 2"),
        ({"f.ark": b"a \0BFM \4\0\0\0\x7f\4\2\0\0\0"}, "'a' is cut short"),
        ({"l.ark": "a 0 5"}, "l.ark: the utterance 'a' has the class 5; expected a class from 0 to 4"),
        ({"l.ark": "a [ 0 1 ] [ 1 ]"}, "expected a class for each frame, or [ class weight ... ]"),
        ({"l.ark": "a 0 1 2"}, "'a', with 3 frames there instead of 2"),
        ({"l.ark": b"\x1f\x8b\x08\0"}, "Unpack the file with gunzip"),
    ],
)
def test_bad_input_is_named(files, message):
    for name, text in {"f.rx": "ark:f.ark", "f.ark": "a [\n1 2\n3 4 ]\n", "l.ark": "a 0 1\n", **files}.items():
        write(name, text)
    with pytest.raises(CntkError, match=re.escape(message)):
        read("rx = f.rx ; dim = 2", "ark:l.ark")
    assert not Path("ran").exists()
