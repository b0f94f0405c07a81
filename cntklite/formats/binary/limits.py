"""Keeps the settings in a small file from asking for a vast amount of work."""

import math
from collections.abc import Sequence

from cntklite.core.graph import order_within, ordered_components
from cntklite.core.shape import MAX_ELEMENTS, MAX_RANK, describe
from cntklite.nodes.images.convolution import Convolution
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode

# The elements that a sample of any node may have. What goes beyond comes out of a reserve that all nodes share.
PER_INPUT_ELEMENT, PER_FILE_BYTE, RESERVE = 1024, 16, 2**22
MAX_PASSES_OVER_A_LOOP = 32
# A convolution copies its image with the padding, which a dilation can make vast while the result stays small.
PADDED_PER_IMAGE_ELEMENT, PADDED_ANYWAY = 64, 2**18


def check_sizes(nodes: Sequence[ComputationNode], file_size: int) -> None:
    """Works out the shapes ahead of validation proper, which has no notion of the file."""
    given = sum(math.prod(node.declared_shape) for node in nodes if isinstance(node, InputValue))
    allowance, reserve = PER_INPUT_ELEMENT * given + PER_FILE_BYTE * file_size, RESERVE
    for members in ordered_components(nodes, lambda node: node.inputs):
        _settle(members, allowance + reserve)
        for node in members:
            reserve -= max(math.prod(node.shape) - allowance, 0)
            if reserve < 0:
                raise _too_large(node)
            if isinstance(node, Convolution) and hasattr(node, "geometry"):
                _check_padding(node)


def _check_padding(node: Convolution) -> None:
    image = node.geometry.input_shape
    padded = tuple(max(window.size, window.reach) for window in node.geometry.windows)
    if math.prod(padded) > max(PADDED_PER_IMAGE_ELEMENT * math.prod(image), PADDED_ANYWAY):
        raise node.error(
            f"padding makes its image {describe(image)} into {describe(padded)}, which is past the limit of "
            f"{PADDED_PER_IMAGE_ELEMENT} times as large, so the model is probably damaged."
        )


def _settle(members: list[ComputationNode], largest: int) -> None:
    """Validates one node, or the nodes of a loop until their shapes stop changing."""
    order = members
    if len(members) > 1:
        parts = order_within(members, lambda node: node.inputs[1:] if node.delays_input else node.inputs)
        order = [node for part in parts for node in part]
    for _ in range(MAX_PASSES_OVER_A_LOOP):
        before = [(node.shape, node.axis) for node in order]
        for node in order:
            node.Validate(False)
            if math.prod(node.shape) > min(largest, MAX_ELEMENTS) or len(node.shape) > MAX_RANK:
                raise _too_large(node)
        if len(order) == 1 or before == [(node.shape, node.axis) for node in order]:
            return
    raise order[0].error("its shape changes with each step of its loop, so the model is damaged.")


def _too_large(node: ComputationNode) -> Exception:
    return node.error(
        f"its shape {describe(node.shape)} is past the limit for a model with inputs and weights of this size, "
        "so the model is probably damaged."
    )
