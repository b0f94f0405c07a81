"""Cuts a MEL script into commands and stretches of NDL, and checks each command's form before any of them runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from cntklite.builders.ndl.files import section_statements, selected_sections
from cntklite.builders.ndl.grammar import parse_statements
from cntklite.builders.ndl.syntax import Statement
from cntklite.config.grammar import Item, split_items
from cntklite.config.section import BOOLEANS, Section
from cntklite.config.source import SourceText
from cntklite.core.errors import CntkError, Location, located, quoted, suggestion


class Form(NamedTuple):
    parameters: str  # a last one that ends in ... may be repeated
    option: str = ""
    other_names: tuple[str, ...] = ()


# An abbreviation means the first that it fits, so the order is CNTK's.
FORMS = {
    "CreateModel": Form(""),
    "CreateModelWithName": Form("model"),
    "LoadModel": Form("path", "format"),
    "LoadModelWithName": Form("model, path", "format"),
    "LoadNDLSnippet": Form("model, path", "section"),
    "SaveDefaultModel": Form("path", "format"),
    "SaveModel": Form("model, path", "format"),
    "SetDefaultModel": Form("model"),
    "UnloadModel": Form("model..."),
    "DumpModel": Form("model, path", "includeData", ("Dump",)),
    "DumpNode": Form("nodes, path", "includeData"),
    "CopyNode": Form("from, to", "copyFlag", ("Copy",)),
    "CopySubTree": Form("roots, model, prefix", "copyFlag"),
    "CopyNodeInputs": Form("from, to", "", ("CopyInputs",)),
    "SetNodeInput": Form("nodes, index, input", "", ("SetInput",)),
    "SetNodeInputs": Form("node, input...", "", ("SetInputs",)),
    "SetProperty": Form("nodes, property, value"),
    "SetPropertyForSubTree": Form("roots, property, value"),
    "RemoveNode": Form("nodes...", "", ("Remove", "DeleteNode", "Delete")),
    "Rename": Form("from, to"),
    "ReviseParameter": Form("nodes, path"),
}
_COMMAND_NAMES = {spelling: name for name, form in FORMS.items() for spelling in (name, *form.other_names)}
_OPTION_VALUES = {"format": ("cntk", "cntk_legacy_no_tensorlib"), "copyFlag": ("all", "value")}

_ARGUMENT = re.compile(r'(?:"[^"]*+"|[^",\n])++')  # unlike in NDL, a name may have brackets and a path colons
_OPTION = re.compile(r"(\w++)[ \t]*+=(.*)")
_MAY_SELECT = re.compile(r"\b(?:load|edit)[ \t]*=", re.IGNORECASE)


@dataclass(frozen=True)
class Command:
    where: Location
    name: str
    arguments: list[str]
    option: str  # its value, or nothing


@dataclass(frozen=True)
class NewModel:
    """A model that a script builds with `name = [ NDL ]`."""

    where: Location
    name: str
    statements: list[Statement]


@dataclass(frozen=True)
class InlineNdl:
    """Neighbouring NDL statements. They run together, so that they can make a loop."""

    where: Location
    statements: list[Statement]


Step = Command | NewModel | InlineNdl


def spelled_out(word: str, names: Mapping[str, str], kind: str) -> str:
    """The name that a word or its abbreviation stands for. `names` maps each spelling to its meaning."""
    if not (name := _completed(word, names)):
        expected = ", ".join(dict.fromkeys(names.values()))
        raise CntkError(f"there is no {kind} {quoted(word)}.{suggestion(word, names) or f' Expected {expected}.'}")
    return name


def _completed(word: str, names: Mapping[str, str]) -> str | None:
    """The name that starts with the word, in any letter case. The word must be at least half of it."""
    fitting = (name for name in names if name.lower().startswith(word.lower()) and len(word) >= len(name) // 2)
    return names.get(next(fitting, ""))


def to_boolean(text: str, name: str) -> bool:
    if text not in BOOLEANS:
        raise CntkError(f"{name} is {quoted(text)}; expected true or false.")
    return BOOLEANS[text]


def parse_script(source: SourceText) -> tuple[list[Statement], list[Step]]:
    """The macros in the sections that `load` names, and the steps of those that `edit` names, or of the whole file."""
    file = Section(source) if _MAY_SELECT.search(source.text) else None
    if not (file and (file.has("load") or file.has("edit"))):
        return [], list(_steps(source))
    if not file.has("edit"):
        raise file.error("load", "the script has load=, so it also needs edit= to name the sections to run.")
    macros = section_statements(file, {"load": file}) if file.has("load") else []
    groups = (item for name in selected_sections(file, file, "edit") for item in split_items(file.source(name), ";"))
    return macros, [step for group, _ in groups for step in _steps(group.slice(1, len(group.text) - 1))]


def _steps(source: SourceText) -> Iterator[Step]:
    items = split_items(source, ";")
    starts = [item.source.text[:1] for item in items[1:]] + [""]
    pieces = [
        item.source if start in ("=", "{", "[") else _step(item)  # a macro's body comes next
        for item, start in zip(items, starts, strict=False)
    ]
    for _, group in groupby(pieces, lambda piece: isinstance(piece, SourceText)):
        run = list(group)
        if texts := [piece for piece in run if isinstance(piece, SourceText)]:
            yield InlineNdl(texts[0].location(), parse_statements(SourceText.joined(texts)))
        yield from (piece for piece in run if not isinstance(piece, SourceText))


def _step(item: Item) -> Step | SourceText:
    """Parses one item of a script as a MEL step. Anything else is NDL, and comes back as text."""
    source, start = item
    where, group = source.location(), source.slice(start)
    key, equals, function = (part.strip() for part in source.text[:start].partition("="))
    if not key:
        return source
    with located(where):
        if equals and not function and group.text.startswith(("[", "{")):
            return NewModel(where, key, parse_statements(group, in_brackets=True))
        if not equals and not group.text.startswith("("):
            raise CntkError(f"found {quoted(source.text)}; expected Command(...) or name = value.")
        name = _completed(function, _COMMAND_NAMES) if equals else spelled_out(key, _COMMAND_NAMES, "command")
        if equals and not (name in ("CreateModel", "LoadModel") and group.text.startswith("(")):
            return source
        assert name
        words = [word for match in _ARGUMENT.findall(group.text[1:-1]) if (word := match.strip())]
        if name in ("CreateModel", "LoadModel"):
            command = _command(where, name, words)
            return Command(where, f"{name}WithName", [key if equals else "default", *command.arguments], command.option)
        return _command(where, name, words)


def _command(where: Location, name: str, words: Sequence[str]) -> Command:
    form, value = FORMS[name], ""
    count = len(form.parameters.split())
    if form.option and len(words) == count + 1 and (option := _OPTION.fullmatch(words[-1])):
        spelled_out(option[1], {form.option: form.option}, "option")
        words, value = words[:-1], _unquoted(option[2])
        if form.option in _OPTION_VALUES:
            value = spelled_out(value, {each: each for each in _OPTION_VALUES[form.option]}, form.option)
        elif form.option == "includeData":
            to_boolean(value, form.option)
    if len(words) < count or (len(words) > count and not form.parameters.endswith("...")):
        expected = f"{name}({form.parameters}, {form.option}=)" if form.option else f"{name}({form.parameters})"
        raise CntkError(f"{name} got {len(words)} arguments; expected {expected}.")
    return Command(where, name, [_unquoted(word) for word in words], value)


def _unquoted(text: str) -> str:
    return text.replace('"', "").strip()
