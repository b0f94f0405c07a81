"""The adapt action: training that starts from a model, and can be held near it."""

from cntklite.actions.job import Job
from cntklite.actions.train import Train
from cntklite.config.section import Section
from cntklite.core.errors import located
from cntklite.network.network import Network
from cntklite.network.validation import evaluation_order
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.readers.base.reader import Reader
from cntklite.training.adaptation import AdaptingFeed, require_like
from cntklite.training.epochs import training_criteria
from cntklite.training.feed import Feed
from cntklite.training.options import SGDOptions


class Adapt(Train):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self._path, self._sgd = config.path("origModelFileName"), config.section("SGD")
        is_kl = self._sgd.choice("adaptationRegType", ["None", "KL", "KLReg"], "None") != "None"
        weight = self._sgd.number("adaptationRegWeight", 0)
        self._weight = weight if is_kl else 0
        if self._weight > 1:
            problem = f"adaptationRegWeight is {self._weight:g}; expected a number from 0 to 1."
            raise self._sgd.error("adaptationRegWeight", problem)
        self._reference_name = config.text("refNodeName", None if self._weight else "")
        if self._path.resolve() == self._sgd.path("modelPath").resolve():
            raise config.error("origModelFileName", "origModelFileName is modelPath, which adapting would overwrite.")

    def starting_line(self) -> str:
        return f"Load Network From the original model file {self._path}."

    def new_network(self) -> Network:
        backend, named_at = self.job.backend(self.config), self.config.where("origModelFileName")
        original = self.job.models.load(self._path, named_at, self.job.precision, backend)
        if self._weight:
            self._reference_and_labels(original)
        return original

    def feed(self, reader: Reader, options: SGDOptions) -> Feed:
        if not self._weight:
            return super().feed(reader, options)
        self.log.line(f"Load reference Network From the original model file {self._path}.")
        original = self.new_network()
        return AdaptingFeed(reader, options.epoch_size, original, *self._reference_and_labels(original), self._weight)

    def _reference_and_labels(self, original: Network) -> tuple[ComputationNode, ComputationNode]:
        """Finds the node refNodeName and the labels. Unless an input is tagged so, they are the criterion's first."""
        with located(self.config.where("refNodeName")):
            reference = original[self._reference_name]
            criterion = training_criteria(original, self._sgd.text("trainCriterionNodeName", ""))[0]
            inputs = [node for node in evaluation_order([criterion]) if isinstance(node, InputValue)]
            labels = next(
                (node for node in [*original.groups["labels"], *criterion.inputs[:1]] if node in inputs), None
            )
            if labels is None:
                raise criterion.error("it has no input that is tagged as labels, which adaptationRegType=KL needs.")
            require_like(reference, labels)
        return reference, labels
