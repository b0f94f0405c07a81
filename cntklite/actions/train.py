"""The train action."""

import os

from cntklite.actions.job import Action, CommandResult
from cntklite.builders import find_builder
from cntklite.common.errors import MissingFileError, located
from cntklite.config.section import Section
from cntklite.network.network import Network
from cntklite.training.checkpoints import ModelFiles
from cntklite.training.options import SGDOptions
from cntklite.training.sgd import SGD, training_criteria
from cntklite.training.training_log import log_network


class Train(Action):
    def run(self, result: CommandResult) -> None:
        config, job = self.config, self.job
        options = SGDOptions(config.section("SGD"))
        _require_single_rank(job.root)
        reader = job.reader(config, "train")
        cv_reader = job.reader(config, "train", "cvReader") if config.has("cvReader") else None
        files = ModelFiles(options.model_path, options.max_epochs)
        epochs_done = files.latest() if config.boolean("makeMode", True) else None
        find_builder(config)  # it counts as used even where a model takes its place
        if epochs_done == options.max_epochs:
            self.log.line(f"Final model exists: {options.model_path}")
            self.log.line("No further training is necessary.")
            return
        if epochs_done is None:
            self.log.line("Creating virgin network.")
            network = job.build(config)
        else:
            self.log.line(f"Starting from checkpoint. Loading network from '{files.model(epochs_done)}'.")
            network = Network.Load(files.model(epochs_done), precision=job.precision, device=job.backend(config))
        with located(config.where("SGD")):
            sgd = SGD(network, options, reader, cv_reader, self.log)
        job.report_unread()
        log_network(self.log, network, sgd.trainer.criterion, options.trace_level)
        result.epochs = sgd.train(epochs_done)
        result.figures = result.epochs[-1].training if result.epochs else {}

    def check(self) -> None:
        config, job = self.config, self.job
        resumes = config.boolean("makeMode", True)
        section, criteria = config.section("SGD"), []
        with job.tolerating():
            SGDOptions(section)
        with job.tolerating((MissingFileError,)):
            path = section.path("modelPath")
            find_builder(config)  # it counts as used even where a model takes its place
            network = (resumes and job.models.planned_start(path)) or job.build(config)
            job.models.plan_training(path, network, section.integer("maxEpochs", 0))
            with located(config.where("SGD")):
                names = (section.text(key, "") for key in ("trainCriterionNodeName", "evalCriterionNodeName"))
                criteria = training_criteria(network, *names)
            log_network(self.log, network, criteria[0], section.integer("traceLevel", 0))
        for key in ("reader", "cvReader")[: 1 + config.has("cvReader")]:
            job.check_reader(config, "train", criteria, key)


def _require_single_rank(root: Section) -> None:
    """With one process, parallelTrain changes nothing. Several would each train alone, and write the same files."""
    ranks = os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or "1"  # set by mpiexec
    if ranks != "1" and root.boolean("parallelTrain", False):
        raise root.unsupported("parallelTrain", f"parallelTrain with {ranks} processes")
