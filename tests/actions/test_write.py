from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError
from tests.support import DATA, write


def run(options, nodes="y = Pass (x)"):
    write("data.ctf", "7 |x 1 -0 3\n7 |x 2 2 0\n9 |x 0 0.5 0\n")
    write("names.txt", "a\nb\nc%s\n")
    return cntklite.run(
        f"""command = out ; out = [ action = write ; outputPath = folder/out ; outputNodeNames = y ]
        out = [ {options} ]
        BrainScriptNetworkBuilder = {{ x = Input {{3}} ; {nodes} }}
        reader = [ readerType = CNTKTextFormatReader ; file = data.ctf
            input = [ x = [ dim = 3 ; format = dense ] ] ]"""
    )[0]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("", "1.000000 0.000000 3.000000\n2.000000 2.000000 0.000000\n0.000000 0.500000 0.000000\n"),
        ("type = category", "2\n1\n1\n"),
        ("type = category ; labelMappingFile = names.txt", "c%s\nb\nb\n"),
        (
            'precisionFormat = .1 ; transpose = false ; elementSeparator = "%,"',
            "1.0%,2.0\n0.0%,2.0\n3.0%,0.0\n0.0\n0.5\n0.0\n",
        ),
        (
            'type = sparse ; precisionFormat = .1 ; sampleSeparator = "\\s"',
            "[0;0] 2.0[0;1] 2.0[1;1] 3.0[2;0]\n0.5[1]\n",
        ),
        (
            r'''type = category ; prologue = "<" ; epilogue = ">" ; sequenceSeparator = "|" ; sampleSeparator = "+%d"
            sequencePrologue = "%s %n %k (%x)\t" ; sequenceEpilogue = "."''',
            "<y 0 7 (3 2)\t2+01.|y 0 9 (3 1)\t1.>",
        ),
    ],
)
def test_formats(options, text):
    assert run(f"format = [ {options} ]").samples_written == 3
    assert Path("folder/out.y").read_text() == text


def test_a_parameter_is_written_column_by_column():
    run("outputNodeNames = y:W ; format = [ precisionFormat = .0 ]", "y = x + 0 ; W = ConstantFromString ('1 2\n3 4')")
    assert Path("folder/out.W").read_text() == "1 3\n2 4\n"


def test_a_dash_is_standard_output(capsys):
    run("outputPath = - ; format = [ type = category ]")
    assert capsys.readouterr().out == "2\n1\n1\n"


def test_a_format_cannot_smuggle_in_a_conversion():
    with pytest.raises(CntkError, match="precisionFormat"):
        run("format = [ precisionFormat = s%n ]")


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
