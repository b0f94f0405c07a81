"""Loads the best build of the readers' C library that this machine runs."""

import ctypes
from functools import cache

from cntklite.system.native import load_library


@cache
def parser_library() -> ctypes.CDLL | None:
    """Tests and fuzzers put None in its place, and the Python twins then do all the work."""
    portable = load_library("cntklite.readers.native._parsers")
    return load_library("cntklite.readers.native._parsers_avx2") if portable.supports_avx2() else portable
