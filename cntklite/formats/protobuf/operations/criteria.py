"""Converters for losses and metrics. The APIs put the prediction first, and configs the label."""

from cntklite import nodes
from cntklite.formats.protobuf.operations.call import Call, Converter, plain
from cntklite.nodes.node import ComputationNode


def _edit_distance(call: Call) -> ComputationNode:
    attributes = call.attributes
    return nodes.EditDistanceError(
        *call.operands(2),
        dividesBySecond=True,
        subPen=attributes.get("SubstitutionPenalty", float),
        delPen=attributes.get("DeletionPenalty", float),
        insPen=attributes.get("InsertionPenalty", float),
        squashInputs=attributes.get("SquashInputs", bool),
        tokensToIgnore=attributes.listed(
            "SamplesToIgnore" if "SamplesToIgnore" in attributes else "TokensToIgnore", int
        ),
    )


def _forward_backward(call: Call) -> ComputationNode:
    blank, delay = call.attributes.get("BlankTokenId", int), call.attributes.get("DelayConstraint", int)
    return nodes.ForwardBackward(*call.operands(2), blankTokenId=blank, delayConstraint=delay)


CONVERTERS: dict[str, Converter] = {
    "ClassificationError": plain(nodes.ClassificationError, 1, 0),
    "CosDistance": lambda call: nodes.Reshape(nodes.CosDistance(*call.operands(2)), ()),
    "CosDistanceWithNegativeSamples": plain(nodes.CosDistanceWithNegativeSamples),
    "CrossEntropyWithSoftmax": plain(nodes.CrossEntropyWithSoftmax, 1, 0),
    "EditDistanceError": _edit_distance,
    "ForwardBackward": _forward_backward,
    "LabelsToGraph": plain(nodes.LabelsToGraph),
    "LambdaRank": plain(nodes.LambdaRank, 1, 0),
    "Logistic": plain(nodes.Logistic, 1, 0),
    "NDCG": plain(nodes.NDCG1Eval, 1, 0),
    "SquaredError": plain(nodes.SquareError),
}
