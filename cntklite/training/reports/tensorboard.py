"""tensorBoardLogDir: the figures of a training as an event file, under the tags that CNTK gives them."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, printable
from cntklite.training.criteria import EpochFigures, Figures
from cntklite.training.options import SGDOptions
from cntklite.training.trainer import Trainer

_SECONDS_BETWEEN_FLUSHES = 2  # each waits for the disk


class TensorBoard:
    def __init__(self, folder: Path, interval: int, options: SGDOptions) -> None:
        self._folder, self._interval, self._options = folder, interval, options
        self._minibatches: int | None = None  # since the start of training
        self._reported: Figures | None = None
        self._flushed_at = time.monotonic()

    @staticmethod
    def named_in(config: Section, options: SGDOptions) -> "TensorBoard | None":
        if not config.text("tensorBoardLogDir", ""):
            return None
        if not find_spec("tensorboardX"):
            problem = "tensorBoardLogDir needs tensorboardX: pip install tensorboardX"
            raise config.error("tensorBoardLogDir", problem)
        interval = config.integer("tensorBoardNumMBsToLogResult", options.report_interval)
        return TensorBoard(config.path("tensorBoardLogDir"), interval, options)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Starts a new file beside those of earlier runs. TensorBoard reads them in the order of their names."""
        from tensorboardX import RecordWriter

        # The library would take a relative path that starts with s3: or gs: for an address.
        path = self._folder.absolute() / f"events.out.tfevents.{time.time():.6f}"
        with self._reporting_failure():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file = RecordWriter(str(path))
        try:
            self._write(file_version="brain.Event:2")
            yield
        finally:
            with self._reporting_failure():
                self._file.close()

    def start_epoch(self, trainer: Trainer, epoch_samples: int) -> None:
        """No checkpoint counts the minibatches of earlier epochs, so a resumed run works them out from the sizes."""
        if self._minibatches is None:
            sizes = (self._options.for_epoch(epoch).minibatch_size for epoch in range(trainer.epoch))
            self._minibatches = sum(math.ceil(epoch_samples / size) for size in sizes) + trainer.minibatches_done
        self._reported = trainer.sums.figures() if trainer.minibatches_done else None

    def stepped(self, trainer: Trainer) -> None:
        assert self._minibatches is not None
        self._minibatches += 1
        if self._interval and self._minibatches % self._interval == 0:
            self._add("minibatch/", trainer.sums.figures(self._reported), self._minibatches)
            self._reported = trainer.sums.figures()
            if time.monotonic() - self._flushed_at > _SECONDS_BETWEEN_FLUSHES:
                self._flush()

    def epoch_done(self, figures: EpochFigures) -> None:
        self._add("summary/", figures.training, figures.epoch)
        if figures.validation:
            self._add("summary/test_", figures.validation, figures.epoch)
        self._flush()

    def _add(self, prefix: str, figures: Figures, step: int) -> None:
        values = [{"tag": prefix + printable(name), "simple_value": figure.mean} for name, figure in figures.items()]
        self._write(step=step, summary={"value": values})

    def _write(self, **fields: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        with self._reporting_failure():
            self._file.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _flush(self) -> None:
        with self._reporting_failure():
            self._file.flush()
        self._flushed_at = time.monotonic()

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CntkError(f"cannot write in the tensorBoardLogDir '{self._folder}': {error.strerror}.") from None
