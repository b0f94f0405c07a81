"""A map file: on each line an optional key, an image and its label. The image is a path, or its bytes in Base64."""

import csv
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location
from cntklite.core.types import INDEX, Array
from cntklite.readers.images.sources import Base64Images, ImageFiles
from cntklite.readers.tables.detection import is_missing
from cntklite.readers.text.numbers import to_number
from cntklite.readers.text.text_file import TextFile, marked_lines, quoted_bytes
from cntklite.system.files import decode, encode
from cntklite.system.log import Log

MAX_PATH_LINE_BYTES = 128 << 10

_MAX_HEADINGS = 20
# An image's suffix, a path, Base64, or a last column that is a number.
_IS_DATA = re.compile(rb"(?i)\.(?:jpe?g|png|bmp|tiff?|webp|gif|p[bgpn]m|jp2)\b|\w/\w+/\w|[\w+/]{64}|\t[-.\d]+\s*$")
_FLOAT64 = np.dtype(np.float64)


class LabelFormat(NamedTuple):
    dimension: int  # 0 if the config has no labels
    is_regression: bool = False

    @property
    def columns(self) -> int:
        return self.dimension if self.is_regression else int(self.dimension > 0)


class _Row(NamedTuple):
    key: bytes | None
    image: bytes
    labels: list[bytes]

    @property
    def field_count(self) -> int:
        return (self.key is not None) + 1 + len(self.labels)


