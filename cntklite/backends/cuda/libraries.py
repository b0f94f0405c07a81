"""Reaches, through ctypes, the parts of CUDA that pycuda does not wrap."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from cntklite.core.errors import CntkError

Signatures = Mapping[str, Sequence[Any]]

_OLDEST_CARD = {12: (6, 0), 13: (7, 5)}  # the compute capability, for each release of CUDA
_PACKAGES = {"nvrtc": "nvidia-cuda-nvrtc", "cublas": "nvidia-cublas"}
_OF_CUDA_13 = re.compile(r"(\.so\.13[\d.]*|64_13\w*\.dll)$")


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


def newest_cuda(driver: Any, card: Any) -> int:
    """Returns the newest release of CUDA that both the card and its driver can run, which is 12 or 13."""
    capability, (release, rest) = tuple(card.compute_capability()), divmod(driver.get_driver_version(), 1000)
    if capability < _OLDEST_CARD[12]:
        found = "{}.{}".format(*capability)
        raise UnavailableError(f"the {card.name()} has compute capability {found}, and 6.0 or later is needed")
    if release < 12:
        raise UnavailableError(f"NVIDIA's driver is for CUDA {release}.{rest // 10}, and 12.0 or later is needed")
    return 13 if release >= 13 and capability >= _OLDEST_CARD[13] else 12


def find(name: str, title: str, signatures: Signatures, cuda: int = 13) -> ctypes.CDLL:
    """A library of the CUDA toolkit, from pip, conda or the system, and of no later release than `cuda`."""
    package = _PACKAGES[name] + ("-cu12" if cuda == 12 else "==13.*")
    path = (_in_wheel(package, f"lib{name}.so.12") if cuda == 12 else None) or _newest(name)
    if not path:
        raise UnavailableError(f"{title} is not installed (`pip install '{package}'` installs it)")
    if cuda == 12 and _OF_CUDA_13.search(path):
        raise UnavailableError(
            f"this card or its driver is too old for the {title} of CUDA 13 "
            f"(`pip install '{package}'` installs that of CUDA 12)"
        )
    return bind(path, signatures)


def _in_wheel(package: str, file_name: str) -> str | None:
    """Looks in one wheel, since `_newest` would prefer a CUDA 13 that another program has brought."""
    from importlib import metadata  # which is slow to import

    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files(package) or []:
            if file.name == file_name:
                return str(file.locate())
    return None


def _newest(name: str) -> str | None:
    try:
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
    except ImportError:
        raise UnavailableError("cuda-pathfinder is not installed (`pip install cuda-pathfinder` installs it)") from None
    try:
        path: str | None = load_nvidia_dynamic_lib(name).abs_path
    except DynamicLibNotFoundError:
        return None
    return path
