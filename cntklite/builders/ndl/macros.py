"""The macros that a network may call, and what calling them would cost."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cntklite.builders.ndl.syntax import Assignment, Call, Definition, Expression, List, Word
from cntklite.common.errors import CntkError, quoted

MAX_MACRO_NESTING = 100
MAX_EXPANDED = 500_000  # calls, lists and words


class Macro(NamedTuple):
    definition: Definition
    statements: list[Assignment]  # a call with no name has been given one


class _Cost(NamedTuple):
    size: int
    depth: int


def _parts(expression: Expression, *, with_options: bool) -> Iterator[Expression]:
    """The expression and all that is in it."""
    pending = [expression]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, List):
            pending += part.items
        elif isinstance(part, Call):
            pending += part.positional + [option.value for option in part.options if with_options]


class Macros:
    """It also gives out the names of nested calls, since defining a macro uses up some of their numbers."""

    def __init__(self) -> None:
        self._macros: dict[str, Macro] = {}
        self._costs: dict[str, _Cost] = {}
        self._expanded = self._last_number = 0

    def get(self, name: str) -> Macro | None:
        return self._macros.get(name.lower())

    def names(self) -> list[str]:
        return [macro.definition.name for macro in self._macros.values()]

    def next_name(self) -> str:
        """CNTK numbers every call, list and number that it reads outside options, whether it has a name or not."""
        self._last_number += 1
        return f"unnamed{self._last_number}"

    def skip_names(self, expression: Expression) -> None:
        numbered = (not isinstance(part, Word) or part.is_number for part in _parts(expression, with_options=False))
        self._last_number += sum(numbered)

    def define(self, definition: Definition) -> None:
        if earlier := self.get(definition.name):
            problem = f"the macro {quoted(definition.name)} is defined already, in {earlier.definition.where}."
            raise CntkError(problem, definition.where)
        macro = self._macros[definition.name.lower()] = Macro(definition, [])
        self._costs.clear()
        for statement in definition.body:
            if isinstance(statement, Definition):
                self.define(statement)
                continue
            if isinstance(statement, Call):
                statement = Assignment(statement.where, f"unnamed{self._last_number + 1}", statement)
            macro.statements.append(statement)
            self.skip_names(statement.value)

    def require_affordable(self, statement: Assignment) -> None:
        """Refuses a statement that would expand past a limit, before any of that work is done."""
        self._expanded += self._cost([statement.value], ()).size
        if self._expanded > MAX_EXPANDED:
            problem = f"macros expand the network past the limit of {MAX_EXPANDED} calls and arguments."
            raise CntkError(problem, statement.where)

    def _cost(self, expressions: Iterable[Expression], calling: tuple[str, ...]) -> _Cost:
        size = depth = 0
        for expression in expressions:
            for part in _parts(expression, with_options=True):
                size += 1
                if isinstance(part, Call) and (macro := self.get(part.function)):
                    cost = self._cost_of_call(macro, part, calling)
                    size, depth = size + cost.size, max(depth, cost.depth)
        return _Cost(size, depth)

    def _cost_of_call(self, macro: Macro, call: Call, calling: tuple[str, ...]) -> _Cost:
        name = macro.definition.name
        if name in calling:  # NDL has no conditions, so this could never end
            chain = " -> ".join([*calling[calling.index(name) :][-8:], name])
            raise CntkError(f"the macro {quoted(name)} calls itself: {chain}.", call.where)
        if name not in self._costs and len(calling) < MAX_MACRO_NESTING:
            values = [assignment.value for assignment in macro.definition.defaults + macro.statements]
            size, depth = self._cost(values, (*calling, name))
            self._costs[name] = _Cost(size, depth + 1)
        if name not in self._costs or len(calling) + self._costs[name].depth > MAX_MACRO_NESTING:
            raise CntkError(f"macros call each other past the limit of {MAX_MACRO_NESTING} deep.", call.where)
        return self._costs[name]
