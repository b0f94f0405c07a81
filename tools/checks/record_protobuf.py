"""Runs under CNTK 2.7's Python 3.6: record_protobuf.py FOLDER [PATTERN [CHAINS]]

Saves each model of protobuf_zoo.py as NAME.model, loads it again, and writes NAME.npz with its inputs, its outputs, and
its parameters' gradients for the sum of the sines of its first output. check_protobuf.py calls this.
"""

# ruff: noqa: UP006, UP035, B905 (Python 3.6)
import multiprocessing
import os
import re
import sys
import zlib
from pathlib import Path
from typing import Any, Dict, List

os.environ["OMP_NUM_THREADS"] = "1"  # each model is made in a forked process, since CNTK may crash

import cntk
import numpy as np
import scipy.sparse
from protobuf_chains import chain
from protobuf_zoo import MODELS, Inputs

# The first three draw numbers, and CNTK's gradient of the last is wrong: see the manual's page on images.
WITHOUT_GRADIENTS = {"Dropout", "RandomDistribution", "RandomSample", "Unpooling"}


def randomize(model: Any, rng: np.random.RandomState) -> None:
    """Biases start as zeros, which would hide mistakes."""
    for weight in model.parameters:
        shape = weight.shape
        fan = np.prod(shape[1:]) if len(shape) > 2 else shape[0] if len(shape) == 2 else 4
        weight.value = np.asarray(rng.uniform(-2, 2, shape) / np.sqrt(max(fan, 4)), weight.dtype)
    for statistic in model.constants:
        if statistic.name.startswith("aggregate_"):
            statistic.value = np.asarray(rng.uniform(0.5, 1.5, statistic.shape), statistic.dtype)


def keys_of(variables: List[Any]) -> List[str]:
    names = [variable.name for variable in variables]
    return [each.name if each.name and names.count(each.name) == 1 else each.uid for each in variables]


def dense(value: Any) -> np.ndarray:
    return value.toarray() if scipy.sparse.issparse(value) else np.asarray(value)


def entries(side: str, variables: List[Any], values: Dict[Any, Any]) -> Dict[str, np.ndarray]:
    """A sequence's key ends with its number."""
    found = {}
    for key, variable in zip(keys_of(variables), variables):
        if len(variable.dynamic_axes) == 2:
            found.update({f"{side}|{key}|{number}": dense(each) for number, each in enumerate(values[variable])})
        else:
            found[f"{side}|{key}|"] = dense(values[variable])
    return found


def gradients(model: Any, feed: Dict[Any, Any]) -> Dict[str, np.ndarray]:
    """With each parameter's value, which tells them apart."""
    probe = cntk.sin(model.outputs[0])
    functions = cntk.logging.depth_first_search(probe, lambda each: isinstance(each, cntk.Function), depth=-1)
    if not probe.parameters or WITHOUT_GRADIENTS & {function.op_name for function in functions}:
        return {}
    state, values = probe.forward({each: feed[each] for each in probe.arguments}, probe.outputs, set(probe.outputs))
    value = values[probe.output]
    ones = [np.ones_like(each) for each in value] if isinstance(value, list) else np.ones_like(value)
    found = probe.backward(state, {probe.output: ones}, set(probe.parameters), as_numpy=False)
    result = {"probed": np.array(keys_of(model.outputs)[0])}
    for weight, gradient in found.items():
        array = cntk.NDArrayView(weight.shape, weight.dtype, cntk.cpu())
        array.copy_from(gradient.data)
        result.update({f"weight|{weight.uid}|": weight.value, f"gradient|{weight.uid}|": array.asarray()})
    return result


def record(path: Path) -> None:
    os.dup2(os.open(str(path.with_suffix(".log")), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), sys.stderr.fileno())
    inputs = Inputs(np.random.RandomState(zlib.crc32(path.stem.encode())))
    built = MODELS[path.stem](inputs)
    built = cntk.combine(built) if isinstance(built, list) else built
    twin = built if path.exists() else None
    if not path.exists():
        randomize(built, inputs.rng)
        built.save(str(path))
    model = twin or cntk.load_model(str(path))
    feed = {argument: inputs.data[argument.uid] for argument in model.arguments}
    values = model.forward(feed, model.outputs)[1]
    found = {**entries("input", model.arguments, feed), **entries("output", model.outputs, values)}
    np.savez_compressed(str(path.with_suffix(".npz")), **found)  # in case the gradients crash
    if not twin:
        np.savez_compressed(str(path.with_suffix(".npz")), **found, **gradients(model, feed))


def main(folder: str, pattern: str = "", chains: str = "0") -> None:
    MODELS.update({f"chain{number}": chain for number in range(int(chains))})
    os.chdir(folder)
    for name in filter(re.compile(pattern).search, MODELS):
        path = Path(name + ".model")
        for old in Path().glob(name + ".*"):
            old.unlink()
        process = multiprocessing.Process(target=record, args=(path,))
        process.start()
        process.join()
        if process.exitcode:
            missing = "gradients" if path.with_suffix(".npz").exists() else "outputs"
            print(f"CNTK gave no {missing} for {name}: see {path.with_suffix('.log')}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
