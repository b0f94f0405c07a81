"""The predict action, which does in a config what `cntklite predict` does."""

from contextlib import ExitStack

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import located
from cntklite.readers.named_table.matching import open_matched
from cntklite.readers.named_table.options import column_names, configured_notation, table_path
from cntklite.system.files import require_file
from cntklite.tabular.output import write_predictions, writing
from cntklite.tabular.prediction import Predictor


class Predict(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self._key = "predictFile" if config.has("predictFile") else "file"
        self._path, self._notation = table_path(config, self._key), configured_notation(config)
        self._csv_path = config.path("outputFile")
        self._bare_path = config.path("outputPath") if config.text("outputPath", "") else None
        self._keep = column_names(config, "keptColumns")
        config.ignore("file")

    def run(self, result: CommandResult) -> None:
        with located(self.config.where("modelPath")):
            predictor = Predictor(self.job.load(self.config))
        self.job.report_unread()
        named_at, paths = self.config.where(self._key), filter(None, [self._csv_path, self._bare_path])
        with ExitStack() as files:
            matched = files.enter_context(
                open_matched(self._path, predictor.encoding, self._notation, self.log, named_at)
            )
            writes = [files.enter_context(writing(path, self._path)) for path in paths]
            log = self.log if self._key == "predictFile" else None  # a score on the training rows would mislead
            result.samples_written = write_predictions(predictor, matched, self._keep, *writes, log=log)
        self.log.line(f"Wrote {result.samples_written} predictions for {self._path} to {self._csv_path}.")

    def check(self) -> None:
        with self.job.tolerating():
            self.job.load(self.config)
        with self.job.tolerating():
            require_file(self._path, "data file", self.config.where(self._key))
