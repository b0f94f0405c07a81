"""What `new` can make, other than nodes and networks: the language's built-in functions."""

import math
import re
from collections.abc import Callable

import numpy as np

from cntklite.builders.brainscript.budget import require_short, spend, spend_copying, spend_text
from cntklite.builders.brainscript.values import Array, Record, Value, expect, expect_integer, flattened
from cntklite.core.errors import CntkError, quoted
from cntklite.network.network import Network
from cntklite.system.log import Log

_FORMAT = re.compile(r"[-+ #0]*\d{0,3}(\.\d{1,3})?")


def format_value(value: Value, how: str = "") -> str:
    """Turns a value into text. `how` is what printf has between the % and the letter."""
    spend(1)
    if not _FORMAT.fullmatch(spend_text(how)):
        raise CntkError(f"the format is {quoted(how)}; expected a width and a precision, such as '8.3'.")
    match value:
        case bool():
            return str(value).lower()
        case float():
            return f"%{how}{'d' if value.is_integer() else 'f'}" % value
        case str():
            return spend_text(f"%{how}s" % value)
        case Array():
            return _joined("({})", " : ", [format_value(item.force(), how) for item in value.items])
        case Record():
            members = [f"{name} = {format_value(value.members[name].force(), how)}" for name in sorted(value.members)]
            return _joined("{{ {} }}", " ; ", members)
    return repr(value)


def _joined(frame: str, separator: str, parts: list[str]) -> str:
    require_short(sum(map(len, parts)))
    return spend_text(frame.format(separator.join(parts)))


def _text(record: Record, name: str) -> str:
    return spend_text(expect(record.field(name), str, name))


def _string_function(record: Record, _: Log) -> Value:
    match _text(record, "what"):
        case "Format":
            return format_value(record.field("arg"), _text(record, "how"))
        case "Chr" if 0 <= (code := expect_integer(record.field("arg"), "the code")) < 0xD800:
            return chr(code)
        case "Substr":
            start, count = (expect_integer(record.field(name), name) for name in ("pos", "chars"))
            return _text(record, "arg")[start:][: count if count >= 0 else None]
        case "Replace" if old := _text(record, "replacewhat"):
            text, new = _text(record, "arg"), _text(record, "withwhat")
            count = text.count(old)
            spend_copying(count)
            require_short(len(text) + count * (len(new) - len(old)))
            return spend_text(text.replace(old, new))
        case other:
            raise CntkError(f"the string function {quoted(other)} is unknown, or its arguments are out of range.")


def _pair(record: Record) -> list[Value]:
    pair = [item.force() for item in expect(record.field("args"), Array, "args").items]
    if len(pair) != 2:
        raise CntkError(f"args has {len(pair)} items; expected 2.")
    return pair


def _numeric_function(record: Record, _: Log) -> Value:
    match _text(record, "what"):
        case "Floor":
            return float(np.floor(expect(record.field("arg"), float, "the argument")))
        case "Length":
            value = record.field("arg")
            return float(len(value if isinstance(value, str) else expect(value, Array, "the argument of Length").items))
        case "Mod" | "IntDiv" as what:
            dividend, divisor = (float(np.trunc(expect(value, float, "an argument"))) for value in _pair(record))
            if divisor == 0 or not math.isfinite(dividend):
                raise CntkError(f"{what} cannot divide {dividend:g} by {divisor:g}.")
            return math.fmod(dividend, divisor) if what == "Mod" else float(np.trunc(dividend / divisor))
        case other:
            raise CntkError(f"the numeric function {quoted(other)} is unknown.")


def _compare_function(record: Record, _: Log) -> Value:
    what, kinds = _text(record, "what"), {"IsArray": Array, "IsDouble": float, "IsBool": bool}
    if what == "IsSameObject":
        first, second = _pair(record)
        return first is second
    if what == "HasNode":
        network, name = _pair(record)
        return expect(name, str, "the name") in expect(network, Network, "the model")
    if what not in kinds:
        raise CntkError(f"the comparison {quoted(what)} is unknown.")
    return isinstance(record.field("args"), kinds[what])


def _print(record: Record, log: Log) -> Value:
    for line in format_value(record.field("what")).split("\n"):
        log.line(line)
    return Record({})


def _fail(record: Record, _: Log) -> Value:
    raise CntkError(format_value(record.field("what")))


def _debug(record: Record, log: Log) -> Value:
    if expect(record.field("enabled"), bool, "enabled"):
        for line in [*_text(record, "say").splitlines(), *format_value(record.field("value")).splitlines()]:
            log.line(line)
    return record.field("value")


def _vector(field: str) -> Callable[[Record, Log], Value]:
    return lambda record, _: Array.of(flattened(record.field(field)))


RUNTIME_TYPES: dict[str, Callable[[Record, Log], Value]] = {
    "StringFunction": _string_function,
    "NumericFunction": _numeric_function,
    "CompareFunction": _compare_function,
    "PrintAction": _print,
    "FailAction": _fail,
    "Debug": _debug,
    "TensorShape": _vector("dims"),
    **dict.fromkeys(["BoolVector", "IntVector", "SizeVector"], _vector("items")),
}
