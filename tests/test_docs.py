"""The examples in the docs run, in a scratch folder that has the repository's configs."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import cntklite
from cntklite.nodes.node import REGISTRY
from tests.support import ROOT, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name)


@pytest.fixture(autouse=True)
def like_the_repository():
    Path("configs").symlink_to(ROOT / "configs")
    registered = dict(REGISTRY)
    yield
    REGISTRY.clear()
    REGISTRY.update(registered)


@pages_with("python")
def test_python_examples(page):
    code = "\n".join(blocks(page, "python"))
    assert "assert " in code
    runpy.run_path(str(write("example.py", code)))


@pages_with("cntk")
def test_config_examples(page, capsys):
    for config in blocks(page, "cntk"):
        cntklite.run(*["check"] * ("command" not in config), f"configFile={write('example.cntk', config)}")
        log = capsys.readouterr().err
        assert log.endswith("COMPLETED.\n")
        assert "WARNING" not in log


def test_command_lines(capsys):
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cntklite ")]
    for arguments in commands:
        cntklite.run(*arguments)
    jobs = [arguments for arguments in commands if arguments[0] != "inspect"]
    assert capsys.readouterr().err.count("COMPLETED.") == len(jobs) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_node_reference_is_current():
    page = runpy.run_path(str(ROOT / "tools/generate/node_reference.py"))["page"]()
    assert (ROOT / "docs/reference/nodes.md").read_text() == page, "run `make docs`"
