"""A corpus whose image streams hold only numbers until a minibatch is due."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import tee

import numpy as np

from cntklite.core.minibatch import Stream
from cntklite.core.types import Array
from cntklite.readers.batching.sequences import Batch, Sequences, StoredStream
from cntklite.readers.batching.timeline import Epoch, Timeline
from cntklite.readers.images.image_stream import ImageEpoch, ImageStream
from cntklite.readers.text.threads import prefetched

_MINIBATCHES_AHEAD = 2


class DecodedCorpus(Timeline):
    def __init__(self, corpus: Timeline, images: Mapping[str, ImageStream], threads: int, *, prefetches: bool) -> None:
        super().__init__()
        if isinstance(corpus, DecodedCorpus):
            images, corpus = {**corpus._images, **images}, corpus._corpus
        self._corpus: Timeline = corpus
        self._images: Mapping[str, ImageStream] = images
        self._threads, self._prefetches = threads, prefetches
        self.sample_count, self.sequence_count = corpus.sample_count, corpus.sequence_count
        self.has_sequences, self.crosses_sweeps = corpus.has_sequences, corpus.crosses_sweeps
        self.drops_partial = corpus.drops_partial

    def stream_names(self) -> Collection[str]:
        return self._corpus.stream_names()

    def take(self, numbers: Array) -> Sequences:
        sequences = self._corpus.take(numbers)
        (batch,) = self._decoded(iter([numbers]), self._images, Epoch(0, len(numbers), len(numbers), may_skip=False))
        images = {name: StoredStream(stream.rows) for name, stream in batch.streams.items()}
        return sequences._replace(streams={**sequences.streams, **images})

    def sequence_lengths(self) -> Array:
        return self._corpus.sequence_lengths()

    def batches(self, selections: Iterator[Array], streams: Collection[str]) -> Iterator[Batch]:
        return self.epoch_batches(selections, streams, Epoch(0, self.sample_count, self.sample_count))

    def epoch_batches(self, selections: Iterator[Array], streams: Collection[str], epoch: Epoch) -> Iterator[Batch]:
        batches = self._decoded(selections, streams, epoch)
        return prefetched(batches, _MINIBATCHES_AHEAD) if self._prefetches else batches

    def _decoded(self, selections: Iterator[Array], streams: Collection[str], epoch: Epoch) -> Iterator[Batch]:
        selections, wholes = tee(selections)
        with ThreadPoolExecutor(self._threads, "cntklite-reader") as helpers:
            wanted = {name: images for name, images in self._images.items() if name in streams}
            epochs = {name: ImageEpoch(images, epoch, helpers, self._threads) for name, images in wanted.items()}
            shares = (numbers[self.share(numbers, epoch)] for numbers in selections)
            for batch, whole in zip(self._corpus.batches(shares, streams), wholes, strict=True):
                images, is_kept = {}, np.ones(len(batch.numbers), bool)
                for name, own in epochs.items():
                    samples = np.asarray(batch.streams[name].rows) if batch.streams else batch.numbers
                    images[name], skipped = own.rows(samples, self.share(whole, epoch), len(whole))
                    is_kept[skipped] = False
                if not is_kept.all():
                    (batch,) = self._corpus.batches(iter([batch.numbers[is_kept]]), streams)
                    images = {name: rows[is_kept] for name, rows in images.items()}
                if batch.streams:
                    batch.streams.update(
                        {name: Stream(rows, batch.streams[name].layout) for name, rows in images.items()}
                    )
                if batch.streams or epoch.subset[1] > 1:
                    yield batch

    def _order(self, sweep: int) -> Iterable[tuple[Array, Array]]:
        return self._corpus._order(sweep)

    def _is_shuffled(self) -> bool:
        return self._corpus._is_shuffled()
