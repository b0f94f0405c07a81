from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError
from tests.support import write


def run(options, nodes="y = Pass (x)", data="7 |x 1 -0 3\n7 |x 2 2 0\n9 |x 0 0.5 0\n"):
    write("data.ctf", data)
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


@pytest.mark.parametrize(
    ("options", "nodes", "message"),
    [
        ("outputNodeNames = y:yy", "y = Pass (x)", "no node called 'yy'"),
        ("format = [ type = category ; labelMappingFile = names.txt ]", "y = Splice (x : x)", "has 3 labels; .* 6"),
        ("format = [ type = sparse ; labelMappingFile = names.txt ]", "y = Splice (x : x)", "has 3 labels; .* 6"),
        ("format = [ type = category ]", "y = ReduceSum (x)", "would always be the first"),
        ("format = [ type = category ]", "y = (Exp (x .* Constant (999)) - Exp (x .* Constant (999)))", "NaN"),
    ],
)
def test_what_cannot_be_written_truly_is_refused_and_leaves_no_file(options, nodes, message):
    with pytest.raises(CntkError, match=message):
        run(options, nodes)
    assert not list(Path().glob("folder/*"))


def test_format_options_outside_a_format_section_are_not_read(capsys):
    run("precisionFormat = .1")
    assert Path("folder/out.y").read_text().startswith("1.000000 ")
    assert "'precisionFormat' is not used here. It belongs in the format section of write." in capsys.readouterr().err


def test_two_nodes_never_share_a_file():
    x = cntklite.nodes.Input(1, name="x")
    cntklite.Network(cntklite.nodes.Exp(x, name="a/b"), cntklite.nodes.Negate(x, name="a_b")).save("m")
    reader = f"reader=[readerType=UCIFastReader; file={write('rows', '1')}; x=[dim=1]]"
    with pytest.raises(CntkError, match=r"would both be written to 'out\.a_b'"):
        cntklite.run("command=w", "w=[action=write; outputPath=out; modelPath=m]", reader)


def test_the_data_in_another_form_is_as_private_as_the_data():
    write("data.ctf", "").chmod(0o600)
    run("")
    assert Path("folder/out.y").stat().st_mode & 0o077 == 0


def test_max_errors_skips_a_row_only_if_the_outputs_name_theirs():
    data = "7 |x 1 2 3\n8 |x 1 two 3\n9 |x 0 5 0\n"
    with pytest.raises(CntkError, match=r"line 2: .* beside the wrong rows.*%k"):
        run("maxErrors = 5", data=data)
    run(r'maxErrors = 5 ; format = [ type = category ; sequencePrologue = "%k\t" ]', data=data)
    assert Path("folder/out.y").read_text() == "7\t2\n9\t1\n"
