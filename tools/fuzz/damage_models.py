"""Cuts model files short and changes their bytes, and requires a model or a clean error each time.

    python tools/fuzz/damage_models.py [--points 1000] [--sanitized] [MODEL ...]

Without a MODEL, it makes small ones that hold every node between them, from the cases of the test suite. Each model is
cut at so many points, and has a byte changed at as many. Half the points are among its shapes and settings.
The checksum is removed first, as CNTK's own models have none and a hostile file can have a right one.
A load may take 2 seconds and the process 500 MB. What loads is then evaluated, through each node that no other reads.
--sanitized builds the C kernels with the address and undefined-behaviour sanitizers, which needs gcc, and checks
neither time nor memory.
"""

import argparse
import ctypes
import math
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import cntklite
from cntklite.backends.cpu import library
from cntklite.core.binary import encode_string
from cntklite.core.errors import CntkError
from cntklite.nodes.inputs import InputValue

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.formats.trailers import without_trailer

LIBRARIES_VARIABLE = "CNTKLITE_SANITIZED_KERNELS"
MAX_SECONDS, MAX_MEGABYTES = 2, 500
MATRIX_HEADER, LEADING_WEIGHTS = 54, 8  # bytes; a constant may be a setting too, as topN is
LENGTHS = (2, 1)
LARGEST_INPUT = 2**20  # elements of a sample; a caller would have no data for an input that damage made larger

Data = dict[str, list[np.ndarray]]


def models_of_every_node(folder: Path, each: int) -> Iterator[tuple[Path, Data]]:
    """With data that the nodes accept, so that the kernels run."""
    from hypothesis import Phase, given, settings
    from hypothesis import strategies as st

    from tests.nodes.cases import OPERATIONS, make

    for operation in OPERATIONS:
        made = []

        @settings(max_examples=each + 1, derandomize=True, database=None, deadline=None, phases=[Phase.generate])
        @given(st.data(), st.sampled_from(["float", "double"]))
        def draw(data: st.DataObject, precision: str) -> None:
            made.append(make(operation, data, precision))  # noqa: B023

        draw()
        for number, (case, network) in enumerate(made[-each:]):  # the first is the simplest possible
            network.save(path := folder / f"{operation}-{number}.dnn")
            yield path, case.data(LENGTHS)


