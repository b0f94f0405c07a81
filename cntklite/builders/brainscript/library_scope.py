"""The outermost scope: the definitions in library/*.bs, and a function for each node class that they leave out."""

import re
from functools import cache, partial
from pathlib import Path
from typing import Any

from cntklite.builders.brainscript import syntax
from cntklite.builders.brainscript.budget import nested_call
from cntklite.builders.brainscript.evaluator import Evaluator
from cntklite.builders.brainscript.grammar import parse_members, without_comments
from cntklite.builders.brainscript.values import NONE, Array, Function, Lazy, Record, Value, expect, extended
from cntklite.config.source import SourceText
from cntklite.nodes.node import REGISTRY

# A definition starts in the first column. A dotted name puts it in a record, as in BS.Constants.One.
_DEFINITION = re.compile(r"^(?:([\w.]+)\.)?((\w+).*(?:\n(?!\w).*)*)", re.MULTILINE)


@cache
def definitions() -> dict[tuple[str, ...], str]:
    """The text of each definition, by the parts of its name. Parsing is slow, so it waits until one is used."""
    found = {}
    for file in (Path(__file__).parent / "library").iterdir():
        text = without_comments(SourceText.of_string(file.read_text("utf-8"), file.name)).text
        for prefix, definition, name in _DEFINITION.findall(text):
            found[*filter(None, prefix.split(".")), name] = definition
    return found


@cache
def parsed(name: tuple[str, ...]) -> syntax.Expression:
    return parse_members(SourceText.of_string(definitions()[name], "library"), is_library=True).members[name[-1]]


def library_scope(evaluator: Evaluator) -> Record:
    factory = evaluator.factory
    members = {operation: Lazy(partial(factory.function_for, operation)) for operation in REGISTRY}
    members |= {"None": Lazy.of(NONE), "Sequential": Lazy.of(Function(["arrayOfFunctions"], {}, _sequential))}
    library = Record(members, is_library=True)

    def define(name: tuple[str, ...]) -> Lazy:
        return Lazy(lambda: evaluator.evaluate(parsed(name), library, ".".join(name)))

    records: dict[tuple[str, ...], dict[str, Any]] = {(): members}
    for name in definitions():
        for length in range(1, len(name)):
            if name[:length] not in records:
                inner = records[name[:length]] = {}
                records[name[: length - 1]][name[length - 1]] = Lazy.of(Record(inner, is_library=True))
        records[name[:-1]][name[-1]] = define(name)
    return library


def _sequential(arguments: dict[str, Lazy], _: str) -> Function:
    """Chains functions. The last is applied first, to a lazy argument, which gives CNTK's names and seeds."""
    given = arguments["arrayOfFunctions"].force()
    stages = given.items if isinstance(given, Array) else [Lazy.of(given)]

    def output(count: int, x: Lazy, path: str) -> Value:
        if count == 0:
            return x.force()
        stage = expect(stages[count - 1].force(), Function, "an item of Sequential")
        argument_path = extended(path, "".join(stage.parameters[:1]))
        with nested_call():
            return stage.apply([Lazy(lambda: output(count - 1, x, argument_path))], {}, path)

    return Function(["x"], {}, lambda inner, path: output(len(stages), inner["x"], path))
