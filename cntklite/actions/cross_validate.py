"""The cv action: tests the models of several epochs, and names the best."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

from cntklite import formats
from cntklite.actions.job import CommandResult, Job
from cntklite.actions.test import Test
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, MissingFileError, quoted
from cntklite.nodes.node import ComputationNode
from cntklite.training.criteria import as_cost
from cntklite.training.origin.record import read_record
from cntklite.training.scaled_figures import higher_is_better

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
        """Whether all ranks see the file. A training may be writing it just now."""
        return all(self.job.ranks.each(path.exists()))

    def _models(self, *, logs_absent: bool) -> Iterator[Path]:
        """Yields the models to test. The final one has no number, so it stands in for the first that is absent."""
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

    def _latest_run(self) -> str | None:
        """Returns the training run that wrote the untrained model, which is the last one to have started."""
        path = Path(f"{self.path}.0")
        record = read_record(formats.load(path).records, path) if self._exists(path) else None
        return record.run if record and record.epochs == 0 and record.own_checksum else None

    def run(self, result: CommandResult) -> None:
        reader = self.job.reader(self.config, "validate")
        self.job.report_unread()
        judges: dict[str, ComputationNode] = {}
        latest_run = self._latest_run()
        for path in self._models(logs_absent=True):
            network = self.job.load(self.config, path)
            if latest_run and (record := read_record(network.records, path)) and record.run != latest_run:
                self.log.line(f"Model {path} is left over from an earlier training, and is skipped.")
                continue
            self.log.line(f"Model {path} --> ")
            result.models[str(path)] = self.measure(network, reader)
            judges = judges or {node.name: node for node in self.measured_nodes(network)}
            time.sleep(self.pause)  # for a training that is still writing models
        if not judges:
            raise self.config.error(_INTERVAL, f"all models in {_INTERVAL} are left over from an earlier training.")
        self.log.line("Best models:")
        self.log.line("------------")
        for index, (name, node) in enumerate(judges.items()):
            means = {path: figures[name].mean for path, figures in result.models.items() if name in figures}
            best = _best(means, node)
            extreme = "max value" if higher_is_better(node) else "min err"
            self.log.line(f"Based on Err[{index}]: Best model = {best} with {extreme} {means[best]:.8g}")
            result.figures = result.figures or result.models[best]

    def check(self) -> None:
        nodes = []
        with self.job.tolerating((MissingFileError,)):
            for path in self._models(logs_absent=False):
                nodes = self.measured_nodes(self.job.load(self.config, path))
        self.job.check_reader(self.config, "validate", nodes)


def _best(means: dict[str, float], node: ComputationNode) -> str:
    """Returns the first of the models with the best figure."""
    best = min(means, key=lambda path: as_cost(means[path], node))
    if not math.isfinite(means[best]):
        raise CntkError(f"there is no best model: the figure of {quoted(node.name)} is not finite for any of them.")
    return best
