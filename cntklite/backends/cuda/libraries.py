"""Reaches, through ctypes, the parts of CUDA that pycuda does not wrap."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from cntklite.core.errors import CntkError

Signatures = Mapping[str, Sequence[Any]]


class UnavailableError(CntkError):
    """Why no GPU, or one of NVIDIA's libraries, can be used. The message is a clause."""


class CallError(CntkError):
    """A function of one of NVIDIA's libraries returned an error code."""

    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} failed with status {status}")
        self.is_out_of_memory = status == (3 if function.startswith("cublas") else 2)


def _check(status: int, function: Any, _: object) -> int:
    if status:
        raise CallError(function.__name__, status)
    return status


def bind(path: str, signatures: Signatures) -> ctypes.CDLL:
    """The library, with these functions given their argument types and made to raise CallError."""
    library = ctypes.CDLL(path)
    for name, argument_types in signatures.items():
        function = getattr(library, name)
        function.argtypes, function.errcheck = argument_types, _check
    return library


def find(name: str, title: str, signatures: Signatures) -> ctypes.CDLL:
    """A library of the CUDA toolkit, from pip, conda or the system."""
    try:
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
    except ImportError:
        raise UnavailableError("cuda-pathfinder is not installed; it comes with cntklite's gpu extra") from None
    try:
        return bind(load_nvidia_dynamic_lib(name).abs_path or "", signatures)
    except DynamicLibNotFoundError:
        raise UnavailableError(f"{title} is not installed; it comes with cntklite's gpu extra") from None