def points_in(data: bytes, count: int, rng: np.random.Generator) -> list[int]:
    """Half are among the shapes, counts and settings, which are few bytes beside the names and the weights."""
    is_setting = np.ones(len(data), bool)
    for text in re.finditer(rb"(?:[ -~]\0){3,}\0\0", data):
        is_setting[text.start() : text.end()] = False
    for matrix in re.finditer(encode_string("BMAT") + b".*?" + encode_string("EMAT"), data, re.DOTALL):
        is_setting[matrix.start() + MATRIX_HEADER + LEADING_WEIGHTS : matrix.end()] = False
    return [*rng.choice(np.flatnonzero(is_setting), count // 2), *rng.integers(len(data), size=count - count // 2)]


def damaged_copies(data: bytes, count: int, rng: np.random.Generator) -> Iterator[tuple[str, bytes]]:
    for point in points_in(data, count, rng):
        yield f"cut at {point}", data[:point]
        byte = data[point] ^ int(rng.choice([1, 2, 0x80, 0xFF, rng.integers(1, 256)]))
        yield f"byte {point} set to {byte}", data[:point] + bytes([byte]) + data[point + 1 :]


def inputs_for(model: cntklite.Network, fitting: Data, rng: np.random.Generator) -> Data:
    inputs = {}
    for node in model.nodes:
        if isinstance(node, InputValue) and math.prod(node.shape) <= LARGEST_INPUT:
            fits = node.name in fitting and fitting[node.name][0].shape[1:] == node.shape[::-1]
            inputs[node.name] = fitting[node.name] if fits else [rng.random((n, *node.shape[::-1])) for n in LENGTHS]
    return inputs


def try_model(path: Path, fitting: Data, rng: np.random.Generator) -> tuple[str, float]:
    """How far it got, and the seconds that loading took. Any error but a CntkError passes through."""
    started = time.process_time()
    try:
        model = cntklite.load_model(path, device="cpu")
    except CntkError:
        return "refused", time.process_time() - started
    seconds, read = time.process_time() - started, {source for node in model.nodes for source in node.inputs}
    outcome = "evaluated"
    for root in (node for node in model.nodes if node not in read):
        try:
            model.evaluate(inputs_for(model, fitting, rng), [root])
        except CntkError:
            outcome = "loaded"
    return outcome, seconds


def check(
    path: Path, fitting: Data, points: int, scratch: Path, *, measures: bool, seed: int = 0
) -> tuple[Counter[str], float]:
    """The outcomes, and the slowest load. It prints each failure."""
    rng = np.random.default_rng(seed)
    copies = damaged_copies(without_trailer(path.read_bytes()), points, rng)
    return check_copies(((path, damage, data) for damage, data in copies), fitting, scratch, rng, measures=measures)


def check_copies(
    copies: Iterable[tuple[Path, str, bytes]], fitting: Data, scratch: Path, rng: np.random.Generator, *, measures: bool
) -> tuple[Counter[str], float]:
    """Tries each copy, which comes with its original's path and a description of the damage."""
    outcomes, slowest = Counter[str](), 0.0
    for path, damage, data in copies:
        scratch.write_bytes(data)  # and so stays behind if the process dies
        memory = peak_megabytes()
        try:
            outcome, seconds = try_model(scratch, fitting, rng)
            slowest = max(slowest, seconds)
            if damage.startswith("cut") and outcome != "refused":
                raise AssertionError("a truncated model was loaded")
            if measures and (seconds > MAX_SECONDS or peak_megabytes() > max(memory, MAX_MEGABYTES)):
                raise AssertionError(f"it took {seconds:.1f} s to load, and {peak_megabytes()} MB")
        except Exception:
            outcome = "FAILED"
            print(f"{path.name}, {damage}:\n{traceback.format_exc(limit=-2)}", flush=True)
        outcomes[outcome] += 1
    return outcomes, slowest


def peak_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def rerun_under_sanitizers() -> int:
    """Builds the kernels for this processor, and runs this script again with the sanitizer's allocator."""
    best, sources = library.instruction_sets()[0], list(Path(library.__file__).with_name("kernels").glob("*.c"))
    flags = ["-std=gnu11", "-O1", "-g", "-march=native", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    flags += [f"-DVECTOR_BYTES={ {'avx512': 64, 'avx2': 32, 'portable': 16}[best] }", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        for precision, own in (("float", []), ("double", ["-DDOUBLE_PRECISION"])):
            target = Path(folder, f"_{best}_{precision}.so")
            subprocess.run(["gcc", *flags, *own, *sources, "-o", target, "-lm", "-lpthread"], check=True)
        runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
        settings = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1"}
        environment = os.environ | settings | {LIBRARIES_VARIABLE: folder}
        return subprocess.run([sys.executable, *sys.argv], env=environment, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", metavar="MODEL", type=Path, nargs="*")
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="picks the points")
    parser.add_argument("--each", type=int, default=1, help="how many models to make for each node")
    parser.add_argument("--only", default="", help="a pattern for the names of the models that are made")
    parser.add_argument("--sanitized", action="store_true")
    options = parser.parse_args()
    if options.sanitized and LIBRARIES_VARIABLE not in os.environ:
        return rerun_under_sanitizers()
    if options.sanitized:
        best, folder = library.instruction_sets()[0], os.environ[LIBRARIES_VARIABLE]
        library._load = lambda _, precision: ctypes.CDLL(f"{folder}/_{best}_{precision}.so")
    warnings.simplefilter("error")
    total, slowest = Counter[str](), 0.0
    with tempfile.TemporaryDirectory() as folder:
        models = [(path, {}) for path in options.models] or models_of_every_node(Path(folder), options.each)
        for path, fitting in models:
            if re.search(options.only, path.name):
                outcomes, seconds = check(
                    path,
                    fitting,
                    options.points,
                    Path(folder, "damaged.dnn"),
                    measures=not options.sanitized,
                    seed=options.seed,
                )
                total, slowest = total + outcomes, max(slowest, seconds)
                print(f"{path.name}: {dict(outcomes)}", flush=True)
    print(
        f"In all: {dict(total)}. The slowest load took {slowest:.2f} s, and the process at most {peak_megabytes()} MB."
    )
    return int("FAILED" in total)


if __name__ == "__main__":
    sys.exit(main())
