"""A section of a config, and typed access to its options."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from cntklite.config.grammar import parse_array, parse_entries
from cntklite.config.limits import MAX_NESTING
from cntklite.config.options import INPUT_FILES, READER, TOP, section_kind
from cntklite.config.source import COMMAND_LINE, MAX_CHARACTERS, SourceText
from cntklite.config.usage import Usage
from cntklite.core.errors import CntkError, Location, UnsupportedError, located, quoted, suggestion
from cntklite.system.files import input_path, local_path

T = TypeVar("T")

MAX_SUBSTITUTED = 32 << 20  # characters that variables put into all the values of a section

VARIABLE = re.compile(r"\$([A-Za-z_]\w*)\$")
_ACTION = re.compile(r"(?i)\baction\s*=")
BOOLEANS = {
    **dict.fromkeys(["t", "T", "true", "True", "TRUE", "1"], True),
    **dict.fromkeys(["f", "F", "false", "False", "FALSE", "0", ""], False),
}


def _to_number(text: str, lowest: float, below: float) -> float:
    number = float(re.sub(r"(?i)^([+-]?)[\d.]*#inf.*", r"\1inf", text))
    if "_" in text or not (lowest <= number < below or lowest <= number == below == math.inf):
        raise ValueError
    return number


def _to_integer(text: str, lowest: float) -> int:
    number = _to_number(text, max(lowest, -(2**63)), 2**63)
    if not number.is_integer():
        raise ValueError
    return int(number)


def _range(noun: str, lowest: float, below: float = math.inf) -> str:
    start = f" from {lowest:g}" if lowest > -math.inf else ""
    end = f" to below {below:g}" if below < math.inf else ""
    return noun + start + end


def _as_text(value: object) -> str:
    """A program's value as a config would spell it."""
    if isinstance(value, Mapping):
        return "[]"
    return ":".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


@dataclass
class Entry:
    """A key and its value, after all overrides."""

    key: str
    value: SourceText
    location: Location
    expanded: SourceText | None = None
    members: Mapping[str, Any] | None = None  # of a section that a program gave
    is_override: bool = False  # whether the key was assigned more than once

    @property
    def is_section(self) -> bool:
        return self.value.text.startswith(("[", "{"))

    @property
    def looks_like_command(self) -> bool:
        return bool(_ACTION.search(self.value.text))

    @property
    def is_from_command_line(self) -> bool:
        """Whether the command line gave the value, or merged something into it."""
        return self.value.origins[-1] == COMMAND_LINE


