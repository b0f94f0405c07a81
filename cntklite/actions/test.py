"""The test action, also called eval."""

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.options import TRACING_OPTIONS
from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.readers.base.reader import Reader
from cntklite.training.criteria import Figures, format_figures, require_numbers
from cntklite.training.evaluator import CriterionMeter
from cntklite.training.reports.metrics import Metrics
from cntklite.training.reports.training_log import is_report_due
from cntklite.training.subminibatches import Splitting

USUAL_MINIBATCH_SIZE = 40960


class Test(Action):
    uses_all_ranks = True

    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.minibatch_size = config.integers("minibatchSize", [0], lowest=1)[0]  # 0 leaves it to the network's size
        self.epoch_size = self.own_epoch_size()
        self.report_interval = config.integer("numMBsToShowResult", 100)
        self.first_reports = config.integer("firstMBsToShowResult", 0)
        self.metrics = Metrics.named_in(config, config.name)
        self.splitting = Splitting.of(config)
        config.ignore("evalNodeNames", "distributedMBReading", *TRACING_OPTIONS)

    def measured_nodes(self, network: Network) -> list[ComputationNode]:
        tagged = dict.fromkeys(network.groups["evaluations"] + network.groups["criteria"])
        nodes = self.named_nodes(network, "evalNodeNames") or list(tagged)
        if not nodes:
            raise CntkError("there is nothing to measure; name nodes in evalNodeNames.", self.config.location)
        return nodes

    def run(self, result: CommandResult) -> None:
        reader, network = self.job.reader(self.config, "test"), self.job.model(self.config)
        self.job.report_unread()
        result.figures = self.measure(network, reader)
        if self.metrics and self.job.ranks.is_main:
            self.metrics.forget(lambda record: record.get("set") == "test")
            self.metrics.add("test", result.figures)
        require_numbers(result.figures)

    def measure(self, network: Network, reader: Reader) -> Figures:
        nodes = self.measured_nodes(network)
        self.connect(reader, network, nodes)
        meter = CriterionMeter(network, nodes, self.job.ranks, self.splitting)
        reported: Figures | None = None
        number = reported_number = 0

        def report() -> None:
            figures = format_figures(meter.sums.figures(reported))
            self.log.line(f"Minibatch[{reported_number + 1}-{number}]: {figures}")

        size = self.minibatch_size or min(USUAL_MINIBATCH_SIZE, meter.plan.samples_that_fit())
        for number in meter.run(reader, size, self.epoch_size):
            if self.trace_level > 0 and is_report_due(number, self.report_interval, self.first_reports):
                report()
                reported, reported_number = meter.sums.figures(), number
        if self.trace_level > 0 and number > reported_number:
            report()

        figures = meter.finish()
        self.log.line(meter.final_line())
        return figures

    def check(self) -> None:
        self.check_model_and_reader("test", self.measured_nodes)
