"""What a run writes and removes. The order is such that a kill at any moment leaves a state to go on from."""

import time
from pathlib import Path

from cntklite.network.network import Network
from cntklite.system.files import atomic_write, check_output, flush_to_disk, read_bytes
from cntklite.system.log import Log
from cntklite.training.learners.learner import Learner
from cntklite.training.options import SGDOptions
from cntklite.training.origin.checksums import network_checksum, value_checksum
from cntklite.training.origin.record import RECORD_KEY, TrainingRecord
from cntklite.training.storage.checkpoints import TrainingState, save_checkpoint
from cntklite.training.storage.model_files import ModelFiles

_SECONDS_WORTH_FLUSHING = 10


def number_final_model(files: ModelFiles, record: TrainingRecord) -> None:
    """Makes a finished run's result a model to go on from. The final model stays until a new one replaces it."""
    if files.final_checkpoint.exists() and record.epochs == record.max_epochs:
        _copy(files.final_checkpoint, files.numbered_checkpoint(record.epochs), "checkpoint")
    _copy(files.path, files.numbered(record.epochs), "model")


class Storage:
    """Saves the models and checkpoints of one run. Only the main rank has one."""

    def __init__(self, options: SGDOptions, files: ModelFiles, record: TrainingRecord, log: Log) -> None:
        self._options, self._files, self._record, self._log = options, files, record, log
        self._flushed_at = time.monotonic()

    def save_start(self, network: Network) -> None:
        files = self._files
        _remove(files.partial, "checkpoint")
        _remove(files.checkpoint(0), "checkpoint")
        own, place = network_checksum(network, draws_weights=True), value_checksum(str(files.numbered(0)))
        network.records[RECORD_KEY] = self._record._replace(own_checksum=own, path_checksum=place).as_json()
        network.Save(files.model(0))

    def save_epoch(self, epochs_done: int, network: Network, learner: Learner, progress: TrainingState) -> None:
        files = self._files
        # The model goes last: a run resumes from the newest one, so all that belongs to it must exist.
        save_checkpoint(files.checkpoint(epochs_done), progress, learner)
        self._stamp(network, epochs_done)
        with learner.averaged_weights():
            if files.model(epochs_done) == files.path:
                self._copy_best_models(progress, unsaved=network)
            if self._options.keeps_epoch_models:
                self._log.line(f"SGD: Saving checkpoint model '{files.model(epochs_done)}'")
            network.Save(files.model(epochs_done))
        if time.monotonic() - self._flushed_at > _SECONDS_WORTH_FLUSHING:  # the machine itself may go down
            flush_to_disk(files.checkpoint(epochs_done))
            flush_to_disk(files.model(epochs_done))
            self._flushed_at = time.monotonic()
        _remove(files.partial, "checkpoint")
        self._remove_unneeded(epochs_done, progress)

    def undo(self, undone: int, epochs_done: int, learner: Learner, progress: TrainingState) -> None:
        """Goes back from the unsaved epoch `undone`."""
        for later in range(undone - 1, epochs_done, -1):
            self._log.line(
                f"SGD: removing model and checkpoint files for epoch {later} after rollback to epoch {epochs_done}"
            )
            self._remove_epoch(later)
        self._log.line(f"SGD: revoke back to and update checkpoint file for epoch {epochs_done}")
        _remove(self._files.partial, "checkpoint")
        save_checkpoint(self._files.checkpoint(epochs_done), progress, learner)

    def choose_final_model(self, epochs_done: int, network: Network, progress: TrainingState) -> None:
        """Makes a numbered model the final one, for a run that has ended early or keeps its best epoch."""
        self._copy_best_models(progress)
        _remove(self._files.final_checkpoint, "checkpoint")  # it would be of an earlier final model
        source = self._files.numbered(epochs_done)
        chosen = Network.Load(source, precision=network.precision, device=network.backend)
        chosen.records.update(network.records)
        self._stamp(chosen, epochs_done)
        chosen.Save(self._files.path)
        _remove(self._files.partial, "checkpoint")

    def clean_up(self) -> None:
        """With keepEpochModels=false, leaves only the final model, and one that the user gave to start from."""
        if not self._options.keeps_epoch_models:
            flush_to_disk(self._files.path)
            for number in reversed(self._files.numbers()):
                if number <= self._files.max_epochs and (number or self._record.start == "builder"):
                    self._remove_epoch(number)
            _remove(self._files.final_checkpoint, "checkpoint")

    def _stamp(self, network: Network, epochs_done: int) -> None:
        network.records[RECORD_KEY] = self._record._replace(epochs=epochs_done).as_json()

    def _copy_best_models(self, progress: TrainingState, unsaved: Network | None = None) -> None:
        """Saves each criterion's best model. That comes first, since a run is over once its final model exists."""
        files = self._files
        for name, (_, epoch) in sorted(progress.best_epochs.items()) if self._options.saves_best_models else ():
            source, target = files.numbered(epoch), files.best(name)
            if unsaved and epoch == files.max_epochs:
                source = files.path
                unsaved.Save(target)
            else:
                _copy(source, target, "model")
            self._log.line(f"Best epoch for criterion '{name}' is {epoch} and model {source} copied to {target}")

    def _remove_unneeded(self, epochs_done: int, progress: TrainingState) -> None:
        files, options, adjustment = self._files, self._options, self._options.adjustment
        interval = adjustment.interval if adjustment and adjustment.loads_best_model else 1
        rollback_epoch = epochs_done - epochs_done % interval
        if not options.keeps_checkpoints:
            for earlier in {epochs_done - 1, rollback_epoch - interval} - {rollback_epoch}:
                _remove(files.numbered_checkpoint(earlier), "checkpoint")
        if not options.keeps_epoch_models and epochs_done == rollback_epoch:
            best = [epoch for _, epoch in (progress.record, *progress.best_epochs.values())]
            for number in files.numbers():
                if 0 < number < epochs_done and number not in best:
                    self._remove_epoch(number)

    def _remove_epoch(self, epochs_done: int) -> None:
        _remove(self._files.numbered(epochs_done), "model")
        _remove(self._files.numbered_checkpoint(epochs_done), "checkpoint")


def _copy(source: Path, target: Path, role: str) -> None:
    data = read_bytes(source, role)
    with atomic_write(target, role) as file:
        file.write(data)


def _remove(path: Path, role: str) -> None:
    if path.is_file():
        check_output(path, role)
        path.unlink(missing_ok=True)
