"""A stream of frame labels from master label files."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.base.label_map import read_label_mapping
from cntklite.readers.batching.sequences import OneHot
from cntklite.readers.htk.mlf import Segments
from cntklite.readers.speech.labels import LabelSource
from cntklite.readers.speech.sources import Frames, Paging, Table, filled_lines, listed_file
from cntklite.system.files import encode, require_file


class HTKLabels(LabelSource):
    segments_class: type[Segments] = Segments

    def __init__(self, config: Section, dtype: DType, *, is_frame_mode: bool) -> None:
        super().__init__(config, dtype)
        self._is_list = config.has_own("mlfFileList") and not config.has_own("mlfFile")
        key = "mlfFileList" if self._is_list else "mlfFile"
        self.path, self.path_location = config.path(key), config.where(key)
        keys = ("labelMappingFile", "labelToTargetMappingFile")
        self._maps = {key: config.path(key) for key in keys if config.text(key, "")}
        if "labelToTargetMappingFile" in self._maps:
            config.path("labelMappingFile")  # which gives the states that have targets
            self.dimensions = {config.name: config.integer("targetDim", lowest=1)}
        self.marks_boundaries = config.boolean("phoneBoundaries", False)
        if self.marks_boundaries and (is_frame_mode or "labelToTargetMappingFile" in self._maps):
            problem = "phoneBoundaries needs frameMode=false, and labels without a labelToTargetMappingFile."
            raise config.error("phoneBoundaries", problem)

    def source_files(self) -> list[Path]:
        return [self.path, *self._maps.values()]

    def named_files(self) -> list[Path]:
        return [path for path, _ in self._label_files()] if self._is_list else []

    def require_files(self) -> None:
        super().require_files()
        for key, path in self._maps.items():
            require_file(path, "label mapping file", self.config.where(key))

    def state_names(self) -> list[str]:
        if "labelMappingFile" not in self._maps:
            return []
        return read_label_mapping(self._maps["labelMappingFile"], self.config.where("labelMappingFile"))

    def _label_files(self) -> list[tuple[Path, Location]]:
        if not self._is_list:
            return [(self.path, self.path_location)]
        return [(listed_file(name, at), at) for name, at in filled_lines(self.path, self.path_location)]

    def open(self) -> Table:
        states = self.state_names()
        segments = self.segments_class(self, {encode(state): index for index, state in enumerate(states)} or None)
        for path, named_at in self._label_files():
            segments.add_file(path, named_at)
        if not segments.keys:
            raise CntkError("found no utterances; expected a master label file.", Location(str(self.path)))
        return _Alignments(self, segments, self._targets(states) if "labelToTargetMappingFile" in self._maps else None)

    def _targets(self, states: list[str]) -> Array:
        """Returns each state's row of a file with lines such as `sil 0110` or `sil 0 1 1 0`."""
        path, size = self._maps["labelToTargetMappingFile"], self.dimensions[self.config.name]
        rows: dict[str, Array] = {}
        for line, location in filled_lines(path, self.config.where("labelToTargetMappingFile")):
            state, *values = line.split()
            row = np.empty(0)
            with suppress(ValueError):
                row = np.array(list(values[0]) if len(values) == 1 < size else values, float)
            if len(row) != size or not np.isfinite(row).all() or state in rows:
                raise CntkError(f"found {quoted(line)}; expected a new state and its {size} targets.", location)
            rows[state] = row
        if missing := next((state for state in states if state not in rows), None):
            raise CntkError(f"the state {quoted(missing)} has no targets.", Location(str(path)))
        return np.array([rows[state] for state in states], self.dtype)


class _Alignments(Table):
    def __init__(self, source: HTKLabels, segments: Segments, targets: Array | None) -> None:
        self._source, self._targets, self.keys, self._locations = source, targets, segments.keys, segments.locations
        self._frames, self._classes = np.asarray(segments.segments).reshape(-1, 2).T
        self._bounds = np.append(np.asarray(segments.first_segments), len(self._frames))
        self.lengths = np.diff(starts_of(self._frames.astype(INDEX))[self._bounds])

    def location(self, place: int) -> Location:
        return self._locations[place]

    def streams(self, places: Array, paging: Paging) -> dict[str, Frames]:
        """Spreads the classes over the frames only now, when the features have borne out the lengths."""
        source, targets = self._source, self._targets
        is_used = np.zeros(len(self.keys), bool)
        is_used[places] = True
        frames = np.where(is_used.repeat(np.diff(self._bounds)), self._frames, 0)
        classes = self._classes.astype(np.min_scalar_type(source.class_count)).repeat(frames)
        starts = starts_of(np.where(is_used, self.lengths, 0))[places]
        one_hot = OneHot(source.class_count, source.dtype)
        weights = None
        if source.marks_boundaries:
            weights = np.ones(len(classes) + 1, np.uint8)
            weights[starts_of(frames.astype(INDEX))] = 2

        def rows(utterances: Array, steps: Array) -> Array | SparseRows:
            numbers = starts.take(utterances) + steps
            own = classes.take(numbers).astype(INDEX)
            if weights is not None:
                values = weights[numbers].astype(one_hot.dtype)
                return SparseRows.from_starts(np.arange(len(own) + 1), own, values, one_hot.width)
            return one_hot.rows(own) if targets is None else targets[own]

        return {source.config.name: Frames(rows)}