class MapFile:
    """Holds the keys, images and labels of a map file. Making one checks every line."""

    def __init__(self, file: TextFile, labels: LabelFormat, log: Log, directory: Path, *, is_base64: bool) -> None:
        self._file, self._format, self._log, self._is_base64 = file, labels, log, is_base64
        self._files = ImageFiles(file.name, directory)
        self.images = Base64Images(file) if is_base64 else self._files
        self.empty_row: Location | None = None  # the first row of empty cells between the data
        self.has_keys = self._has_warned_of_columns = False
        self._base64_fields = 0  # of the first row
        keys: list[int | str] = []
        values, offsets, lines = array("d"), array("q"), array("q")
        for offset, line, row, numbers in self._rows():
            keys.append(len(keys) if row.key is None else _key(row.key))
            self.has_keys |= row.key is not None
            values.extend(numbers)
            offsets.append(offset)
            lines.append(line)
        if not keys:
            raise CntkError(f"found no image; expected lines with {self._expected()}.", Location(file.name))
        self.keys = np.array(keys, object if any(isinstance(key, str) for key in keys) else INDEX)
        self._lines, self.sizes = lines, np.diff(offsets, append=file.marks[-1].offset)
        self.labels: Array = np.array(values, INDEX)
        if labels.is_regression:
            self.labels = np.array(values, file.dtype).reshape(len(keys), -1)

    def error(self, row: int, problem: object) -> CntkError:
        return CntkError(f"{self.images.name(row)} {problem}.", Location(self._file.name, self._lines[row]))

    def _rows(self) -> Iterator[tuple[int, int, _Row, list[float]]]:
        headings: int | None = 0  # None once the data has begun
        empty_row = None
        for mark, line in marked_lines(self._file):
            if not line.strip(b' \t\r,;"'):
                if headings is None and line.strip(b" \r"):
                    empty_row = empty_row or Location(self._file.name, mark.line)
                continue
            try:
                row = self._base64_row(line) if self._is_base64 else self._path_row(line)
                numbers = [self._label(field) for field in row.labels]
            except CntkError as error:
                location = Location(self._file.name, mark.line)
                if headings in (None, _MAX_HEADINGS) or len(line) > 1000 or self._is_data(line):
                    raise CntkError(error.message, location) from None
                self._log.line(f"{location}: {quoted_bytes(line.strip())} is skipped as a title or header.")
                headings = (headings or 0) + 1
                continue
            headings, self.empty_row = None, empty_row
            self._base64_fields = self._base64_fields or row.field_count
            self.images.add(row.image, mark, len(line))
            yield *mark, row, numbers

    def _is_data(self, line: bytes) -> bool:
        """Returns whether a faulty line is meant as a row, and so is no title or header."""
        fields = _fields(line, 1, 2)
        lacks_label = len(fields) > 1 and is_missing(fields[-1])
        return bool(_IS_DATA.search(line)) or lacks_label or any(map(self._files.has, fields))

    def _expected(self) -> str:
        labels = f"{self._format.columns} numbers" if self._format.is_regression else "a class"
        parts = [labels] if self._format.columns else []
        parts = [*parts, "an image in Base64"] if self._is_base64 else ["an image's path", *parts]
        return f"an optional key, {' and '.join(parts)}, with tabs between them"

    def _malformed(self, line: bytes) -> CntkError:
        return CntkError(f"found {quoted_bytes(line.strip())}; expected {self._expected()}.")

    def _base64_row(self, line: bytes) -> _Row:
        count = self._format.columns
        fields = _fields(line, count + 2, count + 3)
        if not count < len(fields) <= max(count, 1) + 2:
            raise self._malformed(line)
        key = fields[0] if len(fields) == max(count, 1) + 2 else None
        row = _Row(key, fields[-1], fields[-1 - count : -1])
        # Without its label, a row's key would pass for one.
        if b"\t\t" in line.strip() or self._base64_fields not in (0, row.field_count):
            raise CntkError(
                f"found {quoted_bytes(line.strip())}; expected no empty column, and a key in all rows or in none."
            )
        return row

    def _path_row(self, line: bytes) -> _Row:
        if len(line) > MAX_PATH_LINE_BYTES:
            problem = f"the line is past the limit of {MAX_PATH_LINE_BYTES >> 10} KiB."
            raise CntkError(f"{problem} If it holds the image itself, use Base64ImageDeserializer.")
        count = self._format.columns
        fields = _fields(line, count, count + 2)
        if len(fields) <= count or b"\0" in line:
            raise self._malformed(line)
        key = fields.pop(0) if len(fields) > max(count, 1) + 1 else None
        if key is None and b"\t" not in line and (parts := fields[0].partition(b" "))[0].isdigit() and parts[2]:
            # Between spaces, a leading number is a key unless it is part of the path.
            key, fields[0] = (None, fields[0]) if self._files.has(fields[0]) else parts[::2]
        if len(fields) > max(count, 1) + 1:
            if self._format.is_regression:
                raise self._malformed(line)
            if not self._has_warned_of_columns:
                self._has_warned_of_columns = True
                self._log.warn("as in CNTK, columns after the third are ignored.", Location(self._file.name))
        if not fields[0]:
            raise self._malformed(line)
        return _Row(key, fields[0].strip(), fields[1 : 1 + count])

    def _label(self, field: bytes) -> float:
        classes, is_regression = self._format
        number = to_number(field, self._file.dtype if is_regression else _FLOAT64)
        if number is None or not (is_regression or (number.is_integer() and 0 <= number < classes)):
            expected = "a finite number" if is_regression else f"a class from 0 to {classes - 1}"
            raise CntkError(f"the label is {quoted_bytes(field)}; expected {expected}.")
        return number


def _fields(line: bytes, last_fields: int, most_splits: int) -> list[bytes]:
    """Splits a line at tabs, or else at whatever comes before its last field. Spaces end only the `last_fields`."""
    line = line.rstrip(b" \t\r,;")
    if b"\t" in line:
        fields = line.split(b"\t", most_splits)
        if not all(fields):  # tabs that line up the columns
            fields = re.split(rb"\t++", line.lstrip(b"\t"), maxsplit=most_splits)
    else:
        before_last = line[: max(map(line.rfind, (b" ", b",", b";"))) + 1].rstrip()[-1:]
        if not last_fields or before_last not in (b",", b";"):
            fields = line.rsplit(None, last_fields)
        elif b'"' in line and len(line) <= MAX_PATH_LINE_BYTES:
            text = decode(line.replace(b"\r", b" "))
            return [
                encode(each) for each in next(csv.reader([text], delimiter=decode(before_last), skipinitialspace=True))
            ]
        else:
            fields = line.split(before_last, most_splits)
    return [field.strip(b' "') for field in fields]


def _key(field: bytes) -> int | str:
    return int(field) if field.isdigit() and len(field) <= 18 else decode(field)
