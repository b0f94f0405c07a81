"""What the readers share that are made of deserializers, and shuffle with CNTK's block randomizer."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from cntklite.config.section import Section
from cntklite.core.types import Array, DType
from cntklite.readers.base.deserializer import DEFAULT_CHUNK_BYTES, Deserializer, InMemorySequences
from cntklite.readers.base.reader import LazyDimensions, Reader
from cntklite.readers.batching.chunks import Chunks, StreamedCorpus
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.batching.shuffling import WHOLE_SWEEP, BlockRandomizer
from cntklite.readers.batching.timeline import Timeline
from cntklite.system.log import Log

_DEFAULT_WINDOW_BYTES = 4 << 30


class BlockReader(Reader):
    """Reads one or more deserializers, of which the first decides the order and the chunks."""

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log)
        self._deserializers = self._configured_deserializers()
        self.path, self.path_location = self._deserializers[0].path, self._deserializers[0].path_location
        self._owners = {name: each for each in self._deserializers for name in each.stream_names}

        self._window, self._window_in_samples = self._configured_window()
        mode = "none" if in_file_order else config.text("randomize", "auto").lower()
        if mode == "none" or (mode != "auto" and not config.boolean("randomize")):
            self._window = 0

    @property
    def dimensions(self) -> LazyDimensions:
        return LazyDimensions(self._owners.keys, self.sample_shape)

    @abstractmethod
    def _configured_deserializers(self) -> list[Deserializer]: ...

    def _configured_window(self) -> tuple[int, bool]:
        """Returns the size of the randomization window, and whether that counts samples or else chunks."""
        return self._window_option(counts_samples=False)

    def _window_option(self, *, counts_samples: bool, samples: int = WHOLE_SWEEP) -> tuple[int, bool]:
        """Returns the window that the config sets, with the arguments as defaults."""
        config = self.config
        counts_samples = config.boolean("sampleBasedRandomizationWindow", counts_samples)
        chunk_bytes = config.integer("chunkSizeInBytes", DEFAULT_CHUNK_BYTES, lowest=1)
        default = samples if counts_samples else max(1, _DEFAULT_WINDOW_BYTES // chunk_bytes)
        return config.integer("randomizationWindow", default), counts_samples

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        return self._owners[stream].sample_shape(stream)

    def source_files(self) -> list[Path]:
        return [path for deserializer in self._deserializers for path in deserializer.source_files()]

    def named_files(self) -> list[Path]:
        return list(dict.fromkeys(path for deserializer in self._deserializers for path in deserializer.named_files()))

    def forbid_skipping(self) -> None:
        for deserializer in self._deserializers:
            deserializer.may_skip = False

    def require_files(self) -> None:
        for deserializer in self._deserializers:
            deserializer.require_files()

    def _sequences(self, streams: Collection[str]) -> InMemorySequences | Chunks:
        return self._deserializers[0].open(streams, is_shuffled=bool(self._window))

    def _read(self, streams: Collection[str]) -> Timeline:
        corpus = self._ordered(streams)
        for deserializer in self._deserializers:
            if deserializer.empty_row:
                self.note_empty_row(deserializer.empty_row)
            corpus = deserializer.finished(corpus, streams)
        return corpus

    def _ordered(self, streams: Collection[str]) -> Timeline:
        found, window, seed = self._sequences(streams), self._window, self.seed
        if isinstance(found, Chunks):
            randomizer = BlockRandomizer(found.starts, found.sample_counts, window, self._window_in_samples)

            def in_parts(sweep: int) -> Iterator[Array]:
                return randomizer.order(seed + sweep)

            most_chunks = max(1, randomizer.most_chunks())
            return StreamedCorpus(found, streams, in_parts if window else None, most_chunks, crosses_sweeps=not window)

        sequences, starts = found
        samples = np.add.reduceat(sequences.lengths, starts[:-1])
        randomizer = BlockRandomizer(starts, samples, window, self._window_in_samples)

        def shuffle(sweep: int) -> Array:
            return np.concatenate(list(randomizer.order(seed + sweep)))

        return Corpus(*sequences, shuffle if window else None, crosses_sweeps=not window)
