"""Loads the C libraries that setup.py builds. They are absent where the install found no compiler."""

import ctypes
import importlib.util
from functools import cache


@cache
def load_library(name: str) -> ctypes.CDLL | None:
    """`name` is dotted like a module's, so that the import system finds it in any kind of install."""
    spec = importlib.util.find_spec(name)
    return ctypes.CDLL(spec.origin) if spec else None
