import struct
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from tests.support import write

CONFIG = """
command = write
write = [
    action = write
    outputNodeNames = twice
    BrainScriptNetworkBuilder = [ x = Input (2) ; twice = x + x ; outputNodes = (twice) ]
    reader = [ readerType = CNTKTextFormatReader ; file = data.txt ; input = [ x = [ dim = 2 ; format = dense ] ] ]
    writer = [ writerType = HTKMLFWriter ; twice = [ dim = 2 ; scpFile = out.scp ; type = Real ] ]
]
"""


def run(script, *overrides):
    write("data.txt", "7 |x 1 2\n7 |x 3 4\n8 |x 5 6\n")
    write("out.scp", script)
    write("job.cntk", CONFIG)
    cntklite.run("configFile=job.cntk", *overrides)


@pytest.mark.parametrize("precision", ["float", "double"])
def test_each_sequence_of_a_minibatch_gets_its_own_file(precision):
    run("a/one.htk\r\n\r\n two.htk \r\n", f"precision={precision}")
    for path, rows in {"a/one.htk": [[2, 4], [6, 8]], "two.htk": [[10, 12]]}.items():
        header = struct.pack(">iiHH", len(rows), 100000, 8, 9)
        assert Path(path).read_bytes() == header + np.array(rows, ">f4").tobytes()


@pytest.mark.parametrize(
    ("script", "override", "message"),
    [
        ("one.htk", "", "has 1 lines, and the reader 2 utterances"),
        ("one.htk\nb\nc", "", "has 3 lines, and the reader 2 utterances"),
        ("one.htk\n./one.htk", "", "out.scp, line 2: 'one.htk' is written at out.scp, line 1 too"),
        ("one.htk\ndata.txt", "", "line 2: writing 'data.txt' would destroy the job's data file"),
        ("one.htk\nout.scp", "", "would destroy the job's"),
        ("one.htk\nb", "twice=[dim=3]", "dim is 3, but the node 'twice' has 2 values"),
        ("one.htk\nb", "writerType=Sphinx", "writerType is 'Sphinx'; expected one of HTKMLFWriter"),
    ],
)
def test_a_mistake_stops_the_run_before_any_file_is_written(script, override, message):
    with pytest.raises(CntkError, match=message):
        run(script, f"write=[writer=[{override or 'writerType=HTKMLFWriter'}]]")
    assert not Path("one.htk").exists()
