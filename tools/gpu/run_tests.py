"""Runs the GPU tests: on a real GPU if there is one, and otherwise three times on the emulator.

python tools/gpu/run_tests.py [PYTEST ARGUMENTS]
"""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import emulate

from cntklite.backends import select_backend

ROOT = Path(__file__).resolve().parents[2]
ALL = ["-m", "gpu"]
# Compiling each example's kernels takes most of the time.
REPEATED = ["-m", "gpu and not emulated_once", "--hypothesis-profile=brief"]

Run = tuple[str, list[str], Mapping[str, str]]  # a title, the options that choose the tests, and the environment


def passes(title: str, choice: list[str], environment: Mapping[str, str]) -> bool:
    # --capture=sys lets a sanitizer's report through, though it ends the process.
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-p", "no:cacheprovider", *choice]
    start = time.monotonic()
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    environment = {**environment, "OPENBLAS_NUM_THREADS": "1"}  # idle threads would spin on the other run's core
    finished = subprocess.run([*command, *sys.argv[1:]], cwd=ROOT, env=environment, check=False, **output)
    report = finished.stdout if finished.returncode else finished.stdout.splitlines()[-1]
    print(f"== {title} ({time.monotonic() - start:.0f} s)\n{report}", flush=True)
    return finished.returncode == 0


def main() -> int:
    backend = select_backend("auto")
    tools: Run = ("The real NVRTC, and the emulator's own tests", ["-m", "gpu_tools"], os.environ)
    if backend.gpu:
        queues = [[(backend.notice, ALL, os.environ)], [tools]]
    else:
        print(f"{backend.notice}\nThe GPU tests run on the emulator instead.", flush=True)
        forwards = ("Emulator", ALL, emulate.environment())
        backwards = ("Emulator, threads reversed", REPEATED, emulate.environment(reversed_order=True))
        sanitized = ("Emulator, under the sanitizers", REPEATED, emulate.environment(sanitized=True))
        # The two orders share their compiled kernels, so they take turns.
        queues = [[forwards, backwards], [sanitized, tools]]
    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(lambda queue: [passes(*run) for run in queue], queues))
    return 0 if all(all(outcome) for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
