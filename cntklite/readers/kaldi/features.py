"""A stream of features from a Kaldi table."""

import re
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.kaldi.archive import Damage, Entry, Specifier, damage_error
from cntklite.readers.kaldi.matrices import Matrix
from cntklite.readers.kaldi.transform import FeatureTransform
from cntklite.readers.speech.features import FeatureSource, FeatureTable
from cntklite.readers.speech.sources import Table, filled_lines
from cntklite.system.files import require_file

_BOUNDS = re.compile(r"([0-9]{1,18}):([0-9]{1,18})")
_ROWS_PAST_END = 2  # Kaldi lets a range overshoot by this much, since segments' times are rounded


class KaldiFeatures(FeatureSource):
    def __init__(self, config: Section, dtype: DType) -> None:
        super().__init__(config, dtype)
        self._specifier = Specifier(config, "rx")
        self.path, self.path_location = self._specifier.path, self._specifier.named_at
        self._counts = config.path("scpFile") if config.has_own("scpFile") else None
        has_transform = config.text("featureTransform", "") not in ("", "NO_FEATURE_TRANSFORM")
        self._transform = config.path("featureTransform") if has_transform else None

    def source_files(self) -> list[Path]:
        return [path for path in (self.path, self._counts, self._transform) if path]

    def named_files(self) -> list[Path]:
        return self._specifier.named_files()

    def open(self) -> Table:
        utterances = [_Utterance(entry) for entry in self._specifier.entries(Matrix.skim)]
        if self._counts:
            utterances = self._listed(utterances, self._counts)
        if not utterances:
            raise CntkError("found no utterances; expected at least one.", Location(str(self._counts or self.path)))
        table = _Matrices(self, utterances)
        if self._transform:
            require_file(self._transform, "featureTransform", self.config.where("featureTransform"))
            table.transform = FeatureTransform(self._transform, table.width)
            table.width = table.transform.width
        return table

    def _listed(self, utterances: list["_Utterance"], counts: Path) -> list["_Utterance"]:
        """Returns the utterances that a file of keys and lengths lists, in its order."""
        known: dict[str, _Utterance] = {}
        for utterance in utterances:
            if known.setdefault(utterance.entry.key, utterance) is not utterance:
                raise utterance.error("is there twice; expected each key once")
        listed = []
        for line, location in filled_lines(counts, self.config.where("scpFile")):
            key, *frames = line.split()
            if key not in known:
                raise CntkError(f"the utterance {quoted(key)} is not in the table that rx names.", location)
            if frames not in ([], [str(len(known[key].rows))]):
                expected = f"the key and its number of frames, which is {len(known[key].rows)}"
                raise CntkError(f"found {quoted(line)}; expected {expected}.", location)
            listed.append(known[key])
        return listed


class _Utterance:
    """The rows and columns of a matrix that an entry asks for."""

    def __init__(self, entry: Entry[Matrix]) -> None:
        self.entry = entry
        rows, _, columns = entry.part.replace(" ", "").partition(",")
        self.rows = self._range(rows, entry.value.rows, _ROWS_PAST_END)
        self.columns = self._range(columns, entry.value.columns, 0)
        if not (self.rows and self.columns):
            raise self.error("is empty; expected at least one frame")

    def _range(self, text: str, size: int, slack: int) -> range:
        if text in ("", ":"):
            return range(size)
        if not (found := _BOUNDS.fullmatch(text)) or not int(found[1]) <= int(found[2]) <= size - 1 + slack:
            raise self.error(f"has the range {quoted(text)}; expected first:last, from 0 to {size - 1}")
        return range(size)[int(found[1]) : int(found[2]) + 1]

    def error(self, problem: str | Damage) -> CntkError:
        return damage_error(Damage(problem), self.entry.key, self.entry.path, self.entry.location)


class _Matrices(FeatureTable):
    transform: FeatureTransform | None = None

    def __init__(self, source: KaldiFeatures, utterances: list[_Utterance]) -> None:
        super().__init__(source)
        self._utterances, self.width = utterances, len(utterances[0].columns)
        self.keys = [utterance.entry.key for utterance in utterances]
        self.paths = [utterance.entry.path for utterance in utterances]
        self.lengths = np.array([len(utterance.rows) for utterance in utterances], INDEX)
        if odd := next((each for each in utterances if len(each.columns) != self.width), None):
            raise odd.error(f"has frames of {len(odd.columns)} values; expected {self.width}, as the first has")

    def location(self, place: int) -> Location:
        return self._utterances[place].entry.location

    def decode(self, file: BinaryIO, place: int) -> Array:
        utterance = self._utterances[place]
        rows, columns = utterance.rows, utterance.columns
        try:
            frames = utterance.entry.value.read(file)[rows.start : rows.stop, columns.start : columns.stop]
        except Damage as problem:
            raise utterance.error(problem) from None
        return self.transform(frames) if self.transform else frames
