"""SimpleNetworkBuilder: a stack of layers, with the node names and seeds that CNTK gives them."""

from itertools import pairwise

from cntklite import nodes
from cntklite.builders.context import BuildContext
from cntklite.builders.simple.options import SimpleOptions, bias
from cntklite.builders.simple.recurrent import RECURRENT_TYPES, RecurrentBuilder
from cntklite.config.section import Section
from cntklite.core.errors import quoted
from cntklite.network.network import Network
from cntklite.nodes import ComputationNode

_TYPES = ("SIMPLENET", *RECURRENT_TYPES)  # in CNTK's order of preference
_UNSUPPORTED_TYPES = ("NPLM", "NCELSTM", "CRF")  # CNTK 2.x cannot run these either


def build_simple(config: Section, context: BuildContext) -> Network:
    listed = [name.upper() for name in config.texts("rnnType", ["SIMPLENET"])]
    kind = next(filter(listed.__contains__, _TYPES), None)
    if kind is None and any(name in _UNSUPPORTED_TYPES for name in listed):
        raise config.unsupported("rnnType")
    if kind is None:
        raise config.error("rnnType", f"rnnType is {quoted(listed[0])}; expected one of {', '.join(_TYPES)}.")
    config.ignore("recurrentLayer", "defaultHiddenActivity", "lookupTableOrder", "outputLayerSize")  # not every type's
    options = SimpleOptions(config)
    return _feed_forward(options, context) if kind == "SIMPLENET" else RecurrentBuilder(options).build(kind, context)


def _feed_forward(options: SimpleOptions, context: BuildContext) -> Network:
    features, labels = nodes.Input(options.sizes[0], name="features"), nodes.Input(options.sizes[-1], name="labels")
    x: ComputationNode = features
    if options.normalises:
        mean, scale = nodes.Mean(x, name="MeanOfFeatures"), nodes.InvStdDev(x, name="InvStdOfFeatures")
        x = nodes.PerDimMeanVarNormalization(x, mean, scale, name="MVNormalizedFeatures")
    scores = output = _layers(options, x)
    if options.needs_prior:
        log_prior = nodes.Log(nodes.Mean(labels, name="Prior"), name="LogOfPrior")
        output = nodes.Minus(scores, log_prior, name="ScaledLogLikelihood")
    tagged = [features, labels, *options.criteria(labels, scores), output]
    return options.assemble(tagged, [nodes.Softmax(scores, name="PosteriorProb")], context)


def _layers(options: SimpleOptions, x: ComputationNode) -> ComputationNode:
    last = len(options.sizes) - 2
    for layer, (inputs, outputs) in enumerate(pairwise(options.sizes)):
        # CNTK's name for the last product is off by one.
        operand = f"H{layer - 1}" if layer == last else f"H{layer}" if layer else "features"
        product = nodes.Times(options.weights(f"W{layer}", outputs, inputs), x, name=f"W{layer}*{operand}")
        x = nodes.Plus(product, bias(f"B{layer}", outputs), name=f"{product.name}+B{layer}")
        if layer < last:
            activation = options.activation(layer)
            x = activation(x) if activation else x
            x.name = f"H{layer + 1}"
            x = nodes.Dropout(x, name=f"Drop{x.name}") if options.adds_dropout else x
    x.name = "HLast"
    return x
