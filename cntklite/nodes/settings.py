"""How a node declares a setting. Config binding, CopyTo, Save, Load and the docs all follow from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, TypeVar, overload

import numpy as np

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.shape import MAX_ELEMENTS, MAX_RANK, TensorShape

if TYPE_CHECKING:
    from cntklite.nodes.node import ComputationNode

__all__ = [
    "BOOLEAN",
    "BOOLEANS",
    "FLOAT32",
    "FLOAT64",
    "INDICES",
    "NARROW_TEXT",
    "REAL",
    "SHAPE",
    "TEXT",
    "Kind",
    "Setting",
    "choice",
    "integer",
    "listed",
    "one_or_more",
]

T = TypeVar("T")


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A type of setting. `convert` raises ValueError for anything that is not one."""

    description: str
    convert: Callable[[Any], T]
    write: Callable[[BinaryWriter, T], None]
    read: Callable[[BinaryReader], T]


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _to_number(value: Any) -> float:
    _require(isinstance(value, Real) and not isinstance(value, bool))
    return float(value)


def _to_float32(value: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(_to_number(value)))


def _to_integer(value: Any, lowest: int, highest: int) -> int:
    _require(lowest <= _to_number(value) <= highest and value == int(value))
    return int(value)


def _to_boolean(value: Any) -> bool:
    _require(isinstance(value, bool | np.bool_))
    return bool(value)


def _to_text(value: Any) -> str:
    _require(isinstance(value, str) and "\0" not in value)
    return str(value)


def _to_integers(value: Any) -> tuple[int, ...]:
    items = value if isinstance(value, list | tuple | np.ndarray) else [value]
    return tuple(_to_integer(item, 0, MAX_ELEMENTS) for item in items)


def _to_booleans(value: Any) -> tuple[bool, ...]:
    return tuple(map(_to_boolean, value if isinstance(value, list | tuple | np.ndarray) else [value]))


def _write_booleans(writer: BinaryWriter, values: tuple[bool, ...]) -> None:
    writer.number("Q", len(values))
    writer.number("?", *values)


def _to_shape(value: Any) -> TensorShape:
    shape = _to_integers(value)
    _require(len(shape) <= MAX_RANK)
    return shape


def _scalar(description: str, code: str, convert: Callable[[Any], T]) -> Kind[T]:
    def write(writer: BinaryWriter, value: Any) -> None:
        writer.number(code, value)

    return Kind(description, convert, write, lambda reader: reader.number(code))


def integer(code: str, lowest: int = -(2**31), highest: int = 2**31 - 1, *, rounds_down: bool = False) -> Kind[int]:
    """An integer setting. `code` is the struct module's letter for its width in a model file."""
    description = "an integer" if lowest == -(2**31) else f"an integer from {lowest}"

    def convert(value: Any) -> int:
        return _to_integer(_to_number(value) // 1 if rounds_down else value, lowest, highest)

    return _scalar(description, code, convert)


def one_or_more(item: Kind[int]) -> Kind[int | tuple[int, ...]]:
    """A setting of one integer or several, such as a node's axes. In a model file it is a list."""

    def convert(value: Any) -> int | tuple[int, ...]:
        items = tuple(map(item.convert, value if isinstance(value, list | tuple | np.ndarray) else [value]))
        _require(1 <= len(items) <= MAX_RANK)
        return items if len(items) > 1 else items[0]

    def write(writer: BinaryWriter, value: int | tuple[int, ...]) -> None:
        writer.number("i", len(listed(value)))
        for each in listed(value):
            item.write(writer, each)

    def read(reader: BinaryReader) -> tuple[int, ...]:
        return tuple(item.read(reader) for _ in range(reader.count("i")))

    return Kind(f"{item.description}, or several", convert, write, read)


def choice(names: list[str], **synonyms: str) -> Kind[str]:
    """A setting that is one of the names, in any case. A model file has its position among them."""
    spellings = {name.lower(): name for name in names} | synonyms

    def convert(value: Any) -> str:
        _require(_to_text(value).lower() in spellings)
        return spellings[value.lower()]

    def read(reader: BinaryReader) -> str:
        if not 0 <= (position := reader.number("i")) < len(names):
            raise reader.damaged(f"expected the number of {' or '.join(names)}, found {position}")
        return str(names[position])

    description = " or ".join([*names, *synonyms])
    return Kind(description, convert, lambda writer, name: writer.number("i", names.index(name)), read)


def listed(value: int | tuple[int, ...]) -> tuple[int, ...]:
    return value if isinstance(value, tuple) else (value,)


FLOAT32 = _scalar("a number", "f", _to_float32)
BOOLEAN = _scalar("true or false", "?", _to_boolean)
BOOLEANS: Kind[tuple[bool, ...]] = Kind(
    "true or false, or several",
    _to_booleans,
    _write_booleans,
    lambda reader: tuple(reader.number("?") for _ in range(reader.count())),
)
FLOAT64 = _scalar("a number", "d", _to_number)
REAL: Kind[float] = Kind(  # as wide as the model's precision
    "a number",
    _to_number,
    lambda writer, value: writer.number(writer.dtype.char, value),
    lambda reader: reader.number(reader.dtype.char),
)
TEXT: Kind[str] = Kind("a string", _to_text, BinaryWriter.string, BinaryReader.string)
NARROW_TEXT: Kind[str] = Kind("a string", _to_text, BinaryWriter.narrow_string, BinaryReader.narrow_string)  # UTF-8
SHAPE: Kind[TensorShape] = Kind(
    f"at most {MAX_RANK} integers from 0", _to_shape, BinaryWriter.shape, BinaryReader.shape
)

# CNTK cannot read an empty list back, so one is saved as a list of an index that never occurs.
_NO_INDEX = 2**64 - 1
INDICES: Kind[tuple[int, ...]] = Kind(
    "integers from 0",
    _to_integers,
    lambda writer, values: writer.number("Q", len(values) or 1, *values or [_NO_INDEX]),
    lambda reader: tuple(index for _ in range(reader.count()) if (index := reader.number("Q")) != _NO_INDEX),
)


class Setting(Generic[T]):
    """A read-only attribute of a node. `key` is its name in configs, and one with no default is required.

    Saved settings are the node's payload in a model file, in their order of declaration. Files from before
    format version `since` lack this one, which then keeps its default.
    """

    def __init__(
        self,
        key: str,
        kind: Kind[T],
        default: T | None = None,
        *,
        since: int = 1,
        saved: bool = True,
        in_configs: bool = True,
    ) -> None:
        self.key, self.kind, self.since, self.saved = key, kind, since, saved
        self.in_configs = in_configs  # whether BrainScript and NDL offer it
        self.default = None if default is None else kind.convert(default)  # as a model file would give it back

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.attribute = attribute

    @overload
    def __get__(self, node: None, owner: type) -> Self: ...
    @overload
    def __get__(self, node: ComputationNode, owner: type) -> T: ...
    def __get__(self, node: ComputationNode | None, owner: type) -> Any:
        return self if node is None else node.setting_values.get(self.key, self.default)

    def __set__(self, node: ComputationNode, value: T) -> NoReturn:
        raise AttributeError(f"{self.key} is fixed when the node is made, since recorded Programs depend on it")
