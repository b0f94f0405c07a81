"""Works out what a script's macros would expand to, so that too much is refused before any of it is made."""

from collections.abc import Iterable
from typing import NamedTuple

from cntklite.builders.ndl.syntax import Assignment, Call, Definition, Statement, parts
from cntklite.core.errors import CntkError, quoted

MAX_MACRO_NESTING = 100
MAX_EXPANDED = 500_000  # calls, lists and words


class _Cost(NamedTuple):
    size: int
    depth: int


class Budget:
    def __init__(self) -> None:
        self._definitions: dict[str, Definition] = {}
        self._costs: dict[str, _Cost] = {}
        self._spent = 0

    def spend(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Definition):
                self._note(statement)
                continue
            self._spent += self._cost([statement], ()).size
            if self._spent > MAX_EXPANDED:
                problem = f"macros expand the network past the limit of {MAX_EXPANDED} calls and arguments."
                raise CntkError(problem, statement.where)

    def _note(self, definition: Definition) -> None:
        self._definitions.setdefault(definition.name.lower(), definition)
        self._costs.clear()  # earlier macros may call this one
        for statement in definition.body:
            if isinstance(statement, Definition):
                self._note(statement)

    def _cost(self, statements: Iterable[Statement], calling: tuple[str, ...]) -> _Cost:
        size = depth = 0
        for statement in statements:
            if isinstance(statement, Definition):
                size += 1
                continue
            for part in parts(statement.value if isinstance(statement, Assignment) else statement, with_options=True):
                size += 1
                if isinstance(part, Call) and (macro := self._definitions.get(part.function.lower())):
                    cost = self._cost_of_call(macro, part, calling)
                    size, depth = size + cost.size, max(depth, cost.depth)
        return _Cost(size, depth)

    def _cost_of_call(self, macro: Definition, call: Call, calling: tuple[str, ...]) -> _Cost:
        name = macro.name
        if name in calling:  # NDL has no conditions, so this could never end
            chain = " -> ".join([*calling[calling.index(name) :][-8:], name])
            raise CntkError(f"the macro {quoted(name)} calls itself: {chain}.", call.where)
        if name not in self._costs and len(calling) < MAX_MACRO_NESTING:
            size, depth = self._cost([*macro.defaults, *macro.body], (*calling, name))
            self._costs[name] = _Cost(size, depth + 1)
        if name not in self._costs or len(calling) + self._costs[name].depth > MAX_MACRO_NESTING:
            raise CntkError(f"macros call each other past the limit of {MAX_MACRO_NESTING} deep.", call.where)
        return self._costs[name]
