"""Builds the C libraries, which cntklite loads through ctypes. The metadata is in setup.cfg.

A build for this machine uses $CC, or GCC on Linux. Without those it takes Zig's C compiler from PyPI, which also builds
for the other systems: set CNTKLITE_TARGET to one of TARGETS.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

ZIG_REQUIREMENT = "ziglang>=0.17,<0.18"
# Zig's name for the oldest system that each kind of wheel serves.
TARGETS = {
    "manylinux_2_28_x86_64": "x86_64-linux-gnu.2.28",
    "manylinux_2_28_aarch64": "aarch64-linux-gnu.2.28",
    "win_amd64": "x86_64-windows-gnu",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
    "macosx_11_0_x86_64": "x86_64-macos.11.0",
}

COMMON_FLAGS = ["-std=gnu11", "-O3", "-g0", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wsign-compare"]
# These let loops vectorise. Unlike -ffast-math, they keep NaNs and the order of sums.
# Both compilers fuse multiply-adds by default. With -ffp-contract=fast, Clang would fuse a formula differently in each
# place where it is inlined, and results would depend on the number of threads.
KERNEL_FLAGS = ["-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"]


def own_triple() -> str:
    """Zig's name for the system of this Python, which may be an x86-64 one that an Arm machine emulates."""
    if sys.platform == "win32":
        return f"{'aarch64' if sysconfig.get_platform() == 'win-arm64' else 'x86_64'}-windows-gnu"
    processor = platform.machine().replace("arm64", "aarch64")
    if sys.platform == "darwin":
        return f"{processor}-macos.11.0"
    return f"{processor}-linux-{'gnu.2.28' if platform.libc_ver()[0] == 'glibc' else 'musl'}"


def own_compiler() -> list[str]:
    if os.environ.get("CC") and sys.platform != "win32":
        return shlex.split(os.environ["CC"])
    return ["gcc"] if sys.platform == "linux" and shutil.which("gcc") else []


WHEEL_TAG = os.environ.get("CNTKLITE_TARGET")
TRIPLE = TARGETS[WHEEL_TAG] if WHEEL_TAG else own_triple()
ZIG = [sys.executable, "-m", "ziglang", "cc", "-target", TRIPLE]
# GCC vectorises more of the kernels. For a wheel, Zig still links its objects, against an older C library.
COMPILER = (own_compiler() if own_triple() == TRIPLE else []) or ZIG
LINKER = ZIG if WHEEL_TAG else COMPILER

if COMPILER is ZIG:
    KERNEL_FLAGS.append("-Wno-pass-failed")  # about formulas that call the C library, and so cannot be vectorised

# No -march=native: a wheel holds a build for each instruction set, and one is picked at run time.
INSTRUCTION_SETS = {"portable": (16, [])}
PARSER_BUILDS: dict[str, list[str]] = {"_parsers": []}
if TRIPLE.startswith("x86_64"):
    AVX512 = ["-mcpu=x86_64_v4"] if COMPILER is ZIG else ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]
    INSTRUCTION_SETS["avx2"] = (32, ["-mavx2", "-mfma"])
    INSTRUCTION_SETS["avx512"] = (64, [*AVX512, "-mprefer-vector-width=512"])
    PARSER_BUILDS["_parsers_avx2"] = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]
    BYTE_FLAGS = ["-mavx512bw", "-mavx512vbmi", "-mavx512vbmi2", "-mprefer-vector-width=512"]
    PARSER_BUILDS["_parsers_avx512"] = [*PARSER_BUILDS["_parsers_avx2"], *AVX512, *BYTE_FLAGS]


def run(*command: str) -> None:
    if subprocess.run(command, check=False).returncode:
        raise CompileError(f"cntklite's C libraries were not built, because this failed: {shlex.join(command)}")


class BuildLibraries(build_ext):
    """Builds plain shared libraries. They use nothing of Python's, so they need neither its headers nor its name."""

    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split("."))) + (".dll" if "windows" in TRIPLE else ".so")

    def build_extensions(self) -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(self.build_extension, self.extensions))

    def build_extension(self, ext: Extension) -> None:
        folder, target = Path(self.build_temp, ext.name.rpartition(".")[2]), Path(self.get_ext_fullpath(ext.name))
        folder.mkdir(parents=True, exist_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        users_flags = shlex.split(os.environ.get("CFLAGS", ""))
        objects = [str(folder / f"{Path(source).stem}.o") for source in ext.sources]
        for source, compiled in zip(ext.sources, objects, strict=True):
            run(*COMPILER, *ext.extra_compile_args, *users_flags, "-c", source, "-o", compiled)
        flags = ["-O3", "-s"] if LINKER is ZIG else ["-pthread"]
        if "linux" in TRIPLE and LINKER is ZIG:
            flags.append("-Wl,-z,defs")  # or a function that the older C library lacks would fail only when loaded
        linked = folder / target.name  # since Zig leaves other files beside it
        run(*LINKER, "-shared", *flags, *users_flags, *objects, "-lm", "-o", str(linked))
        shutil.move(linked, target)


class WheelForEveryPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", WHEEL_TAG or super().get_tag()[2]


def library(name: str, folder: str, flags: list[str]) -> Extension:
    sources = sorted(path.as_posix() for path in Path(folder).glob("*.c"))
    return Extension(name, sources, extra_compile_args=COMMON_FLAGS + flags)


kernels = [
    library(
        f"cntklite.backends.cpu._{name}_{precision}",
        "cntklite/backends/cpu/kernels",
        [*KERNEL_FLAGS, *flags, f"-DVECTOR_BYTES={vector_bytes}", *precision_flags],
    )
    for name, (vector_bytes, flags) in INSTRUCTION_SETS.items()
    for precision, precision_flags in (("float", []), ("double", ["-DDOUBLE_PRECISION"]))
]
parsers = [
    library(f"cntklite.readers.native.{name}", "cntklite/readers/native", ["-fwrapv", *flags])
    for name, flags in PARSER_BUILDS.items()
]
setup(
    ext_modules=[*kernels, *parsers],
    cmdclass={"build_ext": BuildLibraries, "bdist_wheel": WheelForEveryPython},
    setup_requires=[ZIG_REQUIREMENT] if LINKER is ZIG else [],
)
