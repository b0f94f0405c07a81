"""The `deserializers` form: files in CNTK's text format, whose sequences are joined by their ids."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from cntklite.common.errors import CntkError, Location, quoted
from cntklite.common.log import Log
from cntklite.common.types import INDEX, Array, DType
from cntklite.config.grammar import parse_array
from cntklite.config.section import Section
from cntklite.readers.chunks import Chunks, compact
from cntklite.readers.sequences import Sequences
from cntklite.readers.text_format import CNTKTextFormatReader, Deserializer, Held

_TEXT_FORMAT = "CNTKTextFormatDeserializer"


class _File(NamedTuple):
    deserializer: Deserializer
    sequences: Sequences | Chunks
    chunk_starts: Array
    keys: Array
    lengths: Array


class CompositeDataReader(CNTKTextFormatReader):
    """The first file decides the order and the chunks."""

    def __init__(self, config: Section, dtype: DType, log: Log, *, keeps_order: bool) -> None:
        super().__init__(config, dtype, log, keeps_order=keeps_order)
        config.ignore("checkData", "localTimeline", "useNumericSequenceKeys", "hashSequenceKeys")
        names: set[str] = set()
        for deserializer in self._deserializers:
            for stream in deserializer.streams:
                if stream.name.lower() in names:
                    raise deserializer.config.error("input", f"two deserializers have the stream '{stream.name}'.")
                names.add(stream.name.lower())
        sizing = [each for each in self._deserializers if each.sizing_stream]
        if len(sizing) > 1:
            raise sizing[1].config.error("input", f"'{sizing[0].sizing_stream}' defines the minibatch size already.")

    def _file_sections(self) -> list[Section]:
        source, sections, end = self.config.source("deserializers"), [], 0
        items = parse_array(source)
        if not (items and source.text.startswith(("(", "[", "{"))):
            problem = f"deserializers is {quoted(source.text)}; expected ( [ type = ... ] : [ type = ... ] )."
            raise self.config.error("deserializers", problem)
        for item in items if all(item.startswith(("[", "{")) for item in items) else [source.text]:
            start = source.text.index(item, end)
            end = start + len(item)
            section = Section(source.slice(start, end), "deserializers", self.config)
            if section.text("type").lower() != _TEXT_FORMAT.lower():
                raise section.unsupported("type", f"The deserializer {quoted(section.text('type'))}")
            section.ignore("module", "composable")
            sections.append(section)
        return sections

    def _counts_samples_by_default(self) -> bool:
        return self.config.has_own("randomizationWindow")

    def _file(self, deserializer: Deserializer, streams: Collection[str]) -> _File:
        found = self._open(deserializer, streams)
        if not isinstance(found, Chunks):
            return _File(deserializer, *found, found[0].keys, found[0].lengths)
        keys = np.concatenate([found.load(chunk).keys for chunk in range(len(found.lengths))])
        return _File(deserializer, found, found.starts, keys, np.concatenate(found.lengths))

    def _sequences(self, streams: Collection[str]) -> Held | Chunks:
        if len(self._deserializers) == 1:
            return super()._sequences(streams)
        files = [self._file(deserializer, streams) for deserializer in self._deserializers]
        places = self._matching_places(files)
        sizing = [index for index, file in enumerate(files) if file.deserializer.sizing_stream] or range(len(files))
        lengths = np.max([files[index].lengths[places[index]] for index in sizing], axis=0).astype(INDEX)
        starts = np.unique(places[0].searchsorted(files[0].chunk_starts))
        sources = [file.sequences for file in files]

        def join(start: int, stop: int) -> Sequences:
            parts = [source.take(own[start:stop]) for source, own in zip(sources, places, strict=True)]
            joined = {name: stream for part in parts for name, stream in part.streams.items()}
            return Sequences(joined, lengths[start:stop], parts[0].keys)

        if all(isinstance(source, Sequences) for source in sources):
            return join(0, len(lengths)), starts
        return Chunks(
            [compact(chunk) for chunk in np.split(lengths, starts[1:-1])],
            lambda chunk: join(*starts[chunk : chunk + 2]),
            has_sequences=any(source.has_sequences for source in sources),
        )

    def _matching_places(self, files: list[_File]) -> list[Array]:
        """For each file, where it has the sequences that all of them have. As in CNTK, the rest are left out."""
        keys, places = files[0].keys, [np.arange(len(files[0].keys))]
        for file in files[1:]:
            location, order = Location(str(file.deserializer.path)), np.argsort(file.keys, kind="stable")
            known = file.keys[order]
            if len(repeated := known[1:][known[1:] == known[:-1]]):
                raise CntkError(f"two sequences have the id {repeated[0]}; expected each id once.", location)
            found = known.searchsorted(keys).clip(max=len(known) - 1)
            is_shared = known[found] == keys
            if not is_shared.any():
                raise CntkError(f"no sequence has the id of one in '{self.path}'.", location)
            if not is_shared.all():
                problem = f"it lacks {np.count_nonzero(~is_shared)} of the sequences in '{self.path}'"
                self.log.warn(
                    f"{problem}, first that with the id {keys[is_shared.argmin()]}. They are skipped.", location
                )
            keys, places = keys[is_shared], [own[is_shared] for own in (*places, order[found])]
        return places
