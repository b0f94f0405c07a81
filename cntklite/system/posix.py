"""What Linux and macOS do in their own way. windows.py has the same names, and host.py picks one of the two."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

LIBRARY_SUFFIX = ".so"
CUDA_DRIVER = "libcuda.so.1"
DEEP_STACK_BYTES = 512 << 20  # address space only, until it is used
FORBIDDEN_IN_NAMES = ""
ROOTS = (b"/",)  # how a full path may start, once its backslashes are slashes
TERMINATION_SIGNAL = signal.SIGTERM

read_at = os.pread
replace_file = os.replace
yield_core = os.sched_yield


def split_command(text: str) -> list[str]:
    import shlex  # few jobs need it

    return shlex.split(text)


def prepare_standard_streams() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends the run quietly


def reachable(path: Path) -> Path:
    """A name by which the system finds this file, however long its path is."""
    return path


def open_for_reading(path: Path | bytes) -> int:
    """A descriptor that gives the file's bytes as they are, and lets others replace the file meanwhile."""
    return os.open(path, os.O_RDONLY)


def change_time_ns(path: Path) -> int:
    """When the file last changed. Unlike the time of modification, a copying program does not set it back."""
    return path.stat().st_ctime_ns


def sync_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def claimed(file: BinaryIO) -> Iterator[None]:
    """Keeps `remove_unless_claimed` away from an open file. The claim ends if the process is killed."""
    with os.fdopen(os.dup(file.fileno()), "wb") as lock:
        with suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def remove_unless_claimed(path: Path) -> None:
    with suppress(OSError), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.unlink()
