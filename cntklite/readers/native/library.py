"""Loads the best build of the readers' C library that this machine runs."""

import ctypes
from functools import cache

from cntklite.system.native import load_library


@cache
def parser_library() -> ctypes.CDLL | None:
    """Returns None where the install found no C compiler. The Python twins then do all the work."""
    portable = load_library("cntklite.readers.native._parsers")
    if portable and portable.supports_avx2():
        return load_library("cntklite.readers.native._parsers_avx2") or portable
    return portable
