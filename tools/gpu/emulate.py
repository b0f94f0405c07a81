"""Runs a command with the emulator in place of NVIDIA's driver, NVRTC and cuBLAS.

    python tools/gpu/emulate.py [--reversed] [--sanitized] COMMAND...

cntklite and pycuda run unchanged, and find one GPU called "CUDA emulator". See docs/internals/gpu-backend.md.
"""

import argparse
import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import toolkit

SOURCES = Path(__file__).resolve().parent / "emulator"
BUILDS = SOURCES.parents[2] / "build" / "emulator"
OTHER_NAMES = ["libnvrtc.so.13", "libcublas.so.13", "libcublasLt.so.13"]

# Without libraries, linking takes half the time. The driver's process has all that a kernel needs.
KERNEL_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-fno-exceptions", "-fvisibility=hidden"]
SANITIZER_FLAGS = ["-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# These checks would double the compile time, and add little to those of every address and every array's index.
SANITIZER_FLAGS += ["-fno-sanitize=null,pointer-overflow,object-size,vptr", "--param=asan-stack=0"]
# The last two keep Python, which allocates all the time, from slowing down.
SANITIZER_OPTIONS = "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=16"


def build() -> Path:
    """The folder of the library. Its name follows from the sources, so no build or cached kernel is ever stale."""
    sources = sorted(SOURCES.iterdir())
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*sources, Path(__file__)]))
    folder = BUILDS / digest.hexdigest()[:12]
    library = folder / "libcuda.so.1"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        include, stubs, unfinished = toolkit.include_folder(), folder / "stubs.o", folder / "unfinished.so"
        toolkit.compile_stubs(include, stubs)
        flags = [
            "-std=c++17",
            "-O2",
            "-Wall",
            "-Wno-deprecated-declarations",
            "-fcf-protection=none",
            "-shared",
            "-fPIC",
        ]
        inputs = [*(path for path in sources if path.suffix == ".cpp"), stubs]
        subprocess.run(
            ["g++", *flags, "-I", include, f"-Wl,-soname,{library.name}", *inputs, "-o", unfinished], check=True
        )
        for name in OTHER_NAMES:  # once pycuda has loaded the driver, these count as loaded too
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(library.name)
        unfinished.replace(library)
    return folder


def environment(*, reversed_order: bool = False, sanitized: bool = False) -> dict[str, str]:
    folder = build()
    flags = [*KERNEL_FLAGS, "-O1", *SANITIZER_FLAGS * sanitized, "-include", str(SOURCES / "kernel.h")]
    variables = {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "CUDA_EMULATOR_COMPILER": shlex.join(["env", "-u", "LD_PRELOAD", "g++", *flags]),
        "XDG_CACHE_HOME": str(folder / ("sanitized-cache" if sanitized else "cache")),
    }
    if reversed_order:
        variables["CUDA_EMULATOR_REVERSED"] = "1"
    if sanitized:
        runtimes = ["libasan.so", "libubsan.so", "libstdc++.so"]
        paths = [subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip() for name in runtimes]
        variables |= {"LD_PRELOAD": " ".join(paths), "ASAN_OPTIONS": SANITIZER_OPTIONS}
    return {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"} | variables


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reversed", action="store_true", help="run threads and blocks last to first")
    parser.add_argument("--sanitized", action="store_true", help="check addresses and undefined behaviour in kernels")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    variables = environment(reversed_order=options.reversed, sanitized=options.sanitized)
    return subprocess.run([options.program, *options.arguments], env=variables, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
