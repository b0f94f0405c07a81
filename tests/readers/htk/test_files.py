"""HTK's files as people save them, and as they get damaged."""

import gzip
import re
import struct

import numpy as np
import pytest

from cntklite import CntkError, DataReader
from tests.support import write

FRAMES = np.arange(10.0).reshape(5, 2)
FILES = {
    "f.htk": struct.pack(">iiHH", 5, 100000, 8, 9) + FRAMES.astype(">f4").tobytes(),
    "f.scp": "dir/a.mfc=f.htk[0,2]\nb.mfc=f.htk[3,4]\n",
    "l.mlf": '#!MLF!#\n"*/dir/a.lab"\n0 200000 x\n200000 300000 y -1.5\n.\n"b.lab"\n0 200000 z\n.\n',
    "states": "x\ny\nz\n",
}
CONFIG = """readerType = HTKMLFReader ; features = [ scpFile = f.scp ; dim = 2 ]
    labels = [ mlfFile = l.mlf ; labelMappingFile = states ; labelDim = 3 ]"""


def read(files):
    for name, data in (FILES | files).items():
        write(name, data)
    reader = DataReader(CONFIG)
    return reader.GetData("features").tolist(), reader.GetData("labels").argmax(axis=1).tolist()


def changed(name, old, new):
    assert old in FILES[name]
    return {name: FILES[name].replace(old, new)}


def each_text(change):
    return {name: change(text) for name, text in FILES.items() if isinstance(text, str)}


@pytest.mark.parametrize(
    "files",
    [
        each_text(lambda text: "\ufeff" + text.replace("\n", " \t\r\n\r\n ")),
        each_text(lambda text: text.replace("\n", "\r").replace(" ", " \t").strip()),
        {"l.mlf": gzip.compress(FILES["l.mlf"].encode())},
        changed("f.scp", "dir/a.mfc=f.htk[0,2]", '"dir\\a.mfc" = F.HTK[0, 2]'),
        changed("l.mlf", "#!MLF!#", "#!mlf!#"),
        changed("l.mlf", "b.lab", "B.LAB"),
        changed("l.mlf", "00000", ""),
        changed("l.mlf", "200000 300000", "200000 200000 sp\n1.99999e5 300001"),
        {
            "f.htk": struct.pack(
                "<iiHH4f10h", 9, 100000, 4, 0o2011, 2, 4, 0, 1, *(FRAMES * [2, 4] - [0, 1]).astype(int).flat
            )
        },
    ],
)
def test_other_ways_of_saving_give_the_same_frames(files, parser):
    assert read(files) == (FRAMES.tolist(), [0, 0, 1, 2, 2])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (changed("l.mlf", "200000 300000", "300000 400000"), "line 4: in the utterance 'dir/a', a segment starts at"),
        (changed("l.mlf", " z", " w"), "l.mlf, line 7: in the utterance 'b', the state 'w' is not in"),
        (changed("l.mlf", " z", " Z"), "the state 'Z' is not in the labelMappingFile. Did you mean 'z'?"),
        (changed("l.mlf", "0 200000 z", "z"), "line 7: in the utterance 'b', found 'z'; expected a start"),
        (changed("l.mlf", "z\n.", "z"), "line 6: the file ends inside the utterance 'b'"),
        (changed("l.mlf", '"b.lab"', '"dir/a.rec"'), "line 6: the utterance 'dir/a' is at l.mlf, line 2 too"),
        (changed("l.mlf", '"b.lab"', '"c.lab"'), "f.scp, line 2: 1 of the 2 utterances in 'f.scp' are not in 'l.mlf'"),
        (changed("l.mlf", "200000 z", "99999999900000 z"), "with 999999999 frames there instead of 2"),
        (changed("f.scp", ".mfc", "2.mfc"), "The first key here is 'dir/a2', and there 'dir/a'"),
        (changed("f.scp", "[3,4]", "[3,5]"), "f.scp, line 2: 'f.htk' has 5 frames; expected 6"),
        (changed("f.scp", "f.htk[3,4]", "."), "line 2: '.' is a folder, a pipe or a device"),
        ({"f.scp": "\n"}, "f.scp: found no utterances"),
        ({"f.htk": FILES["f.htk"][:-1]}, "'f.htk' is cut short: it has 51 bytes, and its header needs 52"),
        ({"f.htk": FILES["f.htk"][:-4] + b"\x7f\x80\0\0"}, "f.scp, line 2: frame 1 of the utterance 'b' has inf"),
        (
            changed("f.scp", "f.htk[3", "g.htk[3") | {"g.htk": FILES["f.htk"].replace(b"\x08\0\x09", b"\x08\0\x06")},
            "'g.htk' has 2 values of MFCC every 10 ms; expected 2 values of USER every 10 ms",
        ),
    ],
)
def test_bad_input_is_named(files, message, parser):
    with pytest.raises(CntkError, match=re.escape(message)):
        read(files)
