"""Kaldi's matrices and vectors: binary, compressed in three ways, or text. A vector is a matrix of one row."""

import os
import re
import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from cntklite.core.types import Array
from cntklite.readers.kaldi.archive import Damage, bytes_left, is_binary, read_until
from cntklite.readers.speech.features import read_array
from cntklite.readers.text.text_file import quoted_bytes

_TEXT = b""
_VALUE_TYPES = {b"FM": "<f4", b"FV": "<f4", b"DM": "<f8", b"DV": "<f8", b"CM": "u1", b"CM2": "<u2", b"CM3": "u1"}
_NOT_BLANK, _CLOSING = re.compile(rb"\S"), re.compile(rb"[\]\0]")

# For each byte of the kind CM, how much of each of its column's four percentiles it stands for.
_PERCENTILE_SHARES = np.array([np.interp(np.arange(256), [0, 64, 192, 255], row) for row in np.eye(4)], np.float32)


class Matrix(NamedTuple):
    """Where a matrix's numbers are, and how they are stored."""

    kind: bytes
    start: int
    rows: int
    columns: int
    lowest: float = 0  # of a compressed one's values
    span: float = 0

    @staticmethod
    def skim(file: BinaryIO) -> "Matrix":
        """Reads the header, and moves past the numbers."""
        return Matrix.skim_body(file, binary=is_binary(file))

    @staticmethod
    def skim_body(file: BinaryIO, *, binary: bool) -> "Matrix":
        """Does the same for a matrix inside a larger object, which has the one mark that says whether it is binary."""
        if not binary:
            start, lines = file.tell(), _text_rows(file)
            return Matrix(_TEXT, start, len(lines), len(lines[0].split()) if lines else 0)
        head = file.read(4)
        kind = head.partition(b" ")[0]
        if kind not in _VALUE_TYPES:
            raise Damage(f"has an object that starts with {quoted_bytes(head)}; expected a matrix or a vector")
        file.seek(len(kind) + 1 - len(head), os.SEEK_CUR)
        if kind.startswith(b"C"):
            lowest, span, rows, columns = _unpacked(file, "<ffII")
        else:
            lowest, span = 0, 0
            rows, columns = _unpacked(file, "<xIxI") if kind.endswith(b"M") else (1, *_unpacked(file, "<xI"))
        size = rows * columns * np.dtype(_VALUE_TYPES[kind]).itemsize + (8 * columns if kind == b"CM" else 0)
        if size > bytes_left(file):
            raise Damage(f"is cut short: its {rows} x {columns} values need {size} bytes")
        return Matrix(kind, file.seek(size, os.SEEK_CUR) - size, rows, columns, lowest, span)

    def read(self, file: BinaryIO) -> Array:
        file.seek(self.start)
        if self.kind == _TEXT:
            return self._parsed(_text_rows(file))
        if self.kind == b"CM":
            percentiles = self._scaled(read_array(file, "<u2", 4 * self.columns)).reshape(self.columns, 4)
            codes = read_array(file, "u1", self.rows * self.columns).reshape(self.columns, self.rows)
            return np.take_along_axis(percentiles @ _PERCENTILE_SHARES, codes, axis=1).T
        values = read_array(file, _VALUE_TYPES[self.kind], self.rows * self.columns).reshape(self.rows, self.columns)
        return self._scaled(values) if self.kind.startswith(b"C") else values

    def _scaled(self, codes: Array) -> Array:
        values: Array = np.float32(self.lowest) + np.float32(self.span / np.iinfo(codes.dtype).max) * codes
        return values

    def _parsed(self, lines: list[bytes]) -> Array:
        if len(lines) != self.rows:
            raise Damage("changed while it was being read")
        values = np.empty((self.rows, self.columns))
        for number, line in enumerate(lines):
            try:
                values[number] = np.array(line.split(), float).reshape(self.columns)
            except ValueError:
                raise Damage(
                    f"has {quoted_bytes(line.strip())} as frame {number}; expected {self.columns} numbers"
                ) from None
        return values


def _unpacked(file: BinaryIO, layout: str) -> tuple[int, ...]:
    header = file.read(struct.calcsize(layout))
    if len(header) < struct.calcsize(layout):
        raise Damage("is cut short inside its header")
    return struct.unpack(layout, header)


def _text_rows(file: BinaryIO) -> list[bytes]:
    read_until(file, _NOT_BLANK)
    text = read_until(file, _CLOSING)
    if not text.startswith(b"["):
        raise Damage(f"starts with {quoted_bytes(text[:20])}; expected a matrix, in binary or between [ and ]")
    if file.read(1) != b"]" or b"[" in text[1:]:
        raise Damage("has a matrix without its closing ]")
    lines = [line for line in text[1:].splitlines() if line.strip()]
    if lines and len(lines) * len(lines[0].split()) > len(text):
        raise Damage("has rows of different lengths")
    return lines
