"""The training step of one rank among several."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import chain, repeat

import numpy as np

from cntklite.core.types import Array
from cntklite.network.network import Network
from cntklite.network.recording import Recording
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.system.interruption import Interruption
from cntklite.system.log import Log
from cntklite.training.feed import Feed
from cntklite.training.learners.rules import Counts
from cntklite.training.options import EpochSettings, UpdateRule, at_epoch
from cntklite.training.parallel import figures
from cntklite.training.parallel.blocks import Blocks, average, joined
from cntklite.training.parallel.gradients import SharedGradients
from cntklite.training.parallel.mpi import MpiRanks
from cntklite.training.parallel.options import BlockMomentum, GradientSummation, ModelAveraging, ParallelOptions
from cntklite.training.trainer import Trainer


class ParallelTrainer(Trainer):
    """Whatever the method, the ranks add up a few numbers after each step: their samples, criteria and signals. So
    they all take the same decisions. Between epochs they all have the same model and learner.
    """

    def __init__(
        self,
        options: ParallelOptions,
        ranks: MpiRanks,
        network: Network,
        criterion: ComputationNode,
        evaluations: Sequence[ComputationNode],
        rule: UpdateRule,
    ) -> None:
        super().__init__(network, criterion, evaluations, rule)
        self._options, self._ranks, self.method = options, ranks, astuple(options)[:2]
        self._sums_gradients = False
        self._gradients: SharedGradients | None = None
        self._blocks: Blocks | None = None
        self._own_samples = 0  # in this step
        if isinstance(options.method, BlockMomentum):
            self.learner.block_velocity = np.zeros_like(joined(self.parameters, network.dtype))
        # Actions that the main rank ran alone may have used up random seeds.
        values = [node.elements for node in network.nodes if isinstance(node, LearnableParameter)]
        ranks.require_same([array.size for array in (*values, *self.model_arrays())], "their networks")
        for array in values:
            ranks.broadcast(array)

    def start_epoch(self, epoch: int, settings: EpochSettings) -> None:
        method = self._options.method if epoch >= self._options.first_epoch else None
        self._is_shared, self._blocks = method is not None, None
        if isinstance(method, GradientSummation) != self._sums_gradients:
            self._sums_gradients, self._gradients, self._recorded_for = not self._sums_gradients, None, None
        super().start_epoch(epoch, settings)
        if isinstance(method, GradientSummation) and self._gradients:
            self._gradients.start_epoch(at_epoch(method.bits, epoch), splits_at_zero=method.splits_at_zero)
        elif isinstance(method, ModelAveraging | BlockMomentum):
            self._blocks = Blocks(method, self.parameters, self.learner, self._ranks, self.network.dtype)
        self.has_own_model = self._blocks is not None

    def steps(self, feed: Feed, interruption: Interruption) -> Iterator[int]:
        """A rank that has run out of data, or has none in this epoch, goes along with the others."""
        subset = self._ranks.subset if self._is_shared else (0, 1)
        own = self._minibatches(feed, subset) if self._is_shared or self._ranks.is_main else iter(())
        for minibatch in chain(own, repeat(None)):
            self._own_samples = 0
            if minibatch:
                self.step(minibatch)
            news = minibatch is not None, self._own_samples, interruption.signal_number
            goes_on, samples, signals = map(int, figures.add_up(self.sums, self._ranks, news))
            if not goes_on:
                return
            if self._gradients and samples:
                self._gradients.add_up(has_own=bool(minibatch))
                self.learner.prepare_step(self.settings, samples)
                self._gradients.update.run({}, {})
            elif self._blocks:
                self._blocks.count(self._own_samples, samples)
            self.minibatches_done += 1
            yield signals

    def end_epoch(self) -> None:
        figures.combine(self.sums, self._ranks)
        if self._blocks:
            self._blocks.merge()
        if self._is_shared:
            with np.errstate(all="ignore"):
                average(self.statistics, self.sums.samples[0], self._ranks, self.network.dtype)
        self._copy_main_rank()  # unlike processors may also round an update differently

    def restore(self, snapshot: Sequence[Array]) -> None:
        super().restore(snapshot)
        figures.add_up(self.sums, self._ranks)

    def log_method(self, log: Log) -> None:
        method, ranks = self._options.method, self._ranks
        if not self._is_shared:
            log.line("Starting minibatch loop on rank 0 alone.")
        elif isinstance(method, GradientSummation):
            bits = min(at_epoch(method.bits, self.epoch), 8 * self.network.dtype.itemsize)
            log.line(
                f"Starting minibatch loop, DataParallelSGD training (myRank = {ranks.rank}, numNodes = {ranks.count}, "
                f"numGradientBits = {bits}), distributed reading is ENABLED."
            )
        elif isinstance(method, BlockMomentum):
            log.line(
                f"Parallel training ({ranks.count} workers) using BlockMomentumSGD with block momentum = "
                f"{method.momentum:6.4f}, block learning rate = {method.learning_rate:6.4f}, "
                f"block size per worker = {method.block_size // ranks.count} samples."
            )
        else:
            log.line(f"Parallel training ({ranks.count} workers) using ModelAveraging")

    def _copy_main_rank(self) -> None:
        counts = np.array(astuple(self.learner.counts), np.float64)
        for array in (counts, *self.model_arrays(), *(node.elements for node in self.statistics)):
            self._ranks.broadcast(array)
        self.learner.counts = Counts(int(counts[0]), float(counts[1]))

    def _own_arrays(self, slots: int) -> list[Array]:
        of_method = self._gradients.errors if self._gradients else self._blocks.arrays if self._blocks else []
        return [*super()._own_arrays(slots), *of_method]

    def _seed_base(self) -> int:
        return self._ranks.rank * self._options.max_epochs + self.epoch

    def _prepare(self, samples: int) -> None:
        self._own_samples = samples
        if not self._gradients:
            super()._prepare(samples)

    def _record_updates(self, recording: Recording) -> None:
        if self._sums_gradients:
            self._gradients = SharedGradients(recording, self.criterion, self.parameters, self._ranks)
            self._gradients.record_update(self.learner, self.network.backend)
        else:
            super()._record_updates(recording)
