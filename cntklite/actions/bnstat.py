"""The bnstat action: estimates the statistics of batch normalization anew, for the weights that training ended with."""

from functools import partial
from itertools import chain, count, islice
from pathlib import Path

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.network.network import Network
from cntklite.network.plan import input_sizes
from cntklite.network.recording import Recording
from cntklite.network.resizing import compiled
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.normalization import BatchNormalization, record_running_statistics
from cntklite.nodes.parameters import LearnableParameter
from cntklite.system.files import check_output


class BatchNormalizationStatistics(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.iterations = config.integer("itersPerNode", 30, lowest=1)
        self.minibatch_size = config.integers("minibatchSize", [40960], lowest=1)[0]
        is_named = config.text("newModelPath", "") or not config.has("modelPath")
        self.path = config.path("newModelPath") if is_named else Path(f"{config.path('modelPath')}.PBN")
        config.ignore("evalNodeNames", "enableDistributedMBReading")

    def _nodes(self, network: Network) -> list[ComputationNode]:
        tagged = network.groups["evaluations"] + network.groups["criteria"] or network.groups["outputs"]
        needed = evaluation_order(self.named_nodes(network, "evalNodeNames") or tagged)
        nodes: list[ComputationNode] = [node for node in needed if isinstance(node, BatchNormalization)]
        if not nodes:
            problem = "no BatchNormalization is among the nodes that are evaluated, so there is nothing to estimate."
            raise self.config.error("evalNodeNames", problem)
        return nodes

    def run(self, result: CommandResult) -> None:
        network = self.job.model(self.config, keeps_precision=True)
        reader, nodes = self.job.reader(self.config, "train", dtype=network.dtype), self._nodes(network)
        self.connect(reader, network, nodes)
        check_output(self.path, "model")
        self.job.report_unread()
        for node in nodes:
            node.configure(normalizationTimeConstant=-1, blendTimeConstant=0)  # a plain average
            for statistic in node.running_statistics:
                assert isinstance(statistic, LearnableParameter)
                statistic.value = 0
        # One epoch is enough, unless sequences are longer than a minibatch.
        inputs, samples = input_sizes(nodes), len(nodes) * self.iterations * self.minibatch_size
        minibatches = chain.from_iterable(
            reader.minibatches(inputs, self.minibatch_size, epoch, samples) for epoch in count()
        )
        for node in nodes:  # each sees those before it as evaluation will
            assert isinstance(node, BatchNormalization)
            self.log.line(f"Estimating Statistics --> {node.name}")
            plan = compiled(partial(_estimation, node, network), network.backend)
            for minibatch, _ in islice(minibatches, self.iterations):
                plan.run(minibatch)
            node.freeze()
        network.Save(self.path)
        self.log.line(f"Model with {len(network.nodes)} nodes saved as '{self.path}'.")

    def check(self) -> None:
        if network := self.check_model_and_reader("train", self._nodes):
            self.job.models.plan(self.path, network)


def _estimation(node: BatchNormalization, network: Network) -> Recording:
    recording = Recording([node], network.dtype, training=True)
    record_running_statistics([node], recording.values)
    return recording
