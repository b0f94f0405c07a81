"""The macros that a network may call."""

import re
from typing import NamedTuple

from cntklite.builders.ndl.syntax import Assignment, Call, Definition, Expression, Word, parts
from cntklite.core.errors import CntkError, quoted


class Macro(NamedTuple):
    definition: Definition
    statements: list[Assignment]  # a call with no name has been given one


class Macros:
    """Holds the macros, and names nested calls, since defining a macro uses up some of their numbers."""

    def __init__(self) -> None:
        self._macros: dict[str, Macro] = {}
        self._last_number = 0

    def get(self, name: str) -> Macro | None:
        return self._macros.get(name.lower())

    def names(self) -> list[str]:
        return [macro.definition.name for macro in self._macros.values()]

    def next_name(self) -> str:
        """Names a nested call. CNTK counts every call, list and number outside options, named or not."""
        self._last_number += 1
        return f"unnamed{self._last_number}"

    def count_past(self, name: str) -> None:
        for number in re.findall(r"\bunnamed([0-9]{1,18})\b", name, re.IGNORECASE):
            self._last_number = max(self._last_number, int(number))

    def definitions(self) -> dict[str, Definition]:
        return {key: macro.definition for key, macro in self._macros.items()}

    def skip_names(self, expression: Expression) -> None:
        numbered = (not isinstance(part, Word) or part.is_number for part in parts(expression, with_options=False))
        self._last_number += sum(numbered)

    def define(self, definition: Definition) -> None:
        if earlier := self.get(definition.name):
            problem = f"the macro {quoted(definition.name)} is defined already, in {earlier.definition.where}."
            raise CntkError(problem, definition.where)
        macro = self._macros[definition.name.lower()] = Macro(definition, [])
        for statement in definition.body:
            if isinstance(statement, Definition):
                self.define(statement)
                continue
            if isinstance(statement, Call):
                statement = Assignment(statement.where, f"unnamed{self._last_number + 1}", statement)
            macro.statements.append(statement)
            self.skip_names(statement.value)
