"""CNTKBinaryReader: named dense and sparse streams, in chunks that need no parsing."""

from collections.abc import Collection
from functools import partial

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, quoted, suggestion
from cntklite.readers.base.block_reader import BlockReader
from cntklite.readers.base.deserializer import Deserializer, InMemorySequences
from cntklite.readers.base.reader import Reader
from cntklite.readers.batching import chunks
from cntklite.readers.batching.chunks import Chunks
from cntklite.readers.binary.file import BinaryFile
from cntklite.readers.binary.header import StreamHeader


class CNTKBinaryFormatDeserializer(Deserializer):
    """Only the file names the streams, so its header is read as soon as the deserializer is made."""

    def __init__(self, config: Section, reader: Reader, *, is_first: bool = True) -> None:
        super().__init__(config)
        self._dtype, self._threads = reader.dtype, reader.threads
        self._stays_in_memory = config.boolean("keepDataInMemory", False)
        self._is_frame_mode = config.boolean("frameMode", False)
        self._file = BinaryFile(self.path, self.path_location)
        self._streams = self._named_streams()
        self.stream_names = list(self._streams)

    def _named_streams(self) -> dict[str, StreamHeader]:
        """Returns the file's streams, by the names that `input` gives them or else by their own."""
        stored, inputs = self._file.header.streams, self.config.section("input", required=False)
        renamed = [(section.name, self._stream_for(section)) for section in inputs.subsections()]
        taken = [stream for _, stream in renamed]
        streams = renamed + [(stream.name, stream) for stream in stored if stream not in taken]
        names = [name.lower() for name, _ in streams]
        for listed in (names, [stream.name for stream in stored]):
            if len(set(listed)) < len(listed):
                problem = f"two streams of '{self.path}' have the name {quoted(max(listed, key=listed.count))}."
                raise self.config.error("file", f"{problem} Expected names that differ in more than letter case.")
        return dict(streams)

    def _stream_for(self, section: Section) -> StreamHeader:
        stored = {stream.name: stream for stream in self._file.header.streams}
        alias = section.text("alias") if section.has_own("alias") else section.name
        if alias not in stored:
            problem = f"'{self.path}' has no stream {quoted(alias)}; it has {', '.join(map(quoted, stored))}."
            raise section.error("alias", problem + suggestion(alias, stored))
        stream = stored[alias]
        section.ignore("format")  # either encoding feeds any input
        if section.has_own("dim") and section.integer("dim") != stream.dimension:
            problem = f"dim is {section.integer('dim')}, but {quoted(alias)} has {stream.dimension} in '{self.path}'."
            raise section.error("dim", problem)
        return stream

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        return (self._streams[stream].dimension,)

    def open(self, streams: Collection[str], *, is_shuffled: bool) -> InMemorySequences | Chunks:
        file, header = self._file, self._file.header
        if self._is_frame_mode and (header.sample_counts > header.sequence_counts).any():
            problem = f"'{self.path}' has sequences of several samples; frameMode=true expects 1 in each."
            raise CntkError(problem, self.config.where("frameMode"))
        names = {name: stream.name for name, stream in self._streams.items() if name in streams}
        count = int(file.starts[-1])
        if self._stays_in_memory or not chunks.is_large(int(header.offsets[-1]), count):
            return file.load_all(names, self._dtype, self._threads), file.starts
        lengths = [file.lengths(chunk) for chunk in range(len(header.sequence_counts))]
        load = partial(file.load, names=names, dtype=self._dtype)
        return Chunks(lengths, load, has_sequences=int(header.sample_counts.sum()) > count)


class CNTKBinaryReader(BlockReader):
    def _configured_deserializers(self) -> list[Deserializer]:
        return [CNTKBinaryFormatDeserializer(self.config, self)]
