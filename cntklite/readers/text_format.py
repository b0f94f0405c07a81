"""CNTKTextFormatReader: named dense and sparse streams, in sequences of lines that share an id."""

from collections.abc import Collection, Iterator

import numpy as np

from cntklite.common.errors import quoted
from cntklite.common.files import encode, require_file
from cntklite.common.log import Log
from cntklite.common.types import Array, DType
from cntklite.config.section import Section
from cntklite.readers import chunks
from cntklite.readers.chunks import Chunks, StreamedCorpus
from cntklite.readers.corpus import Corpus
from cntklite.readers.reader import Reader
from cntklite.readers.sequences import Sequences
from cntklite.readers.shuffling import BlockRandomizer
from cntklite.readers.text import TextFile
from cntklite.readers.text_format_file import TextFormat, TextFormatFile
from cntklite.readers.text_format_parser import StreamFormat
from cntklite.readers.timeline import Timeline

_DEFAULT_CHUNK_BYTES = 32 << 20
_DEFAULT_WINDOW_BYTES = 4 << 30

Held = tuple[Sequences, Array]  # with the first sequence of each chunk, and then their number


class Deserializer:
    """The options of one file."""

    def __init__(self, config: Section) -> None:
        self.config = config
        self.path, self.path_location = config.path("file"), config.where("file")
        self.streams: list[StreamFormat] = []
        self.sizing_stream = ""
        for section in config.section("input").subsections():
            self._add_stream(section)
        self.chunk_bytes = config.integer("chunkSizeInBytes", _DEFAULT_CHUNK_BYTES, lowest=1)
        self.stays_in_memory = config.boolean("keepDataInMemory", False)
        skips_ids, is_frame_mode = config.boolean("skipSequenceIds", False), config.boolean("frameMode", False)
        self.form = TextFormat(
            self.streams, self.sizing_stream, skips_ids, is_frame_mode, config.integer("maxErrors", 0)
        )
        config.ignore("cacheIndex", "multiThreadedDeserialization", "numChunksToCache", "traceLevel")

    def _add_stream(self, section: Section) -> None:
        alias = section.text("alias") if section.has_own("alias") else section.name
        if not alias or alias.startswith("#") or any(stream.alias == encode(alias) for stream in self.streams):
            raise section.error("alias", f"the alias is {quoted(alias)}; expected a name that no other stream has.")
        is_sparse = section.choice("format", ["dense", "sparse"]) == "sparse"
        self.streams.append(StreamFormat(section.name, encode(alias), section.integer("dim", lowest=1), is_sparse))
        if section.boolean("definesMBSize", False):
            if self.sizing_stream:
                raise section.error("definesMBSize", f"'{self.sizing_stream}' defines the minibatch size already.")
            self.sizing_stream = section.name


class CNTKTextFormatReader(Reader):
    def __init__(self, config: Section, dtype: DType, log: Log, *, keeps_order: bool) -> None:
        super().__init__(config, dtype, log)
        self._deserializers = [Deserializer(section) for section in self._file_sections()]
        self.path, self.path_location = self._deserializers[0].path, self._deserializers[0].path_location
        self.dimensions = {stream.name: stream.dimension for each in self._deserializers for stream in each.streams}

        self._window_in_samples = config.boolean("sampleBasedRandomizationWindow", self._counts_samples_by_default())
        chunk_bytes = config.integer("chunkSizeInBytes", _DEFAULT_CHUNK_BYTES, lowest=1)
        default_window = 2**62 if self._window_in_samples else max(1, _DEFAULT_WINDOW_BYTES // chunk_bytes)
        self._window = config.integer("randomizationWindow", default_window)
        mode = "none" if keeps_order else config.text("randomize", "auto").lower()
        if mode == "none" or (mode != "auto" and not config.boolean("randomize")):
            self._window = 0

    def _file_sections(self) -> list[Section]:
        return [self.config]

    def _counts_samples_by_default(self) -> bool:
        return False

    def require_files(self) -> None:
        for deserializer in self._deserializers:
            require_file(deserializer.path, "data file", deserializer.path_location)

    def _open(self, deserializer: Deserializer, streams: Collection[str]) -> Held | Chunks:
        if self.trace_level > 1:
            self.log.line(f"Reading text format file {deserializer.path}")
        text = TextFile(deserializer.path, self.dtype, deserializer.path_location, self.threads)
        file = TextFormatFile(text, deserializer.form, streams, self.log)
        # Chunks decide the shuffled order, and otherwise only the memory that is used.
        chunk_bytes = deserializer.chunk_bytes if self._window else chunks.CHUNK_BYTES
        if deserializer.stays_in_memory or not file.is_large or text.marks[-1].offset <= chunk_bytes:
            return file.whole(chunk_bytes)
        return file.chunks(chunk_bytes)

    def _sequences(self, streams: Collection[str]) -> Held | Chunks:
        return self._open(self._deserializers[0], streams)

    def _read(self, streams: Collection[str]) -> Timeline:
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
