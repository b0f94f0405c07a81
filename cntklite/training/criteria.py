"""Sums of criteria over many minibatches, and how logs show them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, quoted
from cntklite.core.layout import MBLayout
from cntklite.core.resident import Resident
from cntklite.core.types import Array
from cntklite.matrix import ops
from cntklite.network.recording import Recording
from cntklite.network.validation import evaluation_order
from cntklite.nodes.accumulation import EpochAccumulator, accumulated
from cntklite.nodes.inputs import DEFAULT_AXIS
from cntklite.nodes.node import ComputationNode
from cntklite.training.scaled_figures import higher_is_better

_GPU_STEPS_UNSEEN = 10


class Figure(NamedTuple):
    """A criterion's sum over so many samples."""

    total: float
    samples: int

    @property
    def mean(self) -> float:
        """The mean for each sample. Without samples it is NaN, since 0 would look perfect."""
        return self.total / self.samples if self.samples else math.nan


Figures = dict[str, Figure]


class EpochFigures(NamedTuple):
    epoch: int  # from 1, as in the log
    training: Figures
    validation: Figures


def require_numbers(figures: Figures) -> None:
    """Stops a test whose result is NaN, so that it does not end as if the model worked."""
    for name, figure in figures.items():
        if math.isnan(figure.mean):
            raise CntkError(
                f"the figure of {quoted(name)} is nan (not a number). "
                "The model's weights or the data make it compute something like 0 / 0, or overflow."
            )


def as_cost(value: float, node: ComputationNode) -> float:
    """Turns a node's figure into a number that is lower for a better model. One that is not finite is the worst."""
    if not math.isfinite(value):
        return math.inf
    return -value if higher_is_better(node) else value


class CriterionSums:
    """Sums criteria over minibatches, and over the values of a criterion that has several for each sample.

    The Program adds to the sums, so Python need not look at them until a log line wants them.
    """

    def __init__(self, nodes: Sequence[ComputationNode]) -> None:
        self.nodes = nodes
        self.axes: list[str] = []  # whose samples each criterion is averaged over
        self._totals = Resident(np.zeros(len(nodes)))
        self.samples = [0] * len(nodes)
        self.combined: Figures | None = None  # if set, such as to those of all ranks, `figures` goes by them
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
                program.assign(program.state(latest), ops.total(recording.values[node]).reshape((1,)))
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
        self.samples, self.combined = [0] * len(self.nodes), None
        for accumulator in self.accumulators:
            accumulator.reset()

    def arrays(self) -> list[Array]:
        """Returns all the state but for `samples`. Writing to the arrays takes effect."""
        held = [resident for accumulator in self.accumulators for resident in accumulator.held]
        return [resident.array for resident in (self._totals, *self._latest.values(), *held)]

    def own_figures(self) -> Figures:
        """Returns the figures over the samples that this rank has seen."""
        figures = {}
        for node, total, samples in zip(self.nodes, self._totals.array.tolist(), self.samples, strict=True):
            is_latest = node in self._latest and samples
            figures[node.name] = Figure(float(self._latest[node].array[0]), 1) if is_latest else Figure(total, samples)
        return figures

    def figures(self, since: Figures | None = None) -> Figures:
        figures = dict(self.combined or self.own_figures())
        for node in self.nodes:
            if since and node not in self._latest:
                now, before = figures[node.name], since[node.name]
                figures[node.name] = Figure(now.total - before.total, now.samples - before.samples)
        return figures

    def has_diverged(self, step: int) -> bool:
        """Whether the first criterion is not finite. Looking stalls a GPU, so there it is only done now and then."""
        if self.combined:
            return not math.isfinite(self.combined[self.nodes[0].name].total)
        fetches = self._totals.copies and step % _GPU_STEPS_UNSEEN == 0
        return not math.isfinite((self._totals.array if fetches else self._totals.memory)[0])


def format_number(value: float, digits: int, width: int = 0) -> str:
    """Fixed notation, unless %g would switch to an exponent."""
    return f"{value:{width or ''}.{digits}{'e' if 'e' in f'{value:.{digits}g}' else 'f'}}"


def format_figure(name: str, figure: Figure) -> str:
    """CNTK takes a name that ends in s, such as errs, for a rate and shows a percentage."""
    mean = figure.mean if figure.samples else 0  # as CNTK prints it, beside the count that shows why
    value = format_number(100 * mean, 3, 2) + "%" if name.endswith("s") else format_number(mean, 8)
    return f"{name} = {value} * {figure.samples}"


def format_figures(figures: Figures) -> str:
    return "; ".join(format_figure(name, figure) for name, figure in figures.items())


def format_briefly(figures: Figures) -> str:
    """Returns the figures in a short form, for the progress bar."""
    return "  ".join(
        f"{name} {100 * figure.mean:.2f}%" if name.endswith("s") else f"{name} {figure.mean:#.4g}"
        for name, figure in figures.items()
    )
