"""Ranks that talk through mpi4py."""

import atexit
import os
import signal
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from cntklite.core.errors import CntkError, SharedError
from cntklite.core.types import Array
from cntklite.system.cores import share_cores_among, usable_cores
from cntklite.system.host import host
from cntklite.system.interruption import Interrupted
from cntklite.system.ranks import Ranks, launched_rank, stated_count

_YIELDING_SECONDS = 0.002  # after which a waiting rank sleeps
_LONGEST_SLEEP_SECONDS = 0.01
_GRACE_SECONDS = 3  # for the other ranks to meet the same error


@cache
def join() -> "MpiRanks":
    """Joins the processes that a launcher has started. MPI starts once for each process, and ends with it."""
    count = stated_count()
    launched = f"{count or 'several'} processes were launched"
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        atexit.register(_tell_launcher)
        problem = f"{launched}, but MPI cannot be used ({str(error).splitlines()[0]})."
        raise CntkError(f"{problem} It comes with: pip install mpi4py mpich") from None
    vendor = MPI.get_vendor()[0]
    # Under a launcher that speaks PMIx, the usual MPICH would crash as it starts. In other pairs, each rank is alone.
    needs_pmix = "OMPI_COMM_WORLD_SIZE" in os.environ or ("PMIX_RANK" in os.environ and "PMI_SIZE" not in os.environ)
    would_crash = needs_pmix and vendor == "MPICH" and "pmix" not in MPI.Get_library_version()
    if not (would_crash or MPI.Is_initialized()):
        MPI.Init_thread()
    if would_crash or count not in (None, MPI.COMM_WORLD.size) or launched_rank() >= MPI.COMM_WORLD.size:
        raise CntkError(
            f"{launched}, but the launcher belongs to another MPI than mpi4py's {vendor}. "
            "Use the mpiexec beside this Python, or have MPI4PY_LIBMPI name the launcher's libmpi."
        )
    return MpiRanks(MPI)


def _tell_launcher() -> None:
    """Has MPICH's launcher end the job. It overlooks a rank that exits before MPI starts, and the others would wait."""
    with suppress(KeyError, ValueError, OSError):
        os.write(int(os.environ["PMI_FD"]), b"cmd=abort exitcode=1\n")


def _wait(request: Any, limit: float = np.inf) -> bool:
    """Waits for a request, asleep after a moment. MPI's own waiting spins, and starves ranks that share a core."""
    start = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - start
        if waited > limit:
            return False
        if waited < _YIELDING_SECONDS:
            host.yield_core()
        else:
            time.sleep(min(waited / 50, _LONGEST_SLEEP_SECONDS))
            _hurry(request)
    return True


def _hurry(request: Any) -> None:
    """Tests a request several times, since a large message moves only one piece for each test."""
    for _ in range(16):
        if request.Test():
            return


class MpiRanks(Ranks):
    def __init__(self, mpi: Any) -> None:
        self._mpi, self.rank, self.count = mpi, mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
        self._world, self._failures = self._new_channel(), self._new_channel()
        cores = self.each(zlib.crc32(ascii((mpi.Get_processor_name(), usable_cores())).encode()))
        share_cores_among(cores.count(cores[self.rank]))  # a launcher may have given each rank cores of its own

    def _new_channel(self) -> Any:
        channel, request = self._mpi.COMM_WORLD.Idup()
        _wait(request)
        return channel

    def add_up(self, array: Array) -> None:
        _wait(self._world.Iallreduce(self._mpi.IN_PLACE, array))

    def broadcast(self, array: Array) -> None:
        _wait(self._world.Ibcast(array))

    def gather(self, data: bytes) -> Iterator[bytes]:
        sizes = self.each(len(data))
        if not self.is_main:
            _wait(self._world.Isend(data, 0))
            return
        yield data
        for rank in range(1, self.count):
            _wait(self._world.Irecv(received := bytearray(sizes[rank]), rank))
            yield bytes(received)

    def transposed(self, rows: Array) -> Array:
        _wait(self._world.Ialltoall(rows, received := np.empty_like(rows)))
        return received

    def stacked(self, row: Array) -> Array:
        _wait(self._world.Iallgather(row, received := np.empty((self.count, len(row)), row.dtype)))
        return received

    def fail(self, error: BaseException) -> BaseException:
        """If all ranks have failed, they end in good order. Otherwise this one aborts the job when it exits."""
        from mpi4py.run import set_abort_status

        if isinstance(error, KeyboardInterrupt):
            if not isinstance(error, Interrupted):  # a message may be under way, with which MPI cannot end
                set_abort_status(128 + signal.SIGINT)
            return error
        own, all_ranks = np.array([zlib.crc32(ascii(error).encode())]), np.zeros(self.count, np.int64)
        self._unfinished = own, all_ranks  # MPI may still write to them
        if _wait(self._failures.Iallgather(own, all_ranks), _GRACE_SECONDS):
            is_shared = all_ranks[0] == own[0]
            if is_shared and not self.is_main:
                return SharedError(str(error))
        else:
            set_abort_status(1)
            is_shared = False
        if isinstance(error, CntkError) and not is_shared:
            error.message += f" (Rank {self.rank} of {self.count}.)"
        return error
