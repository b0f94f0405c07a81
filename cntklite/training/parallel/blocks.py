"""ModelAveragingSGD and BlockMomentumSGD: each rank trains a model of its own, and after a block they are merged."""

from collections.abc import Sequence

import numpy as np

from cntklite.core.types import Array, DType
from cntklite.nodes.parameters import ValueHolder
from cntklite.system.ranks import Ranks
from cntklite.training.learners.learner import Learner
from cntklite.training.learners.rules import Counts
from cntklite.training.parallel.options import BlockMomentum, ModelAveraging


def joined(nodes: Sequence[ValueHolder], dtype: DType) -> Array:
    return np.concatenate([np.zeros(0, dtype), *(node.elements for node in nodes)])


def _assign(nodes: Sequence[ValueHolder], values: Array) -> None:
    start = 0
    for node in nodes:
        elements = node.elements
        elements[:], start = values[start : start + elements.size], start + elements.size


def average(nodes: Sequence[ValueHolder], own_samples: int, ranks: Ranks, dtype: DType) -> None:
    """Replaces the nodes' values by their mean over the ranks, each weighted by its samples."""
    if nodes and (samples := sum(ranks.each(own_samples))):
        values = joined(nodes, dtype)
        values *= own_samples / samples
        ranks.add_up(values)
        _assign(nodes, values)


class Blocks:
    """Counts the samples of one epoch, and merges the ranks' models whenever each has done its part of a block."""

    def __init__(
        self,
        method: ModelAveraging | BlockMomentum,
        parameters: Sequence[ValueHolder],
        learner: Learner,
        ranks: Ranks,
        dtype: DType,
    ) -> None:
        self._method, self._parameters, self._learner, self._ranks = method, parameters, learner, ranks
        self._dtype = dtype
        self._samples = np.zeros(2, np.int64)  # in this block: this rank's, and those of all
        self._start = joined(parameters if isinstance(method, BlockMomentum) else [], dtype)
        self.arrays = [self._samples, self._start]

    def is_full(self, more_samples: int = 0) -> bool:
        """Returns whether this rank has done its part of the block, or will have with so many more samples."""
        return bool(self._samples[0] + more_samples >= max(1, self._method.block_size // self._ranks.count))

    def count(self, own_samples: int, samples: int, full_ranks: int) -> None:
        self._samples += own_samples, samples
        if full_ranks == self._ranks.count:
            self.merge()

    def merge(self) -> None:
        if not self._samples[1]:
            return
        with np.errstate(all="ignore"):  # divergence is found by its criterion
            if isinstance(self._method, BlockMomentum):
                self._take_block_step(self._method)
            else:
                average(self._parameters, int(self._samples[0]), self._ranks, self._dtype)
        self._samples[:] = 0

    def _take_block_step(self, method: BlockMomentum) -> None:
        """The sum of the ranks' changes is the gradient of a step with momentum."""
        velocity, change = self._learner.block_velocity, self._start - joined(self._parameters, self._dtype)
        assert velocity is not None
        self._ranks.add_up(change)
        velocity *= method.momentum
        velocity += (1 - method.momentum) * method.learning_rate * change
        self._start -= velocity * (1 + method.momentum) if method.nesterov else velocity
        _assign(self._parameters, self._start)
        if method.resets_learner:
            self._learner.counts = Counts()
            for state in self._learner.state.values():
                for resident in state.values():
                    resident.array[:] = 0
