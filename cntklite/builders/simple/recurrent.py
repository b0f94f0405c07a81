"""SimpleNetworkBuilder's recurrent networks. Nodes are made in CNTK's order, which numbers their names and seeds."""

import math
from collections import deque
from typing import Any

from cntklite import nodes
from cntklite.builders.context import BuildContext
from cntklite.builders.simple.options import MAX_LAYERS, SimpleOptions, bias
from cntklite.network.network import Network
from cntklite.nodes import ComputationNode
from cntklite.nodes.language import ClassBasedCrossEntropyWithSoftmax, LookupTable

RECURRENT_TYPES = ("SIMPLERNN", "LSTM", "CLASSLM", "LBLM", "CLASSLSTM", "CLSTM")

_GATES = {"i": "Input", "f": "Forget", "o": "Output"}
_CLASS_LABEL_SIZE = 4


class RecurrentBuilder:
    def __init__(self, options: SimpleOptions) -> None:
        self._options, self._config, self._sizes = options, options.config, options.sizes
        self._hidden_layers = len(self._sizes) - 2
        self._initial_state = self._config.number("defaultHiddenActivity", 0.1, lowest=-math.inf)
        self._recurrent_layers = deque(self._config.integers("recurrentLayer", []))
        self._roots: list[ComputationNode] = []  # CNTK keeps every node, even those that nothing uses
        self._last_number = 0

    def build(self, kind: str, context: BuildContext) -> Network:
        is_sparse = self._config.boolean("sparseInput", False) if kind == "LSTM" else kind != "LBLM"
        features = (nodes.SparseInput if is_sparse else nodes.Input)(self._sizes[0], name="features")
        hidden = self._hidden(self._normalised(features), kind)
        is_class_based = kind in ("CLASSLM", "CLASSLSTM", "CLSTM")
        tagged = self._class_output(hidden, kind) if is_class_based else self._softmax_output(hidden, kind)
        return self._options.assemble([features, *tagged], self._roots, context)

    def _hidden(self, x: ComputationNode, kind: str) -> ComputationNode:
        if kind in ("SIMPLERNN", "CLASSLM"):
            return self._plain_layers(x, kind)
        if kind == "LBLM":
            return self._linear_layers(x)
        x = self._lstm_layers(x, kind)
        return self._conditioned(x) if kind == "CLSTM" else x

    def _auto(self, node_class: type[ComputationNode], *inputs: ComputationNode, **settings: Any) -> ComputationNode:
        self._last_number += 1
        self._roots.append(node_class(*inputs, name=f"AutoName{self._last_number}", **settings))
        return self._roots[-1]

    def _normalised(self, x: ComputationNode) -> ComputationNode:
        if not self._options.normalises:
            return x
        statistics = self._auto(nodes.Mean, x), self._auto(nodes.InvStdDev, x)
        return self._auto(nodes.PerDimMeanVarNormalization, x, *statistics)

    def _dropped(self, x: ComputationNode) -> ComputationNode:
        return self._auto(nodes.Dropout, x) if self._options.adds_dropout else x

    def _activated(self, x: ComputationNode, layer: int) -> ComputationNode:
        activation = self._options.activation(layer)
        return self._auto(activation, x) if activation else x

    def _delay(self, size: int, *source: ComputationNode, steps: int = 1, name: str = "") -> ComputationNode:
        settings = {"shape": size, "defaultHiddenActivation": self._initial_state, "timeStep": steps}
        return (
            nodes.PastValue(*source, name=name, **settings)
            if name
            else self._auto(nodes.PastValue, *source, **settings)
        )

    def _is_recurrent(self, number: int) -> bool:
        """Whether recurrentLayer lists a layer. As in CNTK, only its first unmatched entry counts."""
        if not self._recurrent_layers or self._recurrent_layers[0] != number:
            return False
        self._recurrent_layers.popleft()
        return True

    def _dense(self, x: ComputationNode, layer: int, *, has_random_bias: bool = False) -> ComputationNode:
        inputs, outputs = self._sizes[layer : layer + 2]
        product = self._auto(nodes.Times, self._options.weights(f"U{layer}", outputs, inputs), x)
        offset = self._options.weights(f"B{layer}", outputs, 1) if has_random_bias else bias(f"B{layer}", outputs)
        return self._activated(self._auto(nodes.Plus, product, offset), layer)

    def _plain_layers(self, x: ComputationNode, kind: str) -> ComputationNode:
        for layer in range(self._hidden_layers):
            if self._is_recurrent(layer + 1):
                inputs, outputs = self._sizes[layer : layer + 2]
                weights = self._options.weights(f"U{layer}", outputs, inputs)
                past = self._delay(outputs)
                recurrence = self._auto(nodes.Times, self._options.weights(f"W{layer}", outputs, outputs), past)
                total = self._auto(nodes.Plus, self._auto(nodes.Times, weights, x), recurrence)
                x = self._activated(total, 0)
                past.attach_inputs(x)
            else:
                x = self._dense(x, layer, has_random_bias=layer == 0 and kind == "CLASSLM")
            x = self._dropped(x)
        return x

    def _linear_layers(self, x: ComputationNode) -> ComputationNode:
        """Makes the layers of LBLM, which have no activations."""
        x, first, width = self._embedded(x, "Lookuptatble")  # CNTK's spelling
        history = self._config.integer("maOrder", 0)
        if history > MAX_LAYERS:
            raise self._config.error("maOrder", f"maOrder is past the limit of {MAX_LAYERS}.")
        total = x
        for steps in range(1, history + 1):
            past = self._delay(width, x, steps=steps, name=f"pastValue{steps}")
            product = self._auto(nodes.Times, self._options.weights(f"DD{steps}", width, width), past)
            total = self._auto(nodes.Plus, total, product)
        x = self._dropped(total)
        for layer in range(first, self._hidden_layers):
            size = self._sizes[layer + 1]
            x = self._auto(nodes.Times, self._options.weights(f"U{layer}", size, width), x)
            if self._is_recurrent(layer + 1):
                weights, past = self._options.weights(f"R{layer + 1}", size, size), self._delay(size)
                x = self._auto(nodes.Plus, self._auto(nodes.Times, weights, past), x)
                past.attach_inputs(x)
            x, width = self._dropped(self._auto(nodes.Plus, x, bias(f"bi{layer}", size))), size
        return x

    def _conditioned(self, x: ComputationNode) -> ComputationNode:
        """Adds CLSTM's bias, which it computes from a second input."""
        size = self._config.integer("auxFeatDim", 20, lowest=1)
        condition = nodes.Input(size, name="binaryFeature")
        self._roots.append(condition)
        offset = self._auto(nodes.Times, self._options.weights("AuxTrans0", self._sizes[-2], size), condition)
        if activation := self._options.activation(self._hidden_layers):
            offset = activation(offset, name="TimesToGetGlobalBias")
        return nodes.Plus(x, offset, name="PlusGlobalBias")

    def _embedded(self, x: ComputationNode, name: str) -> tuple[ComputationNode, int, int]:
        """The input after any embedding, the number of layerSizes that this has used up, and the width."""
        order = self._config.integer("lookupTableOrder", 0)
        if not order:
            return x, 0, self._sizes[0]
        if self._sizes[0] % order or self._hidden_layers < 1:
            expected = f"a multiple of lookupTableOrder ({order}), and then an embedding's size"
            raise self._config.error("layerSizes", f"layerSizes does not fit; expected {expected}.")
        table = self._options.weights("E0", self._sizes[1], self._sizes[0] // order)
        return self._dropped(LookupTable(table, x, name=name)), 1, self._sizes[1] * order

    def _lstm_layers(self, x: ComputationNode, kind: str) -> ComputationNode:
        x, first, width = self._embedded(x, "LookupTable")
        if not first and kind != "LSTM":
            raise self._config.error("rnnType", f"rnnType={kind} needs a lookupTableOrder of 1 or more.")
        if first and self._hidden_layers < 2:
            expected = "the input's size, an embedding's, an LSTM's and the output's"
            raise self._config.error("layerSizes", f"layerSizes does not fit; expected {expected}.")
        if self._hidden_layers:
            x = self._lstm(x, 0, width, self._sizes[first + 1])
        for layer in range(first + 1, self._hidden_layers):
            is_lstm = kind != "LSTM" or self._is_recurrent(layer)
            x = self._dropped(
                self._lstm(x, layer, *self._sizes[layer : layer + 2]) if is_lstm else self._dense(x, layer)
            )
        return x

    def _lstm(self, x: ComputationNode, layer: int, inputs: int, size: int) -> ComputationNode:
        """Makes an LSTM layer with peepholes. The first of layerTypes is the function of its gates."""
        columns = {"X": inputs, "H": size, "C": 1}
        weights = {
            key: self._options.weights(f"W{key}{layer}", size, columns[key[0]])
            for key in ("XO", "XI", "XF", "XC", "HI", "CI", "HF", "CF", "HO", "CO", "HC")
        }
        starts = {
            key: self._config.number(f"{name.lower()}GateInitVal", -1, lowest=-math.inf) for key, name in _GATES.items()
        }
        biases = {key: bias(f"b{key}{layer}", size, starts.get(key, 0)) for key in "ocif"}
        self._roots += [*weights.values(), *biases.values()]
        past = {key: self._delay(size) for key in ("HI", "HF", "HO", "HC", "CI", "CF", "CC")}

        def product(key: str, operand: ComputationNode) -> ComputationNode:
            return self._auto(nodes.DiagTimes if key[0] == "C" else nodes.Times, weights[key], operand)

        def gate(key: str, cell: ComputationNode) -> ComputationNode | None:
            if self._config.boolean(f"const{_GATES[key.lower()]}GateValue", False):
                return None
            peephole, recurrence = product(f"C{key}", cell), product(f"H{key}", past[f"H{key}"])
            total = product(f"X{key}", x)
            for term in (biases[key.lower()], recurrence, peephole):
                total = self._auto(nodes.Plus, total, term)
            return self._activated(total, 0)

        def gated(opening: ComputationNode | None, value: ComputationNode) -> ComputationNode:
            return self._auto(nodes.ElementTimes, opening, value) if opening else value

        input_gate = gate("I", past["CI"])
        recurrence = self._auto(nodes.Plus, product("HC", past["HC"]), biases["c"])
        added = gated(input_gate, self._auto(nodes.Tanh, self._auto(nodes.Plus, product("XC", x), recurrence)))
        cell = self._auto(nodes.Plus, gated(gate("F", past["CF"]), past["CC"]), added)
        output = gated(gate("O", cell), self._auto(nodes.Tanh, cell))
        for key, delay in past.items():
            delay.attach_inputs(output if key[0] == "H" else cell)
        return self._dropped(output)

    def _softmax_output(self, x: ComputationNode, kind: str) -> list[ComputationNode]:
        """The labels, the criterion, the evaluation and the output."""
        weights = self._options.weights(f"W{self._hidden_layers}", self._sizes[-1], self._sizes[-2])
        labels = nodes.Input(self._sizes[-1], name="labels")
        names = ("criterion", "eval") if kind == "SIMPLERNN" else ()
        criteria = self._options.criteria(labels, self._auto(nodes.Times, weights, x), *names)
        output: ComputationNode = nodes.Times(weights, x, name="outputs")
        prior = self._auto(nodes.Mean, labels) if self._options.needs_prior else None
        if kind == "LSTM":  # in CNTK the other kinds leave the prior unused
            self._roots.append(nodes.Softmax(output, name="PosteriorProb"))
            if prior:
                output = nodes.Minus(output, nodes.Log(prior, name="LogOfPrior"), name="ScaledLogLikelihood")
        return [labels, *criteria, output]

    def _class_output(self, x: ComputationNode, kind: str) -> list[ComputationNode]:
        """The labels, the criterion, the evaluation and the output, for a softmax over classes and then words."""
        config, (size, words) = self._config, self._sizes[-2:]
        for key in ("trainingCriterion", "evalCriterion"):
            config.choice(key, ["ClassCrossEntropyWithSoftmax"])
        if kind == "CLASSLM" and config.integer("vocabSize", words) != words:
            raise config.error("vocabSize", f"vocabSize is not the last of layerSizes, which is {words}.")
        config.ignore("vocabSize", "word2cls", "cls2index")
        weights = self._options.weights(f"W{self._hidden_layers}", size, words)
        class_weights = self._options.weights("WeightForClassPostProb", config.integer("nbrClass", lowest=1), size)
        labels = nodes.Input(_CLASS_LABEL_SIZE, name="labels")
        operands = labels, x, weights, nodes.Times(class_weights, x, name="ClassPostProb")
        criterion = ClassBasedCrossEntropyWithSoftmax(*operands, name="TrainNodeClassBasedCrossEntropy")
        if kind == "CLASSLM":
            return [labels, criterion, criterion, criterion]
        output = nodes.TransposeTimes(weights, x, name="outputs")
        self._roots.append(nodes.Softmax(output, name="PosteriorProb"))
        return [labels, criterion, criterion, output]
