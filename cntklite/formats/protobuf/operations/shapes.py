"""Converters for the operations that move or pick the elements of a sample."""

from typing import Any

from cntklite import nodes
from cntklite.formats.protobuf.dictionary import Axis, damaged
from cntklite.formats.protobuf.operations.call import Call, Converter, plain
from cntklite.nodes.node import ComputationNode

_PADDING_MODES = dict(enumerate(("constant", "reflect", "symmetric")))


def _reshape(call: Call) -> ComputationNode:
    bounds: dict[str, Any] = {key: call.axis(key) for key in ("beginAxis", "endAxis") if key in call.attributes}
    return nodes.Reshape(call.operand, call.shape("newShape"), **bounds)


def _squeeze(call: Call) -> ComputationNode:
    """CNTK leaves these axes as they were given, so they may count from the end even in a loop."""
    axes = call.attributes.one_or_more("axis", "axisVec", Axis, [])
    numbers = [axis.position if axis.position < 0 else call.numbered(axis) for axis in axes]
    return nodes.Squeeze(call.operand, axes=numbers or 0)


def _transpose(call: Call) -> ComputationNode:
    if "axisVec" not in call.attributes:
        return nodes.TransposeDimensions(call.operand, axis1=call.axis("axis1"), axis2=call.axis("axis2"))
    order = [axis.position for axis in call.attributes.listed("axisVec", Axis)]
    permutation = [position + 1 + (len(order) if position < 0 else 0) for position in order]
    return nodes.TransposeDimensions(call.operand, permutation=permutation) if order else nodes.Pass(call.operand)


def _slice(call: Call) -> ComputationNode:
    attributes = call.attributes
    axes = [call.numbered(axis) for axis in attributes.one_or_more("axis", "axisVec", Axis)]
    return nodes.Slice(
        call.operand,
        beginIndex=attributes.one_or_more("beginIndex", "beginIndexVec", int),
        endIndex=attributes.one_or_more("endIndex", "endIndexVec", int),
        axis=axes,
        strideMultiplier=attributes.one_or_more("sliceStrides", "sliceStridesVec", int, [1] * len(axes)),
    )


def _pad(call: Call) -> ComputationNode:
    attributes = call.attributes
    if (mode := attributes.get("paddingMode", int)) not in _PADDING_MODES:
        raise damaged(f"its paddingMode is {mode}; expected 0, 1 or 2")
    head, foot = attributes.listed("paddingHead", int), attributes.listed("paddingFoot", int)
    value = attributes.get("paddingConstantValue", float)
    return nodes.Padding(call.operand, head, foot, mode=_PADDING_MODES[mode], value=value)


def _one_hot(call: Call) -> ComputationNode:
    attributes = call.attributes
    position, is_sparse = attributes.get("onehotAxis", Axis).position, attributes.get("oneHotOutputSparse", bool)
    return nodes.OneHot(call.operand, attributes.get("numClass", int), axis=position, sparse=is_sparse)


def _top_k(call: Call) -> ComputationNode:
    """It always works along the first axis. For another, CNTK has put a transposition on each side."""
    return nodes.TopK(call.operand, call.attributes.get("numItems", int), indices=call.output == 1)


CONVERTERS: dict[str, Converter] = {
    "Gather": plain(nodes.Gather),
    "OneHot": _one_hot,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "Splice": lambda call: nodes.RowStack(*call.inputs, axis=call.axis("axis")),
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "TransposeAxes": _transpose,
}
