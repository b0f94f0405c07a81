"""Checks cntklite on a real GPU within 8 minutes: tests, compute-sanitizer, the example, and speed against PyTorch.

    python3 tools/gpu/check.py [--wheels FOLDER] [--only PART...]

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
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmark import CONTENDERS

ROOT = Path(__file__).resolve().parents[2]
OUTPUT = ROOT / "output" / "gpu-check"
BUDGET_SECONDS = 8 * 60 - 10
SECONDS_FOR_A_PART = 45  # none starts if less time than this remains
DENSE_WORKLOADS, LSTM_WORKLOADS, IMAGE_WORKLOADS = ["mlp", "dnn"], ["lstm-70", "lstm-1000"], ["conv", "resnet20"]
LEAD_OVER_EAGER = 3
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
        self.rows.append(f"{title:40} {'ok' if is_good else 'FAILED':7} {detail.splitlines()[-1] if detail else ''}")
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


def contenders_for(workload: str) -> tuple[list[str], list[str]]:
    """Returns cntklite's contenders and PyTorch's. PyTorch's settings make no difference to the dense networks."""
    ours, theirs = ([name for name in CONTENDERS if name.startswith(side)] for side in ("cntklite", "PyTorch"))
    if workload in DENSE_WORKLOADS:
        return ours, [name for name in theirs if name.endswith("defaults")]
    return ["cntklite", "cntklite, TF32"], theirs


def least_ratio(workload: str, contender: str) -> float:
    if workload in IMAGE_WORKLOADS or contender.startswith("cntklite"):
        return 0
    return LEAD_OVER_EAGER if workload in DENSE_WORKLOADS and "eager" in contender else 1


def judge(workload: str, result: Mapping[str, Any], ours: Mapping[str, Any]) -> tuple[bool, str]:
    """Returns whether cntklite has this contender's loss and is far enough ahead of it, and the figures."""
    name = result["contender"]
    ratio, least = ours["rate"] / result["rate"], least_ratio(workload, name)
    detail = f"{result['rate']:11,.0f} samples/s, loss {result['loss']:.5f}"
    if name != "cntklite":
        detail += f"; cntklite is {ratio:.2f} times that"
    if least:
        detail += f", and should be {least:g}"
    may_round = name.endswith((", TF32", ", defaults"))
    return ratio >= least and math.isclose(result["loss"], ours["loss"], rel_tol=1e-2 if may_round else 1e-4), detail


def run_benchmarks(check: Check, workload: str) -> None:
    ours = {"rate": math.nan, "loss": math.nan}
    for contenders in contenders_for(workload):
        command = [sys.executable, "tools/gpu/benchmark.py", workload, *contenders]
        _, log = check.run(f"{workload}: {contenders[0].split()[0]}", command, 90)
        lines = (json.loads(line) for line in log.splitlines() if line.startswith('{"contender"'))
        results = {result["contender"]: result for result in lines}
        ours = results.get("cntklite", ours)
        for name in contenders:
            is_good, detail = judge(workload, results[name], ours) if name in results else (False, log)
            check.report(f"{workload}: {name}", is_good, detail)


def run_sanitizers(check: Check) -> None:
    for tool in ("memcheck", "racecheck"):
        if shutil.which("compute-sanitizer"):
            command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *PYTEST, *SANITIZED_TESTS]
            check.step(f"compute-sanitizer {tool}", command, 70)
        else:
            check.report(f"compute-sanitizer {tool}", False, "compute-sanitizer is not on the PATH")


def run_tests(check: Check) -> None:
    workers = ["-n", str(min(8, os.cpu_count() or 1))] if find_spec("xdist") else []
    check.step("tests", [*PYTEST, "-m", "gpu", *workers], 200)


# The most important come first, since time may run out.
PARTS: dict[str, Callable[[Check], None]] = {
    "tests": run_tests,
    "example": run_example,
    **{workload: partial(run_benchmarks, workload=workload) for workload in DENSE_WORKLOADS + LSTM_WORKLOADS},
    "sanitizers": run_sanitizers,
    **{workload: partial(run_benchmarks, workload=workload) for workload in IMAGE_WORKLOADS},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wheels", type=Path, help="install these, into the folder of the logs")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="run only these parts")
    options = parser.parse_args()
    shutil.rmtree(OUTPUT, ignore_errors=True)
    OUTPUT.mkdir(parents=True)
    check = Check()
    if prepare(check, options.wheels):
        for part in options.only:
            if check.seconds_left >= SECONDS_FOR_A_PART:
                PARTS[part](check)
            else:
                check.report(part, False, f"no time was left; run it with --only {part}")
    print("", *check.rows, f"\n{time.monotonic() - check.start:.0f} s. The logs are in {OUTPUT}.", sep="\n")
    return int(check.has_failed)


if __name__ == "__main__":
    sys.exit(main())
