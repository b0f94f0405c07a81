"""Feature transforms, against what Kaldi's nnet-forward computed."""

import re
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from cntklite import CntkError, DataReader

DATA = Path(__file__).parents[2] / "data" / "kaldi"
TEXT, BINARY = (DATA / "transform.txt").read_bytes(), (DATA / "transform.bin").read_bytes()
EXPECTED = [rows for _, rows in kaldiio.load_ark(str(DATA / "transformed.ark"))]


def read(transform, dim=3):
    Path("transform").write_bytes(transform)
    features = f'rx = "ark:{DATA / "features.ark"}" ; dim = {dim} ; featureTransform = transform'
    return DataReader(f"readerType = Kaldi2Reader ; frameMode = false ; x = [ {features} ]").GetData("x")


@pytest.mark.parametrize(
    "transform",
    [
        BINARY,
        TEXT,
        b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n\r\n"),
        TEXT.lower().replace(b" ", b"\t"),
        re.sub(rb"<(/?Nnet|!EndOfComponent)>|<\w*(Coef|Norm)> \S+", b"", TEXT),
    ],
    ids=["binary", "text", "windows", "lower case and tabs", "as older Kaldi wrote it"],
)
def test_every_layer_gives_kaldis_values(transform):
    found = read(transform)
    assert list(map(len, found)) == [5, 1]
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(EXPECTED), rtol=1e-5)


def test_the_context_is_taken_from_the_transformed_frames():
    np.testing.assert_allclose(read(BINARY, dim=9)[0][2], EXPECTED[0][1:4].ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<Splice> 6 2", b"<Splice> 9 3", "layer 1 .* takes frames of 3 values; expected 2"),
        (b"-2 0 1", b"-2 0", "layer 1 .* declares 6 outputs; expected 4"),
        (b"-2 0 1", b"-2 0.5 1", "layer 1 .* lacks a whole number"),
        (b"<Splice> 6", b"<Splice> 6000000", "size 6000000; expected 1 to 100000"),
        (b"4 1 2 3 1", b"4 0 2 3 1", "layer 6 .* columns 0 to 4; expected 1 to 4"),
        (b"<LinearTransform> 4", b"<LinearTransform> 5", "layer 4 .* has 4 x 6 values; expected 5 x 6"),
        (b"<Tanh>", b"<LstmProjected>", "layer 5 .*LstmProjected.* nnet-forward"),
    ],
)
def test_a_wrong_layer_is_named(old, new, message):
    with pytest.raises(CntkError, match=message):
        read(TEXT.replace(old, new))


@pytest.mark.parametrize("whole", [TEXT, BINARY], ids=["text", "binary"])
def test_a_file_that_is_cut_short_is_refused(whole):
    for size in range(0, whole.index(b"</Nnet>"), 7):
        with pytest.raises(CntkError, match="featureTransform"):
            read(whole[:size])
