"""The nodes of CNTK's word-level language models."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cntklite.core.resident import Resident
from cntklite.core.shape import is_known
from cntklite.matrix import ops
from cntklite.matrix.criterion_ops import all_of, negated
from cntklite.matrix.program import Program
from cntklite.matrix.requirements import forbid
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.nonlinearity import log_softmax
from cntklite.nodes.training import Criterion

_EXCLUDED_SCORE = -1e30
_BAD_LABEL = "{count} of the minibatch's labels name no word or class, or a word outside its class's range."


def _matrix_sizes(node: ComputationNode) -> tuple[int, int]:
    return math.prod(node.shape[:1]), math.prod(node.shape[1:])


def _as_matrix(x: Tensor) -> Tensor:
    return x.reshape((math.prod(x.shape[:1]), math.prod(x.shape[1:])))


@register
class LookupTable(ComputationNode):
    """The table times each of the equally long word vectors that a sample holds one after another."""

    input_names = ("table", "words")

    def Validate(self, final: bool) -> None:
        table, words = self.inputs
        (rows, columns), size = _matrix_sizes(table), math.prod(words.shape)
        self.axis, self.shape = words.axis, (rows * (size // columns) if is_known(table.shape) else 0,)
        if final:
            self.require_axis([words])
            if table.axis or size % columns:
                raise self.error(
                    f"found {self.describe_all(self.inputs)}; expected a table that is not minibatch data, "
                    "and samples of a multiple of its columns."
                )

    def _matrices(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        table, words = _as_matrix(inputs[0]), inputs[1]
        return table, words.reshape((table.shape[1], words.size // table.shape[1]))

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        return ops.matmul(*self._matrices(inputs)).reshape(self.shape)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        table, words = self._matrices(inputs)
        gradient = gradient.reshape((table.shape[0], words.shape[1]))
        if index == 0:
            return ops.matmul(gradient, words, transpose_right=True).reshape(inputs[0].shape)
        return ops.matmul(table, gradient, transpose_left=True).reshape(inputs[1].shape)


class _Choice(NamedTuple):
    """A softmax, and which of its entries is right."""

    log_probabilities: Tensor
    is_right: Tensor

    def loss(self) -> Tensor:
        return -ops.total(ops.select(self.is_right, self.log_probabilities, 0))

    def slope(self) -> Tensor:
        return ops.apply("exp", self.log_probabilities) - self.is_right


@register
class ClassBasedCrossEntropyWithSoftmax(Criterion):
    """-log P(class) - log P(word | class).

    A label is four numbers: the word, its class, the class's first word, and one past its last.
    """

    input_names = ("labelClassDescriptorVectorSequence", "mainInputInfo", "mainWeight", "classLogProbsBeforeSoftmax")
    is_cross_entropy = True

    def _start(self, name: str) -> None:
        super()._start(name)
        self._counting: dict[tuple[int, str], Resident] = {}  # 0, 1, 2, ... by length and precision

    def Validate(self, final: bool) -> None:
        labels, hidden, weights, class_scores = self.inputs
        self.shape = (1,)
        if final:
            self.require_axis([labels, hidden, class_scores])
            if math.prod(labels.shape) != 4:
                raise self.error(f"the labels are {self.describe_all([labels])}; expected 4 numbers for each sample.")
            if weights.axis or math.prod(hidden.shape) != _matrix_sizes(weights)[0]:
                found = self.describe_all([hidden, weights])
                raise self.error(f"found {found}; expected weights with a row for each element of the first.")

    def _positions(self, x: Tensor) -> Tensor:
        key = x.size, x.program.dtype.char
        if key not in self._counting:
            self._counting[key] = Resident(np.arange(x.size, dtype=x.program.dtype))
        return x.program.state(self._counting[key])

    def _choices(self, inputs: Sequence[Tensor]) -> tuple[_Choice, _Choice]:
        """The softmaxes over words and over classes. All words are scored, so one product serves every frame."""
        labels, hidden, _, class_scores = (x.reshape((x.size,)) for x in inputs)
        word, word_class, first, end = (labels.slice(0, row, row + 1) for row in range(4))
        scores = ops.matmul(_as_matrix(inputs[2]), hidden.reshape((hidden.size, 1)), transpose_left=True)
        scores = scores.reshape((scores.size,))
        words, classes = self._positions(scores), self._positions(class_scores)
        within_class = ops.select(all_of(words >= first, words < end), scores, _EXCLUDED_SCORE)
        return (
            _Choice(log_softmax(within_class), ops.apply("equal", words, word)),
            _Choice(log_softmax(class_scores), ops.apply("equal", classes, word_class)),
        )

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        of_word, of_class = self._choices(inputs)
        word, _, first, end = (inputs[0].reshape((4,)).slice(0, row, row + 1) for row in range(4))
        exist = (ops.reduce("sum", choice.is_right, (1,)) for choice in (of_word, of_class))
        forbid(self.error, {_BAD_LABEL: negated(all_of(*exist, word >= first, word < end))})
        return of_word.loss() + of_class.loss()

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if index == 0:
            return super().BackpropTo(index, gradient, inputs, output)
        of_word, of_class = self._choices(inputs)
        if index == 3:
            return (gradient * of_class.slope()).reshape(inputs[3].shape)
        weights = _as_matrix(inputs[2])
        slope = (gradient * of_word.slope()).reshape((weights.shape[1], 1))
        if index == 1:
            return ops.matmul(weights, slope).reshape(inputs[1].shape)
        hidden = inputs[1].reshape((weights.shape[0], 1))
        return ops.matmul(hidden, slope, transpose_right=True).reshape(inputs[2].shape)
