from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError
from tests.support import write

CONFIG = """
command = map ; deviceId = -1
map = [ action = createLabelMap ; section = score ]
score = [
    action = test
    BrainScriptNetworkBuilder = {
        x = Input {3} ; y = Input {3} ; errs = ClassificationError (y, x, tag = 'evaluation')
    }
    reader = [
        readerType = UCIFastReader ; file = data.txt
        x = [ start = 0 ; dim = 3 ]
        y = [ start = 3 ; dim = 1 ; labelMappingFile = maps/labels.txt ]
    ]
]
"""
ROWS = [["a", "b", "c", "kind"], [1, 0, 0, "red fir"], [0, 1, 0, "red oak"], [1, 0, 0, "red fir"], [0, 1, 0, "élm"]]
MAP = Path("maps/labels.txt")


def run(*arguments, separator=",", mode=()):
    write("data.txt", "".join(separator.join(map(str, row)) + "\r\n" for row in ROWS))
    return cntklite.run(*mode, CONFIG, *arguments)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_labels_are_listed_as_they_first_appear_and_the_next_command_uses_them(separator, capsys):
    _, scored = run("command=map:score", separator=separator)
    assert MAP.read_text("utf-8") == "red fir\nred oak\nélm\n"
    assert scored.figures["errs"].mean == 0.25
    assert "WARNING" not in capsys.readouterr().err


def test_an_existing_map_is_kept(capsys):
    write(MAP, "mine\n")
    run()
    assert MAP.read_text() == "mine\n"
    assert "already exists" in capsys.readouterr().err


def test_a_reader_creates_its_map_only_if_allowed():
    with pytest.raises(CntkError, match=r"'maps/labels\.txt' does not exist. The action createLabelMap"):
        run("command=score")
    (scored,) = run("command=score", "score=[reader=[allowMapCreation=true]]")
    assert (len(MAP.read_bytes().splitlines()), scored.figures["errs"].mean) == (3, 0.25)


def test_checking_writes_no_map(capsys):
    run("command=map:score", "score=[reader=[allowMapCreation=true]]", mode=["check"])
    assert "COMPLETED" in capsys.readouterr().err
    assert not MAP.exists()


def test_a_bad_row_leaves_no_map():
    write("bad.txt", "1,0,0,oak\n1,0,0,\n")
    with pytest.raises(CntkError, match=r"bad\.txt, line 2: found '' in column 4"):
        run("score=[reader=[file=bad.txt]]")
    assert not MAP.exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [("map=[section=scores]", "Did you mean 'score'"), ("score=[reader=[y=[labelType=none]]]", "no labels to map")],
)
def test_a_section_that_has_no_labels_is_named(argument, message):
    with pytest.raises(CntkError, match=message):
        run(argument)
