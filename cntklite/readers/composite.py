"""The `deserializers` form: files of text and of images, whose sequences are joined by their ids."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.core.types import INDEX, Array, DType
from cntklite.readers.base.block_reader import BlockReader
from cntklite.readers.base.deserializer import Deserializer, InMemorySequences
from cntklite.readers.batching.chunks import Chunks, compact
from cntklite.readers.batching.sequences import Sequences
from cntklite.readers.registry import configured_class
from cntklite.readers.text.findings import NOT_SKIPPED_IN_WRITE
from cntklite.system.log import Log


class _File(NamedTuple):
    deserializer: Deserializer
    sequences: Sequences | Chunks
    chunk_starts: Array
    keys: Array
    lengths: Array


class CompositeDataReader(BlockReader):
    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        config.ignore("checkData", "localTimeline", "useNumericSequenceKeys", "hashSequenceKeys")
        names: set[str] = set()
        for deserializer in self._deserializers:
            for name in deserializer.stream_names:
                if name.lower() in names:
                    raise deserializer.config.error("input", f"two deserializers have the stream '{name}'.")
                names.add(name.lower())
        sizing = [each for each in self._deserializers if each.sizing_stream]
        if len(sizing) > 1:
            raise sizing[1].config.error("input", f"'{sizing[0].sizing_stream}' defines the minibatch size already.")

    def _configured_deserializers(self) -> list[Deserializer]:
        sections = self.config.listed_sections("deserializers")
        if not sections:
            raise self.config.error("deserializers", "deserializers is empty; expected ( [ type = ... ] ).")
        deserializers: list[Deserializer] = []
        for section in sections:
            section.ignore("module", "composable")
            deserializer_class = configured_class("deserializer", section, "type")
            deserializers.append(deserializer_class(section, self, is_first=not deserializers))
        return deserializers

    def _configured_window(self) -> tuple[int, bool]:
        first, *others = self._deserializers
        if first.has_chunk_per_sample and not others:  # chunks are shuffled whatever the window
            return self._window_option(counts_samples=True, samples=1)
        counts_chunks = any(each.window_counts_chunks for each in self._deserializers)
        return self._window_option(counts_samples=not counts_chunks or self.config.has_own("randomizationWindow"))

    def _file(self, deserializer: Deserializer, streams: Collection[str]) -> _File:
        found = deserializer.open(streams, is_shuffled=bool(self._window))
        if not isinstance(found, Chunks):
            return _File(deserializer, *found, found[0].keys, found[0].lengths)
        keys = np.concatenate([found.load(chunk).keys for chunk in range(len(found.lengths))])
        return _File(deserializer, found, found.starts, keys, np.concatenate(found.lengths))

    def _sequences(self, streams: Collection[str]) -> InMemorySequences | Chunks:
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
        """Returns, for each file, where it has the sequences of the first."""
        if any(file.keys.dtype == object for file in files):  # names, which do not compare with numbers
            files = [file._replace(keys=np.array([str(key) for key in file.keys], object)) for file in files]
        first, *others = files
        keys, places = first.keys, [np.arange(len(first.keys))]
        for file in others:
            location, order = Location(str(file.deserializer.path)), np.argsort(file.keys, kind="stable")
            known = file.keys[order]
            if len(repeated := known[1:][known[1:] == known[:-1]]):
                raise CntkError(f"two sequences have the id {repeated[0]}; expected each id once.", location)
            found = known.searchsorted(keys).clip(max=len(known) - 1)
            is_shared = known[found] == keys
            if not is_shared.any():
                raise CntkError(f"no sequence has the id of one in '{self.path}'.", location)
            self._report_unpaired(keys[~is_shared], first.deserializer, file.deserializer)
            # Sequences with ids may be picked from a larger file, unless each needs its prediction.
            if self.purpose == "write" or not (first.deserializer.has_ids and file.deserializer.has_ids):
                is_paired = np.zeros(len(known), bool)
                is_paired[found[is_shared]] = True
                self._report_unpaired(known[~is_paired], file.deserializer, first.deserializer)
            keys, places = keys[is_shared], [own[is_shared] for own in (*places, order[found])]
        return places

    def _report_unpaired(self, keys: Array, having: Deserializer, lacking: Deserializer) -> None:
        """Raises an error, unless `maxErrors` allows so many sequences to be skipped."""
        if not len(keys):
            return
        first = f"that with the id {keys[0]}" if having.has_ids else f"row {int(keys[0]) + 1} of its data"
        problem = f"'{lacking.path}' lacks {len(keys)} of the sequences in '{having.path}', first {first}."
        if len(keys) > sum(each.max_errors for each in self._deserializers):
            advice = "Give both files the same sequences, or set maxErrors to skip some."
            raise CntkError(f"{problem} {advice}", lacking.path_location)
        if not having.may_skip:
            raise CntkError(f"{problem} {NOT_SKIPPED_IN_WRITE}", lacking.path_location)
        self.log.warn(f"{problem} They are skipped.", lacking.path_location)
