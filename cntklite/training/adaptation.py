"""KL-regularised adaptation: the labels are drawn towards what the original model says."""

import math
from collections.abc import Iterator, Mapping

from cntklite.core.minibatch import Minibatch, SparseRows, Stream
from cntklite.core.shape import describe
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.readers.base.reader import Reader
from cntklite.training.feed import Feed


def require_like(reference: ComputationNode, labels: ComputationNode) -> None:
    if (math.prod(reference.shape), reference.axis) != (math.prod(labels.shape), labels.axis):
        raise reference.error(
            f"its shape is {describe(reference.shape)}; refNodeName must give a value like that of "
            f"'{labels.name}', {describe(labels.shape)}, for each of its samples."
        )


class AdaptingFeed(Feed):
    """Mixes the value of the original model's node `reference` into its input `labels`."""

    def __init__(
        self,
        reader: Reader,
        epoch_size: int,
        original: Network,
        reference: ComputationNode,
        labels: ComputationNode,
        weight: float,
    ) -> None:
        super().__init__(reader, epoch_size)
        self._plan, answers = original.query([reference])
        self._answer, self._labels, self._weight = answers[reference], labels.name, weight

    def epoch_samples(self, inputs: Mapping[str, int]) -> int:
        return super().epoch_samples({**inputs, **self._plan.input_sizes})

    def minibatches(
        self, inputs: Mapping[str, int], size: int, epoch: int, subset: tuple[int, int]
    ) -> Iterator[Minibatch]:
        for minibatch in super().minibatches({**inputs, **self._plan.input_sizes}, size, epoch, subset):
            yield minibatch and {**minibatch, self._labels: self._mixed_labels(minibatch)}

    def _mixed_labels(self, minibatch: Minibatch) -> Stream:
        self._plan.run(minibatch)
        rows, layout = minibatch[self._labels]
        given = rows.to_dense() if isinstance(rows, SparseRows) else rows
        said = self._plan.read(self._answer).reshape(given.shape)
        return Stream((1 - self._weight) * given + self._weight * said, layout)
