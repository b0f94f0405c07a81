"""Each limit refuses what is past it. tools/checks/measure_limits.py has the configs, and times the same refusals."""

import re
import runpy
from pathlib import Path

import pytest

import cntklite
from cntklite.builders.brainscript import budget
from tests.support import ROOT, build, job_for, write

TOOL = runpy.run_path(str(ROOT / "tools/checks/measure_limits.py"))


def assert_refused(case):
    TOOL["write_files"](case, Path())
    with pytest.raises(cntklite.CntkError, match=re.escape(case.message)) as error:
        cntklite.run("check", "configFile=main")
    assert "main" in str(error.value) or error.value.location.line


@pytest.mark.parametrize("name", TOOL["CONFIG_CASES"])
def test_a_config_past_a_limit_is_refused(name):
    assert_refused(TOOL["CONFIG_CASES"][name])


@pytest.mark.parametrize("name", TOOL["WORK_CASES"])
def test_work_without_end_is_refused(name, monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 20_000)  # to keep this quick
    assert_refused(TOOL["WORK_CASES"][name])


@pytest.mark.parametrize(
    "expression",
    [
        "Length (_Flat (a))",
        "Length (a << 0)",
        "Length (Format (a, ''))",
        "Length (Replace (s, ' ', ''))",
        pytest.param("Length (" + "1:" * 499 + "1)", id="listed array"),
        pytest.param("{" + "".join(f"m{i} = 1 ;" for i in range(500)) + "}.m0", id="record"),
        "(r with r).m0",
    ],
)
def test_work_on_a_large_value_counts_by_its_size(expression, monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 10_000)
    members = "".join(f"m{i} = 1 ;" for i in range(500))
    script = f"x = Input {{1}} ; a = Repeat (999, 1) ; s = Format ('', '999') ; r = {{ {members} }}\n"
    script += f"sum (n) = if n == 0 then 0 else {expression} + sum (n - 1)\n"
    assert "x" in build(script + "total = sum (2)")
    with pytest.raises(cntklite.CntkError, match="past the limit of 10000 steps"):
        build(script + "total = sum (200)")


def test_a_config_at_the_limits_is_read():
    for level in range(1, 200):
        write(f"f{level}", f"include=f{level + 1}\nv{level} = $v{level + 1}$")
    root = job_for("include=f1\nmany = 7*1000000", f"configFile={write('f200', 'v200 = deep')}").root
    assert root.text("v1") == "deep"
    assert root.integers("many") == [7] * 1_000_000


def test_a_network_of_a_thousand_layers_is_within_the_limits():
    network = build("y = LayerStack {1000, _ => DenseLayer {2, activation = ReLU}} (Input {2})")
    assert len(network.nodes) == 5001


def test_nodes_cost_no_more_than_their_expressions(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 10_000)
    assert len(build("i = Input {1} ; y = " + "i + " * 4500 + "i").nodes) == 4501


def test_brackets_in_strings_do_not_nest():
    assert job_for('x = "' + "(" * 300 + '"').root.text("x") == "(" * 300


def test_a_file_without_end_is_refused():
    with pytest.raises(cntklite.CntkError, match="past the limit of 4 MiB"):
        cntklite.run("configFile=/dev/zero")
