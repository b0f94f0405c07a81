"""The loop over epochs."""

import math
from dataclasses import replace

from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.network.plan import input_sizes
from cntklite.training.control.adjustment import Verdict, followed_cost, judge, note_choice
from cntklite.training.control.best_epochs import note_best_epochs
from cntklite.training.control.early_stopping import EarlyStopper
from cntklite.training.criteria import EpochFigures
from cntklite.training.epochs import Epochs, Outcome, Run, needed_inputs
from cntklite.training.origin.resumption import Start
from cntklite.training.precompute import pending_statistics, precompute
from cntklite.training.storage.checkpoints import TrainingState, load_checkpoint
from cntklite.training.storage.saving import Storage

_ROLLED_BACK = ("samples_seen", "best_epochs", "minibatch_size", "record", "curves")  # the rest is AutoAdjust's


class SGD:
    """Trains a network from where a run starts to its final model."""

    def __init__(self, run: Run, network: Network, start: Start) -> None:
        self.run, self.options, self.log, self._start = run, run.options, run.log, start
        self.epochs, self.progress = Epochs(run, network), TrainingState()
        self._storage = Storage(run.options, run.files, start.record, run.log) if run.ranks.is_main else None
        stopping = run.options.early_stopping
        self._stopper = EarlyStopper(stopping, self.epochs.nodes) if stopping else None

    def train(self) -> list[EpochFigures]:
        """Returns the figures of each epoch that it has run, also of those that were undone."""
        run, options, epoch = self.run, self.options, self._start.epochs_done or 0
        has_partial = self._start.epochs_done is not None and run.files.partial.exists()
        self._prepare(has_partial)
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
            self._end(epoch, has_trained=bool(results))
        return results

    def _goes_on(self, epochs_done: int) -> bool:
        if self._stopper and not self.progress.ending:
            self._stopper.end_if_due(self.progress, epochs_done, self.options.max_epochs)
        return epochs_done < self.options.max_epochs and not self.progress.ending

    def _end(self, epochs_done: int, *, has_trained: bool) -> None:
        """Sees to it that the final model is this run's result, or stops if the run has none."""
        files, ending = self.run.files, self.progress.ending
        if ending and epochs_done == 0:
            raise CntkError(
                "the learning rate is too low for even the first epoch, so nothing was learned. Give a rate of at "
                f"least minLearningRatePerSample, which is {self.options.minimum_rate:.8g}, or one that does better."
            )
        if self._start.changed_options and not has_trained:
            raise CntkError(
                f"{'; '.join(self._start.changed_options)}, but the training of '{files.path}' has no epoch left in "
                "which that could take effect. To start again, add makeMode=false."
            )
        if self._storage:
            has_saved_final = files.model(epochs_done) == files.path and (
                has_trained or self._start.epochs_done is None
            )
            if not has_saved_final:
                kept_epoch = self.progress.kept_epoch or epochs_done
                self._storage.choose_final_model(kept_epoch, self.epochs.network, self.progress)
            self._storage.clean_up()
        if ending:
            self.log.line(ending)

    def _prepare(self, has_partial: bool) -> None:
        run, options, first_epoch = self.run, self.options, self._start.epochs_done or 0
        is_new, network, trainer = self._start.epochs_done is None, self.epochs.network, self.epochs.trainer
        run.feed.epoch_samples(needed_inputs(network, self.epochs.nodes))
        if run.cv_reader:
            run.cv_reader.load(input_sizes(self.epochs.nodes))
        self._precompute(network)
        checkpoint = run.files.numbered_checkpoint(first_epoch)
        if not is_new and (0 < first_epoch < options.max_epochs or checkpoint.exists()):
            self.progress = load_checkpoint(checkpoint, trainer.learner, self.log)
        course = self.epochs.conditions(first_epoch, self.progress).checksum(), has_partial, options.max_epochs
        run.ranks.require_same(course, "their options, data or checkpoints")
        trainer.start_epoch(first_epoch, options.for_epoch(first_epoch))  # what cannot train fails before any save
        if self._storage and is_new:
            self._storage.save_start(network)
        if self._stopper and first_epoch:
            self._catch_up(self._stopper, first_epoch)

    def _catch_up(self, stopper: EarlyStopper, epochs_done: int) -> None:
        """Where early stopping knows no figure yet, later epochs must beat the model that the run goes on from."""
        if any(change.startswith("SGD.EarlyStopping.nodeName ") for change in self._start.changed_options):
            self.progress.record = TrainingState().record
        if self.run.cv_reader and not self.progress.record[1]:
            stopper.note_epoch(self.progress, EpochFigures(epochs_done, {}, self.epochs.validate(self.run.cv_reader)))

    def _precompute(self, network: Network) -> None:
        """Computes statistics such as Mean. A model that the user gave is not overwritten, so each load may need it."""
        if statistics := pending_statistics(network):
            self.log.line(f"Precomputing --> {len(statistics)} PreCompute nodes found.")
            samples = 0 if self.options.precomputes_on_all_data else self.options.epoch_size
            precompute(network, self.run.feed.reader, self.options.for_epoch(0).minibatch_size, samples)
            self.log.line("Precomputing --> Completed.")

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
        network = Network.Load(path, precision=precision, device=undone.network.backend)
        self.run.ready(network)
        self._precompute(network)
        self.epochs = Epochs(self.run, network)
        self.epochs.trainer.learner.unregularised = undone.trainer.learner.unregularised
        if epochs_done:
            earlier = load_checkpoint(files.checkpoint(epochs_done), self.epochs.trainer.learner, self.log)
        self.progress = replace(self.progress, **{name: getattr(earlier, name) for name in _ROLLED_BACK})
        self.run.watchers.go_back_to(epochs_done)
