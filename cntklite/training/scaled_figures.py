"""Sees through the nodes that only rename or scale a figure, as `0.01 * NDCG1Eval (...)` does."""

import math
from typing import NamedTuple

from cntklite.nodes.elementwise import ElementTimes
from cntklite.nodes.linear_algebra import Times
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.nonlinearity import Negate, Pass, StopGradient
from cntklite.nodes.parameters import LearnableParameter


class ScaledFigure(NamedTuple):
    """A node's value is `factor` times that of `source`."""

    source: ComputationNode
    factor: float


def scaled_figure(node: ComputationNode) -> ScaledFigure:
    factor = 1.0
    while inner := _operand(node):
        node, factor = inner.source, factor * inner.factor
    return ScaledFigure(node, factor)


def higher_is_better(node: ComputationNode) -> bool:
    source, factor = scaled_figure(node)
    return source.higher_is_better and factor > 0


def _operand(node: ComputationNode) -> ScaledFigure | None:
    if isinstance(node, Pass | StopGradient):
        return ScaledFigure(node.inputs[0], 1)
    if isinstance(node, Negate):
        return ScaledFigure(node.inputs[0], -1)
    if isinstance(node, ElementTimes | Times):
        for scale, other in (node.inputs, reversed(node.inputs)):
            is_number = math.prod(scale.shape) == 1
            if is_number and isinstance(scale, LearnableParameter) and not scale.learning_rate_multiplier:
                return ScaledFigure(other, float(scale.elements[0]))
    return None
