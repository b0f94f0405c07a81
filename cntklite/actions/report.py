"""The report action: a test of a table's model, followed by a result that people can read."""

import numpy as np

from cntklite.actions.job import CommandResult
from cntklite.actions.test import Test
from cntklite.core.errors import CntkError
from cntklite.readers.named_table.fitting import of_rows
from cntklite.readers.named_table.labels import labels_of_rows
from cntklite.readers.named_table.reader import TableReader
from cntklite.tabular.prediction import Predictor
from cntklite.tabular.scores import new_score

_ROWS_AT_ONCE = 4096


class Report(Test):
    """It always loads modelPath, so a config can have its builder at the top level."""

    def run(self, result: CommandResult) -> None:
        reader, network = self._reader(), self.job.load(self.config)
        if self.job.root.texts("command", []) == [self.config.name] and self.config.has("predictFile"):
            problem = f"'{self.config.name}' does not read predictFile. To score another table, give it as file=."
            self.log.warn(problem, self.config.where("predictFile"))
        self.job.report_unread()
        result.figures = self.measure(network, reader)

        predictor, chosen = Predictor(network), reader.chosen_rows()
        assert chosen.labels  # or measuring would have failed
        score = new_score(predictor.target)
        for rows in np.array_split(np.arange(chosen.row_count), -(-chosen.row_count // _ROWS_AT_ONCE)):
            values = {name: of_rows(column, rows) for name, column in chosen.values.items()}
            score.add(labels_of_rows(chosen.labels, rows), predictor.outputs(predictor.inputs(values, len(rows))))
        self.log.line()
        self.log.line(f"On {score.count} {'held-out ' if chosen.are_held_out else ''}rows of {reader.path}:")
        for line in score.lines():
            self.log.line(line)

    def _reader(self) -> TableReader:
        reader = self.job.reader(self.config, "test")
        if not isinstance(reader, TableReader):
            raise CntkError("the report action needs a TableReader; use the test action.", self.config.where("reader"))
        return reader

    def check(self) -> None:
        with self.job.tolerating():
            self._reader().require_files()
            self.measured_nodes(self.job.load(self.config))
