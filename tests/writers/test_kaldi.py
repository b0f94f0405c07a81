import io
from pathlib import Path

import kaldiio
import numpy as np
import pytest

import cntklite
from cntklite import CntkError
from tests.support import write

MATRICES = {"s.1": np.array([[0.1, 60], [3, -4e-9]], "f4"), "b": np.array([[5, 6]], "f4")}
CONFIG = """
command = write
write = [
    action = write
    BrainScriptNetworkBuilder = [ x = Input (2) ; twice = x + x ; outputNodes = (twice) ]
    reader = [ readerType = Kaldi2Reader ; x = [ dim = 2 ; rx = ark:in.ark ] ]
    writer = [ writerType = KaldiWriter ; frameMode = false ; twice = [ dim = 2 ; OPTIONS ] ]
]
"""


def run(options, script="s.1 2\nb 1\n", writer=""):
    kaldiio.save_ark("in.ark", MATRICES)
    write("counts", script)
    cntklite.run(f"configFile={write('job.cntk', CONFIG.replace('OPTIONS ]', f'{options} ] ; {writer}'))}")


def assert_doubled(found):
    assert [(key, rows.tolist()) for key, rows in found] == [(key, (2 * x).tolist()) for key, x in MATRICES.items()]


@pytest.mark.parametrize("flags", ["ark,scp", "ark,t,scp"])
def test_kaldiio_reads_the_archive_and_its_script(flags):
    run(f'Kaldicmd = "{flags}:out/a.ark,out/a.scp"')
    assert (b"\0BFM" in Path("out/a.ark").read_bytes()) == (flags == "ark,scp")
    assert_doubled(kaldiio.load_ark("out/a.ark"))
    assert_doubled(kaldiio.load_scp("out/a.scp").items())


def test_standard_output_has_only_the_archive(capfdbinary):
    run('Kaldicmd = "ark:-" ; scpFile = counts')
    assert_doubled(kaldiio.load_ark(io.BytesIO(capfdbinary.readouterr().out)))


def test_without_a_command_each_utterance_has_an_archive():
    run("scpFile = counts", "s.1.ark\nb.ark\n")
    assert_doubled([*kaldiio.load_ark("s.1.ark"), *kaldiio.load_ark("b.ark")])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('Kaldicmd = "ark:| touch out"', "Kaldicmd has a command, and cntklite runs none"),
        ('Kaldicmd = "scp:out"', "expected ark:FILE"),
        ('Kaldicmd = "ark,scp:out,./out"', "two outputs go to"),
        ('Kaldicmd = "ark:in.ark"', "would destroy the job's data file"),
        ('Kaldicmd = "ark:out" ; scpFile = counts', "counts, line 1: found 'b'; expected 's.1'"),
    ],
)
def test_a_mistake_leaves_no_archive(options, message):
    with pytest.raises(CntkError, match=message):
        run(options, "b 1\ns.1 2\n")
    assert not Path("out").exists()


def test_values_above_a_given_overflow_value_become_the_log_of_the_length():
    run('Kaldicmd = "ark:a.ark"', writer="overflowValue = 11")
    found = dict(kaldiio.load_ark("a.ark"))
    np.testing.assert_allclose(found["s.1"], [[0.2, np.log(2)], [6, -8e-9]], rtol=1e-6)
    assert found["b"].tolist() == [[10, 0]]
