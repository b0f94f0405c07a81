"""Compares cntklite with real CNTK 2.7 on protobuf models of the kinds that people built with it.

    python tools/checks/check_protobuf.py FOLDER [--cntk DIR] [--chains N] [--only PATTERN]

With --cntk, CNTK first makes the models of protobuf_zoo.py in FOLDER, and N random chains of operations.
DIR is the one given to benchmark/setup.sh.
Each model's outputs and gradients are compared as it is loaded, and again after it has been saved and loaded.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cntklite
from cntklite import nodes

TOLERANCE = 2e-4  # relative to the largest value, if that is above 1

Value = np.ndarray | list[np.ndarray]


def read_side(recorded: dict[str, np.ndarray], side: str) -> dict[str, Value]:
    """The inputs, outputs, weights or gradients, as record_protobuf.py stored them."""
    values: dict[str, Value] = {}
    for key, array in recorded.items():
        if key.startswith(f"{side}|"):
            _, name, number = key.split("|")
            values[name] = [*values.get(name, []), array] if number else array
    return values


def difference(found: Value, expected: Value) -> str | None:
    if isinstance(expected, list):
        if not isinstance(found, list) or len(found) != len(expected):
            return f"expected {len(expected)} sequences"
        return next(filter(None, map(difference, found, expected)), None)
    if isinstance(found, list):
        return "expected one array, not sequences"
    if found.shape != expected.shape and not found.size == expected.size == 1:
        return f"the shape is {found.shape}; CNTK's is {expected.shape}"
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    is_close = np.allclose(found, expected, rtol=0, atol=TOLERANCE * scale, equal_nan=True)
    return None if is_close else f"off by {np.abs(found - expected).max():.3g}"


def problems(model: cntklite.Network, recorded: dict[str, np.ndarray]) -> Iterator[str]:
    inputs = read_side(recorded, "input")
    results = model.evaluate(inputs)
    for name, expected in read_side(recorded, "output").items():
        if problem := difference(results[name], expected) if name in results else "it is missing":
            yield f"output {name}: {problem}"
    if "probed" not in recorded:
        return
    probe = nodes.Sin(model[str(recorded["probed"])])
    probing = cntklite.Network(probe, device=model.backend)
    gradients = probing.gradients(probe, {name: data for name, data in inputs.items() if name in probing})
    weights = read_side(recorded, "weight")
    for uid, expected in read_side(recorded, "gradient").items():
        name = next((name for name in gradients if np.array_equal(probing[name].value, weights[uid])), uid)
        if problem := difference(gradients[name], expected) if name in gradients else "it is not learned":
            yield f"gradient of {name}: {problem}"


def check(path: Path, device: str = "cpu") -> list[str]:
    with np.load(path.with_suffix(".npz")) as archive, tempfile.TemporaryDirectory() as folder:
        recorded, copy = dict(archive), Path(folder, "saved.dnn")
        model = cntklite.load_model(path, device)
        model.save(copy)
        found = list(problems(model, recorded))
        return found or [f"after saving, {each}" for each in problems(cntklite.load_model(copy, device), recorded)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--cntk", metavar="DIR", type=Path)
    parser.add_argument("--chains", metavar="N", default="0")
    parser.add_argument("--only", default="", help="a pattern for the models' names")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if options.cntk:
        options.folder.mkdir(parents=True, exist_ok=True)
        recorder = Path(__file__).with_name("record_protobuf.py")
        arguments = [options.folder, options.only, options.chains]
        subprocess.run([options.cntk / "cntk-python", "-B", recorder, *arguments], check=True)
    paths = [path.with_suffix(".model") for path in sorted(options.folder.glob("*.npz"))]
    paths, failures = [path for path in paths if re.search(options.only, path.stem)], 0
    for path in paths:
        try:
            found = check(path, options.device)
        except Exception as error:
            found = [f"{type(error).__name__}: {error}"]
        failures += bool(found)
        for problem in found:
            print(f"{path.stem}: {problem}", flush=True)
    print(f"{len(paths) - failures} models agree with CNTK, and {failures} do not.")
    return int(failures > 0 or not paths)


if __name__ == "__main__":
    sys.exit(main())
