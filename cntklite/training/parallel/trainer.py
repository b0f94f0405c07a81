"""The training step of one rank among several."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

import numpy as np

from cntklite.core.types import Array
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.system.interruption import Interruption
from cntklite.system.log import Log
from cntklite.system.ranks import Ranks
from cntklite.training.feed import Feed
from cntklite.training.learners.gradient_sums import GradientSums
from cntklite.training.learners.rules import Counts
from cntklite.training.options import EpochSettings, UpdateRule, at_epoch
from cntklite.training.parallel import figures
from cntklite.training.parallel.blocks import Blocks, average, joined
from cntklite.training.parallel.options import (
    BlockMomentum,
    BufferedSummation,
    GradientSummation,
    ModelAveraging,
    ParallelOptions,
)
from cntklite.training.parallel.quantization import QuantizedSum
from cntklite.training.trainer import Trainer


class ParallelTrainer(Trainer):
    """Trains one rank's share of each minibatch.

    Whatever the method, the ranks add up a few numbers after each step: their samples, criteria and signals. So they
    all take the same decisions. Between epochs they all have the same model and learner.
    """

    def __init__(
        self,
        options: ParallelOptions,
        ranks: Ranks,
        max_epochs: int,
        network: Network,
        criterion: ComputationNode,
        evaluations: Sequence[ComputationNode],
        rule: UpdateRule,
    ) -> None:
        super().__init__(network, criterion, evaluations, rule)
        self._options, self._ranks, self.method = options, ranks, astuple(options)
        self._max_epochs = max_epochs  # the seeds of dropout depend on it
        self._quantized: QuantizedSum | None = None
        self._blocks: Blocks | None = None
        self._held_sums: Array | None = None  # those of the last step, where they are applied late
        self._held_samples = np.zeros(1, np.int64)
        if isinstance(options.method, BlockMomentum):
            self.learner.block_velocity = np.zeros_like(joined(self.parameters, network.dtype))
        # Actions that the main rank ran alone may have used up random seeds.
        values = [node.elements for node in network.nodes if isinstance(node, LearnableParameter)]
        ranks.require_same([array.size for array in (*values, *self.model_arrays())], "their networks")
        for array in values:
            ranks.broadcast(array)

    def start_epoch(self, epoch: int, settings: EpochSettings) -> None:
        method = self._options.method if epoch >= self._options.first_epoch else None
        self._is_shared, self._blocks, self._quantized = method is not None, None, None
        self._shares_gradients = isinstance(method, GradientSummation)
        super().start_epoch(epoch, settings)
        if isinstance(method, GradientSummation):  # as in CNTK, an epoch starts without rounding errors
            bits, dtype, shapes = at_epoch(method.bits, epoch), self.network.dtype, [p.shape for p in self.parameters]
            if bits < 8 * dtype.itemsize and shapes:
                self._quantized = QuantizedSum(shapes, bits, dtype, self._ranks, splits_at_zero=method.splits_at_zero)
        elif isinstance(method, ModelAveraging | BlockMomentum):
            self._blocks = Blocks(method, self.parameters, self.learner, self._ranks, self.network.dtype)
        self.has_own_model = self._blocks is not None
        self._held_sums, self._held_samples[0] = None, 0
        if isinstance(method, BufferedSummation) and self._gradient_sums:
            self._held_sums = np.zeros_like(self._gradient_sums.buffer.array)

    def steps(self, feed: Feed, interruption: Interruption) -> Iterator[int]:
        """Trains on the rest of the epoch. A rank that has no more data goes along with the others.

        As in CNTK, a rank that has done its part of a block waits for the others, unless one has run out of data.
        """
        subset = self._ranks.subset if self._is_shared else (0, 1)
        own = self._minibatches(feed, subset) if self._is_shared or self._ranks.is_main else iter(())
        blocks, ended = self._blocks, 0
        while True:
            waits = blocks is not None and blocks.is_full() and not ended
            minibatch, self._step_samples = {} if waits else next(own, None), 0
            if minibatch:
                self.step(minibatch)
            is_full = blocks is not None and blocks.is_full(self._step_samples)
            news = minibatch is None, is_full, self._step_samples, interruption.signal_number
            ended, full, samples, signals = map(int, figures.add_up(self.sums, self._ranks, news))
            if ended == self._ranks.count:
                return
            if self._shares_gradients and self._gradient_sums and samples:
                self._add_up(self._gradient_sums, has_own=bool(minibatch))
                self._apply(self._gradient_sums, samples)
            elif blocks:
                blocks.count(self._step_samples, samples, full)
            if not waits:
                self.minibatches_done += 1
            if not waits or signals or self.sums.has_diverged(self.minibatches_done):  # the ranks must stop together
                yield signals

    def end_epoch(self) -> None:
        figures.combine(self.sums, self._ranks)
        if self._gradient_sums:
            self._apply(self._gradient_sums, 0)  # any sums that are still held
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
            buffering = ", BufferedAsyncGradientAggregation is ENABLED" if isinstance(method, BufferedSummation) else ""
            log.line(
                f"Starting minibatch loop, DataParallelSGD training (myRank = {ranks.rank}, numNodes = {ranks.count}, "
                f"numGradientBits = {bits}){buffering}, distributed reading is ENABLED."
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
        errors = self._quantized.errors if self._quantized else []
        held = [] if self._held_sums is None else [self._held_sums, self._held_samples]
        return [*super()._own_arrays(slots), *errors, *held, *(self._blocks.arrays if self._blocks else [])]

    def _seed_base(self) -> int:
        return self._ranks.rank * self._max_epochs + self.epoch

    def _apply(self, sums: GradientSums, samples: int) -> None:
        """Updates the weights with the sums, or with those of the step before, whose place these then take."""
        if self._held_sums is not None:
            earlier, self._held_sums = self._held_sums, sums.buffer.array.copy()
            sums.buffer.array[:] = earlier
            samples, self._held_samples[0] = int(self._held_samples[0]), samples
        if samples:
            self._update(sums, samples)

    def _add_up(self, sums: GradientSums, *, has_own: bool) -> None:
        exact = sums.buffer.array
        if not has_own:
            exact[:] = 0
        if self._quantized:
            gradients, exact = sums.gradients_and_masks()
            self._quantized.add_up(gradients)
        if exact.size:
            self._ranks.add_up(exact)
