"""CNTK's own configs and models give the nodes that its logs list."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import cntklite
from cntklite.actions.job import Job
from cntklite.config.command_line import parse_command_line
from cntklite.system.log import Log
from tests.support import CORPUS, needs_shared, shared_json

COMMANDS = {
    "Examples/Image/Deprecated/MNIST/01_OneHidden_ndl": "train",
    "Text/SLU": "LSTM",
    "Examples/Speech/TIMIT/TrainNdlNetwork": "TIMIT_TrainNDL",
    "Examples/Text/PennTreebank/RNN": "train",
}
CASES = {case["id"]: case for case in shared_json("corpus/cases.json", [])}


def case_named(name):
    return json.loads(json.dumps(CASES[name]).replace("{corpus}", str(CORPUS)).replace("{out}", str(Path.cwd())))


def listed(node):
    dimensions = " x ".join([*map(str, node.shape), *["*"] * bool(node.axis)])
    return f"{node.name} = {node.operation}({', '.join(source.name for source in node.inputs)}) -> [{dimensions}]"


@needs_shared
@pytest.mark.parametrize("name", COMMANDS)
def test_names_inputs_and_shapes_are_those_of_cntks_log(name, monkeypatch):
    case, log = case_named(name), Log()
    monkeypatch.chdir(case["cwd"])
    arguments = [argument for argument in case["args"] if not argument.startswith("currentDirectory")]
    job = Job(parse_command_line([*arguments, "deviceId=-1"], log), log)
    network = job.build(job.root.section(COMMANDS[name]))
    lines = Path(case["expect"]["baseline"]["file"]).read_text().splitlines()
    expected = {re.sub(r"\*\d+\]", "*]", line) for line in lines if ") -> [" in line}
    assert {listed(node) for node in network.nodes} == expected


@needs_shared
@pytest.mark.parametrize("name", ["Image/FCN", "Examples/Image/Classification/ResNet_CIFAR/ResNet20_CIFAR10"])
def test_the_image_layers_parameters_have_cntks_names_and_shapes(name, monkeypatch, capsys):
    case, parameter = case_named(name), re.compile(r"Node '.*' \(LearnableParameter operation\) : \[.*\]")
    monkeypatch.chdir(case["cwd"])
    cntklite.run("check", *case["args"])
    expected = set(parameter.findall(Path(case["expect"]["baseline"]["file"]).read_text()))
    assert set(parameter.findall(capsys.readouterr().err)) == expected != set()


@needs_shared
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "dump" in case["expect"]])
def test_a_dump_is_cntks(name):
    case = case_named(name)
    cntklite.run("deviceId=-1", f"train=[action=dumpNodes;modelPath={case['model']};outputFile=dump]")
    expected = Path(case["expect"]["dump"]).read_text().replace("=ErrorPrediction", "=ClassificationError")
    assert Path("dump").read_text().split() == expected.replace("e-00", "e-0").split()  # Windows pads exponents


@needs_shared
@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case.get("stage") == "model" and "parameters" in case["expect"]]
)
def test_a_saved_model_has_cntks_parameters_and_outputs(name):
    case = case_named(name)
    path = case.get("model") or CORPUS / case["files"][-1]
    model = cntklite.load_model(path, "cpu")
    parameters = model.learnable_parameters(model.groups["criteria"][0])
    assert sum(node.value.size for node in parameters) == case["expect"]["parameters"][0]["count"]
    image = (37 * np.arange(3072.0) % 256).reshape(1, 3, 32, 32)
    for output, expected in case["expect"].get("output", {}).items():
        assert model.evaluate({"features": image}, output)[output].ravel() == pytest.approx(expected, abs=1e-3)
