"""Puts count_driver.cpp in place of NVIDIA's driver and cuBLAS in this process, and reads its notes."""

import ctypes
import hashlib
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import toolkit

from cntklite.backends.cuda import cublas, libraries
from cntklite.backends.cuda.compiler import Compiler

SOURCE = Path(__file__).resolve().with_suffix(".cpp")
BUILDS = SOURCE.parents[2] / "build" / "counting-driver"
LAUNCHES = ("kernel", "cuBLAS", "copy", "fill")  # the kinds of work that take a turn on the device

compile_kernel = Compiler.cubin  # which the backend no longer reaches once a CountingDriver exists


class Work(NamedTuple):
    """One thing that the driver was asked for."""

    kind: str
    name: str  # a kernel's, or else the kind again
    module: int
    size: int  # a kernel's blocks, or bytes
    threads: int


def build() -> Path:
    digest = hashlib.sha256(SOURCE.read_bytes() + Path(toolkit.__file__).read_bytes())
    library = BUILDS / f"{digest.hexdigest()[:12]}.so"
    if not library.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILDS) as folder:
            include, stubs, unfinished = toolkit.include_folder(), Path(folder, "stubs.o"), Path(folder, "driver.so")
            toolkit.compile_stubs(include, stubs)
            flags = ["-std=c++17", "-O1", "-Wall", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
            subprocess.run(["g++", *flags, "-I", include, SOURCE, stubs, "-o", unfinished], check=True)
            unfinished.replace(library)
    return library


class CountingDriver:
    """The driver of this process from now on. It must be made before pycuda is imported.

    Kernels are not compiled: the driver is given their source.
    """

    def __init__(self) -> None:
        path = str(build())
        self._library = ctypes.CDLL(path)  # whoever asks for libcuda.so.1 now gets this
        self._library.take_work.restype = self._library.module_image.restype = ctypes.c_char_p
        mock.patch.object(cublas, "find", lambda _, __, functions, *___: libraries.bind(path, functions)).start()
        mock.patch.object(Compiler, "cubin", lambda _, source, precision: source.encode() + b"\0").start()

    def take_work(self, *, graph_contents: bool = True) -> list[Work]:
        """Returns what was asked for since the last call. With `graph_contents`, what a graph holds follows it."""
        lines = self._library.take_work(graph_contents).decode().splitlines()
        distinct = {}
        for line in set(lines):
            kind, name, *numbers = line.split()
            distinct[line] = Work(kind, name, *map(int, numbers))
        return [distinct[line] for line in lines]

    def source(self, kernel: Work) -> str:
        return self._library.module_image(ctypes.c_size_t(kernel.module)).decode()
