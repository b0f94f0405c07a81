"""Converters for the operations along dynamic axes."""

from cntklite import nodes
from cntklite.formats.protobuf.dictionary import Axis, damaged
from cntklite.formats.protobuf.operations.call import Call, Converter, plain
from cntklite.formats.protobuf.operations.images import convolution_settings
from cntklite.nodes.inputs import NO_SEQUENCE_AXIS
from cntklite.nodes.node import ComputationNode


def _where(call: Call) -> ComputationNode:
    """With only the batch axis left, it picks one step of each sequence."""
    is_one_step = len(call.attributes.listed("newDynamicAxes", Axis, [])) == 1
    where = nodes.Where(call.operand, dynamicAxisName=NO_SEQUENCE_AXIS) if is_one_step else nodes.Where(call.operand)
    return nodes.Reshape(where, ())


def _packed_index(call: Call) -> ComputationNode:
    target, steps = call.operands(2)
    is_only_reshaped = isinstance(steps, nodes.Reshape) and isinstance(steps.inputs[0], nodes.Where)
    return nodes.PackedIndex(target, steps.inputs[0] if is_only_reshaped else steps)


def _unpack_sequence(call: Call) -> ComputationNode:
    padding = call.attributes.get("sequenceUnpackPaddingValue", float)
    return nodes.UnpackSequence(call.operand, paddingValue=padding, mask=call.output == 1, nominalSize=call.stand_in)


def _convolved_lengths(call: Call) -> ComputationNode:
    """How many windows of a convolution along time fit into each sequence. Time is the kernel's last axis but one."""
    settings = convolution_settings(call)
    rank = len(settings["kernelShape"])
    if rank < 2 or any(len(settings[key]) != rank for key in ("strideShape", "dimDilation", "dimPadding")):
        raise damaged("its kernel, strides, dilation and padding differ in rank")
    taps, stride, dilation = (settings[key][-2] for key in ("kernelShape", "strideShape", "dimDilation"))
    if stride < 1:
        raise damaged("its stride is 0")
    reach = 1 if settings["dimPadding"][-2] else (taps - 1) * dilation + 1
    ones = nodes.ConstantLike(nodes.ReduceElements(call.inputs[1], "Max"), value=1)
    lengths = nodes.ReduceElements(ones, "Sum", axis=-2)
    # The half keeps the rounding of the division from crossing a whole number.
    room = nodes.Plus(lengths, nodes.Constant(stride - reach + 0.5))
    return nodes.Floor(nodes.ElementTimes(room, nodes.Constant(1 / stride)))


def _rnn_stack(call: Call) -> ComputationNode:
    attributes, (x, weights) = call.attributes, call.operands(2)
    return nodes.OptimizedRNNStack(
        weights,
        x,
        hiddenDims=attributes.get("hiddenSize", int),
        numLayers=attributes.get("numLayers", int),
        bidirectional=attributes.get("bidirectional", bool),
        recurrentOp=attributes.get("recurrentOp", str),
    )


CONVERTERS: dict[str, Converter] = {
    "ConvolutionSequenceShape": _convolved_lengths,
    # A delay gets its inputs once its loop is built.
    "FutureValue": lambda call: nodes.FutureValue(timeStep=call.attributes.get("offset", int)),
    "PastValue": lambda call: nodes.PastValue(timeStep=call.attributes.get("offset", int)),
    "GatherPacked": plain(nodes.GatherPacked, 1, 0),
    "OptimizedRNNStack": _rnn_stack,
    "PackedIndex": _packed_index,
    "ReconcileDynamicAxis": plain(nodes.ReconcileDynamicAxis),
    "ScatterPacked": plain(nodes.ScatterPacked, 2, 1, 0),
    "ToBatch": plain(nodes.ToBatchAxis),
    "ToSequence": plain(nodes.ToSequence),
    "ToSequenceLike": plain(nodes.ToSequenceLike),
    "UnpackBatch": lambda call: nodes.UnpackBatchAxis(call.operand, nominalSize=call.stand_in),
    "UnpackSequence": _unpack_sequence,
    "Where": _where,
}
