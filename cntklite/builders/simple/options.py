"""The options that all of SimpleNetworkBuilder's kinds of network share."""

from collections.abc import Sequence
from itertools import count

from cntklite import nodes
from cntklite.builders.context import BuildContext
from cntklite.config.section import Section
from cntklite.core.errors import located, quoted
from cntklite.network.network import Network
from cntklite.nodes import ComputationNode

MAX_LAYERS = 10_000

_ACTIVATIONS = {"sigmoid": nodes.Sigmoid, "tanh": nodes.Tanh, "rectifiedlinear": nodes.RectifiedLinear, "none": None}
_CRITERIA = {
    "CrossEntropyWithSoftmax": nodes.CrossEntropyWithSoftmax,
    "SquareError": nodes.SquareError,
    "Logistic": nodes.Logistic,
}
_EVALUATIONS = _CRITERIA | dict.fromkeys(["ClassificationError", "ErrorPrediction"], nodes.ClassificationError)


class SimpleOptions:
    def __init__(self, config: Section, sizes: list[int] | None = None) -> None:
        self.config = config
        self.sizes = sizes or config.integers("layerSizes", lowest=1)
        if len(self.sizes) < 2:
            raise config.error("layerSizes", "layerSizes has one size; expected at least an input's and an output's.")
        if len(self.sizes) > MAX_LAYERS:
            raise config.error("layerSizes", f"layerSizes is past the limit of {MAX_LAYERS} layers.")
        types_key = "layerType" if config.has("layerType") and not config.has("layerTypes") else "layerTypes"
        self._types = config.texts(types_key, ["Sigmoid"])  # some of CNTK's own examples leave out the s
        for name in self._types:
            if name.lower() not in _ACTIVATIONS:
                problem = f"{types_key} has {quoted(name)}; expected Sigmoid, Tanh, RectifiedLinear or None."
                raise config.error(types_key, problem)
        self._init = "uniform" if config.boolean("uniformInit", True) else "gaussian"
        self._scale, self._seeds = config.number("initValueScale", 1), count(1)
        self.adds_dropout = config.boolean("addDropoutNodes", False)
        self.normalises = config.boolean("applyMeanVarNorm", False)
        self.needs_prior = config.boolean("needPrior", False)

    def activation(self, layer: int) -> type[ComputationNode] | None:
        return _ACTIVATIONS[self._types[min(layer, len(self._types) - 1)].lower()]

    def weights(self, name: str, rows: int, columns: int) -> ComputationNode:
        """Makes a matrix of weights, with the next seed."""
        settings = {"init": self._init, "initValueScale": self._scale, "randomSeed": next(self._seeds)}
        return nodes.Parameter((rows, columns), value=None, name=name, **settings)

    def criteria(
        self, labels: ComputationNode, scores: ComputationNode, criterion_name: str = "", evaluation_name: str = ""
    ) -> tuple[ComputationNode, ComputationNode]:
        """Makes the nodes for training and for evaluation. They may be the same node."""
        criterion_class = _CRITERIA[self.config.choice("trainingCriterion", list(_CRITERIA))]
        evaluation_class = _EVALUATIONS[self.config.choice("evalCriterion", list(_EVALUATIONS))]
        criterion_name = criterion_name or criterion_class.operation
        criterion = criterion_class(labels, _as_judged(scores, criterion_class), name=criterion_name)
        if evaluation_class is criterion_class:
            return criterion, criterion
        prefix = "Eval" if evaluation_class is nodes.ClassificationError else ""
        evaluation_name = evaluation_name or prefix + evaluation_class.operation
        return criterion, evaluation_class(labels, _as_judged(scores, evaluation_class), name=evaluation_name)

    def assemble(
        self, tagged: Sequence[ComputationNode], others: Sequence[ComputationNode], context: BuildContext
    ) -> Network:
        """Makes the network. `tagged` is the features, the labels, the criterion, the evaluation and the output."""
        names = ("features", "labels", "criteria", "evaluations", "outputs")
        groups = {group: [node] for group, node in zip(names, tagged, strict=True)}
        groups["features"] += [node for node in others if isinstance(node, nodes.InputValue)]
        with located(self.config.location):
            return Network.assemble(others, groups, context.precision, context.backend)


def _as_judged(scores: ComputationNode, criterion_class: type[ComputationNode]) -> ComputationNode:
    """Logistic takes probabilities. CNTK hands it the bare scores, whose loss then falls below 0 without end."""
    return nodes.Sigmoid(scores, name="Probability") if criterion_class is nodes.Logistic else scores


def bias(name: str, rows: int, value: float = 0) -> ComputationNode:
    return nodes.Parameter((rows, 1), initValue=value, name=name)
