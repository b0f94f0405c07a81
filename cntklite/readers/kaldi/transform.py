"""A feature transform: a small network in the format of Kaldi's nnet1, which each utterance passes through."""

import codecs
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cntklite.core.errors import CntkError, Location, UnsupportedError
from cntklite.core.types import Array
from cntklite.readers.kaldi.archive import Damage, bytes_left, is_binary, read_until
from cntklite.readers.kaldi.matrices import Matrix
from cntklite.readers.speech.features import opened, read_array
from cntklite.readers.text.text_file import quoted_bytes

MAX_WIDTH = 100_000  # values in a frame, after any layer

Layer = Callable[[Array], Array]  # from frames to frames

_BLANK, _NOT_BLANK, _CLOSING = re.compile(rb"\s"), re.compile(rb"\S"), re.compile(rb"\]")
_TRAINING_SETTINGS = (b"<learnratecoef>", b"<biaslearnratecoef>", b"<maxnorm>")


class _Fields:
    """Reads the file's tokens and numbers, in binary or as text."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._is_binary = file, is_binary(file)

    def token(self) -> bytes:
        """Returns the next word, which is empty at the end of the file."""
        read_until(self._file, _NOT_BLANK)
        word = read_until(self._file, _BLANK)
        self._file.read(1)
        return word

    def size(self) -> int:
        size = self._binary_count() if self._is_binary else int(self.token())
        if not 0 < size <= MAX_WIDTH:
            raise Damage(f"has the size {size}; expected 1 to {MAX_WIDTH}")
        return size

    def integers(self) -> Array:
        if not self._is_binary:
            opening, _, values = read_until(self._file, _CLOSING).partition(b"[")
            if opening.strip() or not self._file.read(1):
                raise Damage("lacks its list of whole numbers between [ and ]")
            return np.array([int(value) for value in values.split()], np.int32)
        count = self._binary_count()
        if not 0 <= 4 * count <= bytes_left(self._file):
            raise Damage("is cut short")
        return read_array(self._file, "<i4", count)

    def numbers(self, rows: int, columns: int) -> Array:
        """Reads a matrix, or a vector as one row."""
        self._skip_training_settings()
        matrix = Matrix.skim_body(self._file, binary=self._is_binary)
        if (matrix.rows, matrix.columns) != (rows, columns):
            raise Damage(f"has {matrix.rows} x {matrix.columns} values; expected {rows} x {columns}")
        return matrix.read(self._file).astype(np.float32)

    def _binary_count(self) -> int:
        return int(struct.unpack("<xi", self._file.read(5))[0])

    def _skip_training_settings(self) -> None:
        start = self._file.tell()
        while self.token().lower() in _TRAINING_SETTINGS:
            if self._is_binary:
                self._file.read(int.from_bytes(self._file.read(1)))  # a number starts with its size
            else:
                self.token()
            start = self._file.tell()
        self._file.seek(start)


def _splice(fields: _Fields, inputs: int, outputs: int) -> Layer:
    offsets = fields.integers()
    _expect_outputs(outputs, len(offsets) * inputs)

    def spliced(frames: Array) -> Array:
        steps = np.arange(len(frames))[:, None] + offsets
        windows: Array = frames[steps.clip(0, len(frames) - 1)]
        return windows.reshape(len(frames), outputs)

    return spliced


def _copy(fields: _Fields, inputs: int, outputs: int) -> Layer:
    columns = fields.integers()
    _expect_outputs(outputs, len(columns))
    if columns.min() < 1 or columns.max() > inputs:
        raise Damage(f"copies the columns {columns.min()} to {columns.max()}; expected 1 to {inputs}")
    return lambda frames: frames[:, columns - 1]


def _add_shift(fields: _Fields, inputs: int, outputs: int) -> Layer:
    _expect_outputs(outputs, inputs)
    shift = fields.numbers(1, inputs)
    return lambda frames: frames + shift


def _rescale(fields: _Fields, inputs: int, outputs: int) -> Layer:
    _expect_outputs(outputs, inputs)
    scale = fields.numbers(1, inputs)
    return lambda frames: frames * scale


def _linear(fields: _Fields, inputs: int, outputs: int) -> Layer:
    weights = fields.numbers(outputs, inputs)
    return lambda frames: frames @ weights.T


def _affine(fields: _Fields, inputs: int, outputs: int) -> Layer:
    weights, bias = fields.numbers(outputs, inputs), fields.numbers(1, outputs)
    return lambda frames: frames @ weights.T + bias


def _activation(function: Layer) -> Callable[[_Fields, int, int], Layer]:
    def read(_: _Fields, inputs: int, outputs: int) -> Layer:
        _expect_outputs(outputs, inputs)
        return function

    return read


def _softmax(frames: Array) -> Array:
    powers = np.exp(frames - frames.max(axis=1, keepdims=True))
    shares: Array = powers / powers.sum(axis=1, keepdims=True)
    return shares


def _expect_outputs(found: int, expected: int) -> None:
    if found != expected:
        raise Damage(f"declares {found} outputs; expected {expected}")


_LAYERS = {
    "Splice": _splice,
    "Copy": _copy,
    "AddShift": _add_shift,
    "Rescale": _rescale,
    "LinearTransform": _linear,
    "AffineTransform": _affine,
    "Sigmoid": _activation(lambda frames: 1 / (1 + np.exp(-frames))),
    "Tanh": _activation(np.tanh),
    "Softmax": _activation(_softmax),
}
_BY_TOKEN = {f"<{name.lower()}>".encode(): read for name, read in _LAYERS.items()}


class FeatureTransform:
    def __init__(self, path: Path, width: int) -> None:
        """Reads the transform, which must take frames of `width` values."""
        self.width = width  # of the frames that it gives
        self._layers: list[Layer] = []
        self._location = Location(str(path))
        with opened(path) as file:
            try:
                self._read(_Fields(file))
            except (ValueError, OverflowError, struct.error):
                raise self._error("lacks a whole number where it needs one") from None
            except Damage as problem:
                raise self._error(str(problem)) from None

    def _read(self, fields: _Fields) -> None:
        token = fields.token().removeprefix(codecs.BOM_UTF8)
        needs_end = token.lower() == b"<nnet>"  # without it, a file that is cut between two layers would pass
        token = fields.token() if needs_end else token
        while token.lower() != b"</nnet>":
            if not token and self._layers and not needs_end:
                return
            if token.lower() != b"<!endofcomponent>":
                self._read_layer(token, fields)
            token = fields.token()

    def _read_layer(self, token: bytes, fields: _Fields) -> None:
        if not token:
            raise Damage("is missing, as the file ends without </Nnet>")
        if token.lower() not in _BY_TOKEN:
            problem = f"is {quoted_bytes(token)}; expected one of {', '.join(_LAYERS)}"
            raise self._error(f"{problem}. Kaldi's nnet-forward can apply other layers first", UnsupportedError)
        outputs, inputs = fields.size(), fields.size()
        if inputs != self.width:
            raise Damage(f"takes frames of {inputs} values; expected {self.width}, which is what it gets")
        self._layers.append(_BY_TOKEN[token.lower()](fields, inputs, outputs))
        self.width = outputs

    def _error(self, problem: str, kind: type[CntkError] = CntkError) -> CntkError:
        return kind(f"layer {len(self._layers) + 1} of the featureTransform {problem}.", self._location)

    def __call__(self, frames: Array) -> Array:
        for layer in self._layers:
            frames = layer(frames)
        return frames
