"""The loop over epochs."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cntklite.common.errors import CntkError
from cntklite.common.log import Log
from cntklite.network.network import Network
from cntklite.network.plan import input_sizes
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.readers.reader import Reader
from cntklite.training.adjustment import Verdict, followed_criterion, judge, may_roll_back, settings_for
from cntklite.training.best_models import copy_best_models, note_best_epochs
from cntklite.training.checkpoints import ModelFiles, Progress, load_checkpoint, save_checkpoint
from cntklite.training.criteria import Figures, require_scalar
from cntklite.training.evaluator import Evaluator
from cntklite.training.options import EpochSettings, SGDOptions
from cntklite.training.precompute import pending_statistics, precompute
from cntklite.training.trainer import Trainer
from cntklite.training.training_log import EpochLog, is_report_due


class EpochFigures(NamedTuple):
    epoch: int  # from 1, as in the log
    training: Figures
    validation: Figures


def training_criteria(network: Network, criterion_name: str = "", evaluation_name: str = "") -> list[ComputationNode]:
    """The criterion to train on, and then those to report beside it."""
    criteria = [network[criterion_name]] if criterion_name else network.groups["criteria"]
    if not criteria:
        raise CntkError("the network has no criterion to train on; list one in criterionNodes.")
    evaluations = [network[evaluation_name]] if evaluation_name else network.groups["evaluations"]
    nodes = [criteria[0], *(node for node in evaluations if node not in criteria)]
    require_scalar(nodes)
    return nodes


class SGD:
    def __init__(
        self, network: Network, options: SGDOptions, reader: Reader, cv_reader: Reader | None, log: Log
    ) -> None:
        self.options, self.reader, self.cv_reader, self.log = options, reader, cv_reader, log
        self.files = ModelFiles(options.model_path, options.max_epochs)
        self._take(network)

    def _take(self, network: Network) -> None:
        self.network, self.progress = network, Progress()
        self.nodes = training_criteria(network, self.options.criterion_name, self.options.evaluation_name)
        self.trainer = Trainer(network, self.nodes[0], self.nodes[1:], self.options.rule)
        self._evaluator: Evaluator | None = None

    def train(self, resumed_after: int | None) -> list[EpochFigures]:
        """`resumed_after` is the number of epochs behind the network, or None if it is new."""
        options, epoch = self.options, resumed_after or 0
        self._prepare(resumed_after)
        results: list[EpochFigures] = []
        while epoch < options.max_epochs:
            settings = settings_for(options, self.progress, epoch)
            if settings.learning_rate < options.minimum_rate:
                self.log.line(
                    f"Learn Rate Per Sample for Epoch[{epoch + 1}] = {settings.learning_rate:.8g} is less than "
                    f"minLearningRatePerSample {options.minimum_rate:.8g}. Training complete."
                )
                self.network.Save(options.model_path)
                break
            figures, has_diverged = self._run_epoch(epoch, settings, is_first=not results)
            results.append(figures)
            verdict = Verdict()
            if options.adjustment:
                criterion = math.nan if has_diverged else followed_criterion(options.adjustment, *figures[1:])
                verdict = judge(options, self.progress, epoch, settings.learning_rate, criterion)
            epoch = self._conclude(epoch + 1, verdict)
            if verdict.ending:
                self.network.Save(options.model_path)
                self.log.line(verdict.ending)
                break
        if options.saves_best_models:
            copy_best_models(self.progress, self.files, self.log)
        return results

    def _prepare(self, resumed_after: int | None) -> None:
        options, first_epoch = self.options, resumed_after or 0
        if options.saves_best_models and not self.cv_reader:
            self.log.warn("saveBestModelPerCriterion has no effect without a cvReader.")
        statistics = pending_statistics(self.network)
        self.reader.load(input_sizes([*self.nodes, *(node.inputs[0] for node in statistics)]))
        if self.cv_reader:
            self.cv_reader.load(input_sizes(self.nodes))
        if statistics:
            self.log.line(f"Precomputing --> {len(statistics)} PreCompute nodes found.")
            samples = 0 if options.precomputes_on_all_data else options.epoch_size
            precompute(self.network, self.reader, options.for_epoch(0).minibatch_size, samples)
            self.log.line("Precomputing --> Completed.")
        if first_epoch or (resumed_after == 0 and self.files.checkpoint(0).exists()):  # left by a rollback
            self.progress = load_checkpoint(self.files.checkpoint(first_epoch), self.trainer.learner, self.log)
        self.trainer.start_epoch(first_epoch, options.for_epoch(first_epoch))  # what cannot train fails before any save
        if resumed_after is None:
            self.files.checkpoint(0).unlink(missing_ok=True)
        if statistics or resumed_after is None:
            self.network.Save(self.files.model(first_epoch))

    def _run_epoch(self, epoch: int, settings: EpochSettings, *, is_first: bool) -> tuple[EpochFigures, bool]:
        """The figures, and whether the epoch has diverged."""
        options, trainer = self.options, self.trainer
        trainer.start_epoch(epoch, settings)
        inputs = trainer.plan.input_sizes
        known_size = options.epoch_size or (0 if is_first else self.reader.load(inputs).sample_count)
        log = EpochLog(self.log, options, epoch, settings, known_size)
        minibatches = self.reader.minibatches(inputs, settings.minibatch_size, epoch, options.epoch_size)
        for number, (minibatch, _) in enumerate(minibatches, 1):
            trainer.step(minibatch)
            if is_report_due(number, options.report_interval, options.first_reports):
                log.progress(number, trainer.sums)
                if self._has_diverged(epoch):
                    break
        has_diverged = self._has_diverged(epoch, trainer.parameters)  # the last update shows in no criterion
        training, validation = trainer.sums.figures(), {}
        self.progress.samples_seen += training[trainer.criterion.name].samples
        log.trained(training, self.progress.samples_seen)
        if self.cv_reader and not has_diverged:
            evaluator = self._evaluator = self._evaluator or Evaluator(self.network, self.nodes)
            deque(evaluator.run(self.cv_reader, settings.minibatch_size), maxlen=0)
            validation = evaluator.sums.figures()
            log.validated(validation)
            if options.saves_best_models:
                note_best_epochs(self.progress, validation, epoch + 1, self.log)
        return EpochFigures(epoch + 1, training, validation), has_diverged

    def _has_diverged(self, epoch: int, parameters: Sequence[LearnableParameter] = ()) -> bool:
        """That is an error, unless AutoAdjust is going to undo the epoch."""
        name = self.trainer.criterion.name
        values: dict[str, Any] = {name: self.trainer.sums.figures()[name].total}
        values |= {node.name: node.elements for node in parameters}
        broken = next((name for name, value in values.items() if not np.isfinite(value).all()), None)
        if broken and not may_roll_back(self.options, epoch):
            raise CntkError(
                f"training diverged in epoch {epoch + 1}: '{broken}' is not finite any more. "
                f"Try a lower learning rate. The last good model is '{self.files.model(epoch)}'."
            )
        return bool(broken)

    def _conclude(self, epochs_done: int, verdict: Verdict) -> int:
        """Saves the epoch or undoes it, and returns the number of epochs that stand."""
        undone = epochs_done
        if verdict.epochs_undone:
            epochs_done -= verdict.epochs_undone
            self._roll_back(epochs_done)
        if verdict.change:
            self.log.line(f"learnRatePerSample {verdict.change} to {self.progress.adjusted_rate:.8g}")
        if not verdict.epochs_undone:
            self._save(epochs_done)
            return epochs_done
        for later in range(undone - 1, epochs_done, -1):
            self.log.line(
                f"SGD: removing model and checkpoint files for epoch {later} after rollback to epoch {epochs_done}"
            )
            self.files.model(later).unlink(missing_ok=True)
            self.files.checkpoint(later).unlink(missing_ok=True)
        self.log.line(f"SGD: revoke back to and update checkpoint file for epoch {epochs_done}")
        save_checkpoint(self.files.checkpoint(epochs_done), self.progress, self.trainer.learner)
        return epochs_done

    def _roll_back(self, epochs_done: int) -> None:
        """Goes on as a resumed run would, but for what AutoAdjust has decided since."""
        path, latest, unregularised = self.files.model(epochs_done), self.progress, self.trainer.learner.unregularised
        self.log.line(f"Loading (rolling back to) previous model with best training-criterion value: {path}.")
        self._take(Network.Load(path, precision=self.network.precision, device=self.network.backend))
        self.trainer.learner.unregularised = unregularised
        if epochs_done:
            self.progress = load_checkpoint(self.files.checkpoint(epochs_done), self.trainer.learner, self.log)
        self.progress = replace(latest, samples_seen=self.progress.samples_seen, best_epochs=self.progress.best_epochs)

    def _save(self, epochs_done: int) -> None:
        # The checkpoint goes first: a run resumes from the newest model, so that model's checkpoint must exist.
        save_checkpoint(self.files.checkpoint(epochs_done), self.progress, self.trainer.learner)
        self.log.line(f"SGD: Saving checkpoint model '{self.files.model(epochs_done)}'")
        self.network.Save(self.files.model(epochs_done))
        if not self.options.keeps_checkpoints:
            adjustment = self.options.adjustment
            interval = adjustment.interval if adjustment and adjustment.loads_best_model else 1
            needed = epochs_done - epochs_done % interval  # by a rollback
            for earlier in {epochs_done - 1, needed - interval} - {needed}:
                self.files.checkpoint(earlier).unlink(missing_ok=True)
