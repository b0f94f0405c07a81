"""Expands a script's macros, in the order that gives CNTK's names, seeds and lists of tagged nodes."""

from collections.abc import Iterable

from cntklite.builders.ndl.macros import Macro, Macros
from cntklite.builders.ndl.scopes import Instance, Items, Reference, Scope, Term, follow
from cntklite.builders.ndl.syntax import Assignment, Call, Definition, Expression, List, Statement, Word
from cntklite.core.errors import CntkError, quoted


class Expansion:
    """The instances that some statements make. Each is listed after those in its arguments and its body."""

    def __init__(self, statements: Iterable[Statement], macros: Macros, top: Scope) -> None:
        self.functions: list[Instance] = []
        self.macro_calls: list[Instance] = []
        self.nested: set[Instance] = set()  # the functions that are called within the arguments of any call
        self._macros, self._top = macros, top
        self._aliases: list[tuple[str, Reference]] = []
        self._open_arguments = 0

        for statement in statements:
            if isinstance(statement, Call):
                expected = f"name = {statement.function[:60]}(...), or a macro's body after it"
                raise CntkError(f"found a call with no name; expected {expected}.", statement.where)
            if isinstance(statement, Definition):
                macros.define(statement)
                continue
            if isinstance(statement.value, Call):
                macros.next_name()
            else:
                macros.skip_names(statement.value)
            self._assign(statement, top)
        for name, reference in self._aliases:
            if isinstance(target := follow(reference), Instance) and _is_within(target, reference.scope):
                target.name = name  # as in CNTK, a node is called by the last name that it was given

    def _assign(self, statement: Assignment, scope: Scope) -> Term:
        if isinstance(statement.value, Call):
            term: Term = self._instance(statement.value, scope, statement.name)
        else:
            term = self._term(statement.value, scope)
        if isinstance(term, Reference):
            self._aliases.append((statement.name, term))
        scope.define(statement.name, term, statement.where)
        return term

    def _term(self, expression: Expression, scope: Scope) -> Term:
        if isinstance(expression, Word):
            return Reference(expression, scope)
        if isinstance(expression, List):
            return Items(expression.where, [self._term(item, scope) for item in expression.items])
        self._open_arguments += 1
        instance = self._instance(expression, scope, self._macros.next_name())
        self._open_arguments -= 1
        return instance

    def _instance(self, call: Call, scope: Scope, name: str) -> Instance:
        instance, macro = Instance(call, scope, name), self._macros.get(call.function)
        body = self._expand(macro, instance) if macro else None
        for argument in call.positional:
            if not isinstance(argument, Call):
                self._macros.skip_names(argument)
            instance.positional.append(self._term(argument, scope))
        for option in call.options:
            if option.name.lower() in instance.options:
                raise CntkError(f"the option {quoted(option.name)} is given twice.", option.where)
            instance.options[option.name.lower()] = option, self._term(option.value, scope)
        if macro and body:
            self._bind(macro.definition, instance, body)
            self.macro_calls.append(instance)
        else:
            self.functions.append(instance)
            if self._open_arguments:
                self.nested.add(instance)
        return instance

    def _expand(self, macro: Macro, instance: Instance) -> Scope:
        body = instance.body = Scope(instance, self._top)
        for statement in macro.statements:
            if isinstance(term := self._assign(statement, body), Instance):
                instance.result = term
        return body

    def _bind(self, definition: Definition, instance: Instance, body: Scope) -> None:
        if len(instance.positional) != len(definition.parameters):
            expected = f"{len(definition.parameters)} ({', '.join(definition.parameters)[:200]})"
            problem = f"the macro {quoted(definition.name)} got {len(instance.positional)} arguments"
            raise CntkError(f"{problem}; expected {expected}.", instance.where)
        for name, term in zip(definition.parameters, instance.positional, strict=True):
            body.define(name, term, definition.where)
        for default in definition.defaults:
            given = instance.options.get(default.name.lower())
            body.define(default.name, given[1] if given else self._term(default.value, body), default.where)
        for key, (option, term) in instance.options.items():
            body.symbols.setdefault(key, (option.name, term))
        instance.result = body.own(definition.name) or instance.result


def _is_within(instance: Instance, scope: Scope) -> bool:
    while instance.scope is not scope and instance.scope.owner:
        instance = instance.scope.owner
    return instance.scope is scope
