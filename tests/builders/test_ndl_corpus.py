"""CNTK's own NDL and rnnType configs give the nodes that its logs list."""

import json
import re
from pathlib import Path

import pytest

from cntklite.actions.job import Job
from cntklite.common.log import Log
from cntklite.config.command_line import parse_command_line
from tests.support import CORPUS, needs_shared, shared_json

COMMANDS = {
    "Examples/Image/Deprecated/MNIST/01_OneHidden_ndl": "train",
    "Text/SLU": "LSTM",
    "Examples/Speech/TIMIT/TrainNdlNetwork": "TIMIT_TrainNDL",
    "Examples/Text/PennTreebank/RNN": "train",
}
CASES = {case["id"]: case for case in shared_json("corpus/cases.json", []) if case["id"] in COMMANDS}


def listed(node):
    dimensions = " x ".join([*map(str, node.shape), *["*"] * bool(node.axis)])
    return f"{node.name} = {node.operation}({', '.join(source.name for source in node.inputs)}) -> [{dimensions}]"


@needs_shared
@pytest.mark.parametrize("name", COMMANDS)
def test_names_inputs_and_shapes_are_those_of_cntks_log(name, monkeypatch):
    text = json.dumps(CASES[name]).replace("{corpus}", str(CORPUS)).replace("{out}", str(Path.cwd()))
    case, log = json.loads(text), Log()
    monkeypatch.chdir(case["cwd"])
    arguments = [argument for argument in case["args"] if not argument.startswith("currentDirectory")]
    job = Job(parse_command_line([*arguments, "deviceId=-1"], log), log)
    network = job.build(job.root.section(COMMANDS[name]))
    lines = Path(case["expect"]["baseline"]["file"]).read_text().splitlines()
    expected = {re.sub(r"\*\d+\]", "*]", line) for line in lines if ") -> [" in line}
    assert {listed(node) for node in network.nodes} == expected
