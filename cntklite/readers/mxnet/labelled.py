"""What MXNet's three formats share as readers: the streams `features` and `labels`, and how their options look."""

import math
from abc import abstractmethod
from pathlib import Path

from cntklite.config.section import Section
from cntklite.core.shape import MAX_RANK
from cntklite.core.types import DType
from cntklite.readers.base.class_numbers import class_numbers
from cntklite.readers.base.reader import FEATURES, LABELS
from cntklite.readers.base.samples import SampleReader, Samples, existing_parts
from cntklite.system.log import Log


class LabelledReader(SampleReader):
    """Reads features from one file, and labels from an optional other. `file_keys` are the options for the two."""

    file_keys: tuple[str, str]

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        data_key, label_key = self.file_keys
        self.path, self.path_location = config.path(data_key), config.where(data_key)
        self.label_path = None if config.text(label_key, "NULL") == "NULL" else config.path(label_key)
        self.label_location = config.where(label_key)
        self._classes = class_numbers(config, dtype)
        self._stored_label_shape = self._shape("label_shape", [1])
        if self._classes and math.prod(self._stored_label_shape) > 1:
            raise config.error("label_shape", "label_shape is more than 1; expected one class number for each sample.")

    def _shape(self, key: str, default: list[int] | None = None) -> tuple[int, ...]:
        shape = self.config.integers(key, default, lowest=1)
        if len(shape) > MAX_RANK or math.prod(shape) >= 2**32:
            raise self.config.error(key, f"{key} is past the limit of {MAX_RANK} dimensions and 2^32 - 1 elements.")
        return tuple(shape)

    @abstractmethod
    def _feature_shape(self) -> tuple[int, ...]: ...

    def source_files(self) -> list[Path]:
        files = existing_parts(self.path) + (existing_parts(self.label_path) if self.label_path else [])
        return files + (self._classes.source_files() if self._classes else [])

    def stream_names(self) -> list[str]:
        return [FEATURES, LABELS] if self.label_path else [FEATURES]

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        if stream == FEATURES:
            return self._feature_shape()
        return (self._classes.count,) if self._classes else self._stored_label_shape

    def _as_labels(self, stored: Samples) -> Samples:
        return self._classes.one_hot(stored) if self._classes else stored
