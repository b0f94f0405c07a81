"""The grammars' own instance of pyparsing's core, loaded from the installed pyparsing.

The whole package takes three times as long to import, for helpers that no grammar needs. Also, its settings are
global: a program that turns on packrat parsing, as matplotlib does, or changes the default whitespace would change our
grammars too. The module named `pyparsing` is neither imported nor changed.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["ParseBaseException", "ParseResults", "pp"]

_installed = find_spec("pyparsing")
__path__ = list((_installed and _installed.submodule_search_locations) or [])  # makes its files our submodules


def _core() -> ModuleType:
    try:
        return import_module(f"{__name__}.core")
    except ImportError:  # a release whose core cannot stand alone, or a program that is frozen into one file
        return import_module("pyparsing")


if TYPE_CHECKING:
    import pyparsing as pp
    from pyparsing import ParseBaseException, ParseResults
else:
    pp = _core()
    ParseBaseException, ParseResults = pp.ParseBaseException, pp.ParseResults
