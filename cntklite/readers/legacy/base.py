"""What the readers of the old sparse formats share."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.cursor import Cursor
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array, DType, precision_name
from cntklite.readers.base.samples import SampleReader, Samples
from cntklite.readers.batching.sequences import OneHot
from cntklite.system.files import read_bytes
from cntklite.system.log import Log

_LABEL_KEYS = ("labelDim", "labelType", "labelMappingFile")


class LegacyReader(SampleReader):
    """Keeps the file's order unless `randomize` is set, since CNTK never shuffles these formats."""

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order or not config.has("randomize"))
        if config.choice("minibatchMode", ["partial", "full"], "partial") == "full":
            log.warn("as in CNTK, this reader keeps short minibatches.", config.where("minibatchMode"))

    def _open(self, path: Path, named_at: Location) -> Cursor:
        advice = f"The file must be in {type(self).__name__}'s format, with precision={precision_name(self.dtype)}."
        return Cursor(read_bytes(path, "data file", named_at), path, advice)

    def _features_and_label(self) -> tuple[list[Section], Section]:
        """Returns the streams' sections. The features are in CNTK's order, which is backwards through the alphabet."""
        features, labels = [], []
        for section in self.config.subsections():
            is_typed_label = section.has_own("sectionType") and section.text("sectionType") == "labels"
            if is_typed_label or any(map(section.has_own, _LABEL_KEYS)):
                section.ignore("dim", *_LABEL_KEYS)
                labels.append(section)
            elif section.has_own("dim"):
                features.append(section)
        if len(labels) != 1 or not features:
            problem = (
                f"found {len(features)} sections of features and {len(labels)} of labels; expected at least one "
                "such as query=[dim=100], and exactly one such as labels=[labelDim=1]."
            )
            raise CntkError(problem, self.config.location)
        return sorted(features, key=lambda section: section.name.lower(), reverse=True), labels[0]


class PairReader(LegacyReader):
    """Adds a label that always picks the first class, where DSSM puts the document that belongs to the query."""

    label_name: str
    _class_count = 1  # until a network asks for another

    def streams_for(self, inputs: Mapping[str, int]) -> dict[str, str]:
        for name, size in inputs.items():
            if name.lower() == self.label_name.lower() and size != self._class_count:
                self._class_count, self._corpus = size, None
        return super().streams_for(inputs)

    def _first_classes(self, count: int) -> Samples:
        return Samples(np.zeros(count, INDEX), self.path, OneHot(self._class_count, self.dtype))


class SparseStream:
    """Gathers one stream's entries from all over a file."""

    def __init__(self, name: str, width: int, dtype: DType) -> None:
        self._name, self._width, self._dtype = name, width, dtype
        self._values, self._indices = bytearray(), bytearray()
        self.counts: list[int] = []  # of each row's entries

    def add_entries(self, file: Cursor) -> int:
        """Reads a count, that many values and that many indices, and returns the count."""
        count = file.integer("the number of entries")
        self._values += file.take(count * self._dtype.itemsize, "values")
        self._indices += file.take(count * 4, "indices")
        return count

    def add_row(self, file: Cursor) -> None:
        self.counts.append(self.add_entries(file))

    def samples(self, path: Path) -> Samples:
        starts = starts_of(np.array(self.counts, INDEX))
        values, indices = np.frombuffer(self._values, self._dtype), np.frombuffer(self._indices, "<i4")
        faults = np.flatnonzero((indices < 0) | (indices >= self._width) | ~np.isfinite(values))
        if len(faults):
            first = faults[0]
            problem = (
                f"row {starts.searchsorted(first, 'right')} of {quoted(self._name)} has {values[first]:g} at index "
                f"{indices[first]}; expected a finite number at an index from 0 to {self._width - 1}."
            )
            raise CntkError(problem, Location(str(path)))
        return Samples(SparseRows.from_starts(starts, indices.astype(INDEX), values, self._width), path)


def dense_samples(name: str, rows: Array, path: Path) -> Samples:
    faults = np.flatnonzero(~np.isfinite(rows).all(axis=1))
    if len(faults):
        raise CntkError(f"row {faults[0] + 1} of {quoted(name)} has a value that is not finite.", Location(str(path)))
    return Samples(rows, path)


def expect_offset(file: Cursor, data_start: int, offset: int, what: str) -> None:
    """Checks an entry of a table of offsets. One that left a gap would skip data."""
    if file.position - data_start != offset:
        raise file.error(f"{what} has the offset {offset}; expected {file.position - data_start}")
