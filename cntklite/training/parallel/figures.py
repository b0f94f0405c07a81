"""Criteria over the samples of all ranks."""

from collections.abc import Sequence

import numpy as np

from cntklite.network.network import Network
from cntklite.nodes.accumulation import EpochAccumulator
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.system.ranks import Ranks
from cntklite.training.criteria import CriterionSums, Figure


def add_up(sums: CriterionSums, ranks: Ranks, others: Sequence[float] = ()) -> list[float]:
    """Sets `sums.combined`. Other numbers can travel in the same message, and their sums are returned."""
    own = sums.own_figures()
    numbers = np.array([*others, *(number for figure in own.values() for number in figure)], np.float64)
    ranks.add_up(numbers)
    pairs = numbers[len(others) :].reshape(-1, 2).tolist()
    sums.combined = {name: Figure(total, int(samples)) for name, (total, samples) in zip(own, pairs, strict=True)}
    return [float(number) for number in numbers[: len(others)]]


def combine(sums: CriterionSums, ranks: Ranks) -> None:
    """Does what `add_up` does, and recomputes each figure of EpochAccumulators from their means over all ranks."""
    add_up(sums, ranks)
    assert sums.combined is not None
    copies: dict[ComputationNode, ComputationNode] = {node: _mean_of(node, ranks) for node in sums.accumulators}

    def copy_of(node: ComputationNode) -> ComputationNode:
        if node not in copies:
            copies[node] = node.CopyTo()
            copies[node].attach_inputs(*map(copy_of, node.inputs))
        return copies[node]

    if roots := [copy_of(node) for node in sums.nodes if node in sums.accumulated]:
        values = Network(*roots, precision="double", device="reference").evaluate({})
        sums.combined.update({name: Figure(float(np.sum(value)), 1) for name, value in values.items()})


def _mean_of(node: EpochAccumulator, ranks: Ranks) -> LearnableParameter:
    mean, count = (held.array.astype(np.float64) for held in node.held)
    totals = np.append(mean * count, count)
    ranks.add_up(totals)
    return LearnableParameter(value=(totals[:-1] / max(totals[-1], 1)).reshape(node.shape[::-1]), name=node.name)
