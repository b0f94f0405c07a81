"""Reads the nested dictionary that a protobuf file holds, and checks the type of each entry as it is asked for."""

import math
import os
import struct
from collections.abc import Iterator
from io import BufferedReader
from typing import Any, NamedTuple, TypeVar

import numpy as np
from google.protobuf.message import DecodeError

from cntklite.core.errors import CntkError, UnsupportedError, quoted
from cntklite.core.shape import MAX_ELEMENTS, MAX_RANK, describe
from cntklite.core.types import Array, DType
from cntklite.formats.other_files import LARGE_PROTOBUF
from cntklite.formats.protobuf.schema import dictionary_class

T = TypeVar("T")

MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's own limit
MAX_VALUES = 2**22  # in all dictionaries and lists; a ResNet of 152 layers has about 40,000

# What a shape may have in place of a size. UNKNOWN stands alone, for a shape of any rank.
INFERRED, UNKNOWN, FREE = -1, -2, -3

FLOAT, DOUBLE, HALF = 1, 2, 4
_STORED_AS: dict[int, DType] = {FLOAT: np.dtype("<f4"), DOUBLE: np.dtype("<f8"), HALF: np.dtype("<f4")}
_INTEGER_TYPES = {5: "int8", 6: "int16"}
_LARGE_HEADER = struct.Struct("<4sI")


class Shape(tuple[int, ...]):
    """Sizes in config order."""


class Axis(NamedTuple):
    """A dimension of a sample, counted from 0, or else a named axis."""

    position: int
    name: str
    is_ordered: bool


class StoredArray(NamedTuple):
    shape: Shape
    elements: Array


_TYPE_NAMES: dict[type, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "text",
    list: "a list",
    Shape: "a shape",
    Axis: "an axis",
    StoredArray: "an array",
}


def damaged(problem: str) -> CntkError:
    return CntkError(f"the model is truncated or damaged: {problem}.")


class Dictionary:
    """Entries by their keys."""

    def __init__(self, entries: dict[str, object]) -> None:
        self._entries = entries

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """An entry with no default is required."""
        value = self._entries.get(key, default)
        if value is None:
            raise damaged(f"the entry {quoted(key)} is missing")
        return _checked(key, value, kind)

    def listed(self, key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        return [_checked(key, item, kind) for item in self.get(key, list, default)]

    def one_or_more(self, key: str, list_key: str, kind: type[T], default: list[T] | None = None) -> list[T]:
        """The values of an entry that later releases may store as a list, under another key."""
        if key in self and list_key not in self:
            return [self.get(key, kind)]
        return self.listed(list_key, kind, default)


def _checked(key: str, value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise damaged(f"expected {_TYPE_NAMES.get(kind, 'a dictionary')} in the entry {quoted(key)}")
    return value


def read_dictionary(file: BufferedReader) -> tuple[Dictionary, int]:
    """The file's dictionary, and its size in bytes."""
    size = os.fstat(file.fileno()).st_size
    if file.peek(_LARGE_HEADER.size).startswith(LARGE_PROTOBUF):
        return _read_large(file, size), size
    _check_message_size(size)
    data = _read_all(file, size)
    size, message = len(data), _parse(data)
    del data  # or the weights would be in memory three times
    return _Unpacker(None, 0).dictionary(message), size


def _read_all(file: BufferedReader, size: int) -> bytes | memoryview:
    if not size:  # a pipe tells none
        return file.read()
    buffer = np.empty(size, np.uint8).data  # NumPy asks for huge pages, which fill twice as fast
    return buffer[: file.readinto(buffer)]


def _read_large(file: BufferedReader, size: int) -> Dictionary:
    """In a file over 2 GB, the message has a header, and its arrays' elements come after it."""
    if size < _LARGE_HEADER.size:
        raise damaged("its header is cut short")
    _, message_size = _LARGE_HEADER.unpack(file.read(_LARGE_HEADER.size))
    unpacker = _Unpacker(file, size - _LARGE_HEADER.size - message_size)
    if unpacker.bytes_left < 0:
        raise damaged(f"its protobuf header announces {message_size} bytes, but the file has only {size}")
    _check_message_size(message_size)
    dictionary = unpacker.dictionary(_parse(file.read(message_size)))
    if unpacker.bytes_left:
        raise damaged(f"{unpacker.bytes_left} bytes follow its last array")
    return dictionary


def _check_message_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise damaged(f"its message has {size} bytes, which is past protobuf's limit of {MAX_MESSAGE_BYTES}")


def _parse(data: bytes | memoryview) -> Any:
    try:
        return dictionary_class().FromString(data)
    except DecodeError:
        raise damaged("it is not a whole protobuf message, or is nested too deeply") from None


class _Unpacker:
    """Turns messages into Python's values. `tail` is the file from which the arrays' elements come, if any."""

    def __init__(self, tail: BufferedReader | None, size: int) -> None:
        self.tail, self.bytes_left = tail, size
        self.value_count = 0

    def dictionary(self, message: Any) -> Dictionary:
        return Dictionary({_text(entry.key): self._value(entry.value) for entry in self._counted(message.entries)})

    def _counted(self, items: Any) -> Any:
        self.value_count += len(items)
        if self.value_count > MAX_VALUES:
            raise CntkError(f"the model's description is past the limit of {MAX_VALUES} entries.")
        return items

    def _value(self, message: Any) -> object:
        match field := message.WhichOneof("held"):
            case "text":
                return _text(message.text)
            case "shape":
                return _shape(message.shape)
            case "axis":
                return Axis(message.axis.index, _text(message.axis.name), message.axis.is_ordered)
            case "list":
                return [self._value(item) for item in self._counted(message.list.items)]
            case "dictionary":
                return self.dictionary(message.dictionary)
            case "array":
                return self._array(message.array)
        return getattr(message, field) if field else None

    def _array(self, message: Any) -> StoredArray:
        """CNTK stores even a sparse array with all its zeros."""
        shape, element_type = _shape(message.shape), message.element_type
        if element_type in _INTEGER_TYPES:
            raise UnsupportedError(f"the model has {_INTEGER_TYPES[element_type]} weights, which are not supported.")
        if element_type not in _STORED_AS:
            raise damaged(f"an array has the element type {element_type}; expected float, double or float16")
        dtype = _STORED_AS[element_type]
        size = math.prod(shape) * dtype.itemsize
        if self.tail and 0 <= size <= self.bytes_left:
            data = self.tail.read(size)
            self.bytes_left -= size
        else:
            data = (message.doubles if element_type == DOUBLE else message.singles).data
        if len(data) != size:
            raise damaged(f"an array of the shape {describe(shape)} has {len(data)} bytes; expected {size}")
        return StoredArray(shape, np.frombuffer(data, dtype))


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _shape(message: Any) -> Shape:
    if len(message.sizes) > MAX_RANK:
        raise damaged(f"expected at most {MAX_RANK} dimensions, found {len(message.sizes)}")
    shape = Shape(size - 2**64 if size >= 2**64 + FREE else size for size in message.sizes)
    if max(shape, default=0) > MAX_ELEMENTS:
        raise damaged(f"the shape {describe(shape)} is past the limit of {MAX_ELEMENTS} elements")
    return shape
