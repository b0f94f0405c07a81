"""Evaluates BrainScript.

Every expression has a path: the fields, parameters and operands that lead to where it was written. A node is named
by the path of the expression that made it, so these rules decide the names in saved models.
"""

import re
from collections.abc import Callable
from typing import Any, NoReturn

from cntklite.builders.brainscript import syntax
from cntklite.builders.brainscript.budget import Budget, spend, spend_deferring
from cntklite.builders.brainscript.networks import NETWORK_TYPES, network_member
from cntklite.builders.brainscript.node_factory import NodeFactory, node_member
from cntklite.builders.brainscript.operators import OPERAND_NAMES, apply_binary, apply_unary
from cntklite.builders.brainscript.runtime_types import RUNTIME_TYPES
from cntklite.builders.brainscript.values import (
    Array,
    Function,
    Lazy,
    Record,
    Value,
    expect,
    expect_integer,
    extended,
    indexed,
)
from cntklite.core.errors import CntkError, UnsupportedError, suggestion
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode

_OPERAND_PATHS = {symbol: (f"{name}Args[0]", f"{name}Args[1]") for symbol, name in OPERAND_NAMES.items()}
_PREFIX_PATHS = {"-": "_negate", "!": "_not", "+": ""}

# What CNTK's library has and ours lacks, so that using it is not taken for a misspelling.
_NOT_IN_LIBRARY = re.compile(r"LatticeSequenceWithSoftmax|GMMLogLikelihood|QuantizedTimes")


