"""The write action."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.system.files import atomic_write, encode
from cntklite.writers.text import WriteFormat

STANDARD_OUTPUT = Path("-")


class Write(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        if config.has("writer"):
            raise config.unsupported("writer", "A writer section")
        if config.boolean("nodeUnitTest", False):
            raise config.unsupported("nodeUnitTest")
        self.path = config.path("outputPath")
        self.minibatch_size = config.integers("minibatchSize", [2048], lowest=1)[0]
        self.epoch_size = config.integer("epochSize", 0)
        self.format = WriteFormat(config.section("format", required=False), self.log)
        config.ignore("outputNodeNames", "writeSequenceKey")  # %k always works

    def _nodes(self, network: Network) -> list[ComputationNode]:
        is_listed = bool(self.config.texts("outputNodeNames", []))
        nodes = self.named_nodes(network, "outputNodeNames") if is_listed else network.groups["outputs"]
        if not nodes:
            raise CntkError(
                "there is nothing to write; name nodes in outputNodeNames.", self.config.where("outputNodeNames")
            )
        return nodes

    def _open(self, node: ComputationNode, files: ExitStack) -> Callable[[str], object]:
        if self.path == STANDARD_OUTPUT:
            return sys.stdout.write
        # The name may come from a model file, and must not lead out of the folder.
        file = files.enter_context(atomic_write(Path(f"{self.path}.{node.name.replace('/', '_')}")))
        return lambda text: file.write(encode(text))

    def run(self, result: CommandResult) -> None:
        reader, network = self.job.reader(self.config, "write"), self.job.model(self.config)
        plan, answers = network.query(self._nodes(network))
        self.job.report_unread()
        reader.load(plan.input_sizes)
        with ExitStack() as files:
            sinks = {node: self._open(node, files) for node in answers}
            for node, write in sinks.items():
                write(self.format.prologue(node.name))
            batches = reader.batches(plan.input_sizes, self.minibatch_size, 0, self.epoch_size)
            for number, (minibatch, _, keys) in enumerate(batches):
                layouts = plan.run(minibatch)
                for node, write in sinks.items():
                    values = plan.read(answers[node])
                    if node.axis:
                        parts = layouts[node.axis].split(values.reshape(len(values), -1))
                    else:  # a matrix is written as one sequence of its columns
                        parts = [values.reshape(-1, *node.shape[:1] or (1,))]
                    shape = node.shape if node.axis else node.shape[:1]
                    write("".join(self.format.minibatch(node.name, shape, parts, number, keys.tolist())))
                result.samples_written += max(layout.frame_count for layout in layouts.values())
            for node, write in sinks.items():
                write(self.format.epilogue(node.name))
        sys.stdout.flush()
        self.log.line(f"Written to {self.path}*")
        self.log.line(f"Total Samples Evaluated = {result.samples_written}")

    def check(self) -> None:
        self.check_model_and_reader("write", self._nodes)
