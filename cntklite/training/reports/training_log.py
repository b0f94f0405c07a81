"""CNTK's lines about a training run."""

import math
import time

from cntklite.core.shape import describe
from cntklite.network.network import Network
from cntklite.network.recording import nodes_between
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.system.log import Log
from cntklite.training.criteria import CriterionSums, Figures, format_figures, format_number
from cntklite.training.options import EpochSettings, SGDOptions


def log_network(log: Log, network: Network, criterion: ComputationNode | None, trace_level: int) -> None:
    log.line(f"Model has {len(network.nodes)} nodes. Using {network.backend.name}.")
    if criterion is None:
        return
    log.line(f"Training criterion:   {criterion.name} = {criterion.operation}")
    learned = sorted(network.learnable_parameters(criterion), key=lambda node: node.name.lower())
    start = f"Training {sum(math.prod(node.shape) for node in learned)} parameters in {len(learned)}"
    if trace_level == 0:
        log.line(f"{start} parameter tensors.")
        return
    tensors = sum(isinstance(node, LearnableParameter) for node in evaluation_order([criterion]))
    log.line(
        f"{start} out of {tensors} parameter tensors and {len(nodes_between(learned, criterion))} nodes with gradient:"
    )
    for node in learned:
        log.line(f"\tNode '{node.name}' ({node.operation} operation) : {describe(node.shape)}")


class EpochLog:
    """Logs one epoch. `samples` is its size, or 0 while CNTK would not know it."""

    def __init__(self, log: Log, options: SGDOptions, epoch: int, settings: EpochSettings, samples: int) -> None:
        self._log, self._options, self._settings = log, options, settings
        self._title = f"Epoch[{epoch + 1:2} of {options.max_epochs}]"
        self._minibatches = samples / settings.minibatch_size
        self._started = self._reported_at = time.perf_counter()
        self._reported_number = 0
        self._reported: Figures | None = None
        before = options.for_epoch(epoch - 1) if epoch else EpochSettings(0, 0, 0, 0)
        for kind, old, new in (
            ("time", before.normalization_time_constant, settings.normalization_time_constant),
            ("blend time", before.blend_time_constant, settings.blend_time_constant),
        ):
            if new != old:
                log.line(f"Setting batch normalization {kind} constant to {new:.8g}.")
        if options.trace_level > 0:
            time_constant = -1 / math.log(settings.momentum) if 0 < settings.momentum < 1 else 0
            log.line()
            log.line(
                f"Starting Epoch {epoch + 1}: learning rate per sample = {settings.learning_rate:f}  "
                f"effective momentum = {settings.momentum**settings.minibatch_size:f}  "
                f"momentum as time constant = {time_constant:.1f} samples"
            )

    def resumed(self, number: int, sums: CriterionSums) -> None:
        self._log.line(f"Resuming {self._title} after minibatch {number}.")
        self._reported, self._reported_number = sums.figures(), number

    def progress(self, number: int, sums: CriterionSums) -> None:
        figures, now = sums.figures(self._reported), time.perf_counter()  # the figures wait for a GPU to catch up
        seconds, samples, percentage = now - self._reported_at, next(iter(figures.values())).samples, ""
        if self._minibatches:
            digits = max(math.ceil(math.log10(self._minibatches / (number - self._reported_number))) - 2, 2)
            percentage = f", {100 * number / self._minibatches:2.{digits}f}%"
        self._log.line(
            f" {self._title}-Minibatch[{self._reported_number + 1:4}-{number:4}{percentage}]: "
            f"{format_figures(figures)}; time = {format_number(seconds, 4)}s; "
            f"samplesPerSecond = {samples / seconds:.1f}"
        )
        self._reported, self._reported_number, self._reported_at = sums.figures(), number, now

    def trained(self, figures: Figures, samples_seen: int) -> None:
        self.seconds = time.perf_counter() - self._started
        self._log.line(
            f"Finished {self._title}: [Training] {format_figures(figures)}; totalSamplesSeen = {samples_seen}; "
            f"learningRatePerSample = {self._settings.learning_rate:.8g}; "
            f"epochTime={self.seconds:.6g}s"
        )

    def validated(self, figures: Figures) -> None:
        self._log.line(f"Finished {self._title}: [Validate] {format_figures(figures)}")


def is_report_due(number: int, interval: int, first_reports: int) -> bool:
    return number <= first_reports or (interval > 0 and number % interval == 0)
