"""Trains on a large text file and on one a tenth of its size, and compares the memory and the time per row.

    python tools/benchmark/streaming.py FOLDER [--gigabytes 5] [--rounds 3] [CASE ...]

Each run is a whole `cntklite` process that checks the file and then trains one shuffled sweep. The files are written
to FOLDER and deleted afterwards. It fails if a run takes 1 GB, or if the larger file takes 20% longer per row.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLASSES = 10
MAX_BYTES, MAX_SLOWDOWN = 10**9, 1.2


class Case(NamedTuple):
    columns: int
    minibatch_size: int
    reader: str


class Run(NamedTuple):
    microseconds: float  # per row
    processor_microseconds: float  # which other work on the machine disturbs less
    peak_bytes: int


def table(columns: int, window: int) -> str:
    return f"""readerType = UCIFastReader ; randomize = {window} ; features = [ start = 1 ; dim = {columns} ]
        labels = [ start = 0 ; dim = 1 ; labelDim = {CLASSES} ; labelMappingFile = labels.txt ]"""


CASES = {
    "uci": Case(100, 256, table(100, 100_000)),
    "uci-narrow": Case(2, 4096, table(2, 1_000_000)),
    "uci-cached": Case(100, 256, table(100, 100_000) + " ; writerType = BinaryReader ; wfile = cache.bin"),
    "ctf": Case(
        100,
        256,
        f"""readerType = CNTKTextFormatReader ; randomizationWindow = 8
        input = [ features = [ dim = 100 ; format = dense ] ; labels = [ dim = {CLASSES} ; format = sparse ] ]""",
    ),
}


def write_data(path: Path, case: Case, size: float) -> int:
    """The same few thousand rows over and over. Returns the number of rows."""
    generator = np.random.default_rng(0)
    features = generator.normal(size=(5000, case.columns))
    labels = (features @ generator.normal(size=(case.columns, CLASSES))).argmax(1)
    form = "{} {}\n" if "UCI" in case.reader else "|labels {}:1 |features {}\n"
    rows = (form.format(label, " ".join(f"{x:.6f}" for x in row)) for label, row in zip(labels, features, strict=True))
    piece = "".join(rows).encode()
    repeats = int(size // len(piece)) + 1
    with path.open("wb") as file:
        file.writelines(piece for _ in range(repeats))
        file.flush()
        os.fsync(file.fileno())  # or writing it out would go on during the runs
    return repeats * len(features)


def train(folder: Path, name: str, case: Case, rows: int) -> Run:
    config = f"""
        deviceId = -1 ; modelPath = model ; makeMode = false
        train = [
            BrainScriptNetworkBuilder = {{
                features = Input {{{case.columns}}} ; labels = Input {{{CLASSES}}}
                z = LinearLayer {{{CLASSES}}} (DenseLayer {{64, activation = ReLU}} (features))
                ce = CrossEntropyWithSoftmax (labels, z) ; criterionNodes = (ce)
            }}
            SGD = [ minibatchSize = {case.minibatch_size} ; learningRatesPerMB = 0.1 ; maxEpochs = 1 ]
            reader = [ file = {name} ; {case.reader} ]
        ]"""
    (folder / "cache.bin").unlink(missing_ok=True)
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "cntklite", config], cwd=folder, stderr=subprocess.PIPE) as process:
        log = process.stderr.read().decode()
        usage = os.wait4(process.pid, 0)[2]
    if "COMPLETED" not in log or not re.search(rf"totalSamplesSeen = {rows};", log):
        sys.exit(f"it did not train on all {rows} rows:\n{log}")
    seconds, peak = time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(1e6 * seconds / rows, 1e6 * (usage.ru_utime + usage.ru_stime) / rows, peak)


def measure(name: str, folder: Path, gigabytes: float, rounds: int) -> bool:
    case, sizes = CASES[name], {"small.txt": gigabytes / 10, "large.txt": gigabytes}
    (folder / "labels.txt").write_text("".join(f"{label}\n" for label in range(CLASSES)))
    rows = {file: write_data(folder / file, case, size * 1e9) for file, size in sizes.items()}
    runs = [{file: train(folder, file, case, rows[file]) for file in sizes} for _ in range(rounds)]
    times, peaks = {}, {}
    for file, size in sizes.items():
        times[file] = statistics.median(run[file].microseconds for run in runs)
        busy = statistics.median(run[file].processor_microseconds for run in runs)
        peaks[file] = max(run[file].peak_bytes for run in runs)
        figures = f"{times[file]:.3f} us a row ({busy:.3f} of processor time), {peaks[file] / 1e6:.0f} MB"
        print(f"{name}: {size:g} GB, {rows[file]:,} rows: {figures}")
    slowdown = times["large.txt"] / times["small.txt"]
    is_met = slowdown <= MAX_SLOWDOWN and max(peaks.values()) < MAX_BYTES
    print(f"{name}: {slowdown:.2f} times as long per row: {'ok' if is_met else 'MISSED'}", flush=True)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="on a disk with room for twice the large file")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_intermixed_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()}")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        results = [measure(name, Path(folder), options.gigabytes, options.rounds) for name in options.cases or CASES]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