class Evaluator:
    def __init__(self, factory: NodeFactory) -> None:
        self.factory = factory
        self.budget = Budget()

    def evaluate(self, expression: syntax.Expression, scope: Record, path: str) -> Value:
        factory, budget = self.factory, self.budget
        outer_site = factory.site
        factory.site = expression.where or outer_site
        budget.depth -= 1
        budget.steps -= 1
        try:
            if budget.steps < 0 or budget.depth < 0:
                raise budget.exhausted()
            return _RULES[type(expression)](self, expression, scope, path)
        except CntkError as error:
            error.location = error.location or factory.site
            raise error.with_traceback(None) from None  # thousands of frames would take long to unwind and free
        finally:
            budget.depth += 1
            factory.site = outer_site

    def defer(self, expression: syntax.Expression, scope: Record, path: str) -> Lazy:
        return Lazy(lambda: self.evaluate(expression, scope, path))

    def _literal(self, literal: syntax.Literal, scope: Record, path: str) -> Value:
        return literal.value

    def _name(self, name: syntax.Name, scope: Record, path: str) -> Value:
        return (scope.find(name.name) or _undefined(scope, name.name, "name")).force()

    def _member(self, member: syntax.Member, scope: Record, path: str) -> Value:
        """Evaluates `record.name`. As in CNTK, the search goes on to the scopes around the record."""
        owner = self.evaluate(member.record, scope, extended(path, ""))
        if isinstance(owner, ComputationNode):
            return node_member(self.factory, owner, member.name)
        if isinstance(owner, Network):
            return network_member(owner, member.name)
        record = expect(owner, Record, f"what stands before '.{member.name}'")
        return (record.find(member.name) or _undefined(record, member.name, "member")).force()

    def _call(self, call: syntax.Call, scope: Record, path: str) -> Value:
        function = expect(self.evaluate(call.function, scope, extended(path, "")), Function, "what is called")
        spend_deferring(len(call.positional) + len(call.named))
        names, positional, named = iter(function.parameters), [], {}
        for argument in call.positional:
            positional.append(self.defer(argument, scope, extended(path, next(names, ""))))
        for name, argument in call.named.items():
            named[name] = self.defer(argument, scope, extended(path, name))
        return function.apply(positional, named, path)

    def _binary(self, binary: syntax.Binary, scope: Record, path: str) -> Value:
        left_name, right_name = _OPERAND_PATHS[binary.operator]
        left = self.evaluate(binary.left, scope, extended(path, left_name))
        right = self.evaluate(binary.right, scope, extended(path, right_name))
        return apply_binary(binary.operator, left, right, self.factory, path)

    def _unary(self, unary: syntax.Unary, scope: Record, path: str) -> Value:
        operand = self.evaluate(unary.operand, scope, extended(path, _PREFIX_PATHS[unary.operator]))
        return apply_unary(unary.operator, operand, self.factory, path)

    def _conditional(self, choice: syntax.Conditional, scope: Record, path: str) -> Value:
        condition = self.evaluate(choice.condition, scope, extended(path, "if"))
        if isinstance(condition, ComputationNode):
            if_true = self.evaluate(choice.if_true, scope, extended(path, "then"))
            if_false = self.evaluate(choice.if_false, scope, extended(path, "else"))
            return self.factory.from_operator("If", [condition, if_true, if_false], path)
        chosen = choice.if_true if expect(condition, bool, "the condition") else choice.if_false
        return self.evaluate(chosen, scope, extended(path, ""))

    def _record(self, literal: syntax.RecordLiteral, scope: Record, path: str) -> Record:
        spend_deferring(len(literal.members))
        members: dict[str, Lazy] = {}
        record = Record(members, scope)
        for name, body in literal.members.items():
            members[name] = self.defer(body, record, extended(path, name))
        return record

    def _listed_array(self, literal: syntax.ArrayLiteral, scope: Record, path: str) -> Array:
        spend_deferring(len(literal.items))
        return Array([self.defer(item, scope, indexed(path, index)) for index, item in enumerate(literal.items)])

    def _item(self, item: syntax.Index, scope: Record, path: str) -> Value:
        array = expect(self.evaluate(item.array, scope, extended(path, "_vector")), Array, "what is indexed")
        index = expect_integer(self.evaluate(item.index, scope, extended(path, "_index")), "the index")
        last = array.first_index + len(array.items) - 1
        if not array.first_index <= index <= last:
            raise CntkError(f"the index is {index}; expected {array.first_index} to {last}.")
        return array.items[index - array.first_index].force()

    def _function(self, definition: syntax.Lambda, scope: Record, path: str) -> Function:
        spend_deferring(len(definition.defaults))
        defaults = {name: self.defer(value, scope, extended(path, name)) for name, value in definition.defaults.items()}

        def body(arguments: dict[str, Lazy], caller_path: str) -> Value:
            return self.evaluate(definition.body, Record(arguments, scope), caller_path)

        return Function(definition.parameters, defaults, body)

    def _array(self, definition: syntax.ArrayRange, scope: Record, path: str) -> Array:
        first = expect_integer(self.evaluate(definition.first, scope, path), "the first index")
        last = expect_integer(self.evaluate(definition.last, scope, path), "the last index")
        spend(max(0, last - first))
        function = expect(self.evaluate(definition.item, scope, path and "_lambda"), Function, "the array's item")

        def item(index: int) -> Lazy:
            return Lazy(lambda: function.apply([Lazy.of(float(index))], {}, path and indexed(path, index)))

        return Array([item(index) for index in range(first, last + 1)], first)

    def _new(self, expression: syntax.New, scope: Record, path: str) -> Value:
        kind = expression.type_name
        if kind not in ("ComputationNode", *NETWORK_TYPES, *RUNTIME_TYPES):
            raise UnsupportedError(f"'new {kind}' is not supported.")
        # Paths start afresh inside nodes and networks.
        inner_path = path if kind in RUNTIME_TYPES else ""
        record = expect(self.evaluate(expression.record, scope, inner_path), Record, f"'new {kind}'")
        if kind == "ComputationNode":
            return self.factory.from_record(record, path)
        if kind in NETWORK_TYPES:
            return NETWORK_TYPES[kind](self.factory, record)
        return RUNTIME_TYPES[kind](record, self.factory.context.log)


# A table, since a `match` on these classes would take longer than all the rest of a step.
_RULES: dict[type[syntax.Expression], Callable[[Evaluator, Any, Record, str], Value]] = {
    syntax.Literal: Evaluator._literal,
    syntax.Name: Evaluator._name,
    syntax.Member: Evaluator._member,
    syntax.Call: Evaluator._call,
    syntax.Binary: Evaluator._binary,
    syntax.Unary: Evaluator._unary,
    syntax.Conditional: Evaluator._conditional,
    syntax.Lambda: Evaluator._function,
    syntax.RecordLiteral: Evaluator._record,
    syntax.ArrayLiteral: Evaluator._listed_array,
    syntax.ArrayRange: Evaluator._array,
    syntax.Index: Evaluator._item,
    syntax.New: Evaluator._new,
}


def _undefined(scope: Record, name: str, role: str) -> NoReturn:
    if _NOT_IN_LIBRARY.fullmatch(name):
        raise UnsupportedError(f"'{name}' from CNTK's library is not supported by this version of cntklite.")
    scopes = scope.scopes() if role == "name" else [scope]
    known = [known for record in scopes for known in record.members]
    raise CntkError(f"the {role} '{name}' is not defined.{suggestion(name, known)}")
