"""Keeps what differs between systems in its place."""

import ast
import re

from tests.support import ROOT

PACKAGE = ROOT / "cntklite"


def public_names(module):
    body = ast.parse((PACKAGE / "system" / module).read_bytes()).body
    names = {node.name for node in body if isinstance(node, ast.FunctionDef)}
    names |= {getattr(node.targets[0], "id", "_") for node in body if isinstance(node, ast.Assign)}
    return {name for name in names if not name.startswith("_")}


def test_each_system_offers_the_same_names():
    assert public_names("posix.py") == public_names("windows.py")


def test_only_two_headers_know_the_system():
    particular = re.compile(
        rb"_WIN32|__APPLE__|__linux__|__builtin_cpu|<(pthread|unistd|windows|sched|signal|sys/\w+)\.h>"
    )
    sources = PACKAGE.rglob("*.[ch]")
    assert {path.name for path in sources if particular.search(path.read_bytes())} == {"processor.h", "system.h"}
