"""The base class of the speech readers."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.types import DType
from cntklite.readers.base.reader import Reader
from cntklite.readers.batching.sequences import Batch
from cntklite.readers.batching.timeline import Epoch, Timeline
from cntklite.readers.batching.truncation import truncated
from cntklite.readers.speech.corpus import Shuffling, SpeechCorpus
from cntklite.readers.speech.joining import Joining, join
from cntklite.readers.speech.sources import Source
from cntklite.system.log import Log


class SpeechReader(Reader):
    """Joins sources by the keys of their utterances. The first source decides the order and the chunks."""

    default_frame_mode: bool
    pairs_by_line = False
    max_frames_key = "maxSequenceSize"

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log)
        config.ignore("checkData", "cacheIndex", "useNumericSequenceKeys", "hashSequenceKeys")
        self.is_frame_mode = config.boolean("frameMode", self.default_frame_mode)
        if self.is_frame_mode and config.boolean("truncated", False) and not in_file_order:
            raise config.error("truncated", "truncated=true needs whole utterances; expected frameMode=false.")
        self.max_errors, self.max_frames = config.integer("maxErrors", 0), config.integer(self.max_frames_key, 0)
        self._sources = self._configured_sources()
        self.path, self.path_location = self._sources[0].path, self._sources[0].path_location
        self._dimensions = {name: size for source in self._sources for name, size in source.dimensions.items()}
        window, in_samples = self._configured_window(in_file_order=in_file_order)
        self._shuffling = Shuffling(0 if in_file_order else window, in_samples, self.seed)

    @abstractmethod
    def _configured_sources(self) -> list[Source]: ...

    @abstractmethod
    def _configured_window(self, *, in_file_order: bool) -> tuple[int, bool]:
        """Returns the size of the randomization window or 0, and whether that counts frames or else chunks."""

    @property
    def dimensions(self) -> Mapping[str, int]:
        return self._dimensions

    def source_files(self) -> list[Path]:
        return [path for source in self._sources for path in source.source_files()]

    def named_files(self) -> list[Path]:
        return list(dict.fromkeys(path for source in self._needed(()) for path in source.named_files()))

    def require_files(self) -> None:
        for source in self._needed(()):
            source.require_files()

    def forbid_skipping(self) -> None:
        for source in self._sources:
            source.may_skip = False

    def _needed(self, streams: Collection[str]) -> list[Source]:
        """Returns the sources to open. All of them decide which utterances there are, except in writing."""
        first, *others = self._sources
        if self.purpose == "write":
            others = [source for source in others if not source.dimensions.keys().isdisjoint(streams)]
        return [first, *others]

    def _read(self, streams: Collection[str]) -> Timeline:
        sources, is_writing = self._needed(streams), self.purpose == "write"
        tables = [source.open() for source in sources]
        max_errors = self.max_errors if sources[0].may_skip else None
        rules = Joining(max_errors, self.pairs_by_line, self._frame_limit(), self.max_frames_key)
        places = join(tables, [source.path for source in sources], rules, self.log)
        frames = tables[0].lengths[places[0]]
        lengths = [
            table.lengths[own] if table.fit == "any" else frames for table, own in zip(tables, places, strict=True)
        ]
        sizing = [own for source, own in zip(sources, lengths, strict=True) if source.defines_size]
        keys, sizes = np.array(tables[0].keys, object)[places[0]], np.max(sizing or lengths, axis=0)
        corpus = SpeechCorpus(keys, frames, sizes, self._shuffling, is_frame_mode=self.is_frame_mode and not is_writing)
        for table, own in zip(tables, places, strict=True):
            corpus.streams.update(table.streams(own, corpus.paging))
        return corpus

    def _frame_limit(self) -> int:
        return 0 if self.purpose == "write" else self.max_frames

    def _epoch_batches(self, corpus: Timeline, streams: Collection[str], epoch: Epoch) -> Iterator[Batch]:
        assert isinstance(corpus, SpeechCorpus)
        return self._packed(corpus, streams, epoch)

    def _packed(self, corpus: SpeechCorpus, streams: Collection[str], epoch: Epoch) -> Iterator[Batch]:
        """Yields an epoch's minibatches, filled as the text format's are."""
        if not (self.truncation_length and corpus.has_sequences):
            return corpus.batches(corpus.own_selections(epoch), streams)
        slots, steps = self._window_shape(epoch)
        batches = corpus.batches(corpus.own_selections(epoch._replace(minibatch_size=slots * steps)), streams)
        return truncated(batches, epoch.own_slots(slots), steps)

    def _window_shape(self, epoch: Epoch) -> tuple[int, int]:
        """Returns the slots of all ranks, and the steps, of a truncated minibatch."""
        return max(1, epoch.minibatch_size // self.truncation_length), self.truncation_length
