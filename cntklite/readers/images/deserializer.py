"""ImageDeserializer and Base64ImageDeserializer: a stream of images and one of their labels."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.core.types import INDEX
from cntklite.readers.base.deserializer import DEFAULT_CHUNK_BYTES, Deserializer, InMemorySequences, chunk_starts
from cntklite.readers.base.reader import Reader
from cntklite.readers.batching.sequences import OneHot, Sequences, StoredStream
from cntklite.readers.batching.timeline import Timeline
from cntklite.readers.images.cropping import VIEWS
from cntklite.readers.images.decoded_corpus import DecodedCorpus
from cntklite.readers.images.decoding import require_pillow
from cntklite.readers.images.image_stream import ImageStream
from cntklite.readers.images.map_file import LabelFormat, MapFile
from cntklite.readers.images.pipeline import Pipeline
from cntklite.readers.text.findings import ErrorTally
from cntklite.readers.text.text_file import TextFile
from cntklite.system.files import local_path, require_file


class MapFileDeserializer(Deserializer):
    """Reads the images and labels of a map file. `inputs` has the streams' sections, of which `features` is one."""

    is_base64, has_chunk_per_sample = False, True

    def __init__(
        self,
        config: Section,
        reader: Reader,
        inputs: Section,
        features: str,
        pipeline: Pipeline,
        *,
        is_multi_view: bool,
    ) -> None:
        super().__init__(config)
        self._dtype, self._log, self._threads = reader.dtype, reader.log, reader.threads
        self._features, self._pipeline = features, pipeline
        self._views = VIEWS if is_multi_view else 1
        self._prefetches, self._directory = config.boolean("prefetch", True), local_path(".")
        reader.prefetches = False  # the images come with a thread of their own, which holds fewer minibatches
        config.ignore("frameMode", "verbosity", "precision")
        self._labels, self._label_format = "", LabelFormat(0)
        if _sections_with("labelDim", inputs):
            labels = section_with("labelDim", inputs)
            kind = labels.choice("labelType", ["classification", "category", "regression"], "classification")
            self._labels = labels.name
            self._label_format = LabelFormat(labels.integer("labelDim", lowest=1), kind == "regression")
        self.stream_names = [name for name in (features, self._labels) if name]

    def source_files(self) -> list[Path]:
        return [self.path, *(path for transform in self._pipeline.transforms for path in transform.source_files())]

    def named_files(self) -> list[Path]:
        return self._images.map_file.images.files()

    def require_files(self) -> None:
        require_file(self.path, "map file", self.path_location)
        for transform in self._pipeline.transforms:
            transform.require_files()

    @cached_property
    def _map_file(self) -> MapFile:
        self.require_files()
        file = TextFile(self.path, self._dtype, self.path_location)
        return MapFile(file, self._label_format, self._log, self._directory, is_base64=self.is_base64)

    @cached_property
    def _images(self) -> ImageStream:
        require_pillow(self.config.location)
        tally = ErrorTally(str(self.path), self.max_errors, self._log, may_skip=self.may_skip)
        images = ImageStream(self._map_file, self._pipeline, self._views, self._dtype, tally)
        tally.summarise()
        return images

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        if stream == self._labels:
            return (self._label_format.dimension,)
        return self._pipeline.known_shape() or self._images.shape

    def open(self, streams: Collection[str], *, is_shuffled: bool) -> InMemorySequences:
        file, views, (dimension, is_regression) = self._map_file, self._views, self._label_format
        self.has_ids, self.empty_row = file.has_keys, file.empty_row
        samples, stored = np.arange(len(file.keys) * views), {}
        if self._features in streams:
            stored[self._features] = StoredStream(samples)
        if self._labels in streams:
            one_hot = None if is_regression else OneHot(dimension, self._dtype)
            stored[self._labels] = StoredStream(file.labels.repeat(views, axis=0), None, one_hot)
        # CNTK's chunks, which decide the shuffled order.
        starts = (
            views * chunk_starts(file.sizes, DEFAULT_CHUNK_BYTES) if self.is_base64 else np.arange(len(samples) + 1)
        )
        return Sequences(stored, np.ones(len(samples), INDEX), file.keys.repeat(views)), starts

    def finished(self, corpus: Timeline, streams: Collection[str]) -> Timeline:
        if self._features not in streams:
            return corpus
        return DecodedCorpus(corpus, {self._features: self._images}, self._threads, prefetches=self._prefetches)


def _sections_with(key: str, inputs: Section) -> list[Section]:
    return [section for section in inputs.subsections() if section.has_own(key)]


def section_with(key: str, inputs: Section) -> Section:
    """Returns the section of the one stream that has this option."""
    found = _sections_with(key, inputs)
    if len(found) != 1:
        raise CntkError(f"found {len(found)} streams with '{key}'; expected one.", inputs.location)
    return found[0]


class ImageDeserializer(MapFileDeserializer):
    """Reads images by their paths, with the transforms that an item of `deserializers` lists."""

    def __init__(self, config: Section, reader: Reader, *, is_first: bool) -> None:
        inputs = config.section("input")
        features = section_with("transforms", inputs)
        pipeline = Pipeline.listed(features, reader.dtype)
        is_multi_view = config.boolean("multiViewCrop", False) and is_first
        if pipeline.is_multi_view and not is_multi_view:
            problem = (
                "multiView10 needs multiViewCrop = true in the first deserializer, or it would give only one view."
            )
            raise features.error("transforms", problem)
        super().__init__(config, reader, inputs, features.name, pipeline, is_multi_view=is_multi_view)


class Base64ImageDeserializer(ImageDeserializer):
    """Reads images whose bytes are in the map file itself."""

    is_base64, has_chunk_per_sample = True, False
