"""What the command changes in a process of its own, so that it starts and ends sooner. Import this before NumPy."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def starting_up() -> Iterator[None]:
    """A context for the command's first imports."""
    # NumPy's BLAS threads would spin for 2^28 cycles after they start, on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    atexit.register(_abandon_objects)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # what imports make stays alive, so no search for garbage need look at it
        gc.enable()


def _abandon_objects() -> None:
    """Leaves all that modules hold to the operating system, which frees it much sooner than Python would.

    Unlike os._exit, this lets every other exit handler run, such as MPI's and a profiler's.
    """
    held: list[object] = [vars(module).copy() for module in list(sys.modules.values()) if type(module) is ModuleType]
    held.append(held)  # only a search for garbage frees a cycle, and none looks at frozen objects
    gc.freeze()
