"""What the commands of one run share, and the contract of an action."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, repeat
from pathlib import Path
from typing import TYPE_CHECKING

from cntklite.backends import Backend, select_backend
from cntklite.backends.cuda.options import GpuOptions
from cntklite.builders import build_network, find_builder
from cntklite.builders.context import BuildContext
from cntklite.builders.model_store import ModelStore
from cntklite.config.command_line import Config
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, MissingFileError, UnsupportedError, located
from cntklite.core.types import PRECISIONS
from cntklite.network.network import Network
from cntklite.network.plan import input_sizes
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.readers import Purpose, create_reader
from cntklite.readers.base.reader import Reader
from cntklite.system.log import Log
from cntklite.system.ranks import Ranks
from cntklite.training.criteria import EpochFigures, Figures
from cntklite.training.reports.training_log import log_network
from cntklite.writers.node_listing import write_listing

if TYPE_CHECKING:
    from cntklite.builders.ndl.syntax import Definition

GPU_KEYS = ("cudaGraphs", "cuBLAS", "allowTF32")  # in the order of GpuOptions


@dataclass
class CommandResult:
    """What one action of one command gave."""

    command: str
    action: str
    figures: Figures = field(default_factory=dict)  # of a test, the last epoch trained, or the best model of a cv
    epochs: list[EpochFigures] = field(default_factory=list)
    samples_written: int = 0
    models: dict[str, Figures] = field(default_factory=dict)  # of a cv, by path


class Job:
    def __init__(self, config: Config, log: Log, *, only_checks: bool = False, ranks: Ranks | None = None) -> None:
        self.ranks = ranks or Ranks()
        self.root, self.log, self._folders, self.only_checks = config.root, log, config.folders, only_checks
        self.precision = self.root.choice("precision", list(PRECISIONS), "float")
        self.dtype = PRECISIONS[self.precision]
        self._threads = self.root.integer("numCPUThreads", 0, lowest=-(2**31))
        self._shares_buffers = self.root.boolean("shareNodeValueMatrices", True)
        seeds_are_constant = self.root.boolean("forceConstantRandomSeed", False)
        self._seeds: Iterator[int] = repeat(1) if seeds_are_constant else count(1)
        self._ndl_seeds: Iterator[int] = repeat(1) if seeds_are_constant else count(1)
        self._ndl_macros: dict[str, Definition] = {}
        self.models = ModelStore(log)
        self._notices: set[str] = {""}

    def backend(self, config: Section) -> Backend:
        device = self.ranks.device(config.text("deviceId", "auto"))
        options = GpuOptions(
            *(config.boolean(key, default) for key, default in zip(GPU_KEYS, GpuOptions(), strict=True))
        )
        with located(config.where("deviceId")):
            backend = select_backend(device, self._threads, share_buffers=self._shares_buffers, options=options)
        if backend.notice not in self._notices:
            self._notices.add(backend.notice)
            self.log.line(backend.notice)
        return backend

    def build_context(self, config: Section) -> BuildContext:
        shared = self._folders, self._seeds, self._ndl_seeds, self.models, self._ndl_macros, self.only_checks
        return BuildContext(self.precision, self.backend(config), self.log, config.integer("traceLevel", 0), *shared)

    def build(self, config: Section) -> Network:
        network = build_network(config, self.build_context(config))
        if (key := find_builder(config)) == "NDLNetworkBuilder":
            builder = config.section(key)
            if builder.text("dumpFileName", "") and self.ranks.is_main and not self.only_checks:
                write_listing(builder.path("dumpFileName"), network.nodes, values=False, metadata=True)
        return network

    def load(self, config: Section, path: Path | None = None) -> Network:
        path, named_at = path or config.path("modelPath"), config.where("modelPath")
        return self.models.load(path, named_at, self.precision, self.backend(config))

    def model(self, config: Section) -> Network:
        """As in CNTK, a builder that is visible from the command wins over modelPath."""
        if not (key := find_builder(config)):
            return self.load(config)
        network = self.build(config)
        is_untrained = any(isinstance(node, LearnableParameter) and node.is_random for node in network.nodes)
        if config.has("modelPath") and is_untrained:
            problem = f"'{config.name}' does not load modelPath, but uses the untrained weights of this {key}."
            self.log.warn(f"{problem} Keep the builder inside the train command.", config.where(key))
        return network

    def reader(self, config: Section, purpose: Purpose, key: str = "reader") -> Reader:
        return create_reader(config.section(key), self.dtype, self.log, purpose)

    def report_unread(self, *, misspelt_only: bool = False) -> None:
        for message, location in self.root.usage.unread(misspelt_only=misspelt_only):
            self.log.warn(message, location)

    @contextmanager
    def tolerating(self, kinds: tuple[type[CntkError], ...] = (MissingFileError, UnsupportedError)) -> Iterator[None]:
        """For `check`: what is absent or unsupported is a warning, and ends only this part of the checking."""
        try:
            yield
        except kinds as error:
            self.log.warn(error.message, error.location)
            self.root.usage.forget_sections()  # the options after the one that failed were never looked at

    def check_reader(
        self, config: Section, purpose: Purpose, nodes: Sequence[ComputationNode], key: str = "reader"
    ) -> None:
        with self.tolerating():
            reader = self.reader(config, purpose, key)
            reader.streams_for(input_sizes(nodes))
            reader.require_files()


class Action(ABC):
    """`run` reads all its options, then calls `job.report_unread`, and only then starts on the data."""

    uses_all_ranks = False  # otherwise the main one runs it alone

    def __init__(self, config: Section, job: Job) -> None:
        self.config, self.job, self.log = config, job, job.log
        self.trace_level = config.integer("traceLevel", 0)
        config.ignore("deviceId", *GPU_KEYS)

    @abstractmethod
    def run(self, result: CommandResult) -> None: ...

    @abstractmethod
    def check(self) -> None:
        """Finds the errors that `run` would, as far as it can without reading data or writing anything."""

    def check_model_and_reader(
        self, purpose: Purpose, nodes_of: Callable[[Network], list[ComputationNode]]
    ) -> Network | None:
        """The `check` of an action that runs a model on data. The model may not be there yet."""
        network = None
        with self.job.tolerating((MissingFileError,)):
            network = self.job.model(self.config)
            log_network(self.log, network, None, self.trace_level)
        self.job.check_reader(self.config, purpose, nodes_of(network) if network else [])
        return network

    def named_nodes(self, network: Network, key: str) -> list[ComputationNode]:
        """The nodes that an option lists. As in CNTK, names that the network lacks are skipped."""
        nodes = []
        for name in self.config.texts(key, []):
            try:
                nodes.append(network[name])
            except CntkError as error:
                self.log.warn(f"{key}: {error.message} It is skipped.", self.config.where(key))
        return list(dict.fromkeys(nodes))
