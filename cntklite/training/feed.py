"""The data that a network is trained on."""

from collections.abc import Iterator, Mapping

from cntklite.core.minibatch import Minibatch
from cntklite.readers.base.reader import Reader


class Feed:
    def __init__(self, reader: Reader, epoch_size: int) -> None:
        self.reader, self._epoch_size = reader, epoch_size

    def epoch_samples(self, inputs: Mapping[str, int]) -> int:
        """Returns the size of an epoch. It loads the data first, unless that has been done."""
        sweep = self.reader.load(inputs).sample_count
        return self._epoch_size or sweep

    def minibatches(
        self, inputs: Mapping[str, int], size: int, epoch: int, subset: tuple[int, int]
    ) -> Iterator[Minibatch]:
        """Yields an epoch's minibatches. One is empty if this rank's subset of it has no sequence."""
        return (batch.streams for batch in self.reader.batches(inputs, size, epoch, self._epoch_size, subset))
