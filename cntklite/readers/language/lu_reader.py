"""LUSequenceReader: a word and its tag on each line, and a window of words as each sample."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.core.types import DType
from cntklite.readers.base.reader import LazyDimensions
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.batching.sequences import Sequences
from cntklite.readers.language.sentence_reader import SentenceReader, is_randomized
from cntklite.readers.language.tagged_file import TaggedFile
from cntklite.system.files import require_file
from cntklite.system.log import Log

_BLOCK_SENTENCES = 50000


class LUSequenceReader(SentenceReader):
    epoch_unit = "sentences"

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log)
        sections = [config.section(name) for name in config.texts("ioNodeNames", [])] or [config]
        self._files = [TaggedFile(section, dtype, log) for section in sections]
        self.path, self.path_location = self._files[0].path, self._files[0].path_location
        self._owners = {name: file for file in self._files for name in file.stream_names}
        if len({name.lower() for name in self._owners}) < sum(len(file.stream_names) for file in self._files):
            raise config.error("ioNodeNames", "two of these sections have a stream of the same name.")

        for section in sections:
            section.ignore("nbruttsineachrecurrentiter", "equalLength", "dataMultiPass", "randomize")
        first = sections[0]  # all files are read in its order
        self.parallel_sequences = first.integer("nbruttsineachrecurrentiter", 1, lowest=1)
        self._wants_equal_lengths = first.boolean("equalLength", True)
        self._repeats_data = first.boolean("dataMultiPass", False)
        self._restarts_epochs = first.boolean("restartEpochs", False)
        self._is_shuffled = not in_file_order and is_randomized(first, "none")
        self._block_size = _BLOCK_SENTENCES

    @property
    def dimensions(self) -> LazyDimensions:
        return LazyDimensions(self._owners.keys, self.sample_shape)

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        return (self._owners[stream].dimension(stream),)

    def source_files(self) -> list[Path]:
        return [path for file in self._files for path in file.source_files()]

    def require_files(self) -> None:
        for file in self._files:
            require_file(file.path, "data file", file.path_location)

    def label_mapping(self, stream: str) -> list[str]:
        for file in self._files:
            if vocabulary := file.vocabulary_of(stream):
                return list(vocabulary.indices)
        raise self._no_labels(stream)

    def _read(self, streams: Collection[str]) -> Corpus:
        parts = [file.read(streams) for file in self._files]
        for file, part in zip(self._files, parts, strict=True):
            if len(part.keys) != len(parts[0].keys):
                problem = f"it has {len(part.keys)} sentences, but '{self.path}' has {len(parts[0].keys)}."
                raise CntkError(problem, Location(str(file.path)))
        stored = {name: stream for part in parts for name, stream in part.streams.items()}
        lengths = np.max([part.lengths for part in parts], axis=0)
        return self._corpus_of(Sequences(stored, lengths, parts[0].keys), np.ones_like(lengths))

    def _groups(self, lengths: list[int], size: int) -> Iterator[list[int]]:
        if max(lengths) > size:
            problem = f"minibatchSize is {size}, but '{self.path}' has a sentence of {max(lengths)} words."
            raise CntkError(f"{problem} Expected at least that.", self.config.where("minibatchSize"))
        is_any_length = self.purpose == "write" or not self._wants_equal_lengths  # outputs keep the file's order
        unread, slots = iter(range(len(lengths))), min(self.parallel_sequences, len(lengths))
        passed_over: list[int] = []
        while candidates := [*passed_over, *islice(unread, slots - len(passed_over))]:
            length = lengths[candidates[0]]
            passed_over = [] if is_any_length else [place for place in candidates if lengths[place] != length]
            yield [place for place in candidates if is_any_length or lengths[place] == length]
