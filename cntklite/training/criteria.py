"""Sums of criteria over many minibatches, and how logs show them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cntklite.common.layout import MBLayout
from cntklite.common.resident import Resident
from cntklite.common.shape import describe
from cntklite.matrix import ops
from cntklite.network.recording import Recording
from cntklite.network.validation import evaluation_order
from cntklite.nodes.accumulation import EpochAccumulator, accumulated
from cntklite.nodes.inputs import DEFAULT_AXIS
from cntklite.nodes.node import ComputationNode


class Figure(NamedTuple):
    """A criterion's sum over so many samples."""

    total: float
    samples: int

    @property
    def mean(self) -> float:
        return self.total / self.samples if self.samples else 0.0


Figures = dict[str, Figure]


def require_scalar(nodes: Sequence[ComputationNode]) -> None:
    for node in nodes:
        if math.prod(node.shape) != 1:
            raise node.error(f"its shape is {describe(node.shape)}; a criterion must be one number.")


class CriterionSums:
    """The Program adds to the sums, so they need not be looked at until a log line wants them."""

    def __init__(self, nodes: Sequence[ComputationNode]) -> None:
        require_scalar(nodes)
        self.nodes = nodes
        self.axes: list[str] = []  # whose samples each criterion is averaged over
        self._totals = Resident(np.zeros(len(nodes)))
        self._samples = [0] * len(nodes)
        order = evaluation_order(nodes)
        self._accumulators = [node for node in order if isinstance(node, EpochAccumulator)]
        self._accumulated = accumulated(order)
        self._latest: dict[ComputationNode, Resident] = {}  # of the criteria that cover the epoch by themselves

    def record(self, recording: Recording) -> None:
        program = recording.program
        usual = DEFAULT_AXIS if DEFAULT_AXIS in program.axes else next(iter(program.axes), DEFAULT_AXIS)
        self.axes = [node.axis or usual for node in self.nodes]
        for index, node in enumerate(self.nodes):
            program.origin = node.name
            if node in self._accumulated:
                latest = self._latest.setdefault(node, Resident(np.zeros(1, program.dtype)))
                program.assign(program.state(latest), recording.values[node].reshape((1,)))
            else:
                ops.tally(program, self._totals, index, recording.values[node])
        for accumulator in self._accumulators:
            program.origin = accumulator.name
            accumulator.record_carrying(recording.values[accumulator.inputs[0]])

    def count(self, layouts: Mapping[str, MBLayout]) -> None:
        """Notes the samples of a minibatch that has run."""
        for index, axis in enumerate(self.axes):
            self._samples[index] += layouts[axis].frame_count

    def reset(self) -> None:
        self._totals.array[:] = 0
        self._samples = [0] * len(self.nodes)
        for accumulator in self._accumulators:
            accumulator.reset()

    def figures(self, since: Figures | None = None) -> Figures:
        figures = {}
        for node, total, samples in zip(self.nodes, self._totals.array.tolist(), self._samples, strict=True):
            before = since[node.name] if since else Figure(0, 0)
            figures[node.name] = Figure(total - before.total, samples - before.samples)
            if node in self._latest and samples:
                figures[node.name] = Figure(float(self._latest[node].array[0]), 1)
        return figures


def format_number(value: float, digits: int, width: int = 0) -> str:
    """Fixed notation, unless %g would switch to an exponent."""
    return f"{value:{width or ''}.{digits}{'e' if 'e' in f'{value:.{digits}g}' else 'f'}}"


def format_figure(name: str, figure: Figure) -> str:
    """CNTK takes a name that ends in s, such as errs, for a rate and shows a percentage."""
    value = format_number(100 * figure.mean, 3, 2) + "%" if name.endswith("s") else format_number(figure.mean, 8)
    return f"{name} = {value} * {figure.samples}"


def format_figures(figures: Figures) -> str:
    return "; ".join(format_figure(name, figure) for name, figure in figures.items())
