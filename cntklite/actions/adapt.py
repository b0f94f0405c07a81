"""The adapt action: training that starts from a model, and can be held near it."""

from cntklite.actions.job import Job
from cntklite.actions.train import Train
from cntklite.config.section import Section
from cntklite.core.errors import located
from cntklite.network.free_inputs import fit_to_streams, free_inputs
from cntklite.network.network import Network
from cntklite.network.validation import evaluation_order
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.readers.base.reader import Reader
from cntklite.training.adaptation import AdaptingFeed, require_like
from cntklite.training.feed import Feed
from cntklite.training.options import SGDOptions
from cntklite.training.origin.record import noting_options


class Adapt(Train):
    """Trains the model origModelFileName in place of a builder's network."""

    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self._path, self.has_own_network, sgd = config.path("origModelFileName"), True, self.sgd_section
        with noting_options(config, self.noted_options):
            is_kl = sgd.choice("adaptationRegType", ["None", "KL", "KLReg"], "None") != "None"
            weight = sgd.number("adaptationRegWeight", 0)
            self._weight = weight if is_kl else 0
            self._reference_name = config.text("refNodeName", None if self._weight else "")
        if self._weight > 1:
            problem = f"adaptationRegWeight is {self._weight:g}; expected a number from 0 to 1."
            raise sgd.error("adaptationRegWeight", problem)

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
        if free_inputs(original.nodes):
            fit_to_streams(original.nodes, reader.dimensions, reader.sample_shape)
        return AdaptingFeed(reader, options.epoch_size, original, *self._reference_and_labels(original), self._weight)

    def _reference_and_labels(self, original: Network) -> tuple[ComputationNode, ComputationNode]:
        """Finds the node refNodeName and the labels. Unless an input is tagged so, they are the criterion's first."""
        with located(self.config.where("refNodeName")):
            reference = original[self._reference_name]
            criterion = self.criteria(original)[0]
            inputs = [node for node in evaluation_order([criterion]) if isinstance(node, InputValue)]
            labels = next(
                (node for node in [*original.groups["labels"], *criterion.inputs[:1]] if node in inputs), None
            )
            if labels is None:
                raise criterion.error("it has no input that is tagged as labels, which adaptationRegType=KL needs.")
            require_like(reference, labels)
        return reference, labels
