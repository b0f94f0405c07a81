"""Replaces a matrix of weights with the product of two thinner ones, from its singular value decomposition."""

import math
from collections.abc import Sequence

import numpy as np

from cntklite.core.shape import describe
from cntklite.core.types import Array
from cntklite.nodes.linear_algebra import Times
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter


def matrix_sizes(weights: LearnableParameter) -> tuple[int, int]:
    return math.prod(weights.shape[:1]), math.prod(weights.shape[1:])


def kept_rank(singular_values: Array, ratio: float, alignment: int) -> int:
    """The least multiple of `alignment` whose singular values sum to more than the ratio of all, or the full rank."""
    sums = np.cumsum(singular_values)
    rank = int(np.searchsorted(sums, sums[-1] * ratio, side="right")) + 1
    return min(math.ceil(rank / alignment) * alignment, len(singular_values))


def factors(weights: LearnableParameter, ratio: float, alignment: int) -> tuple[LearnableParameter, LearnableParameter]:
    """Returns the left and the right factor. Each has the square roots of the singular values."""
    if not np.isfinite(weights.elements).all():
        raise weights.error("it has values that are not finite, so it cannot be factored.")
    rows, columns = matrix_sizes(weights)
    matrix = weights.elements.reshape(columns, rows).T.astype(np.float64)
    left, singular_values, right = np.linalg.svd(matrix, full_matrices=False)
    rank = kept_rank(singular_values, ratio, alignment)
    roots = np.sqrt(singular_values[:rank])

    def factor(suffix: str, value: Array) -> LearnableParameter:
        rate = weights.learning_rate_multiplier
        return LearnableParameter(value=value, name=weights.name + suffix, learningRateMultiplier=rate)

    right_value = (right[:rank].T * roots).reshape(*weights.shape[:0:-1], rank)
    return factor("_U", (left[:, :rank] * roots).T), factor("_V", right_value)


def substitute(
    weights: LearnableParameter, left: LearnableParameter, right: LearnableParameter, nodes: Sequence[ComputationNode]
) -> None:
    """Makes the consumers of the weights read the factors. Each keeps its name, and nearly its value."""
    consumers = [node for node in nodes if weights in node.inputs]
    products = [node for node in consumers if _is_product_with(node, weights)]
    others = [node for node in consumers if node not in products]
    if others and math.prod(weights.shape[2:]) > 1:
        raise weights.error(
            f"it is {describe(weights.shape)}, and '{others[0].name}' does not use it as a matrix, so it cannot be "
            "factored. Leave it out of the regular expression."
        )
    names = (f"{weights.name}_SVD{number or ''}" for number in range(len(consumers)))
    for product in products:  # U (V x) takes less work than (U V) x
        product.attach_inputs(left, Times(right, product.inputs[1], name=next(names)))
    if others:
        whole = Times(left, right, name=next(names))
        for node in others:
            node.attach_inputs(*(whole if source is weights else source for source in node.inputs))


def _is_product_with(node: ComputationNode, weights: ComputationNode) -> bool:
    return type(node) is Times and node.output_rank == 1 and node.inputs[1] is not weights
