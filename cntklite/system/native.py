"""Loads the C libraries that setup.py builds."""

import ctypes
from functools import cache
from pathlib import Path

from cntklite.core.errors import CntkError
from cntklite.system.host import host


@cache
def load_library(name: str) -> ctypes.CDLL:
    """`name` is dotted like a module's."""
    path = Path(__file__).parents[2].joinpath(*name.split(".")).with_suffix(host.LIBRARY_SUFFIX)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        advice = "Install cntklite again: run `pip install .` in its clone, with -e to run it from there."
        raise CntkError(f"cannot load one of cntklite's C libraries: {error}. {advice}") from None
