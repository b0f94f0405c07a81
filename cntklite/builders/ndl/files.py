"""Finds the files and sections that hold NDL."""

import re
from collections.abc import Iterator

from cntklite.builders.ndl.grammar import parse_statements
from cntklite.builders.ndl.syntax import Statement
from cntklite.config.limits import SourceBudget
from cntklite.config.section import Section
from cntklite.config.source import SourceText
from cntklite.core.errors import Location, quoted, suggestion
from cntklite.system.files import input_path

SELECTORS = ("load", "run")
_MAY_SELECT = re.compile(r"\b(?:load|run)[ \t]*=", re.IGNORECASE)


class ScriptFiles:
    """Reads files with the variables of a section put in, up to a config's limits for them all."""

    def __init__(self, config: Section) -> None:
        self._config, self._budget = config, SourceBudget()

    def read(self, key: str, name: str, where: Location | None = None) -> SourceText:
        where = where or self._config.where(key)
        self._budget.count_include(1, where)
        source = self._budget.add(SourceText.of_file(input_path(name.strip()), f"{key} file", where))
        return self._config.expand(source.without_comments())

    def macros(self) -> Iterator[list[Statement]]:
        """The statements of each file in `ndlMacros`."""
        for name in filter(None, self._config.text("ndlMacros", "").split("+")):
            yield file_statements(self.read("ndlMacros", name), None)


def file_statements(source: SourceText, config: Section | None) -> list[Statement]:
    """The sections that `load` and `run` name, or without those the whole file. The config's values win."""
    selectors = {key: config for key in SELECTORS if config and config.has(key)}
    if selectors or _MAY_SELECT.search(source.text):
        file = Section(source)
        if selectors := {key: file for key in SELECTORS if file.has(key)} | selectors:
            return section_statements(file, selectors)
    return parse_statements(source)


def section_statements(holder: Section, selectors: dict[str, Section]) -> list[Statement]:
    """The statements of the selected sections. `selectors` says where each of `load` and `run` is set."""
    statements = []
    for key in filter(selectors.__contains__, SELECTORS):
        for name in {name.lower(): name for name in selected_sections(holder, selectors[key], key)}.values():
            if name.lower() == holder.name.lower():
                holder.ignore(*holder.own_keys())  # the builder's own entries are the statements
            statements += parse_statements(holder.source(name), in_brackets=True)
    return statements


def selected_sections(holder: Section, selector: Section, key: str) -> list[str]:
    names = selector.texts(key)
    for name in dict.fromkeys(names):
        if not (holder.has(name) and holder.source(name).text.startswith(("[", "{"))):
            problem = f"{key} names {quoted(name)}, but {holder.location.file} has no section of that name."
            raise selector.error(key, problem + suggestion(name, holder.own_keys()))
    return names
