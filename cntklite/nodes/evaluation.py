"""The nodes that judge a network, and OneHot. None of them has a gradient."""

import math
from collections.abc import Sequence
from functools import partial

from cntklite.core.shape import UNKNOWN_SHAPE, describe, is_known
from cntklite.matrix import criterion_ops, ops
from cntklite.matrix.program import Program
from cntklite.matrix.requirements import forbid, require_exact_positions
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, Ratio, register
from cntklite.nodes.parameters import Constant, LearnableParameter
from cntklite.nodes.ranking import QueryCriterion
from cntklite.nodes.settings import BOOLEAN, FLOAT32, INDICES, Setting, integer
from cntklite.nodes.training import Criterion, RatioCriterion


@register
class ClassificationError(Criterion):
    """How many samples' labelled class is not among their `topN` best scores. Ties go to the lower class.

    A NaN among the scores or the labels makes the result NaN. Labels that are all 0 count as the first class, but
    are an error in a test or a validation.
    """

    old_operations = ("ErrorPrediction",)
    input_names = ("labelSequence", "outVectorSequence")
    optional_inputs = 1  # model files hold topN as a constant third input
    top_n = Setting("topN", integer("i", 1, rounds_down=True), 1, saved=False)

    def attach_inputs(self, *inputs: ComputationNode) -> None:
        needs_constant = len(inputs) == 2 and self.top_n != 1
        super().attach_inputs(*inputs, *([Constant([[self.top_n]])] if needs_constant else []))

    def compared_inputs(self) -> Sequence[ComputationNode]:
        return self.inputs[:2]

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if final and len(self.inputs) == 3:
            constant = self.inputs[2]
            if not isinstance(constant, LearnableParameter) or math.prod(constant.shape) != 1:
                raise self.error(f"topN is {self.describe_all([constant])}; expected a constant number.")
            self.configure(topN=float(constant.elements[0]))

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        labels, scores = self.flat(inputs)
        if self.top_n > scores.size:
            raise self.error(f"topN is {self.top_n}, but there are only {scores.size} classes.")
        self.require_several_classes(scores)
        self.require_labelled_classes(labels)
        require_exact_positions(self.error, scores.size, program.dtype)
        label = ops.argmax(labels)
        if self.top_n == 1:
            miss = ops.argmax(scores) - label
            is_wrong = ops.apply("not_equal", miss, 0)
        else:
            miss = ops.rank(scores, label)
            is_wrong = miss >= self.top_n
        return ops.total(is_wrong + criterion_ops.nan_or_zero(miss))

    def require_a_class(self, labels: Tensor) -> None:
        """Refuses a sample whose labels are all 0, which would pass for the first class."""
        problem = (
            f"{{count}} of the minibatch's samples have only zeros in '{self.inputs[0].name}', so they name no class. "
            "Label or remove them, or measure only other nodes, with evalNodeNames."
        )
        largest = ops.reduce("max", ops.apply("abs", labels.reshape((labels.size,))), (1,))
        forbid(self.error, {problem: ops.apply("equal", largest, 0)})


@register
class NDCG1Eval(QueryCriterion):
    """The mean NDCG@1 of the queries in percent, multiplied by the number of samples.

    A query's NDCG@1 is the gain of its top-scored row, divided by its best gain. A query is a run of rows whose ids
    truncate to the same integer. Tied scores go to the lower gain, and a query with no gain above 0 counts as 0. A NaN
    among the scores or the gains makes the result NaN.
    """

    higher_is_better = True

    def exact_figure(self, inputs: Sequence[Tensor]) -> Ratio:
        shares, queries = criterion_ops.ndcg1(*self.flat(inputs))
        return Ratio(100 * shares, queries)


@register
class EditDistanceError(RatioCriterion):
    """The minibatch's edits, divided by the first input's number of tokens and multiplied by the number of samples.

    A sample's token is the position of its largest element. `squashInputs` merges repeated tokens, and then
    `tokensToIgnore` drop out. The penalties choose the alignment, whose edits count 1 each. A NaN makes the result NaN.
    The two inputs' sequences must be equally long: pad the shorter with a token that `tokensToIgnore` lists.
    """

    input_names = ("leftInput", "rightInput")
    sub_pen = Setting("subPen", FLOAT32, 1.0)
    del_pen = Setting("delPen", FLOAT32, 1.0)
    ins_pen = Setting("insPen", FLOAT32, 1.0)
    squash_inputs = Setting("squashInputs", BOOLEAN, False)
    tokens_to_ignore = Setting("tokensToIgnore", INDICES, ())
    divides_by_second = Setting("dividesBySecond", BOOLEAN, False, saved=False, in_configs=False)  # in protobuf models

    def exact_figure(self, inputs: Sequence[Tensor]) -> Ratio:
        first, second = map(criterion_ops.tokens_of, self.flat(inputs))
        penalties = (self.sub_pen, self.del_pen, self.ins_pen)
        align = partial(criterion_ops.edit_distance, squash=self.squash_inputs, ignored=self.tokens_to_ignore)
        edits, tokens = align(first, second, penalties)
        if self.divides_by_second:  # swapping the inputs altogether would break ties between alignments differently
            _, tokens = align(second, first, penalties)
        return Ratio(edits, tokens)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        require_exact_positions(self.error, inputs[0].size, program.dtype)
        if any(x.buffer.hot_index is not None for x in inputs):
            names = " or ".join(f"'{node.name}'" for node in self.inputs)
            problem = f"a token in {names} names no class; expected numbers from 0 to {inputs[0].size - 1}."
            forbid(self.error, {problem: criterion_ops.is_nan(self.exact_figure(inputs).denominator)})
        return super().ForwardProp(program, inputs)


@register
class OneHot(ComputationNode):
    """Adds a dimension of `numClass` with a 1 at each index. Fractions are dropped.

    An index outside the classes gives only zeros. `axis` is the new dimension's place in config order, from 0, or from
    the end if negative: -1 appends it.
    """

    input_names = ("x",)
    num_class = Setting("numClass", integer("Q", 1))
    class_axis = Setting("axis", integer("i"), -1)
    sparse = Setting("sparse", BOOLEAN, False)

    @property
    def is_sparse(self) -> bool:
        return self.sparse

    def _dimension(self) -> int:
        return self.class_axis + (len(self.inputs[0].shape) + 1 if self.class_axis < 0 else 0)

    def Validate(self, final: bool) -> None:
        self.axis, old, dimension = self.axis_of_inputs(), self.inputs[0].shape, self._dimension()
        self.shape = (*old[:dimension], self.num_class, *old[dimension:]) if is_known(old) else UNKNOWN_SHAPE
        if final and not 0 <= dimension <= len(old):
            raise self.error(
                f"axis is {self.class_axis}; expected {-len(old) - 1} to {len(old)} for an input of {describe(old)}."
            )

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        require_exact_positions(self.error, self.num_class, program.dtype)
        return ops.one_hot(inputs[0], self.num_class, self._dimension())
