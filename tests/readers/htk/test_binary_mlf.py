"""CNTK 2.7 gives the same classes for these files."""

import struct

import numpy as np
import pytest

from cntklite import CntkError, DataReader
from tests.support import write

RUNS = {7: [(1, 2), (0, 1)], 12: [(2, 1), (1, 3)]}
CONFIG = """deserializers = (
    [ type = HTKFeatureDeserializer ; input = [ x = [ scpFile = f.scp ; dim = 1 ] ] ] :
    [ type = HTKMLFBinaryDeserializer ; input = [ y = [ mlfFile = labels ; dim = 3 ] ] ]
)"""


def labels(version=2, runs=RUNS, extra_frames=0):
    data = b"MLF" + struct.pack("<h", version)
    for key, own in reversed(runs.items()):
        data += struct.pack("<I", key) if version == 1 else struct.pack("<H", len(str(key))) + str(key).encode()
        data += struct.pack("<IH", sum(frames for _, frames in own) + extra_frames, len(own))
        data += np.array(own, "<u2").tobytes()
    return data


def read(data):
    write("f.htk", struct.pack(">iiHH", 7, 100000, 4, 9) + bytes(28))
    write("f.scp", "7=f.htk[0,2]\n12=f.htk[3,6]\n")
    write("labels", data)
    return np.concatenate(DataReader(CONFIG).GetData("y")).argmax(axis=1).tolist()


@pytest.mark.parametrize("version", [1, 2])
def test_runs_are_spread_over_the_frames(version):
    assert read(labels(version)) == [1, 1, 0, 2, 1, 1, 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"#!MLF!#\n", "expected 'MLF'"),
        (labels(3), "the version is 3"),
        (labels()[:-1], "ends too soon"),
        (labels(extra_frames=1), "'12' have 4 frames; expected 5"),
        (labels(runs={7: [(3, 3)]}), "'7' has class 3; expected a class from 0 to 2"),
        (labels(runs={7: RUNS[7]}), "'12'"),
        (labels(runs={}), "no utterances"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_an_error(data, message):
    with pytest.raises(CntkError, match=message):
        read(data)
