"""The train action."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from cntklite.actions.job import Action, CommandResult, Job
from cntklite.builders import find_builder
from cntklite.config.section import Section
from cntklite.core.errors import MissingFileError, located
from cntklite.network.free_inputs import fit_to_streams, free_inputs
from cntklite.network.network import Network
from cntklite.network.queries import find_query_ids
from cntklite.nodes.node import ComputationNode
from cntklite.readers.base.reader import Reader
from cntklite.system.interruption import Interruption
from cntklite.training.epochs import Run, TrainerMaker, needed_inputs, training_criteria
from cntklite.training.evaluator import prepare_for_measuring
from cntklite.training.feed import Feed
from cntklite.training.options import SGDOptions, is_parallel
from cntklite.training.origin.checksums import value_checksum
from cntklite.training.origin.record import Options, TrainingRecord, noting_options
from cntklite.training.origin.request import Request
from cntklite.training.origin.resumption import Resumption, Start
from cntklite.training.reports.training_log import log_network
from cntklite.training.reports.watchers import Watchers
from cntklite.training.sgd import SGD
from cntklite.training.storage.locking import lock_model_path
from cntklite.training.storage.model_files import ModelFiles
from cntklite.training.storage.saving import number_final_model
from cntklite.training.trainer import Trainer
from cntklite.writers.tracing import trace_nodes


class Train(Action):
    """Trains the builder's network, unless modelPath already holds the result or a part of it."""

    uses_all_ranks = True

    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.sgd_section = config.section("SGD")
        self.noted_options: Options = {}  # for the training record
        self._noted_reader_options: Options = {}
        self._resumes = config.boolean("makeMode", True)
        self.has_own_network = find_builder(config) is not None  # it counts as used even if a model takes its place

    def run(self, result: CommandResult) -> None:
        self._read_options()
        self._make_readers()
        job, options = self.job, self._options
        keeps_best = bool(options.early_stopping and options.early_stopping.keeps_best)
        files = ModelFiles(options.model_path, options.max_epochs, numbers_last=keeps_best)
        with ExitStack() as held:
            start, built = self._find_start(files, held) if job.ranks.is_main else (None, None)
            if (start := self._shared(start)) is None:
                job.report_unread()
                self.log.line(f"Final model exists: {options.model_path}")
                self.log.line("No further training is necessary.")
                return
            network = built or self._first_network(files, start)
            self._ready(network)
            run = Run(
                options,
                files,
                self.feed(self._reader, options),
                self._cv_reader,
                value_checksum((start.record.data, start.record.reader_options)),
                self._make_trainer,
                self._ready,
                job.ranks,
                self.log,
                self._watchers,
                Interruption(job.ranks),
            )
            with located(self.config.where("SGD")):
                sgd = SGD(run, network, start)
            job.report_unread()
            log_network(self.log, network, sgd.epochs.trainer.criterion, options.trace_level)
            result.epochs = sgd.train()
        result.figures = result.epochs[-1].training if result.epochs else {}

    def starting_line(self) -> str:
        return "Creating virgin network."

    def new_network(self) -> Network:
        return self.job.build(self.config)

    def feed(self, reader: Reader, options: SGDOptions) -> Feed:
        return Feed(reader, options.epoch_size)

    def criteria(self, network: Network) -> list[ComputationNode]:
        names = [self.sgd_section.text(key, "") for key in ("trainCriterionNodeName", "evalCriterionNodeName")]
        with located(self.config.where("SGD")):
            return training_criteria(network, *names)

    def _read_options(self) -> None:
        config, section = self.config, self.sgd_section
        with noting_options(config, self.noted_options):
            options = self._options = SGDOptions(section)
            self._make_trainer = self._trainer_maker(options)
        if options.early_stopping:  # the section may be empty
            self.noted_options["SGD.EarlyStopping"] = "on"
        if options.saves_best_models and not config.has("cvReader"):
            problem = "saveBestModelPerCriterion needs a cvReader, whose figures say which model is best."
            raise section.error("saveBestModelPerCriterion", problem)
        if options.checked_digits is not None and self.job.precision != "double":
            problem = "gradientcheck needs precision=double, since finite differences of floats are too coarse."
            raise section.error("gradientcheck", problem)
        self._watchers = Watchers(section, config.name, options, writes=self.job.ranks.is_main)

    def _trainer_maker(self, sgd: SGDOptions) -> TrainerMaker:
        """Chooses the trainer. A lone process has no models to merge, but it quantizes or delays gradients."""
        job = self.job
        if not is_parallel(job.root, job.ranks.count > 1):
            return Trainer
        from cntklite.training.parallel.options import BufferedSummation, GradientSummation, parallel_options

        full_bits = 8 * job.dtype.itemsize
        options = parallel_options(self.sgd_section, job.ranks.count, full_bits)
        quantizes = isinstance(options.method, GradientSummation) and min(options.method.bits) < full_bits
        if job.ranks.count == 1 and not (quantizes or isinstance(options.method, BufferedSummation)):
            return Trainer
        from cntklite.training.parallel.trainer import ParallelTrainer

        return lambda *parts: ParallelTrainer(options, job.ranks, sgd.max_epochs, *parts)

    def _make_readers(self) -> None:
        """Makes the readers. A cvReader is part of the training record only if its figures steer the run."""
        config, job = self.config, self.job
        with noting_options(config, self._noted_reader_options):
            self._reader = job.reader(config, "train")
        self._options.truncated_slots = self._reader.truncated_slots()
        self._recorded_readers, is_followed = {"reader": self._reader}, self._options.follows_validation
        with noting_options(config, self._noted_reader_options if is_followed else {}):
            self._cv_reader = job.reader(config, "validate", "cvReader") if config.has("cvReader") else None
        if self._cv_reader and is_followed:
            self._recorded_readers["cvReader"], self.noted_options["cvReader"] = self._cv_reader, "given"

    def _ready(self, network: Network) -> None:
        self._bind_readers(network)
        trace_nodes(network, self.sgd_section, self.log)

    def _bind_readers(self, network: Network) -> Mapping[str, int]:
        """Readies the readers for this network, and returns the sizes of the inputs that it needs."""
        nodes = self.criteria(network)
        self._reader.keep_queries_together(find_query_ids(nodes))
        self._reader.use_model_records(network.records)
        network.records.update(self._reader.model_records())
        if free_inputs(network.nodes):  # otherwise the reader may not know its dimensions yet
            fit_to_streams(network.nodes, self._reader.dimensions, self._reader.sample_shape)
        if self._cv_reader:
            prepare_for_measuring(self._cv_reader, nodes)
            self._cv_reader.use_model_records(network.records)
        return needed_inputs(network, nodes)

    def _find_start(self, files: ModelFiles, held: ExitStack) -> tuple[Start | None, Network | None]:
        """Returns None to keep the final model. Otherwise it takes the lock, and returns any new network too."""
        config, job = self.config, self.job
        commands = job.root.texts("command", ["train"])
        request = Request(
            command=config.name,
            later_commands=commands[commands.index(config.name) + 1 :] if config.name in commands else [],
            max_epochs=files.max_epochs,
            precision=job.precision,
            options=self.noted_options,
            reader_options=self._noted_reader_options,
            readers=self._recorded_readers,
            can_build=self.has_own_network,
            build=self.new_network,
            load=partial(Network.Load, precision=job.precision, device=job.backend(config)),
            bind_readers=self._bind_readers,
        )
        if self._resumes and Resumption(files, request).keeps_final_model():
            return None, None  # without the lock, since the folder may be read-only
        held.enter_context(lock_model_path(files))
        resumption = Resumption(files, request)
        if self._resumes and resumption.keeps_final_model():  # another run has ended meanwhile
            return None, None
        start = resumption.start() if self._resumes else resumption.new_start()
        if start.extended:
            number_final_model(files, start.extended)
        if start.epochs_done is not None:
            return start, None
        self.log.line(self.starting_line())
        return start, request.built

    def _shared(self, start: Start | None) -> Start | None:
        """Returns the main rank's start on all ranks."""
        if self.job.ranks.count == 1:
            return start
        shared = json.loads(self.job.ranks.broadcast_bytes(json.dumps(start).encode()))
        return Start(TrainingRecord(*shared[0]), *shared[1:3]) if shared else None

    def _first_network(self, files: ModelFiles, start: Start) -> Network:
        if start.epochs_done is None:
            self.log.line(self.starting_line())
            return self.new_network()
        path = files.numbered(start.epochs_done)
        self.log.line(f"Starting from checkpoint. Loading network from '{path}'.")
        if start.changed_options:
            self.log.line(f"Going on with other options: {'; '.join(start.changed_options)}.")
        return Network.Load(path, precision=self.job.precision, device=self.job.backend(self.config))

    def check(self) -> None:
        config, job, section, criteria = self.config, self.job, self.sgd_section, []
        with job.tolerating():
            self._read_options()
        with job.tolerating((MissingFileError,)):
            path = section.path("modelPath")
            network = (self._resumes and job.models.planned_start(path)) or self.new_network()
            job.models.plan_training(path, network, section.integer("maxEpochs", 0))
            criteria = self.criteria(network)
            trace_nodes(network, section, self.log)
            log_network(self.log, network, criteria[0], section.integer("traceLevel", 0))
        job.check_reader(config, "train", criteria)
        if config.has("cvReader"):
            job.check_reader(config, "validate", criteria, "cvReader")
