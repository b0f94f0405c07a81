"""Builds the C libraries, which cntklite loads through ctypes. The metadata is in setup.cfg."""

import platform
from pathlib import Path

from setuptools import Extension, setup

# No -march=native: a wheel holds a build for each instruction set, and one is picked at run time.
INSTRUCTION_SETS = {"portable": (16, [])}
PARSER_BUILDS: dict[str, list[str]] = {"_parsers": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    INSTRUCTION_SETS["avx2"] = (32, ["-mavx2", "-mfma"])
    INSTRUCTION_SETS["avx512"] = (64, ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma", "-mprefer-vector-width=512"])
    PARSER_BUILDS["_parsers_avx2"] = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]

COMMON_FLAGS = ["-std=gnu11", "-O3", "-g0", "-fvisibility=hidden", "-Wall"]
# These let loops vectorise. Unlike -ffast-math, they keep NaNs and the order of sums.
KERNEL_FLAGS = ["-fno-wrapv", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fopenmp-simd"]


def library(name: str, folder: str, flags: list[str]) -> Extension:
    """It is optional, since everything also runs in NumPy where there is no compiler."""
    return Extension(
        name,
        sources=sorted(path.as_posix() for path in Path(folder).glob("*.c")),
        depends=sorted(path.as_posix() for path in Path("cntklite").rglob("*.h")),
        extra_compile_args=COMMON_FLAGS + flags,
        libraries=["m", "pthread"],
        optional=True,
    )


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
    library(f"cntklite.readers.native.{name}", "cntklite/readers/native", flags)
    for name, flags in PARSER_BUILDS.items()
]
setup(ext_modules=[*kernels, *parsers])
