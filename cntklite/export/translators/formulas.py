"""The op table's elementwise formulas as ONNX operators, with CNTK's clipping of log, sqrt, reciprocal and power."""

from collections.abc import Callable

from cntklite.backends.reference.formulas import SMALLEST_LOG, SMALLEST_LOG_ARGUMENT
from cntklite.export.building.graph import Graph

Formula = Callable[..., str]

_SAME_NAME = "abs sign floor exp sigmoid tanh relu sin cos tan asin acos atan sinh cosh asinh atanh add"
_OPERATORS = {
    **{name: name.capitalize() for name in _SAME_NAME.split()},
    "negate": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
}


def _operator(kind: str) -> Formula:
    return lambda graph, *arguments: graph.op(kind, *arguments)


def _comparison(kind: str) -> Formula:
    return lambda graph, a, b: graph.cast(graph.op(kind, a, b))


def _is_zero(graph: Graph, a: str) -> str:
    return graph.op("Equal", a, 0.0)


def _log(graph: Graph, a: str) -> str:
    return graph.op("Where", graph.op("Less", a, SMALLEST_LOG_ARGUMENT), SMALLEST_LOG, graph.op("Log", a))


def _power(graph: Graph, base: str, exponent: str) -> str:
    vanishes = graph.op("And", _is_zero(graph, base), graph.op("Not", _is_zero(graph, exponent)))
    return graph.op("Where", vanishes, 0.0, graph.op("Pow", base, exponent))


def _log_add(graph: Graph, a: str, b: str) -> str:
    larger = graph.op("Max", a, b)
    gap = graph.op("Where", graph.op("Equal", a, b), 0.0, graph.op("Sub", graph.op("Min", a, b), larger))  # inf - inf
    return graph.op("Add", larger, graph.op("Log", graph.op("Add", graph.op("Exp", gap), 1.0)))


def _clip(graph: Graph, a: str, low: str, high: str) -> str:
    return graph.op("Where", graph.op("Less", a, low), low, graph.op("Min", a, high))


FORMULAS: dict[str, Formula] = {
    **{name: _operator(kind) for name, kind in _OPERATORS.items()},
    "copy": lambda graph, a: a,
    "reciprocal": lambda graph, a: graph.op("Where", _is_zero(graph, a), 0.0, graph.op("Reciprocal", a)),
    "sqrt": lambda graph, a: graph.op("Sqrt", graph.op("Relu", a)),
    "log": _log,
    "power": _power,
    "log_add": _log_add,
    "less": _comparison("Less"),
    "less_equal": _comparison("LessOrEqual"),
    "equal": _comparison("Equal"),
    "not_equal": lambda graph, a, b: graph.cast(graph.op("Not", graph.op("Equal", a, b))),
    "select": lambda graph, a, b, c: graph.op("Where", _is_zero(graph, a), c, b),
    "clip": _clip,
    "multiply_add": lambda graph, a, b, c: graph.op("Add", graph.op("Mul", a, b), c),
}
