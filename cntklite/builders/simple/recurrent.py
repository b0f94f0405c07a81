"""SimpleNetworkBuilder's recurrent networks. Nodes are made in CNTK's order, which numbers their names and seeds."""

import math
from collections import deque
from typing import Any

from cntklite import nodes
from cntklite.builders.context import BuildContext
from cntklite.builders.simple.options import SimpleOptions, bias
from cntklite.network.network import Network
from cntklite.nodes import ComputationNode
from cntklite.nodes.language import ClassBasedCrossEntropyWithSoftmax, LookupTable

RECURRENT_TYPES = ("LSTM", "CLASSLM", "CLASSLSTM")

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
        is_sparse = kind != "LSTM" or self._config.boolean("sparseInput", False)
        x = features = (nodes.SparseInput if is_sparse else nodes.Input)(self._sizes[0], name="features")
        hidden = self._plain_layers(self._normalised(x)) if kind == "CLASSLM" else self._lstm_layers(x, kind)
        tagged = self._softmax_output(hidden) if kind == "LSTM" else self._class_output(hidden, kind)
        return self._options.assemble([features, *tagged], self._roots, context)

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

    def _delay(self, size: int) -> ComputationNode:
        return self._auto(nodes.PastValue, shape=size, defaultHiddenActivation=self._initial_state)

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

    def _plain_layers(self, x: ComputationNode) -> ComputationNode:
        for layer in range(self._hidden_layers):
            if self._is_recurrent(layer + 1):
                inputs, outputs = self._sizes[layer : layer + 2]
                weights = self._options.weights(f"U{layer}", outputs, inputs)
                past = self._delay(outputs)
                recurrence = self._auto(nodes.Times, self._options.weights(f"W{layer}", outputs, outputs), past)
                x = self._activated(self._auto(nodes.Plus, self._auto(nodes.Times, weights, x), recurrence), 0)
                past.attach_inputs(x)
            else:
                x = self._dense(x, layer, has_random_bias=layer == 0)
            x = self._dropped(x)
        return x

    def _lstm_layers(self, x: ComputationNode, kind: str) -> ComputationNode:
        x, order = self._normalised(x), self._config.integer("lookupTableOrder", 0)
        if not order and kind == "CLASSLSTM":
            raise self._config.error("rnnType", "rnnType=CLASSLSTM needs a lookupTableOrder of 1 or more.")
        first, width = (1, self._sizes[1] * order) if order else (0, self._sizes[0])
        if order:
            if self._sizes[0] % order or self._hidden_layers < 2:
                expected = f"a multiple of lookupTableOrder ({order}), an embedding's size, an LSTM's and the output's"
                raise self._config.error("layerSizes", f"layerSizes does not fit; expected {expected}.")
            table = self._options.weights("E0", self._sizes[1], self._sizes[0] // order)
            x = self._dropped(LookupTable(table, x, name="LookupTable"))
        if self._hidden_layers:
            x = self._lstm(x, 0, width, self._sizes[first + 1])
        for layer in range(first + 1, self._hidden_layers):
            is_lstm = kind == "CLASSLSTM" or self._is_recurrent(layer)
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

    def _softmax_output(self, x: ComputationNode) -> list[ComputationNode]:
        """The labels, the criterion, the evaluation and the output."""
        weights = self._options.weights(f"W{self._hidden_layers}", self._sizes[-1], self._sizes[-2])
        labels = nodes.Input(self._sizes[-1], name="labels")
        criteria = self._options.criteria(labels, self._auto(nodes.Times, weights, x))
        output: ComputationNode = nodes.Times(weights, x, name="outputs")
        self._roots.append(nodes.Softmax(output, name="PosteriorProb"))
        if self._options.needs_prior:
            log_prior = nodes.Log(self._auto(nodes.Mean, labels), name="LogOfPrior")
            output = nodes.Minus(output, log_prior, name="ScaledLogLikelihood")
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
