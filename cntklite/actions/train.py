"""The train action."""

from functools import partial

from cntklite.actions.job import Action, CommandResult
from cntklite.builders import find_builder
from cntklite.config.section import Section
from cntklite.core.errors import MissingFileError, located
from cntklite.network.network import Network
from cntklite.readers.base.reader import Reader
from cntklite.system.interruption import Interruption
from cntklite.training.epochs import Run, TrainerMaker, training_criteria
from cntklite.training.feed import Feed
from cntklite.training.options import SGDOptions, is_parallel
from cntklite.training.reports.training_log import log_network
from cntklite.training.reports.watchers import Watchers
from cntklite.training.sgd import SGD
from cntklite.training.storage.checkpoints import ModelFiles
from cntklite.training.storage.saving import lock_model_path
from cntklite.training.trainer import Trainer


class Train(Action):
    uses_all_ranks = True

    def run(self, result: CommandResult) -> None:
        config, job, section = self.config, self.job, self.config.section("SGD")
        options, make_trainer = SGDOptions(section), self._trainer_maker(section)
        watchers = Watchers(section, config.name, options, writes=job.ranks.is_main)
        reader = job.reader(config, "train")
        cv_reader = job.reader(config, "validate", "cvReader") if config.has("cvReader") else None
        files = ModelFiles(
            options.model_path,
            options.max_epochs,
            numbers_last=bool(options.early_stopping and options.early_stopping.keeps_best),
        )
        find_builder(config)  # it counts as used even where a model takes its place
        with lock_model_path(files, job.ranks, resumes=config.boolean("makeMode", True)) as epochs_done:
            if epochs_done == options.max_epochs:
                self.log.line(f"Final model exists: {options.model_path}")
                self.log.line("No further training is necessary.")
                return
            if epochs_done is None:
                self.log.line(self.starting_line())
                network = self.new_network()
            else:
                self.log.line(f"Starting from checkpoint. Loading network from '{files.model(epochs_done)}'.")
                network = Network.Load(files.model(epochs_done), precision=job.precision, device=job.backend(config))
            reader.use_model_records(network.records)
            network.records.update(reader.model_records())
            if cv_reader:
                cv_reader.use_model_records(network.records)
            feed, interruption = self.feed(reader, options), Interruption(job.ranks)
            run = Run(options, files, feed, cv_reader, make_trainer, job.ranks, self.log, watchers, interruption)
            with located(config.where("SGD")):
                sgd = SGD(run, network)
            job.report_unread()
            log_network(self.log, network, sgd.epochs.trainer.criterion, options.trace_level)
            result.epochs = sgd.train(epochs_done)
        result.figures = result.epochs[-1].training if result.epochs else {}

    def starting_line(self) -> str:
        return "Creating virgin network."

    def new_network(self) -> Network:
        return self.job.build(self.config)

    def feed(self, reader: Reader, options: SGDOptions) -> Feed:
        return Feed(reader, options.epoch_size)

    def _trainer_maker(self, section: Section) -> TrainerMaker:
        """Chooses the trainer. A lone process has no models to merge, but it quantizes its gradients as asked."""
        job = self.job
        if not is_parallel(job.root, job.ranks.count > 1):
            return Trainer
        from cntklite.training.parallel.options import GradientSummation, parallel_options

        full_bits = 8 * job.dtype.itemsize
        options = parallel_options(section, job.ranks.count, full_bits)
        quantizes = isinstance(options.method, GradientSummation) and min(options.method.bits) < full_bits
        if job.ranks.count == 1 and not quantizes:
            return Trainer
        from cntklite.training.parallel.trainer import ParallelTrainer

        return partial(ParallelTrainer, options, job.ranks)

    def check(self) -> None:
        config, job = self.config, self.job
        resumes = config.boolean("makeMode", True)
        section, criteria = config.section("SGD"), []
        with job.tolerating():
            Watchers(section, config.name, SGDOptions(section), writes=False)
            self._trainer_maker(section)
        with job.tolerating((MissingFileError,)):
            path = section.path("modelPath")
            find_builder(config)  # it counts as used even where a model takes its place
            network = (resumes and job.models.planned_start(path)) or self.new_network()
            job.models.plan_training(path, network, section.integer("maxEpochs", 0))
            with located(config.where("SGD")):
                names = (section.text(key, "") for key in ("trainCriterionNodeName", "evalCriterionNodeName"))
                criteria = training_criteria(network, *names)
            log_network(self.log, network, criteria[0], section.integer("traceLevel", 0))
        job.check_reader(config, "train", criteria)
        if config.has("cvReader"):
            job.check_reader(config, "validate", criteria, "cvReader")
