"""One epoch: what it starts from, its steps, and its validation."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.network.plan import input_sizes
from cntklite.nodes.node import ComputationNode
from cntklite.readers.base.reader import Reader
from cntklite.system.interruption import Interruption
from cntklite.system.log import Log
from cntklite.system.ranks import Ranks
from cntklite.training.control.adjustment import may_roll_back, settings_for
from cntklite.training.criteria import EpochFigures, Figures
from cntklite.training.evaluator import CriterionMeter
from cntklite.training.feed import Feed
from cntklite.training.options import EpochSettings, SGDOptions, UpdateRule, at_epoch
from cntklite.training.precompute import pending_statistics
from cntklite.training.reports.training_log import EpochLog, is_report_due
from cntklite.training.reports.watchers import Watchers
from cntklite.training.storage.checkpoints import TrainingState
from cntklite.training.storage.model_files import ModelFiles
from cntklite.training.storage.partial_epoch import Conditions, PartialEpoch
from cntklite.training.trainer import Trainer

TrainerMaker = Callable[[Network, ComputationNode, Sequence[ComputationNode], UpdateRule], Trainer]


class Run(NamedTuple):
    """The parts of a training run that stay the same through all its epochs."""

    options: SGDOptions
    files: ModelFiles
    feed: Feed
    cv_reader: Reader | None
    data_checksum: str
    make_trainer: TrainerMaker
    ready: Callable[[Network], None]  # fits a network that has been loaded to the readers and to the log
    ranks: Ranks
    log: Log
    watchers: Watchers
    interruption: Interruption


class Outcome(NamedTuple):
    figures: EpochFigures
    has_diverged: bool
    seconds: float  # without the validation


def training_criteria(network: Network, criterion_name: str = "", evaluation_name: str = "") -> list[ComputationNode]:
    """Returns the criterion to train on, and then the nodes to report beside it."""
    criteria = [network[criterion_name]] if criterion_name else network.groups["criteria"]
    if not criteria:
        raise CntkError("the network has no criterion to train on; list one in criterionNodes.")
    evaluations = [network[evaluation_name]] if evaluation_name else network.groups["evaluations"]
    return [criteria[0], *(node for node in evaluations if node not in criteria)]


def needed_inputs(network: Network, nodes: Sequence[ComputationNode]) -> dict[str, int]:
    """Returns the sizes of the inputs that training on these nodes reads, with those of statistics such as Mean."""
    return input_sizes([*nodes, *(node.inputs[0] for node in pending_statistics(network))])


class Epochs:
    """Trains and validates one network, an epoch at a time."""

    def __init__(self, run: Run, network: Network) -> None:
        self._run, self.network, options = run, network, run.options
        self.nodes = training_criteria(network, options.criterion_name, options.evaluation_name)
        self.trainer = run.make_trainer(network, self.nodes[0], self.nodes[1:], options.rule)
        self.trainer.checked_digits = options.checked_digits
        self._inputs = input_sizes(self.nodes)
        self._meter: CriterionMeter | None = None

    def conditions(self, epoch: int, progress: TrainingState) -> Conditions:
        options, samples = self._run.options, self._run.feed.epoch_samples(self._inputs)
        scheduled = settings_for(options, progress, epoch)
        return Conditions(
            scheduled, options.rule, samples, progress.samples_seen, self.trainer.method, self._run.data_checksum
        )

    def _partial(self, epoch: int, progress: TrainingState) -> PartialEpoch:
        return PartialEpoch(self._run.files, self._run.ranks, epoch, self.conditions(epoch, progress))

    def start(self, epoch: int, progress: TrainingState, *, may_resume: bool) -> EpochSettings:
        run, trainer = self._run, self.trainer
        settings = settings_for(run.options, progress, epoch)
        if may_resume and self._partial(epoch, progress).resume(trainer, run.log):
            return trainer.settings
        if run.options.search:
            from cntklite.training.control.search import Search, trial_for

            samples = min(at_epoch(run.options.search.samples, epoch), run.feed.epoch_samples(self._inputs))
            trial = trial_for(trainer, run.feed, epoch, samples, run.interruption, run.log)
            settings = Search(run.options, progress, epoch, samples, trial, run.log).choose(settings)
        trainer.start_epoch(epoch, settings)
        return settings

    def finish(self, progress: TrainingState, *, is_first: bool) -> Outcome:
        """Trains on what is left of the epoch that was started."""
        run, options, trainer, sums = self._run, self._run.options, self.trainer, self.trainer.sums
        epoch, samples = trainer.epoch, run.feed.epoch_samples(self._inputs)
        log = EpochLog(run.log, options, epoch, trainer.settings, options.epoch_size if is_first else samples)
        if options.trace_level or is_first:
            trainer.log_method(run.log)
        if trainer.minibatches_done:
            log.resumed(trainer.minibatches_done, sums)
        if board := run.watchers.board:
            board.start_epoch(trainer, samples)
        for is_interrupted in trainer.steps(run.feed, run.interruption):
            number = trainer.minibatches_done
            if options.trace_level and is_report_due(number, options.report_interval, options.first_reports):
                log.progress(number, sums)
            if run.watchers.bar:
                run.watchers.stepped(trainer, samples)
            if board:
                board.stepped(trainer)
            if sums.has_diverged(number):
                break
            if is_interrupted:
                self._partial(epoch, progress).save(trainer)
                run.interruption.stop_if_asked(f"after minibatch {number} of epoch {epoch + 1}")
        trainer.end_epoch()
        if not any(figure.samples for figure in sums.figures().values()):
            problem = (
                f"epoch {epoch + 1} has no sample to train on. Its {samples} samples are fewer than one sequence, or "
                f"with minibatchMode=full than the minibatchSize of {trainer.settings.minibatch_size}."
            )
            # A long sequence may cover a whole epoch, which is harmless unless the epoch's figure steers the run.
            if not progress.samples_seen or options.adjustment or options.search or options.early_stopping:
                raise CntkError(problem)
            run.log.warn(problem)
        has_diverged, training = self._has_diverged(), sums.figures()
        progress.samples_seen += training[trainer.criterion.name].samples
        log.trained(training, progress.samples_seen)
        validation = self.validate(run.cv_reader) if run.cv_reader and not has_diverged else {}
        if validation:
            log.validated(validation)
        return Outcome(EpochFigures(epoch + 1, training, validation), has_diverged, log.seconds)

    def validate(self, reader: Reader) -> Figures:
        run = self._run
        meter = self._meter = self._meter or CriterionMeter(
            self.network, self.nodes, run.ranks, run.options.rule.splitting
        )
        with self.trainer.learner.averaged_weights():
            deque(meter.run(reader, self.trainer.settings.minibatch_size), maxlen=0)
        figures = meter.finish()
        if not run.options.early_stopping:  # the last epoch's figures are then not those of the final model
            run.log.line(meter.final_line())
        return figures

    def _has_diverged(self) -> bool:
        """Whether a criterion or a weight is not finite. That is an error, unless AutoAdjust will undo the epoch."""
        trainer, name = self.trainer, self.trainer.criterion.name
        values: dict[str, Any] = {name: trainer.sums.figures()[name].total}
        # The last update shows in no criterion.
        values |= {node.name: node.elements for node in (*trainer.parameters, *trainer.statistics)}
        broken = next((name for name, value in values.items() if not np.isfinite(value).all()), None)
        if broken and not may_roll_back(self._run.options, trainer.epoch):
            raise CntkError(
                f"training diverged in epoch {trainer.epoch + 1}: '{broken}' is not finite after minibatch "
                f"{trainer.minibatches_done}. Try a lower learning rate. "
                f"The last good model is '{self._run.files.model(trainer.epoch)}'."
            )
        return bool(broken)
