"""CNTKTextFormatReader: named dense and sparse streams, in sequences of lines that share an id."""

from collections.abc import Collection

from cntklite.config.section import Section
from cntklite.core.errors import quoted
from cntklite.readers.base.block_reader import BlockReader
from cntklite.readers.base.deserializer import DEFAULT_CHUNK_BYTES, Deserializer, InMemorySequences
from cntklite.readers.base.reader import Reader
from cntklite.readers.batching import chunks
from cntklite.readers.batching.chunks import Chunks
from cntklite.readers.ctf.file import TextFormat, TextFormatFile
from cntklite.readers.ctf.parser import StreamFormat
from cntklite.readers.text.text_file import TextFile
from cntklite.system.files import encode


class CNTKTextFormatDeserializer(Deserializer):
    window_counts_chunks = True

    def __init__(self, config: Section, reader: Reader, *, is_first: bool = True) -> None:
        super().__init__(config)
        self._dtype, self._log, self._threads = reader.dtype, reader.log, reader.threads
        self._trace_level = reader.trace_level
        self.streams: list[StreamFormat] = []
        for section in config.section("input").subsections():
            self._add_stream(section)
        self.stream_names = [stream.name for stream in self.streams]
        self.chunk_bytes = config.integer("chunkSizeInBytes", DEFAULT_CHUNK_BYTES, lowest=1)
        self.stays_in_memory = config.boolean("keepDataInMemory", False)
        skips_ids, is_frame_mode = config.boolean("skipSequenceIds", False), config.boolean("frameMode", False)
        self.form = TextFormat(self.streams, self.sizing_stream, skips_ids, is_frame_mode, self.max_errors)

    def _add_stream(self, section: Section) -> None:
        alias = section.text("alias") if section.has_own("alias") else section.name
        if not alias or alias.startswith("#") or any(stream.alias == encode(alias) for stream in self.streams):
            raise section.error("alias", f"the alias is {quoted(alias)}; expected a name that no other stream has.")
        is_sparse = section.choice("format", ["dense", "sparse"]) == "sparse"
        dimension, is_padded = section.integer("dim", lowest=1), section.boolean("padDenseSamples", False)
        self.streams.append(
            StreamFormat(section.name, encode(alias), dimension, is_sparse, is_padded and not is_sparse)
        )
        if section.boolean("definesMBSize", False):
            if self.sizing_stream:
                raise section.error("definesMBSize", f"'{self.sizing_stream}' defines the minibatch size already.")
            self.sizing_stream = section.name

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        return (self.streams[self.stream_names.index(stream)].dimension,)

    def open(self, streams: Collection[str], *, is_shuffled: bool) -> InMemorySequences | Chunks:
        if self._trace_level > 1:
            self._log.line(f"Reading text format file {self.path}")
        text = TextFile(self.path, self._dtype, self.path_location, self._threads)
        file = TextFormatFile(text, self.form._replace(may_skip=self.may_skip), streams, self._log)
        # Chunks decide the shuffled order, and otherwise only the memory that is used.
        chunk_bytes = self.chunk_bytes if is_shuffled else chunks.CHUNK_BYTES
        if self.stays_in_memory or not file.is_large or text.marks[-1].offset <= chunk_bytes:
            found: InMemorySequences | Chunks = file.whole(chunk_bytes)
        else:
            found = file.chunks(chunk_bytes)
        self.has_ids = bool(file.has_ids)
        return found


class CNTKTextFormatReader(BlockReader):
    def _configured_deserializers(self) -> list[Deserializer]:
        return [CNTKTextFormatDeserializer(self.config, self)]
