"""The write action."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, quoted
from cntklite.network.network import Network
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.readers.base.reader import Reader
from cntklite.system.files import atomic_write, check_output, encode, write_stdout
from cntklite.writers.style import as_sequences
from cntklite.writers.text import WriteFormat

_UNFIT_FOR_FILE_NAMES = re.compile(r"[/\\\x00-\x1f]")

Sink = Callable[[str], object]


class Write(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        if config.has("writer"):
            raise config.unsupported("writer", "A writer section")
        if config.boolean("nodeUnitTest", False):
            raise config.unsupported("nodeUnitTest")
        self.path = None if config.text("outputPath") == "-" else config.path("outputPath")  # or standard output
        self.minibatch_size = config.integers("minibatchSize", [2048], lowest=1)[0]
        self.epoch_size = self.own_epoch_size()
        self.format = WriteFormat(config.section("format", required=False))
        config.ignore("outputNodeNames", "writeSequenceKey")  # %k always works

    def _nodes(self, network: Network) -> list[ComputationNode]:
        is_listed = bool(self.config.texts("outputNodeNames", []))
        nodes = self.named_nodes(network, "outputNodeNames") if is_listed else network.groups["outputs"]
        if not nodes:
            raise CntkError(
                "there is nothing to write; name nodes in outputNodeNames.", self.config.where("outputNodeNames")
            )
        return nodes

    def _paths(self, nodes: Iterable[ComputationNode]) -> dict[ComputationNode, Path]:
        """The file for each node. A name may come from a model file, and must not lead out of the folder."""
        paths = {node: Path(f"{self.path}.{_UNFIT_FOR_FILE_NAMES.sub('_', node.name)}") for node in nodes}
        owners: dict[str, ComputationNode] = {}
        for node, path in paths.items():
            check_output(path, named_at=self.config.where("outputPath"), feeds_commands=True)
            other = owners.setdefault(os.path.realpath(path), node)
            if other is not node and (path.is_file() or not path.exists()):
                problem = f"the nodes {quoted(other.name)} and {quoted(node.name)} would both be written to '{path}'."
                raise self.config.error("outputPath", f"{problem} Write them in separate commands.")
        return paths

    def _open(
        self, nodes: Collection[ComputationNode], reader: Reader, files: ExitStack
    ) -> dict[ComputationNode, Sink]:
        if self.path is None:
            return dict.fromkeys(nodes, write_stdout)
        sinks: dict[ComputationNode, Sink] = {}
        for node, path in self._paths(nodes).items():
            sources = [] if _depends_on_weights(node) else reader.source_files()
            file = files.enter_context(atomic_write(path, copy_of=sources, feeds_commands=True))
            sinks[node] = partial(_write_text, file)
        return sinks

    def run(self, result: CommandResult) -> None:
        reader, network = self.job.reader(self.config, "write"), self.job.model(self.config)
        nodes = self._nodes(network)
        self.connect(reader, network, nodes)
        plan, answers = network.query(nodes)
        self.format.check_nodes(nodes)
        self.job.report_unread()
        reader.load(plan.input_sizes)
        with ExitStack() as files:
            sinks = self._open(answers, reader, files)
            for node, write in sinks.items():
                write(self.format.prologue(node.name))
            batches = reader.batches(plan.input_sizes, self.minibatch_size, 0, self.epoch_size)
            for number, (minibatch, _, keys) in enumerate(batches):
                layouts = plan.run(minibatch)
                for node, write in sinks.items():
                    values = plan.read(answers[node])
                    self.format.check_values(node.name, values)
                    shape, parts = as_sequences(values, layouts[node.axis] if node.axis else None)
                    write("".join(self.format.minibatch(node.name, shape, parts, number, keys.tolist())))
                result.samples_written += max(layout.frame_count for layout in layouts.values())
            for node, write in sinks.items():
                write(self.format.epilogue(node.name))
        self.log.line(f"Written to {self.path or '-'}*")
        self.log.line(f"Total Samples Evaluated = {result.samples_written}")

    def check(self) -> None:
        if network := self.check_model_and_reader("write", self._nodes):
            nodes = self._nodes(network)
            with self.job.tolerating():
                self.format.check_nodes(nodes)
            if self.path:
                self._paths(nodes)


def _depends_on_weights(node: ComputationNode) -> bool:
    """A node that does not is only the data in another form, and so is as private."""
    sources = evaluation_order([node])
    return any(isinstance(source, LearnableParameter) and math.prod(source.shape) > 1 for source in sources)


def _write_text(file: BinaryIO, text: str) -> None:
    file.write(encode(text))