class Section:
    """The options of one section. Keys ignore case, and one that is missing is sought in the enclosing sections.

    An accessor whose default is None treats the option as required.
    """

    def __init__(self, source: SourceText, name: str = "", parent: "Section | None" = None) -> None:
        self.name, self.parent, self.location = name, parent, source.location()
        self.usage: Usage = parent.usage if parent else Usage()
        self._source = source
        self._keeps_undefined: bool = parent._keeps_undefined if parent else False
        self._holder = parent  # the section that it is written in, which may be further out than its parent
        self._entries: dict[str, Entry] = {}
        self._substituted = 0
        merged: dict[str, list[SourceText]] = {}
        for key, value in parse_entries(source):
            parts = merged.setdefault(key.lower(), [])
            is_override = bool(parts)
            if not (parts and parts[0].text.startswith(("[", "{")) and value.text.startswith("[")):
                parts.clear()
                self._entries[key.lower()] = Entry(key, value, value.location())
            self._entries[key.lower()].is_override = is_override
            parts.append(value)
        action = merged["action"][-1].text if "action" in merged else ""
        self._kind: str = section_kind(name, action, parent._kind) if parent else TOP
        for key, entry in self._entries.items():
            entry.value = SourceText.joined(merged[key])
            self.usage.offered[entry.key, entry.location] = self._kind
        if parent is None:
            self._excuse_other_commands(source)

    def _excuse_other_commands(self, source: SourceText) -> None:
        """A config may hold commands that this run does not list, and variables that only those use."""
        variables = {name.lower() for name in VARIABLE.findall(source.text)}
        for key, entry in self._entries.items():
            if key in variables or entry.looks_like_command:
                self.usage.read.add((entry.key, entry.location))

    @staticmethod
    def of_values(
        values: Mapping[str, Any], location: Location, name: str = "", parent: "Section | None" = None
    ) -> "Section":
        """Options that a program gives. Its text is never parsed or expanded, and a mapping is a section."""
        section = Section(SourceText("", (location,)), name, parent)
        for key, value in values.items():
            members = value if isinstance(value, Mapping) else None
            text = _as_text(value)
            source = SourceText(text, (location,) * (text.count("\n") + 1))
            section._entries[str(key).lower()] = Entry(str(key), source, location, source, members)
            section.usage.offered[str(key), location] = READER
        return section

    def unobserved(self) -> "Section":
        """A copy of the top level whose options can be looked at without counting as used.

        An undefined variable stays as it is written, because a command that this run does not list may need it.
        """
        copy = Section(self._source)
        copy._keeps_undefined = True
        return copy

    def has(self, key: str) -> bool:
        return self._find(key) is not None

    def has_own(self, key: str) -> bool:
        return self.has(key) and key.lower() in self._entries

    def holder(self, key: str) -> "Section | None":
        """This section or the enclosing one that gives it the option."""
        found = self._find(key)
        return found[0] if found else None

    def written_path(self) -> list[str]:
        """The names that lead from the top level to where this section is written."""
        return [*self._holder.written_path(), self.name] if self._holder else []

    def ignore(self, *keys: str) -> None:
        """Accepts options that cannot change a result."""
        for key in keys:
            self._find(key)

    def where(self, key: str) -> Location:
        found = self._find(key)
        return found[1].location if found else self.location

    def error(self, key: str, problem: str, kind: type[CntkError] = CntkError) -> CntkError:
        return kind(problem, self.where(key))

    def unsupported(self, key: str, feature: str = "") -> CntkError:
        subject = feature or f"{key}={self.source(key).text[:60]}"
        return self.error(key, f"{subject} is not supported by this version of cntklite.", UnsupportedError)

    def source(self, key: str) -> SourceText:
        """The value, with its variables expanded."""
        found = self._find(key)
        if not found:
            place = f"the section '{self.name}'" if self.name else "the config"
            raise CntkError(f"{place} needs a value for '{key}'.", self.location if self.name else None)
        return found[0]._expanded(found[1], ())

    def expand(self, source: SourceText) -> SourceText:
        """Text from another file, with the variables that are visible from this section put in."""
        return self._expanded(Entry("", source, source.location()), ())

    def section(self, key: str, *, required: bool = True) -> "Section":
        """As in CNTK, a section that is absent and not required is empty, and inherits nothing either."""
        if not (required or self.has(key)):
            absent = Section(SourceText("", (self.location,)), key, self)
            absent.parent = None
            return absent
        source, found = self.source(key), self._find(key)
        if found and found[1].members is not None:
            return Section.of_values(found[1].members, found[1].location, key, self)
        if not source.text.startswith(("[", "{", "(")):
            raise self.error(key, f"{key} is {quoted(source.text)}; expected a section in [ ] or {{ }}.")
        section = Section(source, key, self)
        section._holder = self.holder(key)
        return section

    def listed_sections(self, key: str) -> list["Section"]:
        """The sections in a value such as ( [ ... ] : [ ... ] ), or the one section that it is."""
        source, sections, end = self.source(key), [], 0
        items = parse_array(source)
        if not source.text.startswith(("(", "[", "{")):
            raise self.error(key, f"{key} is {quoted(source.text)}; expected ( [ type = ... ] : [ type = ... ] ).")
        for item in items if all(item.startswith(("[", "{")) for item in items) else [source.text]:
            start = source.text.index(item, end)
            end = start + len(item)
            sections.append(Section(source.slice(start, end), key, self))
        return sections

    def entries(self) -> list[Entry]:
        return list(self._entries.values())

    def own_keys(self) -> list[str]:
        return [entry.key for entry in self._entries.values()]

    def subsections(self) -> Iterator["Section"]:
        for entry in self._entries.values():
            if entry.is_section:
                yield self.section(entry.key)

    def text(self, key: str, default: str | None = None) -> str:
        return self._typed(key, default, "", str)

    def path(self, key: str, default: str | None = None) -> Path:
        text = self.text(key, default)
        if not text:
            raise self.error(key, f"{key} is empty; expected a path.")
        with located(self.where(key)):
            return input_path(text) if key in INPUT_FILES else local_path(text)

    def boolean(self, key: str, default: bool | None = None) -> bool:
        return self._typed(key, default, "true or false", BOOLEANS.__getitem__)

    def integer(self, key: str, default: int | None = None, *, lowest: float = 0) -> int:
        return self._typed(key, default, _range("an integer", lowest), lambda text: _to_integer(text, lowest))

    def number(self, key: str, default: float | None = None, *, lowest: float = 0) -> float:
        return self._typed(key, default, _range("a number", lowest), lambda text: _to_number(text, lowest, math.inf))

    def choice(self, key: str, choices: Sequence[str], default: str | None = None) -> str:
        """One of the choices, in any case."""
        spellings = {choice.lower(): choice for choice in choices}
        return self._typed(key, default, f"one of {', '.join(choices)}", lambda text: spellings[text.lower()])

    def texts(self, key: str, default: list[str] | None = None) -> list[str]:
        return self._array(key, default, "", str)

    def integers(self, key: str, default: list[int] | None = None, *, lowest: float = 0) -> list[int]:
        return self._array(key, default, _range("integers", lowest), lambda text: _to_integer(text, lowest))

    def numbers(self, key: str, default: list[float] | None = None, *, below: float = math.inf) -> list[float]:
        return self._array(key, default, _range("numbers", 0, below), lambda text: _to_number(text, 0, below))

    def _array(self, key: str, default: list[T] | None, expected: str, convert: Callable[[str], T]) -> list[T]:
        def convert_all(_: str) -> list[T]:
            items = parse_array(self.source(key))
            converted = {item: convert(item) for item in set(items)}
            values = [converted[item] for item in items]
            if not values and default != []:
                raise ValueError
            return values

        return self._typed(key, default, f"{expected or 'names'} with colons between them", convert_all)

    def _typed(self, key: str, default: T | None, expected: str, convert: Callable[[str], T]) -> T:
        if default is not None and (not self.has(key) or self.source(key).text == "default"):
            return default
        text = self.source(key).text
        try:
            value = convert(text)
        except (ValueError, KeyError):
            raise self.error(key, f"{key} is {quoted(text)}; expected {expected}.") from None
        if value != default:
            names = [section.name for section in self.chain()]
            self.usage.given.append(((*reversed(names), key), value))
        return value

    def chain(self) -> Iterator["Section"]:
        """This section and those that it inherits from, innermost first."""
        section: Section | None = self
        while section:
            yield section
            section = section.parent

    def _find(self, key: str, *, is_option: bool = True) -> "tuple[Section, Entry] | None":
        if is_option:
            self.usage.asked[key.lower()] = key
        holders = [section for section in self.chain() if key.lower() in section._entries]
        found = [(holder, holder._entries[key.lower()]) for holder in holders]
        # Those further out are overridden, not mistaken.
        self.usage.read.update((entry.key, entry.location) for _, entry in found)
        return found[0] if found else None

    def _expanded(self, entry: Entry, expanding: tuple[str, ...]) -> SourceText:
        """The value with its variables put in. A section is expanded in its holder, so it never sees its own."""
        if entry.expanded is not None:
            return entry.expanded
        if len(expanding) > MAX_NESTING:
            raise CntkError(f"variables nest past the limit of {MAX_NESTING}.", entry.location)
        if entry.key in expanding:
            chain = " -> ".join((*expanding[-8:], entry.key))
            raise CntkError(f"variables refer to each other without end: {chain}.", entry.location)
        size, values = len(entry.value.text), dict[str, str]()

        def error(problem: str, match: re.Match[str]) -> CntkError:
            return CntkError(problem, entry.value.location(match.start()))

        def look_up(name: str, match: re.Match[str]) -> str:
            found = self._find(name, is_option=False)
            if not found and self._keeps_undefined:
                return match[0]
            if not found:
                known = [key for section in self.chain() for key in section.own_keys()]
                message = f"the variable ${name}$ is not defined. Define it at the top level, or on the command line."
                raise error(message + suggestion(name, known), match)
            value = found[0]._expanded(found[1], (*expanding, entry.key)).text
            if "\n" in value:
                raise error(f"the variable ${name}$ has several lines; expected one.", match)
            return value

        def substitute(match: re.Match[str]) -> str:
            nonlocal size
            if (value := values.get(match[1])) is None:
                value = values[match[1]] = look_up(match[1], match)
            size += len(value)
            self._substituted += len(value)
            if size > MAX_CHARACTERS:
                raise error(f"variables expand this past the limit of {MAX_CHARACTERS >> 20} MiB.", match)
            if self._substituted > MAX_SUBSTITUTED:
                raise error(f"variables expand past the limit of {MAX_SUBSTITUTED >> 20} MiB in all.", match)
            return value

        entry.expanded = SourceText(VARIABLE.sub(substitute, entry.value.text), entry.value.origins)
        return entry.expanded
