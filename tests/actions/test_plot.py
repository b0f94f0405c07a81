import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cntklite
from cntklite import CntkError, Network, nodes
from tests.support import build, write

NAMES = ['a" -> "b', "ends in \\", "\\N \\l", "<b>&amp;</b>", "two\nlines", "two\\nlines", "größe", "node", "{a|b}"]


def plot(*arguments):
    cntklite.run(*arguments, "deviceId=-1", "command=p", "p=[action=plot]")


def test_nodes_and_links_are_described(capsys):
    build("x = Input {2} ; p = PastValue (2, h) ; h = x + p ; s = h .* h").save("m.dnn")
    plot("modelPath=m.dnn")
    lines = Path("m.dnn.dot").read_text().splitlines()
    assert '  "h" [label = "h\\nPlus [2 x *]"];' in lines
    assert sorted(line.strip() for line in lines if "->" in line) == [
        '"h" -> "p" [style = dashed, constraint = false];', '"h" -> "s";', '"h" -> "s";', '"p" -> "h";', '"x" -> "h";',
    ]  # fmt: skip
    assert "Created network description in dot format: m.dnn.dot" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_any_name_as_text():
    node = nodes.Input(1, name="x")
    for name in NAMES:
        node = nodes.Exp(node, name=name)
    Network(node).save("m.dnn")
    plot("modelPath=m.dnn")
    graph = json.loads(subprocess.run(["dot", "-Tjson", "m.dnn.dot"], capture_output=True, check=True).stdout)
    shown = [next(step["text"] for step in each["_ldraw_"] if "text" in step) for each in graph["objects"]]
    assert shown == ["x", *(name.replace("\n", "\\n") for name in NAMES)]
    assert len(graph["edges"]) == len(NAMES)


def test_paths_reach_the_renderer_as_they_are():
    model, picture = "-a b&touch hit&`touch hit`<OUT>.dnn", "new/it's|here.png"
    Network(nodes.Input(1)).save(model)
    write("render.py", "import sys, pathlib; pathlib.Path('got').write_text(repr(sys.argv[1:]))")
    command = f"renderCmd={shlex.quote(sys.executable)} render.py '<IN>' -o<OUT>"
    plot("check", "--strict", f"modelPath={model}", f"outputFile={picture}", command)
    assert {path.name for path in Path().iterdir()} == {model, "render.py"}
    plot(f"modelPath={model}", f"outputFile={picture}", command)
    assert Path("got").read_text() == repr([f"./{model}.dot", f"-o{picture}"])
    assert not Path("hit").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["outputFile=a.png"], "outputFile needs a renderCmd"),
        (["renderCmd=dot -o<OUT>"], "needs an outputFile"),
        (["outputFile=a.png", "renderCmd=dot <IN> > <OUT>"], "renderCmd has '>', but is not run by a shell"),
        (["renderCmd=dot '<IN>"], "expected its quotes in pairs"),
        (["renderCmd=./absent <IN>"], "program './absent' was not found"),
        (["renderCmd=false <IN>"], "ended with status 1"),
    ],
)
def test_a_renderer_that_cannot_work_is_an_error(arguments, message):
    Network(nodes.Input(1)).save("m.dnn")
    with pytest.raises(CntkError, match=message):
        plot("modelPath=m.dnn", *arguments)
