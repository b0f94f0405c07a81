"""Converters for elementwise functions, products and reductions."""

from cntklite import nodes
from cntklite.formats.protobuf.dictionary import Axis
from cntklite.formats.protobuf.operations.call import ALL_AXES, ALL_STATIC_AXES, Call, Converter, plain
from cntklite.nodes.node import REGISTRY, ComputationNode

_SAME_NAME = """
    Abs Acos Asin Asinh Atan Atanh Cosh Equal Exp Floor Greater GreaterEqual Hardmax Less LessEqual Log LogPlus
    LogSoftmax Minus Negate NotEqual Pass Plus Pow Reciprocal Sigmoid Sin Sinh Softmax Sqrt StableSigmoid StopGradient
    StraightThrough Tan Tanh ElementTimes
""".split()  # noqa: SIM905

# ReduceElements' numbers for what is not an axis of a sample.
_WHOLE_SAMPLE, _EVERYTHING, _EACH_SEQUENCE, _ALL_SAMPLES = 0, -1, -2, -3
_SUMS_EACH_SEQUENCE = -2  # as a product's inferInputRankToMap


def _times(call: Call) -> ComputationNode:
    product = nodes.Times(*call.operands(2), outputRank=call.attributes.get("outputRank", int))
    if call.attributes.get("inferInputRankToMap", int, -1) == _SUMS_EACH_SEQUENCE:
        return nodes.ReduceElements(product, "Sum", axis=_EACH_SEQUENCE)
    return product


def _transpose_times(call: Call) -> ComputationNode:
    return nodes.TransposeTimes(*call.operands(2), outputRank=call.attributes.get("outputRank", int))


def _reduced_axis(call: Call, axis: Axis) -> int:
    if axis.position < ALL_AXES:
        return call.numbered(axis)
    dynamic = _EACH_SEQUENCE if axis.is_ordered else _ALL_SAMPLES
    return {ALL_STATIC_AXES: _WHOLE_SAMPLE, ALL_AXES: _EVERYTHING}.get(axis.position, dynamic)


def _reduce(call: Call) -> ComputationNode:
    axes = sorted({_reduced_axis(call, axis) for axis in call.attributes.one_or_more("axis", "axisVec", Axis)})
    kind, keeps = (
        call.attributes.get("reductionOpName", str),
        call.attributes.get("reductionKeepDimensions", bool, True),
    )
    result = call.operand
    if whole := [axis for axis in axes if axis in (_EVERYTHING, _WHOLE_SAMPLE)]:
        total = nodes.ReduceElements(call.operand, kind, axis=whole[0], keepDimensions=keeps)
        result = total if keeps else nodes.Reshape(total, ())
    elif static := [axis for axis in axes if axis > 0]:
        kept = nodes.ReduceElements(call.operand, kind, axis=static)
        result = kept if keeps else nodes.Squeeze(kept, axes=static)
    for axis in (_EACH_SEQUENCE, _ALL_SAMPLES):
        if axis in axes:
            result = nodes.ReduceElements(result, kind, axis=axis)
    return result


CONVERTERS: dict[str, Converter] = {
    **{operation: plain(REGISTRY[operation]) for operation in _SAME_NAME},
    "Assign": plain(nodes.Assign),
    "Cast": plain(nodes.Pass),  # a network has one precision
    "Clip": plain(nodes.Clip, 1, 2, 0),
    "ConstantOp": lambda call: nodes.ConstantLike(call.operand, value=call.attributes.get("fillValue", float)),
    "Cos": plain(nodes.Cosine),
    "ELU": plain(nodes.ExponentialLinearUnit),
    "EyeLikeOp": lambda call: nodes.ConstantLike(call.operand, value=1, diagonal=True),
    "ReduceElements": _reduce,
    "ReLU": plain(nodes.RectifiedLinear),
    "Select": plain(nodes.If),
    "SumAll": plain(nodes.SumElements),
    "Times": _times,
    "TransposeTimes": _transpose_times,
}
