"""The dumpNodes action: a model's nodes and values as text."""

import re

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import quoted
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.writers.node_listing import write_listing

_ALL_NODES = "__AllNodes__"


class DumpNodes(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.node_name = config.text("nodeName", _ALL_NODES)
        self.path = config.path("outputFile", f"{config.path('modelPath')}.{self.node_name}.txt")
        self.shows_values = config.boolean("printValues", True)
        self.shows_metadata = config.boolean("printMetadata", True)
        if not (self.shows_values or self.shows_metadata):
            raise config.error(
                "printValues", "printValues and printMetadata are both false, so there is nothing to dump."
            )
        try:
            self.pattern = re.compile(config.text("nodeNameRegex", ""))
        except re.error as error:
            raise config.error("nodeNameRegex", f"nodeNameRegex is not a regular expression: {error}.") from None

    def _nodes(self, network: Network) -> list[ComputationNode]:
        nodes = network.nodes
        if self.pattern.pattern:
            return [node for node in nodes if self.pattern.fullmatch(node.name)]
        if self.node_name in network:
            return [network[self.node_name]]
        if self.node_name != _ALL_NODES:
            self.log.warn(
                f"there is no node {quoted(self.node_name)}, so all are dumped.", self.config.where("nodeName")
            )
        return nodes

    def run(self, result: CommandResult) -> None:
        network = self.job.load(self.config)
        self.job.report_unread()
        write_listing(self.path, self._nodes(network), values=self.shows_values, metadata=self.shows_metadata)
        self.log.line(f"Written to {self.path}")

    def check(self) -> None:
        with self.job.tolerating():
            self._nodes(self.job.load(self.config))
