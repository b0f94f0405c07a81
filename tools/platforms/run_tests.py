"""Builds the wheels and tries them: on Windows under Wine, on Arm under qemu, and here on two Pythons.

Each trains the digits example, survives a kill, and goes on from the checkpoints of the others. Then the tests of the
kernels, readers, models and files run under Wine and qemu. That shows the code to be right there, not how fast it is.
"""

import argparse
import math
import re
import shutil
import subprocess
import sys
from itertools import permutations

from build_wheels import ROOT, WORK, build_wheels
from systems import ARM, LINUX, NEWEST_PYTHON, WINDOWS, System, install_debian_packages

SYSTEMS = {system.name: system for system in (LINUX, NEWEST_PYTHON, WINDOWS, ARM)}
TESTS = [
    "tests/system/test_host.py",
    "tests/system/test_files.py",
    "tests/backends/test_kernels.py",
    "tests/backends/test_image_kernels.py",
    "tests/backends/test_criterion_kernels.py",
    *(f"tests/formats/binary/test_{name}.py" for name in ("model_file", "old_versions", "trailer")),
    "tests/training/storage",
    *(f"tests/readers/{name}" for name in ("native/test_vectors.py", "text", "uci", "ctf", "binary", "images")),
]
DIGITS = ["-m", "cntklite", "configFile=configs/digits.cntk"]
FOLDER = WORK / "runs é"  # outside the clone's package, and with a name that is not plain


def require(holds: object, claim: str, evidence: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}\n{evidence}")
    print(f"ok: {claim}", flush=True)


def has_figures(log: str, expected_log: str) -> bool:
    """Whether the tests' errors are equal, and their losses as near as sums in another order leave them."""
    pattern = re.compile(r"Final Results: .*errs = (\S+)% \* 359; ce = (\S+)")
    found, expected = pattern.search(log), pattern.search(expected_log)
    if not found or not expected:
        return False
    return found[1] == expected[1] and math.isclose(float(found[2]), float(expected[2]), rel_tol=1e-3)


def here(*arguments: str) -> str:
    """The output of the clone's own build, which the wheels are held to."""
    done = subprocess.run([sys.executable, *arguments], cwd=FOLDER, capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def check_kernels(system: System) -> None:
    version = system.run("-m", "cntklite", "--version", folder=FOLDER)
    wanted = "instruction set: portable" if system is ARM else here("-m", "cntklite", "--version").splitlines()[-1]
    require(wanted in version, f"{system.name} has the C kernels with the {wanted}", version)


def check_example(system: System, expected: str) -> None:
    log = system.run(*DIGITS, f"outputDir={system.name}", folder=FOLDER)
    require(has_figures(log, expected), f"{system.name} trains the example to this machine's figures", log)


def check_kill(system: System, expected: str) -> None:
    """Leaves a copy of the killed run's files for the other systems."""
    output = f"{system.name}-resumed"
    with system.start(*DIGITS, f"outputDir={output}", folder=FOLDER) as process:
        assert process.stdout
        any("Finished Epoch[ 3 of" in line for line in process.stdout)
        process.kill()
    shutil.copytree(FOLDER / output, FOLDER / f"{system.name}-killed")
    log = system.run(*DIGITS, f"outputDir={output}", folder=FOLDER)
    require(is_resumed(log) and has_figures(log, expected), f"{system.name} goes on after a kill", log)


def is_resumed(log: str) -> bool:
    return "Finished Epoch[ 1 of" not in log and "Finished Epoch[30 of" in log


def check_exchange(writer: System, reader: System, expected: str) -> None:
    output = f"{writer.name}-to-{reader.name}"
    shutil.copytree(FOLDER / f"{writer.name}-killed", FOLDER / output)
    log = reader.run(*DIGITS, f"outputDir={output}", folder=FOLDER)
    claim = f"{reader.name} goes on from the model and checkpoint of {writer.name}"
    require(is_resumed(log) and has_figures(log, expected), claim, log)


def run_tests(system: System, tests: list[str]) -> None:
    """The tests run in a copy without the package, so that they can import only the installed wheel."""
    copy = FOLDER / f"{system.name}-tests"
    for name in ("tests", "configs", "tools"):
        shutil.copytree(ROOT / name, copy / name)
    shutil.copy(ROOT / "pyproject.toml", copy)
    with system.start("-u", "-m", "pytest", "-q", "--tb=short", *tests, folder=copy) as process:
        assert process.stdout
        for line in process.stdout:
            print(line, end="", flush=True)
    require(process.returncode == 0, f"{system.name} passes the tests", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), help="the systems to try")
    parser.add_argument("--tests", nargs="*", default=TESTS, help="those to run under Wine and qemu, or none")
    parser.add_argument("--no-build", action="store_true", help="take the wheels that are in dist/")
    options = parser.parse_args()
    systems = [SYSTEMS[name] for name in options.only]
    install_debian_packages(systems)
    if not options.no_build:
        build_wheels(sorted({system.target for system in systems}))
    shutil.rmtree(FOLDER, ignore_errors=True)
    shutil.copytree(ROOT / "configs", FOLDER / "configs")
    expected = here(*DIGITS)
    for system in systems:
        system.install(with_tests=bool(system.launcher and options.tests))
        check_kernels(system)
        if options.tests:  # a quick run has the figures of the resumed training
            check_example(system, expected)
        check_kill(system, expected)
    for writer, reader in permutations([system for system in systems if system is not NEWEST_PYTHON], 2):
        check_exchange(writer, reader, expected)
    for system in systems:
        if system.launcher and options.tests:
            run_tests(system, options.tests)


if __name__ == "__main__":
    main()
