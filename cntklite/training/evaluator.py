"""Measures criteria over a reader's data."""

from collections.abc import Iterator, Sequence

from cntklite.network.network import Network
from cntklite.network.plan import CompiledNetwork
from cntklite.network.recording import Recording
from cntklite.nodes.node import ComputationNode
from cntklite.readers.base.reader import Reader
from cntklite.system import progress
from cntklite.system.ranks import Ranks
from cntklite.training.criteria import CriterionSums, format_briefly


class CriterionMeter:
    def __init__(self, network: Network, nodes: Sequence[ComputationNode], ranks: Ranks) -> None:
        self.sums, self._ranks = CriterionSums(nodes), ranks
        recording = Recording(nodes, network.dtype)
        self.sums.record(recording)
        self.plan = CompiledNetwork(recording, network.backend)

    def run(self, reader: Reader, size: int, epoch_size: int = 0) -> Iterator[int]:
        """Starts the sums afresh, and yields the number of each minibatch, from 1, once this rank's share is in."""
        self.sums.reset()
        inputs = self.plan.input_sizes
        with progress.task("Evaluating", " samples") as bar:
            for number, batch in enumerate(reader.batches(inputs, size, 0, epoch_size, self._ranks.subset), 1):
                if batch.streams:
                    self.sums.count(self.plan.run(batch.streams))
                if bar and bar.is_due(done := max(self.sums.samples)):
                    total = epoch_size or reader.load(inputs).sample_count
                    bar.show(done, total, format_briefly(self.sums.figures()))
                yield number

    def finish(self) -> None:
        """Makes the sums those of all ranks."""
        if self._ranks.count > 1:
            from cntklite.training.parallel.figures import combine

            combine(self.sums, self._ranks)
