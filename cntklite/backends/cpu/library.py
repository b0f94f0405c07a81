"""Finds the build of the kernels that suits this processor."""

import ctypes
from functools import cache

from cntklite.system.native import load_library


def _load(instruction_set: str, precision: str) -> ctypes.CDLL:
    return load_library(f"{__package__}._{instruction_set}_{precision}")


@cache
def instruction_sets() -> list[str]:
    """Returns the instruction sets that this processor runs, fastest first."""
    portable = kernel_library("portable", "float")
    usable = []
    for name in ("avx512", "avx2"):
        supports = portable[f"supports_{name}"]
        supports.restype = ctypes.c_bool
        if supports():
            usable.append(name)
    return [*usable, "portable"]


@cache
def kernel_library(instruction_set: str, precision: str) -> ctypes.CDLL:
    library = _load(instruction_set, precision)
    library.run_tape.argtypes = [ctypes.c_void_p]
    library.run_tape.restype = ctypes.c_bool
    return library
