"""The processes that run a job together."""

import os
import zlib
from collections.abc import Iterator

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.types import Array

_COUNT_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_SLURM_COUNT_VARIABLES = ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")  # also set for tasks that are no MPI job


def _first_number(*variables: str) -> int | None:
    return next((int(text) for name in variables if (text := os.environ.get(name, "")).isdecimal()), None)


def stated_count() -> int | None:
    """Returns how many processes an MPI launcher has started: 1 without one, and None if it tells only MPI."""
    if count := _first_number(*_COUNT_VARIABLES):
        return count
    if "PMIX_RANK" in os.environ:  # srun --mpi=pmix
        return _first_number(*_SLURM_COUNT_VARIABLES)
    return None if "PMI_PORT" in os.environ else 1  # mpiexec -pmi-port


def launched_rank() -> int:
    """Returns this process's number among those of a launcher that may not tell their count."""
    return _first_number("PMIX_RANK", "PMI_ID") or 0


def is_launched() -> bool:
    """Whether this process may be one of several that an MPI launcher has started."""
    return stated_count() != 1


class Ranks:
    """A job's processes; here only one, and several in MpiRanks. All ranks must make the same calls, in one order."""

    rank, count = 0, 1

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which writes the files."""
        return self.rank == 0

    @property
    def subset(self) -> tuple[int, int]:
        """This rank's share of a minibatch, as readers take it."""
        return self.rank, self.count

    def add_up(self, array: Array) -> None:
        """Replaces the array by the sum of all ranks' arrays."""

    def broadcast(self, array: Array) -> None:
        """Replaces the array by the main rank's."""

    def broadcast_bytes(self, data: bytes) -> bytes:
        """Returns the main rank's data."""
        size = self.each(len(data))[0]
        array = np.frombuffer(data, np.uint8).copy() if self.is_main else np.zeros(size, np.uint8)
        self.broadcast(array)
        return array.tobytes()

    def gather(self, data: bytes) -> Iterator[bytes]:
        """Yields each rank's data on the main rank, and nothing on the others."""
        return iter([data])

    def transposed(self, rows: Array) -> Array:
        """Sends row k to rank k, and returns a row from each rank."""
        return rows

    def stacked(self, row: Array) -> Array:
        """Returns the row of each rank."""
        return row[np.newaxis]

    def each(self, number: int) -> list[int]:
        """Returns the number that each rank has given, and so also waits for them all."""
        numbers = np.zeros(self.count, np.int64)
        numbers[self.rank] = number
        self.add_up(numbers)
        return [int(number) for number in numbers]

    def require_same(self, value: object, what: str) -> None:
        """Stops the job unless all ranks have this value. Ranks that differ would wait for each other for ever."""
        checksums = self.each(zlib.crc32(ascii(value).encode()))
        if other := next((rank for rank, checksum in enumerate(checksums) if checksum != checksums[0]), 0):
            raise CntkError(f"ranks 0 and {other} differ in {what}. All ranks must see the same files.")

    def fail(self, error: BaseException) -> BaseException:
        """Sees to it that no rank goes on waiting for this one, and returns what to raise."""
        return error
