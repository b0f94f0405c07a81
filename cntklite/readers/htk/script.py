"""A script of HTK features, whose lines are `logical=physical[first,last]`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, printable, quoted
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.htk.feature_file import FeatureFile
from cntklite.readers.speech.features import FeatureSource, FeatureTable
from cntklite.readers.speech.sources import Table, filled_lines, listed_file

_RANGE = re.compile(r"\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*\]")


def utterance_key(name: str) -> str:
    """Returns a logical name without its extension. Folders stay, with the same slashes on every system."""
    name = name.replace("\\", "/")
    stem, dot, extension = name.rpartition(".")
    return stem if dot and "/" not in extension else name


class _Line(NamedTuple):
    key: str
    file: str
    frames: range | None  # None for all
    location: Location


class HTKFeatures(FeatureSource):
    def __init__(self, config: Section, dtype: DType) -> None:
        super().__init__(config, dtype)
        self.path, self.path_location = config.path("scpFile"), config.where("scpFile")
        self._prefix = config.text("prefixPathInSCP", "").replace("\\", "/")

    def named_files(self) -> list[Path]:
        locations = {line.file: line.location for line in self.lines()}
        return [listed_file(name, location) for name, location in locations.items()]

    def open(self) -> Table:
        return _Script(self)

    def lines(self) -> Iterator[_Line]:
        for text, location in filled_lines(self.path, self.path_location):
            names, frames = text.strip('"'), None
            if names.endswith("]"):
                names, _, bounds = names.rpartition("[")
                if not (found := _RANGE.fullmatch(bounds)) or int(found[1]) > int(found[2]):
                    expected = "key=file[first,last], where first is not past last"
                    raise CntkError(f"found {quoted(text)}; expected {expected}.", location)
                frames = range(int(found[1]), int(found[2]) + 1)
            logical, _, physical = (part.strip(' \t"') for part in names.partition("="))
            yield _Line(utterance_key(logical), self._resolved(physical or logical), frames, location)

    def _resolved(self, name: str) -> str:
        if self._prefix:
            return f"{self._prefix}/{name}"
        return f"{self.path.parent.absolute()}{name[3:]}" if name.startswith((".../", "...\\")) else name


class _Script(FeatureTable):
    def __init__(self, source: HTKFeatures) -> None:
        super().__init__(source)
        self.keys, self._lines = [], []
        self._files: list[FeatureFile] = []
        self._ranges: list[range] = []
        known: dict[str, FeatureFile] = {}
        for key, name, frames, location in source.lines():
            if name not in known:
                known[name] = self._new_file(name, location)
            file = known[name]
            frames = frames or range(file.frames)
            if not frames or frames.stop > file.frames:
                needed = f"{max(frames.stop, 1)} for the utterance {quoted(key)}"
                raise CntkError(printable(f"'{file.path}' has {file.frames} frames; expected {needed}."), location)
            self.keys.append(key)
            self._lines.append(location.line)
            self._files.append(file)
            self._ranges.append(frames)
        if not self.keys:
            raise CntkError("found no utterances; expected a feature file on each line.", Location(str(source.path)))
        self.lengths, self.width = np.array([len(frames) for frames in self._ranges], INDEX), self._files[0].width
        self.paths = [file.path for file in self._files]

    def _new_file(self, name: str, location: Location) -> FeatureFile:
        file = FeatureFile.at(listed_file(name, location), location)
        if self._files and file.describe() != (first := self._files[0]).describe():
            problem = f"'{file.path}' has {file.describe()}; expected {first.describe()}, as in '{first.path}'."
            raise CntkError(printable(problem), location)
        return file

    def location(self, place: int) -> Location:
        return Location(str(self.source.path), self._lines[place])

    def decode(self, file: BinaryIO, place: int) -> Array:
        frames = self._ranges[place]
        return self._files[place].read(file, frames.start, len(frames))
