"""The `deserializers` form where some of them read HTK files, and the others are joined to their utterances."""

import numpy as np

from cntklite.core.errors import Location
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import Array
from cntklite.readers.base.deserializer import Deserializer
from cntklite.readers.batching.chunks import Chunks
from cntklite.readers.batching.sequences import Sequences, StoredStream
from cntklite.readers.batching.shuffling import WHOLE_SWEEP
from cntklite.readers.registry import configured_class
from cntklite.readers.speech.features import FeatureSource
from cntklite.readers.speech.reader import SpeechReader
from cntklite.readers.speech.sources import Frames, Paging, Source, Table

_DEFAULT_WINDOW_CHUNKS = 128  # beside the text format, whose default this is


class SpeechDeserializers(SpeechReader):
    default_frame_mode = False

    def _configured_sources(self) -> list[Source]:
        self.config.ignore("localTimeline", "multiThreadedDeserialization")
        sources: list[Source] = []
        for section in self.config.listed_sections("deserializers"):
            section.ignore("module", "composable")
            self.max_errors = max(self.max_errors, section.integer("maxErrors", 0))
            if not sources:
                self.max_frames = self.max_frames or section.section("input").integer(self.max_frames_key, 0)
            found = configured_class("deserializer", section, "type")
            if issubclass(found, Source):
                source = found(section, self)
            elif self.is_frame_mode or found.has_chunk_per_sample:
                problem = "only sequences can be joined to HTK files; expected frameMode=false, and no images."
                raise section.error("type", problem)
            else:
                source = _SequenceSource(found(section, self, is_first=not sources))
            taken = {name.lower() for other in sources for name in other.dimensions}
            if repeated := [name for name in source.dimensions if name.lower() in taken]:
                raise section.error("input", f"two deserializers have the stream '{repeated[0]}'.")
            sources.append(source)
        # The first source gives the utterances' lengths, which labels only claim.
        features: list[Source] = [each for each in sources if isinstance(each, FeatureSource) and not each.is_expanded]
        first = next(iter(features or [each for each in sources if isinstance(each, _SequenceSource)]), None)
        if first is None:
            problem = "the list has no features; expected an HTKFeatureDeserializer without expandToUtterance."
            raise self.config.error("deserializers", problem)
        return [first, *(source for source in sources if source is not first)]

    def _configured_window(self, *, in_file_order: bool) -> tuple[int, bool]:
        config = self.config
        has_others = any(isinstance(source, _SequenceSource) for source in self._sources)
        in_samples = config.has_own("randomizationWindow") or not has_others
        in_samples = config.boolean("sampleBasedRandomizationWindow", in_samples)
        window = config.integer("randomizationWindow", WHOLE_SWEEP if in_samples else _DEFAULT_WINDOW_CHUNKS)
        mode = "none" if in_file_order else config.text("randomize", "auto").lower()
        return window if mode == "auto" or (mode != "none" and config.boolean("randomize")) else 0, in_samples


class _SequenceSource(Source):
    """A deserializer of another format. Its sequence ids are the keys, and all of it is held in memory."""

    def __init__(self, deserializer: Deserializer) -> None:
        self._deserializer, self.path, self.path_location = deserializer, deserializer.path, deserializer.path_location
        self.dimensions = {name: int(np.prod(deserializer.sample_shape(name))) for name in deserializer.stream_names}
        self.defines_size = bool(deserializer.sizing_stream)

    def open(self) -> Table:
        self._deserializer.may_skip = self.may_skip
        found = self._deserializer.open(self.dimensions, is_shuffled=False)
        sequences = found.take(np.arange(found.starts[-1])) if isinstance(found, Chunks) else found[0]
        return _SequenceTable(sequences, Location(str(self.path)))


class _SequenceTable(Table):
    fit = "any"

    def __init__(self, sequences: Sequences, location: Location) -> None:
        self._sequences, self._location = sequences, location
        self.keys, self.lengths = [str(key) for key in sequences.keys.tolist()], sequences.lengths

    def location(self, place: int) -> Location:
        return self._location

    def streams(self, places: Array, paging: Paging) -> dict[str, Frames]:
        return {name: _frames_of(stream, places) for name, stream in self._sequences.streams.items()}


def _frames_of(stream: StoredStream, places: Array) -> Frames:
    starts = places if stream.sequence_starts is None else stream.sequence_starts[places]

    def rows(utterances: Array, steps: Array) -> Array | SparseRows:
        return stream.rows_at(starts[utterances] + steps)

    return Frames(rows, stream.sequence_lengths()[places])
