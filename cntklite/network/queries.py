"""Finds where a network's query ids come from, so that a reader can keep the rows of each query together."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from cntklite.network.validation import evaluation_order
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.nonlinearity import Pass, StopGradient
from cntklite.nodes.reshaping import Reshape, Slice


class QueryIds(NamedTuple):
    """The place of the query id in each sample of a stream."""

    input_name: str
    element: int = 0


def find_query_ids(roots: Iterable[ComputationNode]) -> list[QueryIds]:
    """The distinct query ids that the roots go by. A network without a ranking node has none."""
    found = [_source_of(node, node.query_ids) for node in evaluation_order(roots) if node.query_ids]
    return list(dict.fromkeys(found))


def _source_of(ranker: ComputationNode, ids: ComputationNode) -> QueryIds:
    """Follows the ids back through nodes that only hand numbers on. Any other might make different ids equal."""
    source, element = ids, 0
    while not isinstance(source, InputValue):
        if isinstance(source, Slice) and math.prod((shape := source.inputs[0].shape)[1:]) == 1:
            element = source.positions().get(1, range(shape[0]))[element]
        elif not isinstance(source, Pass | StopGradient | Reshape):
            raise ranker.error(
                f"its query ids '{ids.name}' are computed, so a reader cannot keep each query's rows together. "
                "Give the ids an Input of their own."
            )
        source = source.inputs[0]
    return QueryIds(source.name, element)
