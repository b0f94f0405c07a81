"""CNTK's reader interface, for programs that want a reader's minibatches without a network."""

import operator
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from cntklite.config.command_line import parse_in_place
from cntklite.core.errors import CntkError, quoted, suggestion
from cntklite.core.minibatch import SparseRows, Stream
from cntklite.core.types import PRECISIONS, Array
from cntklite.readers import create_reader
from cntklite.readers.base.reader import Reader
from cntklite.readers.batching.sequences import Batch
from cntklite.system.log import Log

Samples = Array | list[Array]

# This interface gives CNTK's minibatches, with a warning, where a job has a safer default.
_CNTK_DEFAULTS = ("padDenseSamples=true", "restartEpochs=true")


class DataReader:
    """Reads what a reader section describes.

    `config` and `overrides` are what the command line takes: config text, or `configFile=PATH`. A `Path` stands for
    that file. The options are at the top level or in a `reader` section, itself inside `section` if that is given.
    """

    def __init__(self, config: str | os.PathLike[str], *overrides: str, section: str = "") -> None:
        log = Log()
        text = f"configFile={Path(config)}" if isinstance(config, os.PathLike) else config
        options = parse_in_place([*_CNTK_DEFAULTS, text, *overrides], log).root
        options = options.section(section) if section else options
        if not (options.has_own("readerType") or options.has_own("deserializers")) and options.has("reader"):
            options = options.section("reader")
        dtype = PRECISIONS[options.choice("precision", list(PRECISIONS), "float")]
        self._reader = create_reader(options, dtype, log)
        options.usage.refuse_slips()
        for message, location in options.usage.unread(misspelt_only=True):
            log.warn(message, location)
        self._reader.require_files()
        self._batches: Iterator[Batch] | None = None
        self._next: deque[Batch] = deque()  # what DataEnd has looked at

    def StartMinibatchLoop(
        self, mbSize: int, epoch: int = 0, requestedEpochSamples: int = 0, *, streams: Iterable[str] | None = None
    ) -> None:
        """Starts an epoch, counted from 0, of so many samples or else of one sweep. It reads these streams or all."""
        self.StartDistributedMinibatchLoop(mbSize, epoch, 0, 1, requestedEpochSamples, streams=streams)

    def StartDistributedMinibatchLoop(
        self,
        mbSize: int,
        epoch: int,
        subsetNum: int,
        numSubsets: int,
        requestedEpochSamples: int = 0,
        *,
        streams: Iterable[str] | None = None,
    ) -> None:
        """Starts an epoch for one of several workers, whose shares make up each minibatch. Some may be empty."""
        size, epoch = _integer("mbSize", mbSize, 1), _integer("epoch", epoch, 0)
        epoch_size, shares = (
            _integer("requestedEpochSamples", requestedEpochSamples, 0),
            _integer("numSubsets", numSubsets, 1),
        )
        share = _integer("subsetNum", subsetNum, 0, shares - 1)
        self._batches, self._next = None, deque()
        self._inputs = stream_sizes(self._reader, [streams] if isinstance(streams, str) else streams)
        self._has_sequences = self._reader.load(self._inputs).has_sequences
        self._batches = self._reader.batches(self._inputs, size, epoch, epoch_size, (share, shares))

    def GetMinibatch(self) -> dict[str, Samples] | None:
        """Returns each stream's samples as the rows of an array, or a list for sequences. None ends the epoch."""
        if self.DataEnd():
            return None
        streams = self._next.pop().streams
        return {
            name: self._samples(streams.get(name), size, self._has_sequences) for name, size in self._inputs.items()
        }

    def DataEnd(self) -> bool:
        """Returns whether the epoch has no more minibatches."""
        if self._batches is None:
            raise CntkError("no epoch is under way; call StartMinibatchLoop first.")
        if not self._next:
            batches, self._batches = self._batches, None  # an epoch that fails must not look as if it had ended
            self._next.extend(islice(batches, 1))
            self._batches = batches
        return not self._next

    def GetData(self, sectionName: str, numRecords: int | None = None, recordStart: int = 0) -> Samples:
        """Returns records of one stream in the file's order: so many, or all that follow. They come from any cache."""
        ((name, size),) = stream_sizes(self._reader, [sectionName]).items()
        corpus = self._reader.load({name: size})
        start = _integer("recordStart", recordStart, 0, corpus.sequence_count)
        left = corpus.sequence_count - start
        count = left if numRecords is None else _integer("numRecords", numRecords, 0, left)
        stream = corpus.take(np.arange(start, start + count)).streams[name].select(slice(0, count)) if count else None
        return self._samples(stream, size, corpus.has_sequences)

    def GetLabelMapping(self, sectionName: str) -> dict[int, str]:
        """Returns the label of each class of a stream."""
        return dict(enumerate(self._reader.label_mapping(sectionName)))

    def SetLabelMapping(self, sectionName: str, labelMapping: Mapping[int, str]) -> None:
        """Takes the place of a stream's mapping file, which is left as it is. It ends any epoch that is under way."""
        labels = (
            [labelMapping.get(index) for index in range(len(labelMapping))] if isinstance(labelMapping, Mapping) else []
        )
        names = [label for label in labels if isinstance(label, str) and label and "\n" not in label]
        if not labels or len(set(names)) < len(labels):
            raise CntkError("the label mapping must give the classes 0, 1, 2 and so on a different line of text each.")
        self._reader.set_label_mapping(sectionName, names)
        self._batches, self._next = None, deque()

    def SetNumParallelSequences(self, count: int) -> None:
        """With `oneLinePerFile`, sets the size of later epochs' minibatches. Otherwise `mbSize` alone decides."""
        self._reader.parallel_sequences = _integer("count", count, 1)

    def _samples(self, stream: Stream | None, size: int, as_sequences: bool) -> Samples:
        """Returns a stream's samples in dense arrays that are the caller's own."""
        if stream is None:
            return [] if as_sequences else np.empty((0, size), self._reader.dtype)
        rows = stream.rows.to_dense() if isinstance(stream.rows, SparseRows) else stream.rows
        return stream.layout.split(rows) if as_sequences else np.array(rows)


def stream_sizes(reader: Reader, streams: Iterable[str] | None) -> dict[str, int]:
    """Returns the size of these streams or of all, by their names as the config spells them."""
    names = None if streams is None else list(streams)
    reader.prepare(names)
    sizes = reader.dimensions
    spellings = {name.lower(): name for name in sizes}
    for name in names or ():
        if name.lower() not in spellings:
            problem = f"there is no stream {quoted(name)}; the reader has {', '.join(sizes)}."
            raise CntkError(problem + suggestion(name, sizes))
    return {spellings[name.lower()]: sizes[spellings[name.lower()]] for name in names or sizes}


def _integer(name: str, value: int, lowest: int, highest: int = 2**63 - 1) -> int:
    if not (hasattr(value, "__index__") and lowest <= value <= highest):
        limit = f" to {highest}" if highest < 2**63 - 1 else ""
        raise CntkError(f"{name} is {value!r}; expected an integer from {lowest}{limit}.")
    return operator.index(value)
