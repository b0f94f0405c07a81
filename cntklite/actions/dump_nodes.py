"""The dumpNodes action: a model's nodes and values as text."""

import re
from pathlib import Path

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import located, quoted
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.writers.node_listing import write_listing

_ALL_NODES = "__AllNodes__"


class DumpNodes(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.node_name = config.text("nodeName", _ALL_NODES)
        default = Path(f"{config.path('modelPath')}.{self.node_name.replace('/', '_')}.txt")
        self.path = config.path("outputFile") if config.text("outputFile", "") else default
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
        if self.pattern.pattern:
            nodes = [node for node in network.nodes if self.pattern.fullmatch(node.name)]
            if not nodes:
                problem = f"no node's whole name matches the nodeNameRegex {quoted(self.pattern.pattern)}."
                raise self.config.error("nodeNameRegex", problem)
            return nodes
        with located(self.config.where("nodeName")):
            return network.nodes if self.node_name == _ALL_NODES else [network[self.node_name]]

    def run(self, result: CommandResult) -> None:
        network = self.job.load(self.config, keeps_precision=True)
        self.job.report_unread()
        write_listing(self.path, self._nodes(network), values=self.shows_values, metadata=self.shows_metadata)
        self.log.line(f"Written to {self.path}")

    def check(self) -> None:
        with self.job.tolerating():
            self._nodes(self.job.load(self.config))
