"""BrainScript's values: numbers, strings, booleans and nodes as in Python, and the lazy ones here."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from cntklite.builders.brainscript.budget import spend, spend_copying, spend_text
from cntklite.core.errors import CntkError, quoted, suggestion
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode

Value = Any
T = TypeVar("T")

_USUAL_PATH, _MAX_PATH = 200, 4000
_USUAL_NAMES = _USUAL_SCOPES = 16


class Lazy:
    """A value that is computed when first asked for, and only once."""

    __slots__ = ("_compute", "_is_running", "_value", "is_used")

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute: Callable[[], Value] | None = compute
        self._is_running = False
        self._value: Value = None
        self.is_used = False  # whether the script has asked for it

    @staticmethod
    def of(value: Value) -> "Lazy":
        return Lazy(lambda: value)

    def force(self, *, is_use: bool = True) -> Value:
        if is_use:
            self.is_used = True
        if self._compute is not None:
            if self._is_running:
                raise CntkError("this value depends on itself. Only PastValue and FutureValue may close a loop.")
            self._is_running = True
            self._value = self._compute()
            self._compute = None
        return self._value


@dataclass(eq=False)
class Record:
    """Named fields. A record is also a scope: a name that it lacks is sought in the record where it was written."""

    members: Mapping[str, Lazy]
    parent: "Record | None" = None
    is_library: bool = False

    def scopes(self) -> Iterator["Record"]:
        scope: Record | None = self
        while scope:
            yield scope
            scope = scope.parent

    def find(self, name: str, *, in_library: bool = True) -> Lazy | None:
        scope: Record | None = self
        passed = 0
        while scope and not (name in scope.members and (in_library or not scope.is_library)):
            scope, passed = scope.parent, passed + 1
        if passed > _USUAL_SCOPES:
            spend_copying(passed)
        return scope.members[name] if scope else None

    def field(self, name: str) -> Value:
        """A field of the record given to `new`, which may also come from a scope around it."""
        member = self.find(name, in_library=False)
        if member is None:
            raise CntkError(f"the record needs a field '{name}'.")
        return member.force()


@dataclass(eq=False)
class Array:
    items: list[Lazy]
    first_index: int = 0

    @staticmethod
    def of(values: Iterable[Value]) -> "Array":
        return Array([Lazy.of(value) for value in values])


@dataclass(eq=False)
class Function:
    """A function. `body` gets every argument by name, and the path of the call, after which new nodes are named."""

    parameters: list[str]
    defaults: Mapping[str, Lazy]
    body: Callable[[dict[str, Lazy], str], Value]

    def apply(self, positional: list[Lazy], named: Mapping[str, Lazy], path: str) -> Value:
        if len(positional) != len(self.parameters):
            expected = f"{len(self.parameters)} ({', '.join(self.parameters)})"
            raise CntkError(f"the call has {len(positional)} positional arguments; expected {expected}.")
        for name in named:
            if name not in self.defaults:
                known, hint = ", ".join(self.defaults) or "none", suggestion(name, self.defaults)
                raise CntkError(f"the function has no optional argument '{name}'; it has {known}.{hint}")
        arguments = {**self.defaults, **named}
        for index, name in enumerate(self.parameters):
            arguments[name] = positional[index]
        if len(arguments) > _USUAL_NAMES:
            spend_copying(len(arguments))
        return self.body(arguments, path)


NONE = Array([])  # the library's None, which is told from other empty arrays by identity

_TYPE_NAMES: dict[type, str] = {
    bool: "true or false",
    float: "a number",
    str: "a string",
    Record: "a record",
    Array: "an array",
    Function: "a function",
    ComputationNode: "a node",
    Network: "a network",
}


def describe(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float | str):
        return f"the number {value:g}" if isinstance(value, float) else f"the string {quoted(value)}"
    return next(name for kind, name in _TYPE_NAMES.items() if isinstance(value, kind))


def expect(value: Value, kind: type[T], role: str) -> T:
    if not isinstance(value, kind):
        raise CntkError(f"{role} is {describe(value)}; expected {_TYPE_NAMES[kind]}.")
    return value


def expect_integer(value: Value, role: str) -> int:
    if not expect(value, float, role).is_integer():
        raise CntkError(f"{role} is {describe(value)}; expected an integer.")
    return int(value)


def flattened(value: Value) -> list[Value]:
    """The items of an array and of the arrays in it, in order; any other value on its own."""
    if not isinstance(value, Array):
        return [value]
    leaves: list[Value] = []
    unfinished = {value: iter(value.items)}  # from the outermost array to the one at hand
    while unfinished:
        for item in next(reversed(unfinished.values())):
            spend(1 / 2)
            inner = item.force()
            if not isinstance(inner, Array):
                leaves.append(inner)
            elif inner in unfinished:
                raise CntkError("the array has no end; does it contain itself?")
            else:
                spend(1)
                unfinished[inner] = iter(inner.items)
                break
        else:
            unfinished.popitem()
    return leaves


def extended(path: str, name: str) -> str:
    if len(path) > _MAX_PATH:  # or the names in a very long expression would take memory quadratic in its length
        path = f"{path[:100]}~{zlib.crc32(spend_text(path).encode()):08x}"
    path = f"{path}.{name}" if path and name else path + name
    return spend_text(path) if len(path) > _USUAL_PATH else path


def indexed(path: str, index: int) -> str:
    return spend_text(f"{path}[{index}]")
