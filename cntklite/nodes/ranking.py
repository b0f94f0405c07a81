"""Criteria that train a ranker."""

import math
from collections.abc import Sequence
from typing import ClassVar

from cntklite.matrix import criterion_ops, ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.node import ComputationNode, register
from cntklite.nodes.training import Criterion


class QueryCriterion(Criterion):
    """Judges the scores within each query: a run of rows whose ids truncate to the same integer."""

    input_names = ("gain", "prediction", "queryId")

    @property
    def query_ids(self) -> ComputationNode:
        return self.inputs[2]

    def Validate(self, final: bool) -> None:
        super().Validate(final)
        if final and math.prod(self.inputs[0].shape) != 1:
            raise self.error(f"expected one number for each sample, but found {self.describe_all(self.inputs)}.")


@register
class LambdaRank(QueryCriterion):
    """100 x samples x (1 - the mean NDCG of the queries). Its gradient is the [lambdas](criteria.md#ranking)."""

    lists_ties: ClassVar[bool] = True

    def _ranking(self, inputs: Sequence[Tensor], *, with_lambdas: bool) -> criterion_ops.Ranking:
        return criterion_ops.lambda_rank(*self.flat(inputs), lists_ties=self.lists_ties, with_lambdas=with_lambdas)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        is_best, ndcg, _ = self._ranking(inputs, with_lambdas=program.training)
        return ops.total(is_best - ndcg) / ops.total(is_best) * 100 * ops.frame_count(ndcg)

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if index != 1:
            return super().BackpropTo(index, gradient, inputs, output)
        return (gradient * self._ranking(inputs, with_lambdas=True).lambdas).reshape(inputs[1].shape)


@register
class ExactLambdaRank(LambdaRank):
    """LambdaRank in which each pair of rows always gets its own difference of scores. An extension."""

    lists_ties = False
