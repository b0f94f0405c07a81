"""Checks cntklite on a real GPU within 8 minutes: tests, compute-sanitizer, the example, and speed against PyTorch.

    python3 tools/gpu/check.py [--wheels FOLDER]

It needs no network. The machine must have gcc, NumPy, pyparsing, pytest, Hypothesis, NVRTC, cuBLAS and PyTorch, and
pycuda or the wheels from build_wheels.py. With pytest-xdist the tests run side by side. Logs go to output/gpu-check.
"""

import argparse
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

from benchmark import CONTENDERS

ROOT = Path(__file__).resolve().parents[2]
OUTPUT = ROOT / "output" / "gpu-check"
BUDGET_SECONDS = 8 * 60 - 10
DENSE_WORKLOADS, IMAGE_WORKLOADS = ["mlp", "dnn"], ["conv", "resnet20"]
IMAGE_WORKLOAD_SECONDS = 45  # each is left out if less time than this remains
MIN_RATIOS = {"PyTorch eager": 3.0, "PyTorch graphs": 1.0}
MAX_DIGIT_ERRORS = 4.0  # per cent
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
# Between them, these launch every kernel.
SANITIZED_TESTS = [
    *(f"tests/backends/test_{name}.py" for name in ("cuda", "cuda_jobs", "criterion_kernels", "image_kernels")),
    *("-m", "gpu", "-k", "share_graphs or long or largest or refills or convolutional or regions or pooling"),
]


class Check:
    """Runs commands until the time is up, and collects the rows of the table."""

    def __init__(self) -> None:
        self.start, self.rows, self.has_failed = time.monotonic(), [], False
        self.environment = dict(os.environ, PYTHONPATH=os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]))

    @property
    def seconds_left(self) -> float:
        return max(0, self.start + BUDGET_SECONDS - time.monotonic())

    def run(self, title: str, command: list[str], most_seconds: float) -> tuple[bool, str]:
        """Whether it succeeded, and its output."""
        print(f"[{time.monotonic() - self.start:3.0f} s] {title}", flush=True)
        path = OUTPUT / f"{re.sub(r'[^A-Za-z0-9]+', '-', title)}.log"
        seconds = min(most_seconds, self.seconds_left)
        with path.open("w") as log:
            options = {"cwd": ROOT, "env": self.environment, "stdout": log, "stderr": log, "start_new_session": True}
            with subprocess.Popen(command, **options) as process:
                try:
                    process.wait(seconds)
                except subprocess.TimeoutExpired:
                    log.write(f"\nstopped after {seconds:.0f} s\n")
                finally:
                    if process.poll() is None:
                        os.killpg(process.pid, signal.SIGKILL)
        return process.returncode == 0, path.read_text(errors="replace").strip()

    def report(self, title: str, is_good: bool, detail: str) -> bool:
        self.rows.append(f"{title:36} {'ok' if is_good else 'FAILED':7} {detail.splitlines()[-1] if detail else ''}")
        self.has_failed |= not is_good
        return is_good

    def step(self, title: str, command: list[str], most_seconds: float) -> bool:
        return self.report(title, *self.run(title, command, most_seconds))


def prepare(check: Check, wheels: Path | None) -> bool:
    if wheels:
        site = OUTPUT / "site"
        check.environment["PYTHONPATH"] += f"{os.pathsep}{site}"
        install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", str(site)]
        check.step("wheels", [*install, *map(str, wheels.resolve().glob("*.whl"))], 60)
    if not (ROOT / "cntklite/backends/cpu/_portable_float.so").exists():
        is_built, log = check.run("C libraries", [sys.executable, "setup.py", "build_ext", "--inplace"], 90)
        check.report("C libraries", is_built, "" if is_built else log)
    probe = "from cntklite.backends import select_backend as s; b = s(0); print(b.notice); raise SystemExit(not b.gpu)"
    return check.step("device", [sys.executable, "-c", probe], 60)


def run_example(check: Check) -> None:
    arguments = ["configFile=configs/digits.cntk", "deviceId=0", f"outputDir={OUTPUT / 'digits'}"]
    is_done, log = check.run("digits example", [sys.executable, "-m", "cntklite", *arguments], 60)
    errors = re.search(r"Final Results.*errs = ([\d.]+)%", log)
    is_good = is_done and "Using GPU 0." in log and errors is not None and float(errors[1]) < MAX_DIGIT_ERRORS
    check.report("digits example", is_good, f"{errors[1]}% test error" if errors else log)


def run_benchmarks(check: Check, workload: str, contenders: Iterable[str], least_ratios: Mapping[str, float]) -> None:
    results = {}
    for contender in contenders:
        title = f"{workload}: {contender}"
        is_done, log = check.run(title, [sys.executable, "tools/gpu/benchmark.py", workload, contender], 40)
        if not is_done:
            check.report(title, False, log)
            continue
        results[contender] = result = json.loads(next(line for line in log.splitlines() if line.startswith('{"rate"')))
        ours = results.get("cntklite", {"rate": math.nan, "check": math.nan})
        ratio, least = ours["rate"] / result["rate"], least_ratios.get(contender, 0)
        detail = f"{result['rate']:11,.0f} samples/s, loss {result['check']:.5f}"
        if contender != "cntklite":
            detail += f"; cntklite is {ratio:.2f} times that" + f", and should be {least:g}" * bool(least)
        check.report(title, ratio >= least and math.isclose(result["check"], ours["check"], rel_tol=1e-4), detail)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wheels", type=Path, help="install these, into the folder of the logs")
    options = parser.parse_args()
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    check = Check()
    if prepare(check, options.wheels):
        workers = ["-n", str(min(8, os.cpu_count() or 1))] if find_spec("xdist") else []
        check.step("tests", [*PYTEST, "-m", "gpu", *workers], 200)
        run_example(check)
        for workload in DENSE_WORKLOADS:
            run_benchmarks(check, workload, CONTENDERS, MIN_RATIOS)
        for tool in ("memcheck", "racecheck"):
            if shutil.which("compute-sanitizer"):
                command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *PYTEST, *SANITIZED_TESTS]
                check.step(f"compute-sanitizer {tool}", command, 70)
            else:
                check.report(f"compute-sanitizer {tool}", False, "compute-sanitizer is not on the PATH")
        for workload in IMAGE_WORKLOADS:
            if check.seconds_left < IMAGE_WORKLOAD_SECONDS:
                check.rows.append(f"{workload:36} skipped no time was left")
            else:
                run_benchmarks(check, workload, ["cntklite", *MIN_RATIOS], {})
    print("", *check.rows, f"\n{time.monotonic() - check.start:.0f} s. The logs are in {OUTPUT}.", sep="\n")
    return int(check.has_failed)


if __name__ == "__main__":
    sys.exit(main())
