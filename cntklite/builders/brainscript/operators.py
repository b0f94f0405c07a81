"""BrainScript's prefix and infix operators."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cntklite.builders.brainscript.budget import nested_call, require_short, spend_copying, spend_text
from cntklite.builders.brainscript.node_factory import NodeFactory
from cntklite.builders.brainscript.values import Array, Function, Lazy, Record, Value, describe, expect_integer
from cntklite.core.errors import CntkError
from cntklite.nodes.node import ComputationNode

# An anonymous operand's node is named after its operator, as in `z.PlusArgs[0]`. CNTK calls >= "GT" too.
OPERAND_NAMES = {
    "+": "Plus", "-": "Minus", "*": "Times", "/": "Div", ".*": "ElementTimes", "**": "Pow", "%": "Mod",
    "<": "LT", "<=": "LE", ">": "GT", ">=": "GT", "==": "Equal", "!=": "NotEqual", "&&": "And", "||": "Or",
    ">>": "Before", "<<": "Shift", "with": "With",
}  # fmt: skip

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_ON_NUMBERS = {"+": operator.add, "-": operator.sub, "*": operator.mul, **_COMPARISONS}
# NumPy's, because like C's they give infinities and NaNs where Python's raise.
_WITH_POLES = {"/": np.divide, "%": np.fmod, "**": np.power}
_NODE_OPERATIONS = {
    "+": "Plus", "-": "Minus", "*": "Times", ".*": "ElementTimes", "&&": "ElementTimes",
    "<": "Less", "<=": "LessEqual", ">": "Greater", ">=": "GreaterEqual", "==": "Equal", "!=": "NotEqual",
}  # fmt: skip


def apply_unary(symbol: str, value: Value, factory: NodeFactory, path: str) -> Value:
    match symbol, value:
        case "+", float() | ComputationNode():
            return value
        case "-", float():
            return -value
        case "!", bool():
            return not value
        case "-", ComputationNode():
            return factory.from_operator("Negate", [value], path)
        case "!", ComputationNode():
            return factory.from_operator("Minus", [1.0, value], path)
    raise CntkError(f"'{symbol}' cannot be applied to {describe(value)}.")


def apply_binary(symbol: str, left: Value, right: Value, factory: NodeFactory, path: str) -> Value:
    if symbol in _ON_NUMBERS and type(left) is type(right) is float:
        return _ON_NUMBERS[symbol](left, right)
    match left, symbol, right:
        case str(), _, str() if symbol in _COMPARISONS:
            return _COMPARISONS[symbol](spend_text(left), right)
        case bool(), _, bool() if symbol in _COMPARISONS:
            return _COMPARISONS[symbol](left, right)
        case float(), _, float() if symbol in _WITH_POLES:
            with np.errstate(all="ignore"):
                return float(_WITH_POLES[symbol](left, right))
        case str(), "+", str():
            require_short(len(left) + len(right))
            return spend_text(left + right)
        case bool(), "&&" | "||", bool():
            return left and right if symbol == "&&" else left or right
        case Function(), ">>", Function():
            return _composed(left, right)
        case Array(), "<<", float():
            spend_copying(len(left.items))
            return Array(left.items[max(0, expect_integer(right, "the shift")) :])
        case Record(), "with", Record():
            spend_copying(len(left.members) + len(right.members))
            return Record({**left.members, **right.members}, left.parent)
        case (ComputationNode(), "*", float()) | (float(), "*", ComputationNode()):
            return factory.from_operator("ElementTimes", [left, right], path)
        case ComputationNode(), "/", float():
            return factory.from_operator("ElementTimes", [left, apply_binary("/", 1.0, right, factory, path)], path)
        case float(1.0), "/", ComputationNode():
            return factory.from_operator("Reciprocal", [right], path)
        case (ComputationNode(), _, _) | (_, _, ComputationNode()) if symbol in _NODE_OPERATIONS:
            if all(isinstance(value, ComputationNode | (bool if symbol == "&&" else float)) for value in (left, right)):
                return factory.from_operator(_NODE_OPERATIONS[symbol], [left, right], path)
    hint = " Use ElementDivide." if symbol == "/" and isinstance(right, ComputationNode) else ""
    raise CntkError(f"'{symbol}' cannot be applied to {describe(left)} and {describe(right)}.{hint}")


def _composed(first: Function, second: Function) -> Function:
    def body(arguments: dict[str, Lazy], path: str) -> Value:
        with nested_call():
            return second.apply([Lazy.of(first.body(arguments, spend_text(f"{path}.arg")))], {}, path)

    return Function(first.parameters, first.defaults, body)
