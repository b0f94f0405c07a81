"""A stream of labels from a Kaldi table of alignments, with a class for each frame, or of posteriors."""

import re
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.batching.sequences import OneHot
from cntklite.readers.kaldi.archive import Damage, Entry, Specifier, bytes_left, is_binary, read_until
from cntklite.readers.speech.labels import LabelSource
from cntklite.readers.speech.sources import Frames, Paging, Table
from cntklite.readers.text.text_file import quoted_bytes

_LINE_END = re.compile(rb"[\r\n]")
_NOT_A_SIZE = re.compile(rb"[^\x04]")
_NUMBER = np.dtype([("size", "u1"), ("value", "<i4")])  # as Kaldi writes each binary number
_FRAME = re.compile(rb"\s*\[([^\[\]]*)\]")


class _Labels(NamedTuple):
    """An utterance's classes. Where each frame has one, with a weight of 1, the other fields are None."""

    classes: Array
    weights: Array | None = None
    counts: Array | None = None  # of each frame's classes

    @property
    def frames(self) -> int:
        return len(self.classes if self.counts is None else self.counts)


class KaldiLabels(LabelSource):
    def __init__(self, config: Section, dtype: DType) -> None:
        super().__init__(config, dtype)
        config.ignore("labelMappingFile")  # Kaldi's classes are numbers already
        self._specifier = Specifier(config, "mlfFile")
        self.path, self.path_location = self._specifier.path, self._specifier.named_at

    def named_files(self) -> list[Path]:
        return self._specifier.named_files()

    def open(self) -> Table:
        entries = list(self._specifier.entries(self._read))
        if not entries:
            raise CntkError("found no utterances; expected alignments or posteriors.", Location(str(self.path)))
        if partial := next((entry for entry in entries if entry.part), None):
            raise CntkError("found a range in brackets; expected one only for features.", partial.location)
        return _LabelTable(self, entries)

    def _read(self, file: BinaryIO) -> _Labels:
        classes, weights, counts = _binary(file) if is_binary(file) else _text(read_until(file, _LINE_END).strip())
        if len(wrong := classes[(classes < 0) | (classes >= self.class_count)]):
            hint = "Kaldi's ali-to-pdf turns transition ids into classes"
            raise Damage(f"has the class {wrong[0]}; {self.expected_class()}. {hint}")
        classes = classes.astype(np.min_scalar_type(self.class_count))
        if weights is None or (np.all(counts == 1) and np.all(weights == 1)):
            return _Labels(classes)
        if not (np.abs(weights) <= np.finfo(np.float32).max).all():
            raise Damage("has a weight that is not a finite number")
        return _Labels(classes, weights.astype(self.dtype), counts)


def _binary(file: BinaryIO) -> _Labels:
    """Both kinds are a count of frames and then numbers. Only an alignment has no more numbers than frames."""
    numbers = _numbers(file)
    if not len(numbers) or not 0 <= numbers[0] < len(numbers):
        raise Damage("is cut short, or is neither an alignment nor a posterior")
    frames, numbers = int(numbers[0]), numbers[1:]
    if len(numbers) == frames:
        return _Labels(numbers)
    places = np.arange(frames) * 3  # of the counts, if each frame has one class
    if len(numbers) != 3 * frames or (numbers[places] != 1).any():
        values, place = numbers.tolist(), 0
        for frame in range(frames):
            if place >= len(values) or values[place] < 0:
                raise Damage(f"has a posterior that is damaged or cut short at frame {frame}")
            places[frame], place = place, place + 1 + 2 * values[place]
        if place != len(values):
            raise Damage("has a posterior that is damaged or cut short")
    pairs = np.delete(numbers, places)
    return _Labels(pairs[::2], pairs[1::2].view("<f4"), numbers[places])


def _numbers(file: BinaryIO) -> Array:
    """Reads binary numbers for as long as they come. The next key cannot start with the byte that they start with."""
    start, wanted = file.tell(), 1024
    while True:
        file.seek(start)
        available = min(wanted, bytes_left(file) // _NUMBER.itemsize)
        text = file.read(available * _NUMBER.itemsize)
        found = _NOT_A_SIZE.search(text[:: _NUMBER.itemsize])
        if found or available < wanted:
            count = found.start() if found else len(text) // _NUMBER.itemsize
            file.seek(start + count * _NUMBER.itemsize)
            return np.frombuffer(text, _NUMBER, count)["value"].copy()
        wanted *= 4


def _text(line: bytes) -> _Labels:
    try:
        if not line.startswith(b"["):
            return _Labels(np.array(line.split(), INDEX))
        frames = []
        position = 0
        while found := _FRAME.match(line, position):
            frames.append(found[1].split())
            position = found.end()
        if position < len(line):
            raise ValueError
        # Some tools put an alignment in brackets. A posterior of one frame would end with a weight.
        if len(frames) == 1 and frames[0][1:] != [b"1"] and all(field.isdigit() for field in frames[0]):
            return _Labels(np.array(frames[0], INDEX))
        if any(len(fields) % 2 for fields in frames):
            raise ValueError
        fields = [field for each in frames for field in each]
        counts = np.array([len(each) // 2 for each in frames], np.int32)
        return _Labels(np.array(fields[::2], INDEX), np.array(fields[1::2], float), counts)
    except (ValueError, OverflowError):
        expected = "a class for each frame, or [ class weight ... ] for each"
        raise Damage(f"has {quoted_bytes(line)}; expected {expected}") from None


class _LabelTable(Table):
    def __init__(self, source: KaldiLabels, entries: list[Entry[_Labels]]) -> None:
        self._source, self._entries, self.keys = source, entries, [entry.key for entry in entries]
        self.lengths = np.array([entry.value.frames for entry in entries], INDEX)

    def location(self, place: int) -> Location:
        return self._entries[place].location

    def streams(self, places: Array, paging: Paging) -> dict[str, Frames]:
        labels = [self._entries[place].value for place in places.tolist()]
        one_hot, starts = OneHot(self._source.class_count, self._source.dtype), starts_of(self.lengths[places])
        classes, posteriors = np.concatenate([each.classes for each in labels]), None
        if any(each.weights is not None for each in labels):
            counts = [np.ones(each.frames, INDEX) if each.counts is None else each.counts for each in labels]
            weights = [np.ones(each.frames, one_hot.dtype) if each.weights is None else each.weights for each in labels]
            frame_starts = starts_of(np.concatenate(counts, dtype=INDEX))
            posteriors = SparseRows.from_starts(
                frame_starts, classes.astype(INDEX), np.concatenate(weights), one_hot.width
            )

        def rows(utterances: Array, steps: Array) -> Array | SparseRows:
            numbers = starts.take(utterances) + steps
            if posteriors is None:
                return one_hot.rows(classes.take(numbers).astype(INDEX))
            return SparseRows.joined([posteriors[numbers]])

        return {self._source.config.name: Frames(rows)}
