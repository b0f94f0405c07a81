"""The models of Microsoft's DBN tool: a normalisation, a stack of layers, and the classes' priors."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from cntklite.core.cursor import Cursor
from cntklite.core.types import Array
from cntklite.system.files import decode

OUTPUT, LINEAR = "perceptron", "rbmisalinearbernoulli"  # a layer of any other kind has a sigmoid
FIRST_HIDDEN, HIDDEN = "rbmgaussbernoulli", "rbmbernoullibernoulli"


class Layer(NamedTuple):
    kind: str
    weights: Array  # with a row for each output
    bias: Array


class Dbn(NamedTuple):
    mean: Array  # of one frame, though the input may be several
    deviation: Array
    layers: list[Layer]
    priors: Array | None


def parse_dbn(data: bytes, path: Path) -> Dbn:
    file = Cursor(data, path, "It must be a model in the DBN format.")
    file.expect(b"DBN")
    file.terminated("a comment")
    file.expect(b"BDBN")
    file.integer("the version")
    layer_count = file.integer("the number of layers", lowest=1)
    mean = _matrix(file, "gmean").ravel()
    deviation = _vector(file, "gstddev", len(mean))
    if not len(mean) or (deviation < np.finfo(np.float32).tiny).any():
        raise file.error("the normalisation is unusable; expected standard deviations above 0")
    file.expect(b"BNET")
    layers: list[Layer] = []
    for number in range(1, layer_count + 1):
        kind, weights = decode(file.terminated("a layer's kind")), _matrix(file, "W")
        outputs, inputs = weights.shape
        if not weights.size:
            raise file.error(f"layer {number} has no weights")
        if layers and inputs != len(layers[-1].bias):
            raise file.error(f"layer {number} has {inputs} inputs; expected {len(layers[-1].bias)}")
        if not layers and inputs % len(mean):
            raise file.error(f"layer 1 has {inputs} inputs; expected a multiple of the mean's {len(mean)} values")
        layers.append(Layer(kind, weights, _vector(file, "a", outputs)))
        _matrix(file, "b")  # the bias of the inputs, which only pretraining uses
    file.expect(b"ENET")
    priors = _vector(file, "Pu", len(layers[-1].bias)) if data.startswith(b"BMAT", file.position) else None
    file.expect(b"EDBN")
    file.expect_end()
    return Dbn(mean, deviation, layers, priors)


def _matrix(file: Cursor, name: str) -> Array:
    """Returns the transpose of a stored matrix, whose columns are one after another."""
    file.expect(b"BMAT")
    file.expect(f"{name}\0".encode())
    rows, columns = file.integer("the number of rows"), file.integer("the number of columns")
    values = file.array(np.float32, rows * columns, "values")
    if not np.isfinite(values).all():
        raise file.error(f"'{name}' has values that are not finite")
    file.expect(b"EMAT")
    return values.reshape(columns, rows)


def _vector(file: Cursor, name: str, size: int) -> Array:
    values = _matrix(file, name).ravel()
    if len(values) != size:
        raise file.error(f"'{name}' has {len(values)} values; expected {size}")
    return values


def dbn_bytes(model: Dbn) -> bytes:
    parts = [b"DBN\0BDBN", _integers(0, len(model.layers))]
    parts += [_stored("gmean", model.mean), _stored("gstddev", model.deviation), b"BNET"]
    for kind, weights, bias in model.layers:
        parts += [f"{kind}\0".encode(), _stored("W", weights), _stored("a", bias), _stored("b", np.empty((0, 0)))]
    priors = b"" if model.priors is None else _stored("Pu", model.priors)
    return b"".join([*parts, b"ENET", priors, b"EDBN"])


def _integers(*values: int) -> bytes:
    return np.array(values, "<i4").tobytes()


def _stored(name: str, values: Array) -> bytes:
    columns, rows = np.atleast_2d(values).shape
    return f"BMAT{name}\0".encode() + _integers(rows, columns) + values.astype("<f4").tobytes() + b"EMAT"
