"""A script with its macros expanded, and what the names in it refer to."""

from __future__ import annotations

from dataclasses import dataclass, field

from cntklite.builders.ndl.syntax import Assignment, Call, Word
from cntklite.core.errors import CntkError, Location, quoted

MAX_NAME_LENGTH = 1000
MAX_FORWARD_NAMES = 1000  # names that each stand for another that is defined further down


@dataclass(eq=False, slots=True)
class Reference:
    """A word, and the scope in which it may be a name."""

    word: Word
    scope: Scope
    target: Term | None = None
    is_being_followed: bool = False

    @property
    def where(self) -> Location:
        return self.word.where


@dataclass(eq=False, slots=True)
class Items:
    where: Location
    terms: list[Term]


@dataclass(eq=False, slots=True)
class Instance:
    """One use of a function or a macro. Each expansion of a macro has its own instances of the calls in it."""

    call: Call
    scope: Scope
    name: str
    positional: list[Term] = field(default_factory=list)
    options: dict[str, tuple[Assignment, Term]] = field(default_factory=dict)  # by lower case
    body: Scope | None = None  # of a macro
    result: Term | None = None

    @property
    def where(self) -> Location:
        return self.call.where

    def full_name(self) -> str:
        """The names of the macro calls that it is inside, and its own."""
        name, owner = self.name, self.scope.owner
        while owner and len(name) <= MAX_NAME_LENGTH:
            name, owner = f"{owner.name}.{name}", owner.scope.owner
        if len(name) > MAX_NAME_LENGTH:
            raise CntkError(f"the node's name is past the limit of {MAX_NAME_LENGTH} characters.", self.where)
        return name


Term = Reference | Items | Instance


@dataclass(eq=False, slots=True)
class Scope:
    """The top level, or one expansion of a macro, which also sees the top level. Names ignore case."""

    owner: Instance | None = None
    top: Scope | None = None
    symbols: dict[str, tuple[str, Term]] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)

    def define(self, name: str, term: Term, where: Location) -> None:
        if earlier := self.symbols.get(name.lower()):
            hint = "" if earlier[0] == name else f" Names ignore case, so it is the same as {quoted(earlier[0])}."
            raise CntkError(f"{quoted(name)} is defined twice.{hint}", where)
        self.symbols[name.lower()] = name, term

    def own(self, name: str) -> Term | None:
        if found := self.symbols.get(name.lower()):
            self.read.add(name.lower())
        return found[1] if found else None

    def own_names(self) -> list[str]:
        return [name for name, _ in self.symbols.values()]

    def visible_names(self) -> list[str]:
        return (self.top.own_names() if self.top else []) + self.own_names()


def follow(term: Term, depth: int = 0) -> Term:
    """What a term stands for. A word that names nothing stands for itself."""
    if not isinstance(term, Reference):
        return term
    if term.target is None:
        if term.is_being_followed:
            raise CntkError(f"{quoted(term.word.text)} is defined by itself.", term.where)
        if depth > MAX_FORWARD_NAMES:
            raise CntkError(f"names refer ahead to other names past the limit of {MAX_FORWARD_NAMES}.", term.where)
        term.is_being_followed = True
        found = None if term.word.is_number else _look_up(term.word.text, term.scope, depth + 1)
        term.target = found or term
    return term.target


def _look_up(name: str, scope: Scope, depth: int) -> Term | None:
    """Finds what a name stands for. Dots lead into macro calls, though a name may also have dots of its own."""
    if len(name) > MAX_NAME_LENGTH:
        return None
    if not (scope.own(name) or scope.own(name.partition(".")[0])):
        scope = scope.top or scope
    while not (term := scope.own(name)):
        head, _, name = name.partition(".")
        holder = follow(first, depth) if (first := scope.own(head)) else None
        if not (isinstance(holder, Instance) and holder.body):
            return None
        scope = holder.body
    return follow(term, depth)


def result_of(term: Term) -> Term:
    """What a term stands for, where a call of a macro stands for what it returns."""
    value, calls = follow(term), dict[Instance, None]()
    while isinstance(value, Instance) and value.result:
        if value in calls:
            raise CntkError(f"{quoted(value.name)} is defined by itself.", value.where)
        calls[value] = None
        value = follow(value.result)
    for call in calls:
        call.result = value  # so that a chain of macros which return an argument is walked once
    return value
