"""Decides whether a run keeps the stored model, goes on from one, starts anew or stops. File dates play no part."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cntklite.core.errors import CntkError, MissingFileError, printable
from cntklite.network.network import Network
from cntklite.training.origin.checksums import network_checksum, value_checksum
from cntklite.training.origin.record import TrainingRecord, option_changes, read_record
from cntklite.training.origin.request import Request
from cntklite.training.storage.model_files import ModelFiles
from cntklite.training.storage.partial_epoch import interrupted_epoch

_MAX_CHANGES_SHOWN = 6


class Start(NamedTuple):
    """Where a run begins."""

    record: TrainingRecord  # for the models that it saves
    epochs_done: int | None = None  # None for a new network
    changed_options: Sequence[str] = ()  # a phrase for each
    extended: TrainingRecord | None = None  # that of the final model, if it is the one to go on from


class _Stored(NamedTuple):
    path: Path
    network: Network
    record: TrainingRecord | None
    epochs: int  # by its name; for the final model by its record, if it has one


class Resumption:
    """Looks at the files of a modelPath as they are now. It writes nothing."""

    def __init__(self, files: ModelFiles, request: Request) -> None:
        self._files, self._request = files, request

    def keeps_final_model(self) -> bool:
        final, request = self._final, self._request
        if final is None:
            return False
        if final.record is None:
            return not self._is_being_replaced(final)
        if final.record.max_epochs > request.max_epochs and final.record.command in request.later_commands:
            final = self._numbered(request.max_epochs)  # a later command has gone on from this one's result
        return bool(
            final and final.record and final.record.max_epochs == request.max_epochs and not self._changes(final)
        )

    def start(self) -> Start:
        """Returns where to begin, given that no final model is kept. It raises if the models are of something else."""
        final, latest = self._final, self._latest
        if final and final.record and not self._is_being_replaced(final):
            return self._after_final(final, final.record)
        if latest is None:
            return self.new_start()
        if latest.record is None:
            start = self._request.new_record("unknown" if latest.epochs else "model.0", latest.network)
            return Start(start, latest.epochs)
        if latest.epochs == 0 and self._fixed_changes(latest, latest.record):
            if latest.record.path_checksum == value_checksum(str(latest.path)):
                return self.new_start()  # a run that trained nothing has left it
            return Start(self._request.new_record("model.0", latest.network)._replace(run=latest.record.run), 0)
        return self._going_on(latest, latest.record)

    def new_start(self) -> Start:
        return Start(self._request.new_record("builder", self._request.built))

    def _after_final(self, final: _Stored, record: TrainingRecord) -> Start:
        if self._request.max_epochs <= record.max_epochs:
            raise self._refusal(final, record)
        latest = self._latest
        is_further = (
            latest and latest.epochs >= record.epochs and self._files.numbered_checkpoint(latest.epochs).exists()
        )
        if is_further and latest and latest.record and latest.record.run == record.run:
            return self._going_on(latest, latest.record)
        return self._going_on(final, record)._replace(extended=record)

    def _going_on(self, model: _Stored, record: TrainingRecord) -> Start:
        if self._fixed_changes(model, record):
            raise self._refusal(model, record)
        changed = option_changes(record.options, self._request.options)
        return Start(self._request.continued_record(record, model.network), model.epochs, changed)

    def _is_being_replaced(self, final: _Stored) -> bool:
        """Whether a later run, started with makeMode=false, has been stopped on its way to a new final model."""
        files = self._files
        if files.partial.exists() and not final.record:
            return self._latest is not None
        if not (files.partial.exists() or any(files.numbered_checkpoint(n).exists() for n in files.numbers())):
            return False
        record = self._latest.record if self._latest else None
        return record is not None and (final.record is None or final.record.run != record.run)

    def _changes(self, model: _Stored) -> list[str]:
        assert model.record is not None
        return self._fixed_changes(model, model.record) + option_changes(model.record.options, self._request.options)

    def _fixed_changes(self, model: _Stored, record: TrainingRecord) -> list[str]:
        """Returns a phrase for each change with which not even an unfinished run can go on."""
        request = self._request
        if record.precision != request.precision:
            return [f"precision was {record.precision} and is now {request.precision}"]
        try:
            return self._network_changes(model, record) or request.data_changes(record, model.network)
        except MissingFileError as error:
            error.message += f" It is needed to tell whether '{model.path}' was trained from it. {self._as_it_is}"
            raise

    def _network_changes(self, model: _Stored, record: TrainingRecord) -> list[str]:
        first = self._first
        if record.start == "builder" and first and not first.record:
            return [f"'{first.path}' is a new model to start from"]
        if record.start == "builder":
            return self._request.builder_changes(record, model.network)
        if record.start == "model.0" and first and network_checksum(first.network) != record.network:
            return [f"the model '{first.path}' that it started from has changed"]
        return []

    @property
    def _as_it_is(self) -> str:
        return f"To use the model as it is, leave '{self._request.command}' out of the commands."

    def _refusal(self, model: _Stored, record: TrainingRecord) -> CntkError:
        files, max_epochs, changes = self._files, self._request.max_epochs, self._changes(model)
        if model is self._final and max_epochs < record.max_epochs:
            changes.append(f"maxEpochs was {record.max_epochs} and is now {max_epochs}")
        if len(changes) > _MAX_CHANGES_SHOWN:
            changes[_MAX_CHANGES_SHOWN:] = [f"and {len(changes) - _MAX_CHANGES_SHOWN} more"]
        by = "" if record.command == self._request.command else f" by the command '{record.command}'"
        restart = "add makeMode=false, which replaces that model,"
        if self._first and not self._first.record:  # makeMode=false would not start from it
            restart = f"remove the models '{files.path}' and '{files.path}.N' but for '{self._first.path}',"
        return CntkError(
            printable(
                f"the model '{model.path}' was trained{by} from something else: {'; '.join(changes)}. To start again, "
                f"{restart} or give another modelPath. To fine-tune it, copy it to NEW.0 and give modelPath=NEW. "
                f"{self._as_it_is}"
            )
        )

    @cached_property
    def _final(self) -> _Stored | None:
        if not self._files.path.is_file():
            return None
        network = self._request.load(self._files.path)
        record = read_record(network.records, self._files.path)
        return _Stored(self._files.path, network, record, record.epochs if record else 0)

    @cached_property
    def _first(self) -> _Stored | None:
        """The model before the first epoch. It counts as having a record only if it is as training saved it."""
        first = self._numbered(0)
        if first is None or first.record is None or first.record.precision != self._request.precision:
            return first
        if first.record.own_checksum != network_checksum(first.network):
            return first._replace(record=None)
        return first

    @cached_property
    def _latest(self) -> _Stored | None:
        """The numbered model to go on from. A new run saves its untrained model first, so that one names the run."""
        files, first = self._files, self._first
        interrupted = interrupted_epoch(files.partial)
        numbers = [number for number in files.numbers() if number <= files.max_epochs]
        numbers.sort(key=lambda n: (n == interrupted, files.numbered_checkpoint(n).exists(), n), reverse=True)
        for number in numbers:
            model = self._numbered(number) if number else first
            if model is None or (model.record is None and number == files.max_epochs):
                continue
            if not (first and first.record) or (model.record and model.record.run == first.record.run):
                return model
        return None

    def _numbered(self, epochs: int) -> _Stored | None:
        """Loads a numbered model. A record of another number of epochs came with a copy, and does not count."""
        path = self._files.numbered(epochs)
        if not path.is_file():
            return None
        network = self._request.load(path)
        record = read_record(network.records, path)
        return _Stored(path, network, record if record and record.epochs == epochs else None, epochs)
