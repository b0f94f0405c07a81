"""The convertdbn and exportdbn actions, which read and write the models of Microsoft's DBN tool."""

import numpy as np

from cntklite import nodes
from cntklite.actions.job import Action, CommandResult, Job
from cntklite.builders.simple.options import SimpleOptions, bias
from cntklite.config.section import Section
from cntklite.core.errors import CntkError, MissingFileError, located
from cntklite.core.types import Array
from cntklite.formats.dbn import FIRST_HIDDEN, HIDDEN, LINEAR, OUTPUT, Dbn, Layer, dbn_bytes, parse_dbn
from cntklite.network.network import Network
from cntklite.nodes import ComputationNode
from cntklite.nodes.parameters import LearnableParameter, ValueHolder
from cntklite.nodes.precompute import PreComputedNode
from cntklite.system.files import atomic_write, check_output, read_bytes

_ROLE = "DBN model"
_CONTEXTS = range(51, 0, -2)  # the numbers of frames that an input may consist of


class ConvertDbn(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.dbn_path, self.model_path = config.path("dbnModelPath"), config.path("modelPath")

    def _network(self) -> Network:
        config = self.config
        model = parse_dbn(read_bytes(self.dbn_path, _ROLE, config.where("dbnModelPath")), self.dbn_path)
        config.ignore("layerSizes", "outputLayerSize")  # which only a model without an output layer needs
        is_whole = model.layers[-1].kind == OUTPUT
        inputs, outputs = model.layers[0].weights.shape[1], len(model.layers[-1].bias)
        options = SimpleOptions(config, [inputs, outputs if is_whole else self._class_count()])
        features, labels = nodes.Input(inputs, name="features"), nodes.Input(options.sizes[-1], name="labels")
        mean, scale = nodes.Mean(features, name="MeanOfFeatures"), nodes.InvStdDev(features, name="InvStdOfFeatures")
        x: ComputationNode = nodes.PerDimMeanVarNormalization(features, mean, scale, name="MVNormalizedFeatures")
        for number, layer in enumerate(model.layers):
            weights = LearnableParameter(value=layer.weights.T, name=f"W{number}")
            x = _affine(number, x, weights, LearnableParameter(value=layer.bias[None], name=f"B{number}"))
            if layer.kind not in (OUTPUT, LINEAR):
                activation = options.activation(number)
                x = activation(x) if activation else x
                x.name = f"H{number + 1}"
                x = nodes.Dropout(x, name=f"Drop{x.name}") if options.adds_dropout else x
        if not is_whole:
            number, classes = len(model.layers), options.sizes[-1]
            x = _affine(number, x, options.weights(f"W{number}", classes, outputs), bias(f"B{number}", classes))
        x.name, output = "HLast", x
        known: dict[PreComputedNode, Array] = {mean: model.mean, scale: 1 / model.deviation}
        priors = model.priors if is_whole else None
        if priors is not None or options.needs_prior:
            prior = nodes.Mean(labels, name="Prior")
            output = nodes.Minus(x, nodes.Log(prior, name="LogOfPrior"), name="ScaledLogLikelihood")
            if priors is not None:
                known[prior] = priors
        tagged = [features, labels, *options.criteria(labels, x), output]
        network = options.assemble(tagged, [], self.job.build_context(config))
        for node, values in known.items():
            node.elements.reshape(-1, len(values))[:] = values  # for each frame of the input
            node.has_computed = True
        return network

    def _class_count(self) -> int:
        if self.config.has("outputLayerSize"):
            return self.config.integer("outputLayerSize", lowest=1)
        if self.config.has("layerSizes"):
            return self.config.integers("layerSizes", lowest=1)[-1]
        problem = f"'{self.dbn_path}' has no output layer; set outputLayerSize to the number of classes."
        raise self.config.error("dbnModelPath", problem)

    def run(self, result: CommandResult) -> None:
        network = self._network()
        self.job.report_unread()
        network.Save(self.model_path)
        self.log.line(f"Model with {len(network.nodes)} nodes saved as '{self.model_path}'.")

    def check(self) -> None:
        with self.job.tolerating((MissingFileError,)):
            self.job.models.plan(self.model_path, self._network())


def _affine(number: int, x: ComputationNode, weights: ComputationNode, offsets: ComputationNode) -> ComputationNode:
    product = nodes.Times(weights, x, name=f"W{number}*H{number}")
    return nodes.Plus(product, offsets, name=f"{product.name}+B{number}")


class ExportDbn(Action):
    def __init__(self, config: Section, job: Job) -> None:
        super().__init__(config, job)
        self.dbn_path = config.path("dbnModelPath")

    def run(self, result: CommandResult) -> None:
        network = self.job.load(self.config)
        self.job.report_unread()
        check_output(self.dbn_path, _ROLE, self.config.where("dbnModelPath"))
        with located(self.config.where("modelPath")):
            model = _as_dbn(network)
        if model.priors is None:
            self.log.warn("the model has no priors of its classes, so none are written.", self.config.location)
        with atomic_write(self.dbn_path, _ROLE) as file:
            file.write(dbn_bytes(model))
        self.log.line(f"Model with {len(model.layers)} layers saved as '{self.dbn_path}'.")

    def check(self) -> None:
        with self.job.tolerating((MissingFileError,)):
            self.job.load(self.config)


def _as_dbn(network: Network) -> Dbn:
    """Follows the scores back to the input. A node that the format cannot hold is an error."""
    judged = (each for node in network.nodes if isinstance(node, nodes.ClassificationError) for each in node.inputs)
    x = next((node for node in judged if not isinstance(node, nodes.InputValue)), None)
    if x is None:
        raise CntkError("the model has no ClassificationError node, by which exportdbn finds its scores.")
    layers: list[Layer] = []
    while not (layers and isinstance(x, nodes.PerDimMeanVarNormalization)):
        if isinstance(x, nodes.Dropout):
            x = x.inputs[0]
        elif layers and isinstance(x, nodes.Sigmoid):
            x = _prepend_layers(layers, x.inputs[0], HIDDEN)
        else:
            x = _prepend_layers(layers, x, LINEAR if layers else OUTPUT)
    if layers[0].kind == HIDDEN:
        layers[0] = layers[0]._replace(kind=FIRST_HIDDEN)
    if not isinstance(x.inputs[0], nodes.InputValue):
        raise _misfit(x.inputs[0])
    mean, scale = (_values(node, layers[0].weights.shape[1]) for node in x.inputs[1:])
    frames = next(count for count in _CONTEXTS if _repeats(mean, count) and _repeats(scale, count))
    size, classes = len(mean) // frames, len(layers[-1].bias)
    named = (node for node in network.nodes if isinstance(node, ValueHolder) and "prior" in node.name.lower())
    priors = [node for node in named if node.elements.size == classes]
    if len(priors) > 1:
        raise CntkError(f"'{priors[0].name}' and '{priors[1].name}' may both be the priors; rename one of them.")
    return Dbn(mean[:size], 1 / scale[:size], layers, _values(priors[0], classes) if priors else None)


def _prepend_layers(layers: list[Layer], x: ComputationNode, kind: str) -> ComputationNode:
    """Adds the layer that computes `x`, or two if its weights are factored, and returns its input."""
    offsets = None
    if isinstance(x, nodes.Plus):
        x, offsets = sorted(x.inputs, key=lambda node: isinstance(node, ValueHolder))
    if type(x) is not nodes.Times:
        raise _misfit(x)
    weights, operand = x.inputs
    for factor in weights.inputs if type(weights) is nodes.Times else [weights]:
        if len(factor.shape) != 2:
            raise _misfit(factor)
        rows, columns = factor.shape
        matrix = _values(factor, rows * columns).reshape(columns, rows).T
        layers.insert(0, Layer(kind, matrix, np.zeros(rows) if offsets is None else _values(offsets, rows)))
        kind, offsets = LINEAR, None
    return operand


def _values(node: ComputationNode, size: int) -> Array:
    if not isinstance(node, ValueHolder) or node.elements.size != size:
        raise _misfit(node)
    if isinstance(node, PreComputedNode) and not node.has_computed:
        raise node.error("it has no value yet. Train the model before you export it.")
    return node.elements


def _repeats(values: Array, count: int) -> bool:
    return len(values) % count == 0 and bool((values.reshape(count, -1) == values[: len(values) // count]).all())


def _misfit(node: ComputationNode) -> CntkError:
    return node.error(
        "the DBN format cannot hold it; expected an Input, a PerDimMeanVarNormalization, and then layers of "
        "Times, Plus and Sigmoid, the last without a Sigmoid."
    )
