"""The loop over epochs."""

import math
from dataclasses import replace

from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.network.plan import input_sizes
from cntklite.training.control.adjustment import Verdict, followed_cost, judge, note_choice
from cntklite.training.control.early_stopping import EarlyStopper
from cntklite.training.criteria import EpochFigures
from cntklite.training.epochs import Epochs, Outcome, Run
from cntklite.training.precompute import pending_statistics, precompute
from cntklite.training.storage.best_models import note_best_epochs
from cntklite.training.storage.checkpoints import TrainingState, load_checkpoint
from cntklite.training.storage.saving import Storage

_ROLLED_BACK = ("samples_seen", "best_epochs", "minibatch_size", "record", "curves")  # the rest is AutoAdjust's


class SGD:
    def __init__(self, run: Run, network: Network) -> None:
        self.run, self.options, self.log = run, run.options, run.log
        self.epochs, self.progress = Epochs(run, network), TrainingState()
        self._storage = Storage(run.options, run.files, run.log) if run.ranks.is_main else None
        stopping = run.options.early_stopping
        self._stopper = EarlyStopper(stopping, self.epochs.nodes) if stopping else None

    def train(self, resumed_after: int | None) -> list[EpochFigures]:
        """`resumed_after` is the number of epochs behind the network, or None if it is new."""
        run, options, epoch = self.run, self.options, resumed_after or 0
        has_partial = resumed_after is not None and run.files.partial.exists()
        self._prepare(resumed_after, has_partial)
        results: list[EpochFigures] = []
        with run.interruption, run.watchers.watching(epoch):
            while self._goes_on(epoch):
                rate = self.epochs.start(epoch, self.progress, may_resume=has_partial and not results).learning_rate
                if rate < options.minimum_rate:
                    self.progress.ending = (
                        f"Learn Rate Per Sample for Epoch[{epoch + 1}] = {rate:.8g} is less than "
                        f"minLearningRatePerSample {options.minimum_rate:.8g}. Training complete."
                    )
                    break
                outcome = self.epochs.finish(self.progress, is_first=not results)
                results.append(outcome.figures)
                epoch = self._conclude(outcome)
                run.interruption.stop_if_asked(f"after epoch {epoch}")
            if self.progress.ending:
                if epoch == 0:
                    raise CntkError(f"no epoch was trained, so there is no model. {self._advice_on_rate()}")
                if self._storage:
                    self._storage.save_early_end(self.epochs.network, self.epochs.trainer.learner, self.progress)
                self.log.line(self.progress.ending)
        return results

    def _goes_on(self, epochs_done: int) -> bool:
        if self._stopper and not self.progress.ending:
            self._stopper.end_if_due(self.progress, epochs_done, self.options.max_epochs)
        return epochs_done < self.options.max_epochs and not self.progress.ending

    def _advice_on_rate(self) -> str:
        return "The learning rate is below minLearningRatePerSample."

    def _prepare(self, resumed_after: int | None, has_partial: bool) -> None:
        run, options, first_epoch = self.run, self.options, resumed_after or 0
        network, nodes, trainer = self.epochs.network, self.epochs.nodes, self.epochs.trainer
        if options.saves_best_models and not run.cv_reader:
            self.log.warn("saveBestModelPerCriterion has no effect without a cvReader.")
        run.feed.reader.keep_queries_together(trainer.query_ids)
        statistics = pending_statistics(network)
        run.feed.epoch_samples(input_sizes([*nodes, *(node.inputs[0] for node in statistics)]))
        if run.cv_reader:
            run.cv_reader.keep_queries_together(trainer.query_ids)
            run.cv_reader.load(input_sizes(nodes))
        if statistics:
            self.log.line(f"Precomputing --> {len(statistics)} PreCompute nodes found.")
            samples = 0 if options.precomputes_on_all_data else options.epoch_size
            precompute(network, run.feed.reader, options.for_epoch(0).minibatch_size, samples)
            self.log.line("Precomputing --> Completed.")
        if first_epoch or (resumed_after == 0 and run.files.checkpoint(0).exists()):
            self.progress = load_checkpoint(run.files.checkpoint(first_epoch), trainer.learner, self.log)
        course = self.epochs.conditions(first_epoch, self.progress).checksum(), has_partial, options.max_epochs
        run.ranks.require_same(course, "their options, data or checkpoints")
        trainer.start_epoch(first_epoch, options.for_epoch(first_epoch))  # what cannot train fails before any save
        if self._storage and resumed_after is None:
            self._storage.save_start(network, trainer.learner)
        elif self._storage and statistics:
            network.Save(run.files.model(first_epoch))

    def _conclude(self, outcome: Outcome) -> int:
        """Saves the epoch or undoes it, and returns the number of epochs that stand."""
        options, figures, settings, verdict = self.options, outcome.figures, self.epochs.trainer.settings, Verdict()
        note_choice(options, self.progress, figures.epoch - 1, settings)
        if options.saves_best_models and figures.validation:
            note_best_epochs(self.progress, self.epochs.nodes, figures, self.log)
        if options.adjustment:
            cost = math.nan if outcome.has_diverged else followed_cost(options.adjustment, self.epochs.nodes, figures)
            verdict = judge(options, self.progress, figures.epoch - 1, settings.learning_rate, cost)
        epochs_done, self.progress.ending = figures.epoch - verdict.epochs_undone, verdict.ending
        if verdict.epochs_undone:
            self._roll_back(epochs_done)
        else:
            if self._stopper:
                self._stopper.note_epoch(self.progress, figures)
            self.run.watchers.epoch_done(figures, settings, self.progress, outcome.seconds)
        if verdict.change:
            self.log.line(f"learnRatePerSample {verdict.change} to {self.progress.adjusted_rate:.8g}")
        if self._storage and verdict.epochs_undone:
            self._storage.undo(figures.epoch, epochs_done, self.epochs.trainer.learner, self.progress)
        elif self._storage:
            self._storage.save_epoch(epochs_done, self.epochs.network, self.epochs.trainer.learner, self.progress)
        return epochs_done

    def _roll_back(self, epochs_done: int) -> None:
        """Goes on as a resumed run would, but for what AutoAdjust has decided since."""
        files, undone, earlier = self.run.files, self.epochs, TrainingState()
        path, precision = files.model(epochs_done), undone.network.precision
        self.log.line(f"Loading (rolling back to) previous model with best training-criterion value: {path}.")
        self.epochs = Epochs(self.run, Network.Load(path, precision=precision, device=undone.network.backend))
        self.epochs.trainer.learner.unregularised = undone.trainer.learner.unregularised
        if epochs_done:
            earlier = load_checkpoint(files.checkpoint(epochs_done), self.epochs.trainer.learner, self.log)
        self.progress = replace(self.progress, **{name: getattr(earlier, name) for name in _ROLLED_BACK})
        self.run.watchers.go_back_to(epochs_done)
