"""Loads the best build of the readers' C library that this machine runs."""

import ctypes
from functools import cache

from cntklite.system.native import load_library


def load_build(build: str) -> ctypes.CDLL:
    return load_library("cntklite.readers.native._parsers" + ("" if build == "plain" else f"_{build}"))


def usable_builds() -> list[str]:
    """The builds that this machine runs, the best first."""
    plain = load_build("plain")
    return [*(build for build in ("avx512", "avx2") if plain[f"supports_{build}"]()), "plain"]


@cache
def parser_library() -> ctypes.CDLL | None:
    """Tests and fuzzers put None in its place, and the Python twins then do all the work."""
    return load_build(usable_builds()[0])
