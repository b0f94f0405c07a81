"""The write action."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.actions.node_unit_test import unit_test_query
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, quoted
from cntklite.core.layout import MBLayout
from cntklite.core.shape import TensorShape
from cntklite.core.types import Array
from cntklite.network.network import Network
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.readers.base.reader import Reader
from cntklite.system.files import atomic_write, check_output, encode, write_stdout
from cntklite.system.host import file_name_part
from cntklite.writers.registry import configured_writer
from cntklite.writers.style import as_sequences
from cntklite.writers.text import WriteFormat
from cntklite.writers.writer import Output, Writer

_UNFIT_FOR_FILE_NAMES = re.compile(r"[/\\\x00-\x1f]")

Sink = Callable[[str], object]


class Result(NamedTuple):
    """What the nodes came to on one minibatch."""

    values: Mapping[ComputationNode, Array]
    layouts: Mapping[str, MBLayout]
    keys: list[Any]  # of its sequences

    def sequences(self, node: ComputationNode) -> tuple[TensorShape, list[Array]]:
        return as_sequences(self.values[node], self.layouts[node.axis] if node.axis else None)


class Write(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.writes_gradients = config.boolean("nodeUnitTest", False)
        self.writer_config = config.section("writer") if config.has("writer") else None
        self.path: Path | None = None  # for standard output, or for a writer
        if self.writer_config:
            configured_writer(self.writer_config)  # a wrong type stops the run before any work
        elif config.text("outputPath") != "-":
            self.path = config.path("outputPath")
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
        paths = {
            node: Path(f"{self.path}.{file_name_part(_UNFIT_FOR_FILE_NAMES.sub('_', node.name))}") for node in nodes
        }
        owners: dict[str, ComputationNode] = {}
        for node, path in paths.items():
            check_output(path, named_at=self.config.where("outputPath"), feeds_commands=True)
            other = owners.setdefault(os.path.normcase(os.path.realpath(path)), node)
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
            sources = _copied(node, reader.source_files())
            file = files.enter_context(atomic_write(path, copy_of=sources, feeds_commands=True))
            sinks[node] = partial(_write_text, file)
        return sinks

    def run(self, result: CommandResult) -> None:
        reader, network = self.job.reader(self.config, "write"), self.job.model(self.config)
        if self.writer_config or not self.format.shows_keys:
            reader.forbid_skipping()
        nodes = self._nodes(network)
        self.connect(reader, network, nodes)
        plan, answers = unit_test_query(self.config, network, nodes) if self.writes_gradients else network.query(nodes)
        self.format.check_nodes(nodes)
        writer = self._writer(nodes, reader.source_files())
        self.job.report_unread()
        corpus = reader.load(plan.input_sizes)

        def results() -> Iterator[Result]:
            for minibatch, _, keys in reader.batches(plan.input_sizes, self.minibatch_size, 0, self.epoch_size):
                layouts = plan.run(minibatch)
                values = {node: plan.read(tensor) for node, tensor in answers.items()}
                yield Result(values, layouts, keys.tolist())
                result.samples_written += max(layout.frame_count for layout in layouts.values())

        with ExitStack() as files:
            if writer:
                writer.start(files, None if self.epoch_size else corpus.sequence_count)
                _write_sequences(writer, results())
            else:
                self._write_as_text(self._open(answers, reader, files), results())
        self.log.line(f"Written to {writer.destination}" if writer else f"Written to {self.path or '-'}*")
        self.log.line(f"Total Samples Evaluated = {result.samples_written}")

    def _writer(self, nodes: Collection[ComputationNode], sources: Sequence[Path]) -> Writer | None:
        if not self.writer_config:
            return None
        for node in nodes:
            if not node.axis:
                raise node.error("it has no value for each sample, which a writer section needs. Use outputPath.")
        outputs = [Output(node.name, math.prod(node.shape), _copied(node, sources)) for node in nodes]
        return configured_writer(self.writer_config)(self.writer_config, outputs)

    def _write_as_text(self, sinks: Mapping[ComputationNode, Sink], results: Iterable[Result]) -> None:
        for node, write in sinks.items():
            write(self.format.prologue(node.name))
        for number, result in enumerate(results):
            for node, write in sinks.items():
                self.format.check_values(node.name, result.values[node])
                shape, parts = result.sequences(node)
                write("".join(self.format.minibatch(node.name, shape, parts, number, result.keys)))
        for node, write in sinks.items():
            write(self.format.epilogue(node.name))

    def check(self) -> None:
        if network := self.check_model_and_reader("write", self._nodes):
            nodes = self._nodes(network)
            with self.job.tolerating():
                self.format.check_nodes(nodes)
                self._writer(nodes, [])
            if self.path:
                self._paths(nodes)


def _write_sequences(writer: Writer, results: Iterable[Result]) -> None:
    for result in results:
        parts = {node.name: result.sequences(node)[1] for node in result.values}
        for index, key in enumerate(result.keys):
            writer.write(key, {name: sequences[index] for name, sequences in parts.items()})


def _copied(node: ComputationNode, sources: Sequence[Path]) -> Sequence[Path]:
    return [] if _depends_on_weights(node) else sources


def _depends_on_weights(node: ComputationNode) -> bool:
    """A node that does not is only the data in another form, and so is as private."""
    sources = evaluation_order([node])
    return any(isinstance(source, LearnableParameter) and math.prod(source.shape) > 1 for source in sources)


def _write_text(file: BinaryIO, text: str) -> None:
    file.write(encode(text))
