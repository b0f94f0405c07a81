from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError
from tests.support import DATA


def dump(options):
    cntklite.run(
        f'command = d ; d = [ modelPath = "{DATA / "simple-double.dnn"}" ; outputFile = dump ; {options} ]',
        "precision=double",
    )
    return Path("dump").read_text().splitlines()


@pytest.mark.parametrize("action", ["dumpNodes", "dumpNode", "dumpnode"])
def test_dump_shows_a_matrix_row_by_row_without_loss(action):
    title, *rows, rule = dump(f"action = {action} ; nodeName = w2")
    assert title == "W2=LearnableParameter [3,5]   learningRateMultiplier=1.000000  NeedsGradient=true"
    weights = cntklite.load_model(DATA / "simple-double.dnn")["W2"].value
    assert [list(map(float, row.split())) for row in rows] == weights.T.tolist()
    assert set(rule) == {" ", "#"}


def test_dump_selects_by_pattern():
    assert dump('action = dumpNodes ; printValues = false ; nodeNameRegex = "H[12]|labels|Prior"') == [
        "H1=Tanh ( W0*features+B0 )",
        "H2=RectifiedLinear ( W1*H1+B1 )",
        "labels=InputValue [ 3 ]",
        "Prior=Mean ( labels ) [3]   HasComputed=true",
    ]


@pytest.mark.parametrize("option", ["nodeName = absent", "nodeNameRegex = absent.*"])
def test_a_choice_of_no_node_is_refused(option):
    with pytest.raises(CntkError, match="absent"):
        dump(f"action = dumpNodes ; {option}")
    assert not Path("dump").exists()
