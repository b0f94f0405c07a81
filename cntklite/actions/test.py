"""The test action, also called eval."""

import math

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.training import Criterion
from cntklite.readers.base.reader import Reader
from cntklite.training.criteria import Figures, format_figure, format_figures, require_scalar
from cntklite.training.evaluator import CriterionMeter
from cntklite.training.reports.metrics import Metrics
from cntklite.training.reports.training_log import is_report_due


class Test(Action):
    uses_all_ranks = True

    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.minibatch_size = config.integers("minibatchSize", [40960], lowest=1)[0]
        self.epoch_size = config.integer("epochSize", 0)
        self.report_interval = config.integer("numMBsToShowResult", 100)
        self.first_reports = config.integer("firstMBsToShowResult", 0)
        self.metrics = Metrics.named_in(config, config.name)
        config.ignore("evalNodeNames", "maxSamplesInRAM", "numSubminibatches", "distributedMBReading")

    def measured_nodes(self, network: Network) -> list[ComputationNode]:
        tagged = dict.fromkeys(network.groups["evaluations"] + network.groups["criteria"])
        nodes = self.named_nodes(network, "evalNodeNames") or list(tagged)
        if not nodes:
            raise CntkError("there is nothing to measure; name nodes in evalNodeNames.", self.config.location)
        require_scalar(nodes)
        return nodes

    def run(self, result: CommandResult) -> None:
        reader, network = self.job.reader(self.config, "test"), self.job.model(self.config)
        self.job.report_unread()
        result.figures = self.measure(network, reader)
        if self.metrics and self.job.ranks.is_main:
            self.metrics.forget(lambda record: record.get("set") == "test")
            self.metrics.add("test", result.figures)

    def measure(self, network: Network, reader: Reader) -> Figures:
        evaluator = CriterionMeter(network, self.measured_nodes(network), self.job.ranks)
        reported: Figures | None = None
        number = reported_number = 0

        def report() -> None:
            figures = format_figures(evaluator.sums.figures(reported))
            self.log.line(f"Minibatch[{reported_number + 1}-{number}]: {figures}")

        for number in evaluator.run(reader, self.minibatch_size, self.epoch_size):
            if self.trace_level > 0 and is_report_due(number, self.report_interval, self.first_reports):
                report()
                reported, reported_number = evaluator.sums.figures(), number
        if self.trace_level > 0 and number > reported_number:
            report()

        evaluator.finish()
        figures, parts = evaluator.sums.figures(), []
        for node in evaluator.sums.nodes:
            figure = figures[node.name]
            parts.append(format_figure(node.name, figure))
            if isinstance(node, Criterion) and node.is_cross_entropy:
                parts.append(f"perplexity = {math.inf if figure.mean > 709 else math.exp(figure.mean):.8f}")
        self.log.line(f"Final Results: Minibatch[1-{number}]: {'; '.join(parts)}")
        return figures

    def check(self) -> None:
        self.check_model_and_reader("test", self.measured_nodes)
