"""The views of a run other than its log: the progress bar, metricsFile, plotFile and TensorBoard."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, quoted
from cntklite.system import progress as bars
from cntklite.training.criteria import EpochFigures, format_briefly
from cntklite.training.options import EpochSettings, SGDOptions
from cntklite.training.reports.metrics import Metrics
from cntklite.training.reports.tensorboard import TensorBoard
from cntklite.training.storage.checkpoints import TrainingState
from cntklite.training.trainer import Trainer

_PLOT_FORMATS = (".png", ".svg", ".pdf")
_SECONDS_BETWEEN_PLOTS = 10  # drawing takes longer than a small epoch


class Watchers:
    def __init__(self, config: Section, command: str, options: SGDOptions, *, writes: bool) -> None:
        views = Metrics.named_in(config, command), _plot_path(config), TensorBoard.named_in(config, options)
        self._metrics, self._plot, self.board = views if writes else (None, None, None)
        self._options = options
        self.bar: bars.Task | None = None
        self._undrawn: TrainingState | None = None
        self._drawn_at = time.monotonic()

    @contextmanager
    def watching(self, epochs_done: int) -> Iterator[None]:
        self.go_back_to(epochs_done)
        try:
            with self.board.opened() if self.board else nullcontext(), bars.task("", " samples") as self.bar:
                yield
        except BaseException:
            with suppress(CntkError):  # the first problem is the one to report
                self._draw()
            raise
        self._draw()

    def go_back_to(self, epochs_done: int) -> None:
        if self._metrics:
            self._metrics.forget(lambda record: record.get("epoch", 0) > epochs_done)

    def stepped(self, trainer: Trainer, epoch_samples: int) -> None:
        """Moves the progress bar, which spans all epochs."""
        if self.bar and self.bar.is_due():
            epoch, epochs = trainer.epoch, self._options.max_epochs
            done = epoch * epoch_samples + min(max(trainer.sums.samples), epoch_samples)
            self.bar.title = f"Epoch {epoch + 1}/{epochs}"
            self.bar.show(done, epochs * epoch_samples, format_briefly(trainer.sums.figures()))

    def epoch_done(
        self, figures: EpochFigures, settings: EpochSettings, progress: TrainingState, seconds: float
    ) -> None:
        """Reports an epoch that was not undone. Call it before the epoch is saved."""
        if self._metrics:
            self._metrics.add(
                "training",
                figures.training,
                epoch=figures.epoch,
                learningRatePerSample=settings.learning_rate,
                minibatchSize=settings.minibatch_size,
                totalSamplesSeen=progress.samples_seen,
                epochTime=round(seconds, 6),
            )
            if figures.validation:
                self._metrics.add("validation", figures.validation, epoch=figures.epoch)
        if self.board:
            self.board.epoch_done(figures)
        if self._plot:
            training, validation = ({name: figure.mean for name, figure in each.items()} for each in figures[1:])
            progress.curves.append((figures.epoch, training, validation))
            self._undrawn = progress
            if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_PLOTS:
                self._draw()

    def _draw(self) -> None:
        if self._plot and self._undrawn:
            from cntklite.training.reports.curves import draw

            draw(self._plot, self._options.model_path.name, self._undrawn.curves)
            self._undrawn, self._drawn_at = None, time.monotonic()


def _plot_path(config: Section) -> Path | None:
    if not config.text("plotFile", ""):
        return None
    path = config.path("plotFile")
    if path.suffix.lower() not in _PLOT_FORMATS:
        expected = f"a name that ends in {' or '.join(_PLOT_FORMATS)}"
        raise config.error("plotFile", f"plotFile is {quoted(str(path))}; expected {expected}.")
    if not find_spec("matplotlib"):
        raise config.error("plotFile", "plotFile needs matplotlib: pip install matplotlib")
    return path
