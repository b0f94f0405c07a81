"""Criteria that train a ranker."""

import math
from collections.abc import Sequence

from cntklite.core.types import exact_integer_limit, precision_name
from cntklite.matrix import criterion_ops, ops
from cntklite.matrix.program import Program
from cntklite.matrix.requirements import forbid
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, Ratio, register
from cntklite.nodes.training import RatioCriterion

_NEGATIVE_GAIN = "{count} of the minibatch's gains are negative; expected 0 for the worst rows, and more for others."


class QueryCriterion(RatioCriterion):
    """Judges the scores within each query: a run of rows whose ids truncate to the same integer."""

    input_names = ("gain", "prediction", "queryId")

    @property
    def query_ids(self) -> ComputationNode:
        return self.inputs[2]

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if final and math.prod(self.inputs[0].shape) != 1:
            raise self.error(f"expected one number for each sample, but found {self.describe_all(self.inputs)}.")

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        problem = (
            f"a query id in '{self.query_ids.name}' is not a number below {exact_integer_limit(program.dtype)}, so "
            f"{precision_name(program.dtype)} precision cannot tell it from the next. "
            "Number the queries from 0, or use precision=double."
        )
        forbid(self.error, {problem: criterion_ops.is_nan(self.exact_figure(inputs).denominator)})
        return super().ForwardProp(program, inputs)


@register
class LambdaRank(QueryCriterion):
    """100 x samples x (1 - the mean NDCG of the queries). It trains by [lambdas](../guides/criteria.md#ranking)."""

    old_operations = ("ExactLambdaRank",)

    def exact_figure(self, inputs: Sequence[Tensor]) -> Ratio:
        ndcg, _ = criterion_ops.lambda_rank(*self.flat(inputs), with_lambdas=inputs[0].program.training)
        _, queries = criterion_ops.ndcg1(*self.flat(inputs))
        return Ratio(100 * (queries - ops.total(ndcg)), queries)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        forbid(self.error, {_NEGATIVE_GAIN: inputs[0] < 0})
        return super().ForwardProp(program, inputs)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if index != 1:
            return super().BackpropTo(index, gradient, inputs, output)
        _, lambdas = criterion_ops.lambda_rank(*self.flat(inputs), with_lambdas=True)
        return (gradient * lambdas).reshape(inputs[1].shape)


ExactLambdaRank = LambdaRank
