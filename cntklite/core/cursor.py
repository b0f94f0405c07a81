"""Reads the fields of a small binary format in order, and says at which byte a file goes wrong."""

from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from cntklite.core.errors import CntkError, Location
from cntklite.core.types import Array


class Cursor:
    """A place in a file's bytes. Numbers are little-endian. `what` names a field in errors, which end with `advice`."""

    def __init__(self, data: bytes, path: Path, advice: str = "") -> None:
        self.data, self.path, self._advice = data, path, advice
        self.position = self._field_start = 0

    @property
    def is_at_end(self) -> bool:
        return self.position == len(self.data)

    def error(self, problem: str) -> CntkError:
        """Returns an error about the field that was read last."""
        return CntkError(f"at byte {self._field_start}, {problem}. {self._advice}".strip(), Location(str(self.path)))

    def take(self, size: int, what: str) -> bytes:
        self._field_start = self.position
        if size > len(self.data) - self.position:
            raise self.error(f"the file ends too soon; expected {size} bytes of {what}")
        self.position += size
        return self.data[self._field_start : self.position]

    def integer(self, what: str, size: int = 4, *, lowest: int = 0, signed: bool = True) -> int:
        value = int.from_bytes(self.take(size, what), "little", signed=signed)
        if value < lowest:
            raise self.error(f"{what} is {value}; expected at least {lowest}")
        return value

    def array(self, dtype: DTypeLike, count: int, what: str) -> Array:
        stored = np.dtype(dtype).newbyteorder("<")
        return np.frombuffer(self.take(count * stored.itemsize, what), stored)

    def expect(self, tag: bytes) -> None:
        name = repr(tag.decode())
        if (found := self.take(len(tag), name)) != tag:
            raise self.error(f"found {found.decode('latin-1')!a}; expected {name}")

    def terminated(self, what: str) -> bytes:
        """Returns the bytes up to the next zero."""
        end = self.data.find(0, self.position)
        return self.take((len(self.data) if end < 0 else end) + 1 - self.position, what)[:-1]

    def expect_end(self) -> None:
        self._field_start = self.position
        if not self.is_at_end:
            raise self.error(f"found {len(self.data) - self.position} more bytes; expected the end of the file")
