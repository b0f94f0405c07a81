"""The arguments of one call of a function, as the values that a node's settings take."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from cntklite.builders.ndl.scopes import Instance, Items, Reference, Term, result_of
from cntklite.builders.ndl.syntax import Assignment, Word
from cntklite.config.section import BOOLEANS
from cntklite.core.errors import CntkError, quoted, suggestion
from cntklite.nodes.settings import TEXT, Kind

T = TypeVar("T")

_INFINITY = re.compile(r"([-+]?)(?:[0-9.]*#)?inf(?:inity)?", re.IGNORECASE)


def undefined_hint(name: Reference) -> str:
    """A sentence about a word that names nothing."""
    if re.search(r"\w[-+*/]\w", name.word.text):
        return " NDL has no arithmetic."
    return suggestion(name.word.text, name.scope.visible_names())


class Arguments:
    """The arguments of a call. It notes which options were asked for, so that the others can be pointed out."""

    def __init__(self, instance: Instance) -> None:
        self.function, self.where, self.positional = instance.call.function, instance.where, instance.positional
        self._options = instance.options
        self.asked = {"tag": "tag"}

    def require(self, names: Sequence[str], optional: int = 0) -> None:
        """Checks the number of positional arguments."""
        if not len(names) <= len(self.positional) <= len(names) + optional:
            more = "" if not optional else f" or {len(names) + 1}" if optional == 1 else " or more"
            expected = f"{len(names)}{more} ({', '.join(names)})"
            raise CntkError(f"{self.function} got {len(self.positional)} arguments; expected {expected}.", self.where)

    def at(self, index: int, name: str, kind: Kind[T]) -> T:
        return self._converted(self.positional[index], name, kind)

    def is_number(self, index: int) -> bool:
        return isinstance(value := result_of(self.positional[index]), Reference) and value.word.is_number

    def is_given(self, key: str) -> bool:
        return key.lower() in self._options

    def has(self, key: str) -> bool:
        """Whether an option is given, which from now on counts as read."""
        self.asked[key.lower()] = key
        return self.is_given(key)

    def option(self, key: str, kind: Kind[T], default: T) -> T:
        return self._converted(self._options[key.lower()][1], key, kind) if self.has(key) else default

    def choice(self, key: str, choices: Sequence[str], default: str) -> str:
        """Reads an option that is one of the choices, in any letter case."""
        text, spellings = self.option(key, TEXT, default), {choice.lower(): choice for choice in choices}
        if text.lower() not in spellings:
            problem = f"{key} is {quoted(text)}; expected one of {', '.join(choices)}.{suggestion(text, choices)}"
            raise CntkError(problem, self._options[key.lower()][0].where)
        return spellings[text.lower()]

    def ignore(self, *keys: str) -> None:
        """Accepts options that cannot change a result."""
        self.asked |= {key.lower(): key for key in keys}

    def unread(self) -> list[Assignment]:
        return [option for key, (option, _) in self._options.items() if key not in self.asked]

    def _converted(self, term: Term, name: str, kind: Kind[T]) -> T:
        value = result_of(term)
        if isinstance(value, Instance) and kind is TEXT:
            value = term  # text that happens to be a node's name too
        readings: Sequence[object] = []
        if isinstance(value, Reference):
            readings = _readings(value.word)
        elif isinstance(value, Items):
            words = [item.word for item in map(result_of, value.terms) if isinstance(item, Reference)]
            flags = [BOOLEANS.get(word.text) for word in words]  # 0 and 1 may be either
            readings = [[_readings(word)[0] for word in words], flags] if len(words) == len(value.terms) else []
        for reading in readings:
            with suppress(ValueError):
                return kind.convert(reading)
        found, hint = "a list" if isinstance(value, Items) else "a node", ""
        if isinstance(value, Reference):
            found, hint = quoted(value.word.text), "" if value.word.is_number else undefined_hint(value)
        if value.where != term.where:
            hint += f" It comes from {value.where}."
        raise CntkError(f"{name} of {self.function} is {found}; expected {kind.description}.{hint}", term.where)


def _readings(word: Word) -> list[float | bool | str]:
    """What a word can mean, the likeliest first."""
    readings: list[float | bool | str] = [float(word.text)] if word.is_number else []
    if infinity := _INFINITY.fullmatch(word.text):
        readings.append(float(f"{infinity[1]}inf"))
    if word.text in BOOLEANS:
        readings.append(BOOLEANS[word.text])
    return [*readings, word.text]
