"""Labelling whole sequences: CTC, and the Viterbi decoder."""

import math
from collections.abc import Sequence

from cntklite.core.shape import is_known
from cntklite.matrix import criterion_ops, ops
from cntklite.matrix.criterion_ops import NO_LABEL, all_of, negated
from cntklite.matrix.program import Program
from cntklite.matrix.requirements import forbid
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.nonlinearity import Pass, log_softmax
from cntklite.nodes.settings import Setting, integer
from cntklite.nodes.training import Criterion

TOKEN_GOES_ON, TOKEN_STARTS = 1, 2

_LABEL_FORMAT = "expected one 2 in the frame where a token starts, and one 1 or only zeros in the others."
_MALFORMED = "the labels are malformed in {count} of the minibatch's frames; " + _LABEL_FORMAT
_NO_START = "a sequence's labels have a class other than the blank, but no token starts in them; " + _LABEL_FORMAT
_BLANK_TOKEN = "the blank starts a token in {count} of the minibatch's frames; expected another blankTokenId."
_NO_ALIGNMENT = (
    "no alignment is possible for {count} of the minibatch's sequences; expected a frame for each token and one more "
    "between equal tokens, within any delayConstraint."
)
_NAN_SCORES = "{count} of the minibatch's position scores are NaN, so no path is the best."
_NAN_TRANSITIONS = "{count} of the transition scores are NaN, so no path is the best."
_NO_END = (
    "the first or last label is all zeros in {count} of the minibatch's sequences; expected the classes that the path "
    "starts and ends in."
)


@register
class LabelsToGraph(Pass):
    """The labels, unchanged, as ForwardBackward wants them."""

    input_names = ("labels",)


class SequenceLabelling(Criterion):
    """A node over whole sequences. Its first inputs are labels and scores, with the same classes in each frame."""

    def compared_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs[:2]

    @property
    def whole_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs[:2]


@register
class ForwardBackward(SequenceLabelling):
    """CTC: -log of the probability that Softmax(features) gives each sequence's tokens, summed over the sequences.

    A frame's label is 2 at the class of a token that starts there. A `blankTokenId` of -1 is the last class.
    """

    input_names = ("graph", "features")
    delay_constraint = Setting("delayConstraint", integer("i", -1), -1)
    blank_token_id = Setting("blankTokenId", integer("q", -1))

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        graph, classes = self.inputs[0], math.prod(self.inputs[1].shape)
        if final and not isinstance(graph, LabelsToGraph):
            raise self.error(f"its first input is '{graph.name}' ({graph.operation}); expected LabelsToGraph (labels).")
        if final and self.blank_token_id >= classes:
            raise self.error(f"blankTokenId is {self.blank_token_id}; expected a class from 0 to {classes - 1}.")

    def _blank(self, scores: Tensor) -> int:
        return self.blank_token_id % scores.size

    def _alignment(self, labels: Tensor, scores: Tensor, *, with_posteriors: bool) -> criterion_ops.Alignment:
        starts = ops.apply("equal", ops.reduce("max", labels, (1,)), TOKEN_STARTS)
        token = ops.argmax(labels)
        token = ops.select(criterion_ops.is_nan(token), NO_LABEL, token)  # the kernel runs before the check
        return criterion_ops.ctc(
            log_softmax(scores),
            ops.select(starts, token, NO_LABEL),
            blank=self._blank(scores),
            delay=self.delay_constraint,
            with_posteriors=with_posteriors,
        )

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        labels, scores = self.flat(inputs)
        alignment = self._alignment(labels, scores, with_posteriors=program.training)
        self._check(labels, alignment)
        return ops.total(alignment.loss)

    def _check(self, labels: Tensor, alignment: criterion_ops.Alignment) -> None:
        mark = ops.reduce("max", labels, (1,))
        starts, goes_on = (ops.apply("equal", mark, value) for value in (TOKEN_STARTS, TOKEN_GOES_ON))
        is_blank = ops.apply("equal", ops.argmax(labels), self._blank(labels))
        magnitude = ops.reduce("sum", ops.apply("abs", labels), (1,))
        is_malformed = ops.apply(
            "not_equal", magnitude, ops.select(starts, TOKEN_STARTS, ops.select(goes_on, TOKEN_GOES_ON, 0))
        )
        cases = {
            _MALFORMED: is_malformed,
            _BLANK_TOKEN: all_of(starts, is_blank),
            _NO_START: all_of(goes_on, negated(is_blank), alignment.token_count < 1),
            _NO_ALIGNMENT: ops.apply("equal", alignment.loss, math.inf),
        }
        forbid(self.error, cases)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if index == 0:
            return None
        labels, scores = self.flat(inputs)
        posteriors = self._alignment(labels, scores, with_posteriors=True).posteriors
        # They sum to 1 but for rounding, which adds up along a sequence.
        slope = ops.apply("exp", log_softmax(scores)) - posteriors / ops.reduce("sum", posteriors, (1,))
        return (gradient * slope).reshape(inputs[1].shape)


@register
class SequenceDecoder(SequenceLabelling):
    """The best path between each sequence's own first and last label, as one-hot frames.

    A path's score is the sum of its position scores, and of transitionScores[k, j] for each step from j to k.
    """

    old_operations = ("SequenceDecoderNode",)
    input_names = ("labels", "positionScores", "transitionScores")

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        _, scores, transitions = self.inputs
        self.shape, self.axis, classes = scores.shape, scores.axis, math.prod(scores.shape)
        if is_known(scores.shape):
            transitions.infer_shape((classes, classes))
        is_square = transitions.shape[:1] == (classes,) and math.prod(transitions.shape) == classes**2
        if final and transitions.axis:
            raise self.error(f"its transition scores '{transitions.name}' are minibatch data; expected one matrix.")
        if final and not is_square:
            raise self.error(
                f"its transition scores are {self.describe_all([transitions])}; expected [{classes} x {classes}]."
            )

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        labels, scores = self.flat(inputs)
        path = criterion_ops.viterbi(scores, inputs[2], criterion_ops.first_nonzero(labels))
        cases = {
            _NAN_SCORES: criterion_ops.is_nan(scores),
            _NAN_TRANSITIONS: criterion_ops.is_nan(inputs[2]),
            _NO_END: path < 0,
        }
        forbid(self.error, cases)
        return ops.one_hot(path, scores.size, 0).reshape(self.shape)
