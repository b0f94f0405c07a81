"""One HTK parameter file: a header of 12 bytes, and frames that may be compressed."""

import os
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, printable
from cntklite.core.types import Array
from cntklite.readers.speech.features import opened, read_array

_HEADER_BYTES = 12
_KINDS = {6: "MFCC", 7: "FBANK", 9: "USER", 11: "PLP", 12: "FESTREAM"}
_BASE_KIND, _COMPRESSED, _CHECKSUMMED = 0o77, 0o2000, 0o10000
_WITH_GUID, _GUID_BYTES = 12, 16
_SCALE_FRAMES = 4  # the room that a compressed file's two vectors of float32 take


class FeatureFile(NamedTuple):
    path: Path
    byte_order: str
    frames: int
    width: int
    period: int
    kind: int
    start: int  # the first byte after the header

    @staticmethod
    def at(path: Path, listed_at: Location) -> "FeatureFile":
        """Reads the header, in the byte order that makes the period smaller, and checks the file's size against it."""

        def error(problem: str) -> CntkError:
            return CntkError(printable(f"the feature file '{path}' {problem}."), listed_at)

        with opened(path) as file:
            header, size = file.read(_HEADER_BYTES), os.fstat(file.fileno()).st_size
        if len(header) < _HEADER_BYTES:
            raise error(f"has {size} bytes; expected an HTK header of {_HEADER_BYTES}")
        order = min("><", key=lambda each: struct.unpack(f"{each}4xI4x", header))
        frames, period, frame_bytes, kind = struct.unpack(f"{order}IIHH", header)
        if kind & _BASE_KIND not in _KINDS:
            raise error(f"has the kind {kind & _BASE_KIND}; expected an HTK file of {', '.join(_KINDS.values())}")
        value_bytes = 2 if kind & _COMPRESSED else 4
        if not frame_bytes or frame_bytes % value_bytes:
            raise error(f"has frames of {frame_bytes} bytes; expected a multiple of {value_bytes}")
        start = _HEADER_BYTES + (_GUID_BYTES if kind & _BASE_KIND == _WITH_GUID else 0)
        if size < start + frames * frame_bytes:
            raise error(f"is cut short: it has {size} bytes, and its header needs {start + frames * frame_bytes}")
        if kind & _COMPRESSED:
            frames = max(frames - _SCALE_FRAMES, 0)
        return FeatureFile(path, order, frames, frame_bytes // value_bytes, period, kind, start)

    def describe(self) -> str:
        """Returns what all the files of a stream must have in common. How they are stored may differ."""
        qualifiers = self.kind & ~(_BASE_KIND | _COMPRESSED | _CHECKSUMMED)
        kind = _KINDS[self.kind & _BASE_KIND] + (f" with the qualifiers {qualifiers:#o}" if qualifiers else "")
        return f"{self.width} values of {kind} every {self.period / 10_000:.10g} ms"

    def read(self, file: BinaryIO, first: int, count: int) -> Array:
        if not self.kind & _COMPRESSED:
            file.seek(self.start + 4 * self.width * first)
            return read_array(file, f"{self.byte_order}f4", count * self.width).reshape(count, self.width)
        file.seek(self.start)
        scale, offset = read_array(file, f"{self.byte_order}f4", 2 * self.width).reshape(2, self.width)
        file.seek(2 * self.width * first, os.SEEK_CUR)
        numbers = read_array(file, f"{self.byte_order}i2", count * self.width).reshape(count, self.width)
        frames: Array = (numbers.astype(np.float32) + offset) / scale
        return frames
