"""What the two readers of sentences share: their subsections, their order and their epochs."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Stream
from cntklite.core.random import MersenneTwister64
from cntklite.core.types import Array, DType
from cntklite.readers.base.reader import Reader
from cntklite.readers.batching.corpus import Corpus
from cntklite.readers.batching.sequences import Batch, Sequences
from cntklite.readers.batching.timeline import Epoch
from cntklite.system.log import Log

_LABEL_KEYS = ("labelMappingFile", "labelDim", "labelType", "token")
_CACHE_KEYS = ("wfile", "wsize", "wrecords", "windowSize", "sectionType", "elementSize", "mapping", "category")


class Subsections(NamedTuple):
    features: Section
    words: Section
    labels: Section

    @staticmethod
    def of(config: Section) -> "Subsections":
        """Tells them apart as CNTK does: by their options and their order, and not by their names."""
        sections = list(config.subsections())
        for section in (config, *sections):
            section.ignore(*_CACHE_KEYS)  # of a cache that CNTK never turns on
        for section in sections:
            section.ignore("dim", "beginSequence", "endSequence", *_LABEL_KEYS)
        labels = [section for section in sections if any(map(section.has_own, _LABEL_KEYS))]
        features = [section for section in sections if section.has_own("dim") and section not in labels]
        if not features:
            raise CntkError("the reader has no features; expected features = [ dim = 0 ].", config.location)
        if len(labels) != 2:
            problem = f"found {len(labels)} sections with a labelType; expected one for the words, then one for labels."
            raise CntkError(problem, config.location)
        return Subsections(features[0], *labels)


def is_randomized(config: Section, default: str) -> bool:
    mode = config.text("randomize", default).lower()
    return mode == "auto" or (mode != "none" and config.boolean("randomize"))


class SentenceReader(Reader):
    """Holds a text in memory, shuffles its sentences within blocks, and puts those of a block together in groups."""

    epoch_unit: ClassVar[str]  # what epochSize counts

    _block_size: int  # in the unit of the weights that `_corpus_of` gets
    _is_shuffled: bool
    _restarts_epochs: bool
    _repeats_data = False  # whether an epoch may be longer than the text

    def __init__(self, config: Section, dtype: DType, log: Log) -> None:
        super().__init__(config, dtype, log)
        self._has_warned = False

    def _configured_truncation(self) -> int:
        return 0

    def _corpus_of(self, sentences: Sequences, block_weights: Array) -> Corpus:
        """Returns the corpus. A block ends with the sentence that brings its weight to the block size."""
        ends, blocks, start = block_weights.cumsum(), np.zeros(len(block_weights), np.int64), 0
        while start < len(ends):
            before = int(ends[start] - block_weights[start])
            stop = int(ends.searchsorted(before + min(self._block_size, int(ends[-1])))) + 1
            blocks[start:stop], start = start, stop
        self._blocks, self._lengths, seed = blocks, sentences.lengths, self.seed

        def shuffle(sweep: int) -> Array:
            return np.lexsort((MersenneTwister64.seeded(seed + sweep).words(len(blocks)), blocks))

        order = shuffle if self._is_shuffled else None
        # Epochs are cut from a timeline of their own, on which a sentence counts as epochSize counts it.
        sizes = sentences.lengths if self.epoch_unit == "samples" else np.ones_like(sentences.lengths)
        self._epochs = Corpus({}, sizes, sentences.keys, order, crosses_sweeps=False)
        return Corpus(*sentences, order, crosses_sweeps=False)

    @abstractmethod
    def _groups(self, lengths: list[int], size: int) -> Iterator[list[int]]:
        """Yields the places of the sentences that are read side by side, given the lengths of those in a block."""

    def _steps_at_once(self, size: int) -> int:
        """Returns after how many steps sentences are cut, or 0 if they stay whole."""
        return 0

    def batches(
        self,
        inputs: Mapping[str, int],
        size: int,
        epoch: int = 0,
        epoch_size: int = 0,
        subset: tuple[int, int] = (0, 1),
    ) -> Iterator[Batch]:
        corpus, streams = self.load(inputs), self.streams_for(inputs)
        total = self._epochs.sample_count
        if not (epoch_size and self._repeats_data):
            epoch_size = min(epoch_size or total, total)
        restarts = self._restarts_epochs and epoch_size < total
        cut, steps, done = Epoch(epoch, epoch_size, size, subset), self._steps_at_once(size), 0
        for group in self._epoch_groups(size, epoch, total if restarts else epoch_size):
            (whole,) = corpus.batches(iter([group[cut.share(len(group))]]), set(streams.values()))
            whole = whole._replace(streams=whole.streams and {name: whole.streams[streams[name]] for name in streams})
            length = int(self._lengths[group].max())
            for start in range(0, length, steps or length):
                if restarts and done > epoch_size:
                    self._report_unread(done)
                    return
                stop = min(start + (steps or length), length)
                yield whole if stop - start == length else _piece(whole, start, stop)
                done += len(group) * (stop - start if self.epoch_unit == "samples" else 1)

    def _epoch_groups(self, size: int, epoch: int, epoch_size: int) -> Iterator[Array]:
        for numbers in self._epochs.selections(self._epochs.sample_count, epoch, epoch_size):
            for block in np.split(numbers, np.flatnonzero(np.diff(self._blocks[numbers])) + 1):
                yield from (block[places] for places in self._groups(self._lengths[block].tolist(), size))

    def _report_unread(self, done: int) -> None:
        if self.purpose == "train" and not self._has_warned:
            total, self._has_warned = self._epochs.sample_count, True
            problem = f"every epoch starts at the top of '{self.path}', as in CNTK, and leaves out {total - done} of "
            advice = "Set restartEpochs=false to make each epoch go on from the last."
            self.log.warn(f"{problem}its {total} {self.epoch_unit}. {advice}", self.config.where("restartEpochs"))


def _piece(whole: Batch, start: int, stop: int) -> Batch:
    """Returns some steps of sentences of one length. They carry their state on from the piece before."""
    if not whole.streams:
        return whole
    slots, length = len(whole.numbers), int(next(iter(whole.streams.values())).layout.lengths[0])
    layout = MBLayout.of_window(slots, stop - start, [(slot, -start, length - start) for slot in range(slots)])
    frames = slice(start * slots, stop * slots)
    return whole._replace(streams={name: Stream(rows[frames], layout) for name, (rows, _) in whole.streams.items()})
