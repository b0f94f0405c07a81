"""Sums of criteria over many minibatches, and how logs show them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cntklite.core.layout import MBLayout
from cntklite.core.resident import Resident
from cntklite.core.shape import describe
from cntklite.core.types import Array
from cntklite.matrix import ops
from cntklite.network.recording import Recording
from cntklite.network.validation import evaluation_order
from cntklite.nodes.accumulation import EpochAccumulator, accumulated
from cntklite.nodes.inputs import DEFAULT_AXIS
from cntklite.nodes.node import ComputationNode

_GPU_STEPS_UNSEEN = 10


class Figure(NamedTuple):
    """A criterion's sum over so many samples."""

    total: float
    samples: int

    @property
    def mean(self) -> float:
        return self.total / self.samples if self.samples else 0.0


Figures = dict[str, Figure]


class EpochFigures(NamedTuple):
    epoch: int  # from 1, as in the log
    training: Figures
    validation: Figures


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
        self.samples = [0] * len(nodes)
        self.of_all_ranks: Figures | None = None  # in a parallel run, what `figures` goes by
        order = evaluation_order(nodes)
        self.accumulators = [node for node in order if isinstance(node, EpochAccumulator)]
        self.accumulated = accumulated(order)
        self._latest: dict[ComputationNode, Resident] = {}  # of the criteria that cover the epoch by themselves

    def record(self, recording: Recording) -> None:
        program = recording.program
        usual = DEFAULT_AXIS if DEFAULT_AXIS in program.axes else next(iter(program.axes), DEFAULT_AXIS)
        self.axes = [node.axis or usual for node in self.nodes]
        for index, node in enumerate(self.nodes):
            program.origin = node.name
            if node in self.accumulated:
                latest = self._latest.setdefault(node, Resident(np.zeros(1, program.dtype)))
                program.assign(program.state(latest), recording.values[node].reshape((1,)))
            else:
                ops.tally(program, self._totals, index, recording.values[node])
        for accumulator in self.accumulators:
            program.origin = accumulator.name
            accumulator.record_carrying(recording.values[accumulator.inputs[0]])

    def count(self, layouts: Mapping[str, MBLayout]) -> None:
        """Notes the samples of a minibatch that has run."""
        for index, axis in enumerate(self.axes):
            self.samples[index] += layouts[axis].frame_count

    def reset(self) -> None:
        self._totals.array[:] = 0
        self.samples, self.of_all_ranks = [0] * len(self.nodes), None
        for accumulator in self.accumulators:
            accumulator.reset()

    def arrays(self) -> list[Array]:
        """All that it holds but for `samples`. Writing to them takes effect."""
        held = [resident for accumulator in self.accumulators for resident in accumulator.held]
        return [resident.array for resident in (self._totals, *self._latest.values(), *held)]

    def own_figures(self) -> Figures:
        """Over the samples that this rank has seen."""
        figures = {}
        for node, total, samples in zip(self.nodes, self._totals.array.tolist(), self.samples, strict=True):
            is_latest = node in self._latest and samples
            figures[node.name] = Figure(float(self._latest[node].array[0]), 1) if is_latest else Figure(total, samples)
        return figures

    def figures(self, since: Figures | None = None) -> Figures:
        figures = dict(self.of_all_ranks or self.own_figures())
        for node in self.nodes:
            if since and node not in self._latest:
                now, before = figures[node.name], since[node.name]
                figures[node.name] = Figure(now.total - before.total, now.samples - before.samples)
        return figures

    def has_diverged(self, step: int) -> bool:
        """Whether the first criterion is not finite. Looking stalls a GPU, so there it is only done now and then."""
        if self.of_all_ranks:
            return not math.isfinite(self.of_all_ranks[self.nodes[0].name].total)
        fetches = self._totals.copies and step % _GPU_STEPS_UNSEEN == 0
        return not math.isfinite((self._totals.array if fetches else self._totals.memory)[0])


def format_number(value: float, digits: int, width: int = 0) -> str:
    """Fixed notation, unless %g would switch to an exponent."""
    return f"{value:{width or ''}.{digits}{'e' if 'e' in f'{value:.{digits}g}' else 'f'}}"


def format_figure(name: str, figure: Figure) -> str:
    """CNTK takes a name that ends in s, such as errs, for a rate and shows a percentage."""
    value = format_number(100 * figure.mean, 3, 2) + "%" if name.endswith("s") else format_number(figure.mean, 8)
    return f"{name} = {value} * {figure.samples}"


def format_figures(figures: Figures) -> str:
    return "; ".join(format_figure(name, figure) for name, figure in figures.items())


def format_briefly(figures: Figures) -> str:
    """For the progress bar."""
    return "  ".join(
        f"{name} {100 * figure.mean:.2f}%" if name.endswith("s") else f"{name} {figure.mean:#.4g}"
        for name, figure in figures.items()
    )
