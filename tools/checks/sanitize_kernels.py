"""Runs the tests of the C kernels under GCC's sanitizers, and compiles all the C for 64-bit Arm.

    python tools/checks/sanitize_kernels.py [address] [thread] [aarch64] [--vector-bytes 16|32|64] [--native]

`address` includes undefined behaviour. `aarch64` needs Debian's gcc-aarch64-linux-gnu. The work is done in a copy of
the project. Its vectors are the compiler's generic ones, so that any processor can check the logic for any width.
--native also takes in the code for this processor's own instructions, and is much quicker.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KERNELS, PARSERS = Path("cntklite/backends/cpu/kernels"), Path("cntklite/readers/native")
FLAGS = ["-std=gnu11", "-fPIC", "-shared", "-fopenmp-simd", "-Wall", "-Werror", "-Wno-psabi"]
PRECISIONS = {"float": [], "double": ["-DDOUBLE_PRECISION"]}
SANITIZERS = {"address": ("address,undefined", "libasan.so"), "thread": ("thread", "libtsan.so")}
OPTIONS = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1 die_after_fork=0"}
TESTS = ["tests/backends", "tests/nodes", "tests/training/test_random_networks.py", "tests/evaluation"]


def build(compiler: str, folder: Path, target: Path, flags: list[str]) -> None:
    subprocess.run([compiler, *FLAGS, *flags, *(ROOT / folder).glob("*.c"), "-o", target, "-lm"], check=True)


def compile_for_arm(scratch: Path) -> None:
    for folder, flags in [(PARSERS, []), *((KERNELS, flags) for flags in PRECISIONS.values())]:
        build("aarch64-linux-gnu-gcc", folder, scratch / "arm.so", ["-O3", "-DVECTOR_BYTES=16", "-Wl,-z,defs", *flags])


def test_under(sanitizer: str, build_flags: list[str], copy: Path) -> None:
    checks, runtime = SANITIZERS[sanitizer]
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "output", "build", "*_float.*", "*_double.*"))
    flags = ["-O1", "-g", f"-fsanitize={checks}", "-fno-sanitize-recover=all", *build_flags]
    for precision, defines in PRECISIONS.items():
        portable = copy / KERNELS.parent / f"_portable_{precision}.so"
        build("gcc", KERNELS, portable, flags + defines)
        for name in ("avx2", "avx512"):  # whichever the processor picks
            portable.with_name(f"_{name}_{precision}.so").symlink_to(portable)
    preload = subprocess.check_output(["gcc", f"-print-file-name={runtime}"], text=True).strip()
    environment = os.environ | OPTIONS | {"LD_PRELOAD": preload, "PYTHONPATH": str(copy), "OPENBLAS_NUM_THREADS": "1"}
    # --capture=sys lets a sanitizer's report through, though it ends the process.
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-k", "not reference", *TESTS]
    subprocess.run(command, cwd=copy, env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="+", choices=[*SANITIZERS, "aarch64"])
    parser.add_argument("--vector-bytes", type=int, choices=[16, 32, 64], default=32)
    parser.add_argument("--native", action="store_true")
    args = parser.parse_args()
    build_flags = [f"-DVECTOR_BYTES={args.vector_bytes}", *(["-march=native"] if args.native else [])]
    with tempfile.TemporaryDirectory() as scratch:
        for check in args.checks:
            if check in SANITIZERS:
                test_under(check, build_flags, Path(scratch, check))
            else:
                compile_for_arm(Path(scratch))
            print(f"{check}: clean", flush=True)


if __name__ == "__main__":
    main()
