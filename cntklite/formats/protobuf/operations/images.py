"""Converters for convolution, pooling, cropping and batch normalization."""

from typing import Any

from cntklite import nodes
from cntklite.core.errors import UnsupportedError
from cntklite.formats.protobuf.dictionary import damaged
from cntklite.formats.protobuf.operations.call import Call, Converter
from cntklite.nodes.node import ComputationNode

_POOLS = dict(enumerate(("max", "average")))


def _windows(call: Call) -> dict[str, Any]:
    return {
        "strideShape": call.shape("strides"),
        "dimPadding": call.attributes.listed("autoPadding", bool),
        "dimPadLower": call.shape("lowerPad"),
        "dimPadUpper": call.shape("upperPad"),
    }


def _pool(call: Call) -> str:
    if (number := call.attributes.get("poolingType", int)) not in _POOLS:
        raise damaged(f"its poolingType is {number}; expected 0 or 1")
    return _POOLS[number]


def convolution_settings(call: Call) -> dict[str, Any]:
    """The weights have the kernel's dimensions, one for each of the input's, and then the maps'."""
    attributes, settings = call.attributes, _windows(call)
    weights, _ = call.operands(2)
    rank = len(call.shape("kernelShape", settings["strideShape"]))  # early releases did not store the kernel's shape
    maps = weights.shape[rank:] or (1,)
    return settings | {
        "kernelShape": weights.shape[:rank],
        "mapCount": maps if len(maps) == 1 else (1,) * (rank - len(maps)) + maps,
        "dimSharing": attributes.listed("sharing", bool),
        "dimDilation": call.shape("dilation", (1,)),
        "groups": attributes.get("groups", int, 1),
        "transpose": attributes.get("transpose", bool),
        "dimOutputShape": call.shape("outputShape", (0,)),
        "maxTempMemSizeInSamples": attributes.get("maxTempMemSizeInSamples", int, 0),
    }


def _pooling(call: Call) -> ComputationNode:
    settings: dict[str, Any] = _windows(call) | {
        "pool": _pool(call),
        "ceilOut": call.attributes.get("ceilOutDim", bool, False),
        "poolIncludePad": call.attributes.get("includePad", bool, False),
    }
    window = call.shape("poolingWindowShape")  # global pooling of a vector has one without dimensions
    return nodes.Pooling(call.operand, window, **settings) if window else nodes.Pass(call.operand)


def _unpooling(call: Call) -> ComputationNode:
    if _pool(call) != "max":
        raise UnsupportedError("only max pooling can be undone.")
    return nodes.MaxUnpooling(*call.operands(2), call.shape("unpoolingWindowShape"), **_windows(call))


def _roi_pooling(call: Call) -> ComputationNode:
    (image, regions), grid = call.operands(2), call.shape("roiOutputShape")
    if "spatialScale" not in call.attributes:
        return nodes.ROIPooling(image, _corners(regions, image), grid, featureScale=1)
    scale = call.attributes.get("spatialScale", float)
    return nodes.ROIPooling(image, regions, grid, pool=_pool(call), featureScale=scale)


def _corners(regions: ComputationNode, image: ComputationNode) -> ComputationNode:
    """Before CNTK 2.1, a region was its left, top, width and height as fractions of the image."""
    plane = nodes.ConstantLike(nodes.Slice(image, 0, 1, axis=3), value=1)
    width, height = (nodes.ReduceElements(nodes.ReduceElements(plane, "Sum", axis=axis), "Max") for axis in (1, 2))
    scaled = nodes.ElementTimes(regions, nodes.RowStack(width, height, width, height))
    pixels = nodes.Floor(nodes.Plus(scaled, nodes.Constant(0.5)))
    first = nodes.Slice(pixels, 0, 2)
    further = nodes.RectifiedLinear(nodes.Minus(nodes.Slice(pixels, 2, 4), nodes.Constant(1)))
    return nodes.RowStack(first, nodes.Plus(first, further))


def _crop(call: Call) -> ComputationNode:
    offsets = call.attributes.listed("offset", int, [])
    if len(offsets) not in (0, 2):
        raise damaged(f"it has {len(offsets)} offsets; expected 2")
    inputs = call.operands(2, 4)
    return nodes.Crop(*inputs, xOffset=offsets[0], yOffset=offsets[1]) if offsets else nodes.Crop(*inputs)


def _batch_normalization(call: Call) -> ComputationNode:
    attributes, inputs = call.attributes, call.operands(5, 6)
    if len(inputs) == 5:  # early releases have no count, and with CNTK's 0 training would discard the statistics
        is_trained = isinstance(inputs[4], nodes.LearnableParameter) and inputs[4].elements.any()
        inputs = [*inputs, nodes.Constant(attributes.get("samplesSeen", int, 0) or float(is_trained))]
    return nodes.BatchNormalization(
        *inputs,
        spatial=attributes.get("spatial", bool),
        normalizationTimeConstant=attributes.get("normalizationTimeConstant", float),
        blendTimeConstant=attributes.get("blendTimeConstant", float),
        epsilon=attributes.get("epsilon", float),
        useCntkEngine=not attributes.get("useCuDNNEngine", bool),
        disableRegularization=attributes.get("disableRegularization", bool, False),
    )


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": _batch_normalization,
    "Convolution": lambda call: nodes.Convolution(*call.inputs, **convolution_settings(call)),
    "Crop": _crop,
    "Pooling": _pooling,
    "ROIPooling": _roi_pooling,
    "Unpooling": _unpooling,
}
