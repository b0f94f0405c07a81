import json
import math
import re
import zipfile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import cntklite
from cntklite import Network, nodes
from tests.formats.trailers import without_trailer
from tests.support import DATA, ROOT, build, write
from tests.terminal import command

HOSTILE_NAMES = [
    "../../up",
    "/etc/x",
    "C:\\x",
    "\x1b[2Jwiped\n\x9b\u202e",
    "file",
    "allow_pickle",
    "a/b",
    "a%2Fb",
    "größe",
]


@pytest.fixture
def model():
    network = build("""x = Input {4:2, sparse = true} ; labels = Input {3} ; z = LinearLayer {3} (x) * 2
        ce = CrossEntropyWithSoftmax (labels, z) ; labelNodes = (labels) ; criterionNodes = (ce) ; outputNodes = (z)""")
    network.save("model.dnn")
    return network


def test_the_summary(model):
    status, text, log = command("inspect", "model.dnn")
    assert (status, log) == (0, "")
    text = re.sub(" +", " ", text)
    assert text.startswith(
        "Format version: 30 (binary)\nPrecision: float\nParameters: 27 learnable in 2 tensors, and 1 fixed"
    )
    assert "\n x [4 x 2 x *] as an array (samples, 2, 4), sparse\n" in text
    assert "\nOutputs:\n z [3 x *] as an array (samples, 3)\n\nCriteria:\n ce [1] as an array (1)\n" in text
    assert "\n ce [1] CrossEntropyWithSoftmax (labels, z)\n" in text
    assert len(text.split("\nNodes:\n")[1].splitlines()) == len(model.nodes)


def test_json_and_weights(model):
    summary = json.loads(command("inspect", "model.dnn", "--json", "--weights", "weights.npz").out)
    assert {port["name"]: port["label"] for port in summary["inputs"]} == {"x": False, "labels": True}
    assert {node["name"]: tuple(node["shape"]) for node in summary["nodes"]} == {n.name: n.shape for n in model.nodes}
    with np.load("weights.npz") as weights:
        assert sum(array.size for array in weights.values()) == 28
        assert all(np.array_equal(array, model[name].value) for name, array in weights.items())


def test_a_private_models_weights_stay_private(model):
    Path("model.dnn").chmod(0o600)
    command("inspect", "model.dnn", "--weights", "weights.npz")
    assert Path("weights.npz").stat().st_mode & 0o777 == 0o600


def test_what_a_model_was_trained_from():
    data = f"dataDir={ROOT}/configs/data"
    command(f"configFile={ROOT}/configs/digits.cntk", data, "command=train", "train=[SGD=[maxEpochs=2]]")
    assert "\nTrained: 2 of 2 epochs, by the command train\n" in command("inspect", "output/digits/digits.dnn").out
    training = json.loads(command("inspect", "output/digits/digits.dnn", "--json").out)["training"]
    assert "0.9" in training["options"].values()


def test_statistics_are_among_the_weights():
    command("inspect", DATA / "simple-double.dnn", "--weights", "weights.npz")
    with np.load("weights.npz") as weights:
        expected = cntklite.load_model(DATA / "simple-double.dnn")["MeanOfFeatures"].value
        np.testing.assert_array_equal(weights["MeanOfFeatures"], expected, strict=True)


def test_json_is_strict():
    Network(nodes.PastValue(nodes.Input(1), defaultHiddenActivation=-math.inf)).save("model.dnn")
    summary = json.loads(command("inspect", "model.dnn", "--json").out, parse_constant=pytest.fail)
    assert summary["nodes"][1]["settings"]["defaultHiddenActivation"] == "-inf"


def test_names_stay_text():
    Network(*(nodes.Constant(number, name) for number, name in enumerate(HOSTILE_NAMES))).save("model.dnn")
    text, as_json = (command("inspect", "model.dnn", "--weights", "w.npz", *more).out for more in ([], ["--json"]))
    assert (text + as_json).replace("\n", "").isprintable()
    assert "\\x1b[2Jwiped\\n\\x9b\\u202e" in text
    assert {node["name"] for node in json.loads(as_json)["nodes"]} == set(HOSTILE_NAMES)
    with zipfile.ZipFile("w.npz") as archive, np.load("w.npz") as weights:
        assert not re.search(r"[/\\:\x1b]", "".join(archive.namelist()))
        assert {unquote(key): int(value[0]) for key, value in weights.items()} == {
            n: k for k, n in enumerate(HOSTILE_NAMES)
        }


def test_names_stay_text_in_errors():
    Network(nodes.Plus(nodes.Input(3, name="\x1b[1m"), nodes.Input(1), name="\x07")).save("model.dnn")
    data = without_trailer(Path("model.dnn").read_bytes())
    write("damaged.dnn", data.replace(b"\1\0\0\0\1\0\0\0\1\0\0\0", b"\1\0\0\0\2\0\0\0\1\0\0\0"))
    status, _, log = command("inspect", "damaged.dnn")
    assert status == 1
    assert "node '\\x07' (Plus): the shapes of '\\x1b[1m' [3] and" in log


@pytest.mark.parametrize("subcommand", ["inspect", "export"])
def test_help(subcommand, capsys):
    cntklite.run(subcommand, "--help")
    assert capsys.readouterr().out.startswith(f"usage: cntklite {subcommand} ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.dnn"], "the model 'absent.dnn' does not exist"),
        (["."], "cannot read the model '.'"),
        ([DATA / "simple-double.dnn.ckp"], "this is a checkpoint"),
        (["model.dnn", "--weights", "model.dnn"], "would destroy the job's model"),
        ([], "required: MODEL"),
    ],
)
def test_errors(model, arguments, message):
    status, text, log = command("inspect", *arguments)
    assert (status, text) == (1, "")
    assert re.fullmatch(f"EXCEPTION occurred: .*{message}.*\n", log)
