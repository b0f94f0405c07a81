"""The cv action: tests the models of several epochs, and names the best."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

from cntklite.actions.job import CommandResult, Job
from cntklite.actions.test import Test
from cntklite.config.section import Section
from cntklite.core.errors import MissingFileError, quoted
from cntklite.training.criteria import Figures

MAX_MODELS = 100_000
_INTERVAL = "crossValidationInterval"


class CrossValidate(Test):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.path = config.path("modelPath")
        self.pause = config.integer("sleepTimeBetweenRuns", 0)
        match config.integers(_INTERVAL):
            case [first, step, last] if step > 0 and first <= last:
                self.epochs = range(first, last + 1, step)
            case _:
                expected = "first:step:last, with a step from 1 and first <= last"
                raise config.error(_INTERVAL, f"{_INTERVAL} is {quoted(config.text(_INTERVAL))}; expected {expected}.")
        if self.epochs[MAX_MODELS:]:
            raise config.error(_INTERVAL, f"{_INTERVAL} is past the limit of {MAX_MODELS} models.")

    def _exists(self, path: Path) -> bool:
        """A training may be writing it just now, and the ranks must agree."""
        return all(self.job.ranks.each(path.exists()))

    def _models(self, *, logs_absent: bool) -> Iterator[Path]:
        """The last epoch's model has no number, so it stands in for the first one that is absent."""
        has_final = has_any = False
        for epoch in self.epochs:
            path = Path(f"{self.path}.{epoch}")
            if not self._exists(path):
                if logs_absent:
                    self.log.line(f"Model {path} does not exist.")
                if has_final or not self._exists(self.path):
                    continue
                path, has_final = self.path, True
            has_any = True
            yield path
        if not has_any:
            problem = f"neither the model '{self.path}' nor that of any epoch in {_INTERVAL} exists."
            raise self.config.error("modelPath", problem, MissingFileError)

    def run(self, result: CommandResult) -> None:
        reader = self.job.reader(self.config, "train")  # CNTK shuffles here unless told not to
        self.job.report_unread()
        for path in self._models(logs_absent=True):
            network = self.job.load(self.config, path)
            self.log.line(f"Model {path} --> ")
            result.models[str(path)] = self.measure(network, reader)
            time.sleep(self.pause)  # for a training that is still writing models
        self.log.line("Best models:")
        self.log.line("------------")
        for index, name in enumerate(next(iter(result.models.values()))):
            best = _best(result.models, name)
            error = result.models[best][name].mean
            self.log.line(f"Based on Err[{index}]: Best model = {best} with min err {error:.8g}")
            result.figures = result.figures or result.models[best]

    def check(self) -> None:
        nodes = []
        with self.job.tolerating((MissingFileError,)):
            for path in self._models(logs_absent=False):
                nodes = self.measured_nodes(self.job.load(self.config, path))
        self.job.check_reader(self.config, "train", nodes)


def _best(models: dict[str, Figures], name: str) -> str:
    """The first with the least. One that diverged is the worst."""
    means = {path: figures[name].mean for path, figures in models.items() if name in figures}
    return min(means, key=lambda path: (math.isnan(means[path]), means[path]))
