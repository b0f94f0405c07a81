"""SimpleNetworkBuilder: a stack of dense layers, with the node names and seeds that CNTK gives them."""

from itertools import pairwise

from cntklite import nodes
from cntklite.builders.context import BuildContext
from cntklite.common.errors import located, quoted
from cntklite.config.section import Section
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


def build_simple(config: Section, context: BuildContext) -> Network:
    if "SIMPLENET" not in config.texts("rnnType", ["SIMPLENET"]):
        raise config.unsupported("rnnType")
    config.ignore("recurrentLayer", "defaultHiddenActivity", "lookupTableOrder", "outputLayerSize")  # rnnType's
    sizes = config.integers("layerSizes", lowest=1)
    if len(sizes) < 2:
        raise config.error("layerSizes", "layerSizes has one size; expected at least an input's and an output's.")
    if len(sizes) > MAX_LAYERS:
        raise config.error("layerSizes", f"layerSizes is past the limit of {MAX_LAYERS} layers.")
    features, labels = nodes.Input(sizes[0], name="features"), nodes.Input(sizes[-1], name="labels")

    x: ComputationNode = features
    if config.boolean("applyMeanVarNorm", False):
        mean, scale = nodes.Mean(x, name="MeanOfFeatures"), nodes.InvStdDev(x, name="InvStdOfFeatures")
        x = nodes.PerDimMeanVarNormalization(x, mean, scale, name="MVNormalizedFeatures")
    scores = output = _layers(config, x, sizes)
    if config.boolean("needPrior", False):
        log_prior = nodes.Log(nodes.Mean(labels, name="Prior"), name="LogOfPrior")
        output = nodes.Minus(scores, log_prior, name="ScaledLogLikelihood")

    criterion_class = _CRITERIA[config.choice("trainingCriterion", list(_CRITERIA))]
    evaluation_class = _EVALUATIONS[config.choice("evalCriterion", list(_EVALUATIONS))]
    criterion = evaluation = criterion_class(labels, scores, name=criterion_class.operation)
    if evaluation_class is not criterion_class:
        prefix = "Eval" if evaluation_class is nodes.ClassificationError else ""
        evaluation = evaluation_class(labels, scores, name=prefix + evaluation_class.operation)
    groups = {
        "features": features,
        "labels": labels,
        "criteria": criterion,
        "evaluations": evaluation,
        "outputs": output,
    }
    with located(config.location):
        return Network.assemble(
            [nodes.Softmax(scores, name="PosteriorProb")],
            {group: [node] for group, node in groups.items()},
            context.precision,
            context.backend,
        )


def _layers(config: Section, x: ComputationNode, sizes: list[int]) -> ComputationNode:
    types = config.texts("layerTypes", ["Sigmoid"])
    for name in types:
        if name.lower() not in _ACTIVATIONS:
            problem = f"layerTypes has {quoted(name)}; expected Sigmoid, Tanh, RectifiedLinear or None."
            raise config.error("layerTypes", problem)
    init = "uniform" if config.boolean("uniformInit", True) else "gaussian"
    scale, adds_dropout = config.number("initValueScale", 1), config.boolean("addDropoutNodes", False)
    last = len(sizes) - 2
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        weights = nodes.Parameter((outputs, inputs), init=init, initValueScale=scale, randomSeed=layer + 1)
        weights.name = f"W{layer}"
        # CNTK's name for the last product is off by one.
        operand = f"H{layer - 1}" if layer == last else f"H{layer}" if layer else "features"
        product = nodes.Times(weights, x, name=f"W{layer}*{operand}")
        bias = nodes.Parameter((outputs, 1), initValue=0, name=f"B{layer}")
        x = nodes.Plus(product, bias, name=f"{product.name}+B{layer}")
        if layer < last:
            activation = _ACTIVATIONS[types[min(layer, len(types) - 1)].lower()]
            x = activation(x) if activation else x
            x.name = f"H{layer + 1}"
            x = nodes.Dropout(x, name=f"Drop{x.name}") if adds_dropout else x
    x.name = "HLast"
    return x
