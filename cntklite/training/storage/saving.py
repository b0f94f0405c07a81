"""What a run writes and removes. The order is such that a kill at any moment leaves a state to go on from."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from cntklite.network.network import Network
from cntklite.system.files import flush_to_disk, locked, remove_leftovers
from cntklite.system.log import Log
from cntklite.system.ranks import Ranks
from cntklite.training.learners.learner import Learner
from cntklite.training.options import SGDOptions
from cntklite.training.storage.best_models import copy_best_models, copy_model
from cntklite.training.storage.checkpoints import ModelFiles, TrainingState, save_checkpoint

_SECONDS_WORTH_FLUSHING = 10


@contextmanager
def lock_model_path(files: ModelFiles, ranks: Ranks, *, resumes: bool) -> Iterator[int | None]:
    """Keeps other runs away, and gives the number of epochs behind the model to go on from, if there is one."""

    def agreed(epochs_done: int | None) -> int | None:
        number = ranks.each(-1 if epochs_done is None else epochs_done)[0]
        return None if number < 0 else number

    if not ranks.is_main:
        yield agreed(None)
    elif resumes and files.latest() == files.max_epochs:  # nothing will be written, and the folder may be read-only
        yield agreed(files.max_epochs)
    else:
        problem = f"another run is training '{files.path}'. Wait for it to end, or give this one another modelPath."
        with locked(files.lock, problem):
            remove_leftovers(files.path, r"(\.\d+)?(\.ckp|\.partial)?")
            yield agreed(files.latest() if resumes else None)


class Storage:
    """Only the main rank has one."""

    def __init__(self, options: SGDOptions, files: ModelFiles, log: Log) -> None:
        self._options, self._files, self._log = options, files, log
        self._flushed_at = time.monotonic()

    def save_start(self, network: Network, learner: Learner) -> None:
        files = self._files
        files.partial.unlink(missing_ok=True)
        if learner.unregularised:  # a model does not say which parameters are
            save_checkpoint(files.checkpoint(0), TrainingState(), learner)
        else:
            files.checkpoint(0).unlink(missing_ok=True)
        network.Save(files.model(0))

    def save_epoch(self, epochs_done: int, network: Network, learner: Learner, progress: TrainingState) -> None:
        files, options = self._files, self._options
        # The model goes last: a run resumes from the newest one, so all that belongs to it must exist.
        save_checkpoint(files.checkpoint(epochs_done), progress, learner)
        with learner.averaged_weights():
            if files.model(epochs_done) == files.path and options.saves_best_models:
                copy_best_models(progress, files, network, self._log)
            self._log.line(f"SGD: Saving checkpoint model '{files.model(epochs_done)}'")
            network.Save(files.model(epochs_done))
        if time.monotonic() - self._flushed_at > _SECONDS_WORTH_FLUSHING:  # the machine itself may go down
            flush_to_disk(files.checkpoint(epochs_done))
            flush_to_disk(files.model(epochs_done))
            self._flushed_at = time.monotonic()
        files.partial.unlink(missing_ok=True)
        if not options.keeps_checkpoints:
            adjustment = options.adjustment
            interval = adjustment.interval if adjustment and adjustment.loads_best_model else 1
            needed = epochs_done - epochs_done % interval  # by a rollback
            for earlier in {epochs_done - 1, needed - interval} - {needed}:
                files.checkpoint(earlier).unlink(missing_ok=True)

    def undo(self, undone: int, epochs_done: int, learner: Learner, progress: TrainingState) -> None:
        """Goes back from the unsaved epoch `undone`."""
        files = self._files
        for later in range(undone - 1, epochs_done, -1):
            self._log.line(
                f"SGD: removing model and checkpoint files for epoch {later} after rollback to epoch {epochs_done}"
            )
            files.model(later).unlink(missing_ok=True)
            files.checkpoint(later).unlink(missing_ok=True)
        self._log.line(f"SGD: revoke back to and update checkpoint file for epoch {epochs_done}")
        files.partial.unlink(missing_ok=True)
        save_checkpoint(files.checkpoint(epochs_done), progress, learner)

    def save_early_end(self, network: Network, learner: Learner, progress: TrainingState) -> None:
        if self._options.saves_best_models:
            copy_best_models(progress, self._files, network, self._log)
        if progress.kept_epoch is None:
            with learner.averaged_weights():
                network.Save(self._files.path)
        else:
            copy_model(self._files.model(progress.kept_epoch), self._files.path)
