"""Compiles kernels with NVRTC, and keeps the results on disk."""

import hashlib
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p, create_string_buffer
from functools import cache
from pathlib import Path

from cntklite.backends.cuda.libraries import CallError, Signatures, find
from cntklite.core.errors import CntkError
from cntklite.system.files import atomic_write

THREADS = 256  # in every block
KERNELS = Path(__file__).parent / "kernels"
_DIGEST_BYTES = hashlib.sha256().digest_size

_NVRTC: Signatures = {
    "nvrtcVersion": [c_void_p, c_void_p],
    "nvrtcCreateProgram": [c_void_p, c_char_p, c_char_p, c_int, c_void_p, c_void_p],
    "nvrtcCompileProgram": [c_void_p, c_int, c_void_p],
    "nvrtcDestroyProgram": [c_void_p],
    **{f"nvrtcGet{part}{size}": [c_void_p, c_void_p] for part in ("ProgramLog", "CUBIN") for size in ("", "Size")},
}


class CompileError(CntkError):
    """NVRTC refused a kernel, or the architecture."""


@cache
def kernel_file(name: str) -> str:
    return (KERNELS / name).read_text("utf-8")


def _strings(texts: list[str]) -> object:
    return (c_char_p * len(texts))(*(text.encode() for text in texts))


class Compiler:
    """Compiles kernels with NVRTC for one `architecture`, such as sm_90, and caches them on disk.

    `cuda` is the newest release whose NVRTC may be used.
    """

    def __init__(self, architecture: str, cuda: int = 13) -> None:
        from platformdirs import user_cache_path  # which pycuda brings

        self._nvrtc = find("nvrtc", "NVRTC", _NVRTC, cuda)
        self._architecture = architecture
        self._folder: Path = user_cache_path("cntklite") / "kernels"
        headers = sorted([*KERNELS.glob("*.cuh"), *KERNELS.parents[1].glob("shared/*.h")])
        self._headers = {path.name: path.read_text("utf-8") for path in headers}
        major, minor = c_int(), c_int()
        self._nvrtc.nvrtcVersion(byref(major), byref(minor))
        self.version = f"{major.value}.{minor.value}"

    def cubin(self, source: str, precision: str) -> bytes:
        """Returns a kernel's machine code.

        A cached file is named after all that it was made from, and starts with a checksum.
        """
        options = [
            f"--gpu-architecture={self._architecture}",
            "--std=c++17",
            f"-Dreal={precision}",
            f"-DTHREADS={THREADS}",
        ]
        recipe = repr((self.version, options, self._headers, source))
        path = self._folder / f"{hashlib.sha256(recipe.encode()).hexdigest()}.bin"
        with suppress(OSError):
            stored = path.read_bytes()
            if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                return stored[_DIGEST_BYTES:]
        cubin = self._compile(source, options)
        with suppress(CntkError), atomic_write(path) as file:  # a cache that cannot be written only costs time
            file.write(hashlib.sha256(cubin).digest() + cubin)
        return cubin

    def _compile(self, source: str, options: list[str]) -> bytes:
        program, names, texts = c_void_p(), list(self._headers), list(self._headers.values())
        self._nvrtc.nvrtcCreateProgram(
            byref(program), source.encode(), b"kernel.cu", len(names), _strings(texts), _strings(names)
        )
        try:
            self._nvrtc.nvrtcCompileProgram(program, len(options), _strings(options))
            return self._result(program, "CUBIN")
        except CallError:
            log = self._result(program, "ProgramLog").decode(errors="replace").strip("\0\n")
            raise CompileError(f"NVRTC {self.version} cannot compile for {self._architecture}: {log}") from None
        finally:
            self._nvrtc.nvrtcDestroyProgram(byref(program))

    def _result(self, program: c_void_p, part: str) -> bytes:
        size = c_size_t()
        getattr(self._nvrtc, f"nvrtcGet{part}Size")(program, byref(size))
        result = create_string_buffer(size.value)
        getattr(self._nvrtc, f"nvrtcGet{part}")(program, result)
        return result.raw
