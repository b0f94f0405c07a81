"""NDL's syntax tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from cntklite.core.errors import Location

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


@dataclass(frozen=True, slots=True)
class Word:
    """A number, a name or plain text. Quotes make no difference: a word is text if nothing has that name."""

    where: Location
    text: str

    @property
    def is_number(self) -> bool:
        return _NUMBER.fullmatch(self.text) is not None


@dataclass(frozen=True, slots=True)
class List:
    where: Location
    items: list["Expression"]


@dataclass(frozen=True, slots=True)
class Call:
    where: Location
    function: str
    positional: list["Expression"]
    options: list["Assignment"]


Expression = Word | List | Call


@dataclass(frozen=True, slots=True)
class Assignment:
    """A statement, an option of a call, or a macro's parameter with its default."""

    where: Location
    name: str
    value: Expression


@dataclass(frozen=True, slots=True)
class Definition:
    where: Location
    name: str
    parameters: list[str]
    defaults: list[Assignment]
    body: list["Statement"]


Statement = Assignment | Definition | Call


def parts(expression: Expression, *, with_options: bool) -> Iterator[Expression]:
    """The expression and all that is in it."""
    pending = [expression]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, List):
            pending += part.items
        elif isinstance(part, Call):
            pending += part.positional + [option.value for option in part.options if with_options]
