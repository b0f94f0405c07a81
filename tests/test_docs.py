"""The manual's examples run, its transcripts are true, its links lead somewhere and its generated pages are current.

The blocks of a page run from top to bottom, in a scratch folder that has the repository's configs:

- A block after a paragraph with "Save ... as `NAME`" is saved under that name.
- Any other `cntk` block is run, or checked if it has no `command`, and may give no warning.
- The `python` blocks share their variables, and must assert something. Their `test_` functions are called.
- In a `sh` block, the lines that start with `cntklite` are run.
- In a `console` block, each line that starts with `$` is run, and must print the lines below it. There `...` stands for
  any text, or alone on a line for any lines. Times are not compared, and other numbers may differ by rounding.
"""

import math
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pytest

import cntklite
from cntklite.nodes.node import REGISTRY
from cntklite.readers import registry
from cntklite.system.log import failure_line
from tests.support import ROOT, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SAVE_AS = re.compile(r"\b[Ss]ave\s[^`.]*\bas\s+`([^`]+)`[.:]$")
FRACTION = r"\d+\.\d+(?:e-?\d+)?"
TIME = re.compile(r"(?<=epochTime=)\S+")


class Block(NamedTuple):
    language: str
    text: str
    file_name: str | None


def blocks(page):
    text = page.read_text()
    for match in FENCED.finditer(text):
        save_as = SAVE_AS.search(text[: match.start()].rstrip().rpartition("\n\n")[2])
        yield Block(match[1], match[2], save_as[1] if save_as else None)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def same_line(shown, printed):
    shown, printed = TIME.sub("", shown), TIME.sub("", printed)
    parts = [f"({FRACTION})".join(map(re.escape, re.split(FRACTION, part))) for part in shown.split("...")]
    match = re.fullmatch(".*".join(parts), printed.rstrip())
    pairs = zip(re.findall(FRACTION, shown), match.groups(), strict=True) if match else ()
    return bool(match) and all(math.isclose(float(a), float(b), rel_tol=1e-3) for a, b in pairs)


def same_lines(shown, printed):
    if not shown:
        return not printed
    if shown[0] == "...":
        return any(same_lines(shown[1:], printed[start:]) for start in range(len(printed) + 1))
    return bool(printed) and same_line(shown[0], printed[0]) and same_lines(shown[1:], printed[1:])


def run_as_the_command(arguments):
    try:
        cntklite.run(*arguments)
    except cntklite.CntkError as error:
        print(failure_line(error), file=sys.stderr)


class Follower:
    """Does with each block what someone who follows the page would."""

    def __init__(self, capfd, module):
        self._capfd, self._variables = capfd, vars(module)

    def follow(self, block):
        self._capfd.readouterr()
        if block.file_name:
            write(block.file_name, block.text)
        elif block.language == "python":
            self._run_python(block.text)
        elif block.language == "cntk":
            self._run_config(block.text)
        elif block.language == "sh":
            for line in re.findall(r"^cntklite .*", block.text.replace("\\\n", ""), re.MULTILINE):
                cntklite.run(*shlex.split(line, comments=True)[1:])
        elif block.language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE):
                self._compare(command, shown)

    def _run_python(self, code):
        exec(compile(code, "example.py", "exec"), self._variables)
        for name in re.findall(r"^def (test_\w+)", code, re.MULTILINE):
            self._variables[name]()

    def _run_config(self, config):
        subcommand = [] if "command" in config else ["check"]
        cntklite.run(*subcommand, f"configFile={write('example.cntk', config)}")
        log = self._capfd.readouterr().err
        assert log.endswith("COMPLETED.\n")
        assert "WARNING" not in log

    def _compare(self, command, shown):
        program, *arguments = words = shlex.split(command, comments=True)
        if program == "cntklite":
            run_as_the_command(arguments)
        else:
            subprocess.run(words, check=True)
        output = self._capfd.readouterr()
        printed = (output.err + output.out).strip("\n")
        assert same_lines(shown.strip("\n").splitlines(), printed.splitlines()), f"$ {command}\n{printed}"
        assert ("EXCEPTION occurred" in printed) == ("EXCEPTION occurred" in shown)


@pytest.fixture
def like_the_repository(monkeypatch):
    """Provides the configs, and afterwards forgets the nodes and the readers that a page has added."""
    monkeypatch.setattr(registry, "TYPES", list(registry.TYPES))
    Path("configs").symlink_to(ROOT / "configs")
    registered = dict(REGISTRY)
    yield
    REGISTRY.clear()
    REGISTRY.update(registered)


@each_of([page for page in PAGES if any(blocks(page))])
def test_examples(page, like_the_repository, capfd, monkeypatch):
    code = "".join(block.text for block in blocks(page) if block.language == "python")
    assert not code or "assert " in code
    monkeypatch.setitem(sys.modules, "example", ModuleType("example"))
    follower = Follower(capfd, sys.modules["example"])
    for block in blocks(page):
        follower.follow(block)


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        ("ce = 0.50001 * 7; epochTime=9.9s\nDone.", True),
        ("...\nDone.", True),
        ("ce = 0.5 ...\n...", True),
        ("ce = 0.51 * 7; epochTime=1.0s\nDone.", False),
        ("ce = 0.5 * 8; epochTime=1.0s\nDone.", False),
        ("Done.", False),
        ("ce = 0.5 ...", False),
        ("...\nDone.\nMore.", False),
    ],
)
def test_a_transcript_may_differ_only_in_times_and_rounding(shown, is_true):
    assert same_lines(shown.splitlines(), ["ce = 0.5 * 7; epochTime=1.0s", "Done."]) == is_true


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """The names that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    targets = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


@each_of(PAGES)
def test_links_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    readme, *manual = PAGES
    assert set(manual) - {path for path, _ in links(readme)} == set()


@pytest.mark.parametrize(("script", "name"), [("node_reference.py", "nodes.md"), ("ops_reference.py", "ops.md")])
def test_generated_pages_are_current(script, name):
    page = runpy.run_path(str(ROOT / "tools/generate" / script))["page"]()
    assert (ROOT / "docs/reference" / name).read_text() == page, "run `make docs`"
