"""What the commands of one run share, and the contract of an action."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, repeat
from pathlib import Path
from typing import TYPE_CHECKING

from cntklite.actions.node_lists import check_later_node_lists, listed_nodes
from cntklite.actions.trainings import Training, has_random_weights, loads_a_model, trainings_in, trainings_of_builder
from cntklite.backends import Backend, select_backend
from cntklite.backends.cuda.options import GpuOptions
from cntklite.builders import build_network, find_builder
from cntklite.builders.context import BuildContext
from cntklite.builders.model_store import ModelStore
from cntklite.config.command_line import Config
from cntklite.config.outline import actions_of
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, MissingFileError, UnsupportedError, located
from cntklite.core.types import PRECISIONS, DType, precision_name
from cntklite.formats.binary.model_file import StoredModel
from cntklite.network.free_inputs import fit_to_streams, free_inputs
from cntklite.network.network import Network
from cntklite.network.plan import input_sizes
from cntklite.network.queries import find_query_ids
from cntklite.network.validation import evaluation_order
from cntklite.nodes.node import ComputationNode
from cntklite.readers import Purpose, create_reader
from cntklite.readers.base.reader import Reader
from cntklite.system.files import as_on_disk
from cntklite.system.log import Log
from cntklite.system.ranks import Ranks
from cntklite.system.workspace import current_workspace
from cntklite.training.criteria import EpochFigures, Figures
from cntklite.training.reports.training_log import log_network
from cntklite.writers.node_listing import write_listing
from cntklite.writers.tracing import trace_nodes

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


class _Models(ModelStore):
    """A store that notes whether any model that it has read holds doubles."""

    has_read_doubles = False

    def read(self, path: Path, named_at: Location | None) -> StoredModel:
        model = super().read(path, named_at)
        self.has_read_doubles |= precision_name(model.dtype) == "double"
        return model


class Job:
    """Builds and loads networks and makes readers for the commands of one run."""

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
        self.models = _Models(log)
        self.later_commands: list[Section] = []  # those of this run that have not started
        self._notices: set[str] = {""}

    @cached_property
    def unobserved_root(self) -> Section:
        """The config for looking ahead in, without making its options count as used."""
        return self.root.unobserved()

    @cached_property
    def trainings(self) -> list[Training]:
        return trainings_in(self.unobserved_root)

    def precision_keeping(self, *, doubles: bool) -> str:
        """The precision for a model that is saved again. Only a `precision` in the config rounds its doubles."""
        return "double" if doubles and not self.root.has("precision") else self.precision

    def backend(self, config: Section) -> Backend:
        device, excluded = config.text("deviceId", "auto"), config.integers("excludedDevices", [], lowest=-1)
        defaults = zip(GPU_KEYS, GpuOptions(), strict=True)
        options = GpuOptions(*(config.boolean(key, default) for key, default in defaults))
        with located(config.where("deviceId")):
            backend = select_backend(
                device, self._threads, share_buffers=self._shares_buffers, options=options, excluded=excluded
            )
        if backend.notice not in self._notices:
            self._notices.add(backend.notice)
            self.log.line(backend.notice)
        return backend

    def build_context(self, config: Section) -> BuildContext:
        shared = self._folders, self._seeds, self._ndl_seeds, self.models, self._ndl_macros, self.only_checks
        return BuildContext(self.precision, self.backend(config), self.log, config.integer("traceLevel", 0), *shared)

    def build(self, config: Section, *, keeps_precision: bool = False) -> Network:
        """Runs the builder that is visible from the section."""
        self.models.has_read_doubles = False
        context = self.build_context(config)
        network = build_network(config, context)
        precision = self.precision_keeping(doubles=keeps_precision and self.models.has_read_doubles)
        if precision != self.precision:
            network = build_network(config, replace(context, precision=precision))
        if (key := find_builder(config)) == "NDLNetworkBuilder":
            builder = config.section(key)
            if builder.text("dumpFileName", "") and self.ranks.is_main and not self.only_checks:
                write_listing(builder.path("dumpFileName"), network.nodes, values=False, metadata=True)
        self._log_validation(config, network)
        if self.later_commands and config.has("SGD") and "train" in actions_of(config):
            check_later_node_lists(config, network, self.later_commands)
        return network

    def sketch(self, config: Section) -> Network:
        """Builds a network only to look at it. No weights are drawn, no seeds are used up, and nothing is logged."""
        log = Log()
        log.uses_stderr = False
        context = BuildContext(
            self.precision, select_backend("reference"), log, 0, self._folders, count(1), count(1), ModelStore(log)
        )
        return build_network(config, replace(context, only_checks=True))

    def load(self, config: Section, path: Path | None = None, *, keeps_precision: bool = False) -> Network:
        """Loads the model at `path`, by default the section's modelPath."""
        path, named_at = path or config.path("modelPath"), config.where("modelPath")
        # A model that is yet to be trained must not give way to one whose name differs in letter case.
        if not (path.exists() or any(training.saves(path) for training in self.trainings)):
            path = as_on_disk(path)
        model = self.models.read(path, named_at)
        precision = self.precision_keeping(doubles=keeps_precision and precision_name(model.dtype) == "double")
        network = Network.assemble(model.nodes, model.groups, precision, self.backend(config), model.records)
        self._log_validation(config, network)
        return network

    def model(self, config: Section, *, keeps_precision: bool = False) -> Network:
        """The network that a command runs on data.

        As in CNTK, a builder that is visible from the command wins over modelPath. But a builder that a training
        uses stands for what that training makes of it.
        """
        if not (key := find_builder(config)):
            return self.load(config, keeps_precision=keeps_precision)
        if path := self._trained_model(config):
            try:
                return self.load(config, path, keeps_precision=keeps_precision)
            except MissingFileError:
                problem = f"the model '{path}' does not exist yet, and its {key} has only untrained weights."
                error = MissingFileError(f"{problem} Run the command that trains it first.", config.where(key))
                if self.only_checks:
                    self.log.warn(error.message, error.location)
                elif not loads_a_model(config) or has_random_weights(self.sketch(config)):
                    raise error from None
            return self.build(config, keeps_precision=keeps_precision)
        network = self.build(config, keeps_precision=keeps_precision)
        if config.has("modelPath") and has_random_weights(network):
            problem = f"'{config.name}' does not load modelPath, but uses the untrained weights of this {key}."
            self.log.warn(f"{problem} Remove the builder to use the model.", config.where(key))
        return network

    def _trained_model(self, config: Section) -> Path | None:
        """Where the trained form of the command's builder is saved, if any training of the config uses that."""
        unobserved = self.unobserved_root.section(config.name)
        paths = {training.model_path for training in trainings_of_builder(unobserved, self.trainings, self.sketch)}
        if not paths:
            return None
        if config.has("modelPath"):
            return config.path("modelPath")
        if len(paths) > 1:
            problem = f"several commands train this network, so '{config.name}' needs a modelPath to choose one."
            raise CntkError(problem, config.location)
        return paths.pop()

    def _log_validation(self, config: Section, network: Network) -> None:
        if config.integer("traceLevel", 0) > 0:
            self.log.line("Validating network, final pass.")
            for node in network.nodes:
                self.log.line(f"Validating --> {node.prototype()}")

    def reader(self, config: Section, purpose: Purpose, key: str = "reader", dtype: DType | None = None) -> Reader:
        reader = create_reader(config.section(key), dtype or self.dtype, self.log, purpose)
        for path in reader.source_files():
            if path.exists() and path not in reader.output_files():  # a label map may be written first, and then read
                current_workspace().protect(path, "data file")
        current_workspace().protect_images(reader.named_files)
        return reader

    def bind(self, reader: Reader, network: Network, nodes: Sequence[ComputationNode]) -> None:
        """Fits a reader and the network whose `nodes` it is about to feed to each other. Compile only after this."""
        reader.use_model_records(network.records)
        if free_inputs(evaluation_order(nodes)):  # a reader may not know its dimensions yet
            fit_to_streams(nodes, reader.dimensions, reader.sample_shape)
        reader.keep_queries_together(find_query_ids(nodes))

    def report_unread(self, *, misspelt_only: bool = False) -> None:
        """Ends the reading of options. `misspelt_only` is for a config of which only a part has been looked at."""
        if misspelt_only:
            self.root.usage.refuse_slips()
        for message, location in self.root.usage.unread(misspelt_only=misspelt_only):
            self.log.warn(message, location)
        self.log.open_file()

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
    """What a command does. `run` reads all its options, calls `job.report_unread`, and then starts on the data."""

    uses_all_ranks = False  # otherwise the main one runs it alone

    def __init__(self, config: Section, job: Job) -> None:
        self.config, self.job, self.log = config, job, job.log
        self.trace_level = config.integer("traceLevel", 0)
        config.ignore("deviceId", "excludedDevices", *GPU_KEYS)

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
            trace_nodes(network, self.config, self.log)
        self.job.check_reader(self.config, purpose, nodes_of(network) if network else [])
        return network

    def connect(self, reader: Reader, network: Network, nodes: Sequence[ComputationNode]) -> None:
        """Prepares a network to compute `nodes` from the reader's data, with any tracing that the command asks for."""
        trace_nodes(network, self.config, self.log)
        self.job.bind(reader, network, nodes)

    def named_nodes(self, network: Network, key: str) -> list[ComputationNode]:
        return listed_nodes(self.config, key, network)

    def own_epoch_size(self) -> int:
        """The samples to read, or 0 for one sweep. An inherited epochSize is training's, and would lose rows."""
        if self.config.has_own("epochSize"):
            return self.config.integer("epochSize", 0)
        if self.config.text("epochSize", "0") != "0" and not self.job.trainings:
            problem = f"'{self.config.name}' reads all its data once. To limit that, put epochSize in its own section."
            self.log.warn(problem, self.config.where("epochSize"))
        return 0
