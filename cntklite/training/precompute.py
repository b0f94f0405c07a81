"""The passes over the training data that give Mean and InvStdDev their values."""

import math

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.types import Array
from cntklite.network.network import Network
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.precompute import PreComputedNode
from cntklite.readers.base.reader import Reader
from cntklite.system import progress


class _Moments:
    """Merges each minibatch's mean and spread in double, which stays exact where a sum of squares would cancel."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean, self.squared_deviations = np.zeros((2, size))

    def add(self, values: Array) -> None:
        rows = values.reshape(len(values), -1).astype(np.float64)
        shift, total = rows.mean(axis=0) - self.mean, self.count + len(rows)
        self.squared_deviations += len(rows) * (rows.var(axis=0) + shift**2 * self.count / total)
        self.mean += shift * len(rows) / total
        self.count = total


def _pending(nodes: list[ComputationNode]) -> list[PreComputedNode]:
    return [node for node in nodes if isinstance(node, PreComputedNode) and not node.has_computed]


def pending_statistics(network: Network) -> list[PreComputedNode]:
    return _pending(network.nodes)


def precompute(network: Network, reader: Reader, size: int, epoch_size: int) -> None:
    """Computes the pending statistics. One whose input needs another statistic waits for the next pass."""
    while pending := pending_statistics(network):
        ready = [node for node in pending if not _pending(evaluation_order(node.inputs))]
        if not ready:
            raise pending[0].error("its input depends on its own value.")
        plan, answers = network.query(list(dict.fromkeys(node.inputs[0] for node in ready)))
        moments = {source: _Moments(math.prod(source.shape)) for source in answers}
        total = epoch_size or reader.load(plan.input_sizes).sample_count
        with np.errstate(all="ignore"), progress.task("Precomputing", " samples") as bar:
            for minibatch, _ in reader.minibatches(plan.input_sizes, size, 0, epoch_size):
                plan.run(minibatch)
                for source, tensor in answers.items():
                    moments[source].add(plan.read(tensor))
                if bar and bar.is_due():
                    bar.show(max(found.count for found in moments.values()), total)
        for node in ready:
            found = moments[node.inputs[0]]
            if not found.count:
                raise CntkError(f"the reader gave no samples to compute '{node.name}' from.")
            node.finish(found.mean, found.squared_deviations / found.count)
