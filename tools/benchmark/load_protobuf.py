"""Measures the time and the memory that loading a protobuf model takes: load_protobuf.py [MODEL]

Without a MODEL, it writes one of 100 MB. Each load is in a new process, and includes the import of protobuf.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.formats.protobuf.writing import function, model, parameter, variable

LAYERS, WIDTH, RUNS = 25, 1000, 5

# A child's getrusage starts at its parent's peak, so the peak comes from /proc.
LOAD = """
import re, sys, time
from cntklite import load_model

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

before, started = peak(), time.perf_counter()
load_model(sys.argv[1], "cpu")
print(time.perf_counter() - started, peak() - before, peak())
"""


def write_model() -> Path:
    rng, names = np.random.default_rng(0), ["x", *(f"layer{number}_Output_0" for number in range(LAYERS))]
    weights = [parameter(f"W{number}", rng.random((WIDTH, WIDTH), np.float32)) for number in range(LAYERS)]
    layers = [function(f"layer{n}", "Times", f"W{n}", names[n], outputRank=1) for n in range(LAYERS)]
    return model([variable("x", (WIDTH,)), *weights], *layers).absolute()


def main() -> None:
    given = [Path(argument).absolute() for argument in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.chdir(folder):
            path = given[0] if given else write_model()
        runs = [subprocess.check_output([sys.executable, "-c", LOAD, path]).split() for _ in range(RUNS)]
        (seconds, added, peak), size = np.median(np.array(runs, float), axis=0), path.stat().st_size
    print(
        f"{size / 1e6:.0f} MB load in {seconds:.2f} s, the median of {RUNS} runs. Memory grows by {added / size:.2f} "
        f"times the file's size, and the whole process peaks at {peak / size:.2f} times."
    )


if __name__ == "__main__":
    main()
