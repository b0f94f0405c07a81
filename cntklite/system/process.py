"""What the command changes in a process of its own, so that it starts sooner. Import this before NumPy."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def starting_up() -> Iterator[None]:
    """A context for the command's first imports."""
    # NumPy's BLAS threads would spin for 2^28 cycles after they start, on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # what imports make stays alive, so no search for garbage need look at it
        gc.enable()
