"""The processes that run a job together."""

import os
import zlib
from collections.abc import Iterator

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.types import Array

_LAUNCHERS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")  # what each sets to the number of ranks


def launched_count() -> int:
    """How many processes an MPI launcher has started, or 1 without one."""
    return next((int(size) for name in _LAUNCHERS if (size := os.environ.get(name, "")).isdecimal()), 1)


class Ranks:
    """This class is the case of one process. All ranks must make the same calls, in the same order."""

    rank, count = 0, 1

    @property
    def is_main(self) -> bool:
        """That rank writes the files."""
        return self.rank == 0

    @property
    def subset(self) -> tuple[int, int]:
        """This rank's share of a minibatch, as readers take it."""
        return self.rank, self.count

    def device(self, asked: str) -> str:
        """What a deviceId means for this rank."""
        return asked

    def add_up(self, array: Array) -> None:
        """Replaces it by the sum of all ranks' arrays."""

    def broadcast(self, array: Array) -> None:
        """Replaces it by the main rank's."""

    def gather(self, data: bytes) -> Iterator[bytes]:
        """Each rank's data for the main rank, and nothing for the others."""
        return iter([data])

    def each(self, number: int) -> list[int]:
        """Each rank's number. So it also waits for them all."""
        numbers = np.zeros(self.count, np.int64)
        numbers[self.rank] = number
        self.add_up(numbers)
        return [int(number) for number in numbers]

    def require_same(self, value: object, what: str) -> None:
        """Ranks that differ would wait for each other for ever."""
        checksums = self.each(zlib.crc32(ascii(value).encode()))
        if other := next((rank for rank, checksum in enumerate(checksums) if checksum != checksums[0]), 0):
            raise CntkError(f"ranks 0 and {other} differ in {what}. All ranks must see the same files.")

    def fail(self, error: BaseException) -> BaseException:
        """Sees to it that no rank goes on waiting for this one, and returns what to raise."""
        return error
