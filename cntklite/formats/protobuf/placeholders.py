"""Finds a shape for a placeholder that was saved without one, as that of a cloned part of a network is."""

from collections import defaultdict

from cntklite.formats.protobuf.dictionary import FREE, UNKNOWN, Shape
from cntklite.formats.protobuf.graph import ALIASES, Graph, Variable

_KEEP_SHAPE = {*ALIASES, "BatchNormalization", "Cast", "Dropout", "ElementTimes", "Minus", "Plus", "ReLU", "Tanh"}


def infer_placeholder_shapes(graph: Graph) -> None:
    """Each gets the shape that the first weights which it meets expect. If it meets none, its shape stays unknown."""
    wanted: dict[Variable, Shape | None] = defaultdict(lambda: None)
    for variable in reversed(graph.variables):
        if variable.operation == "Input" and UNKNOWN in (variable.shape or ()) and wanted[variable] is not None:
            variable.shape = wanted[variable]
        elif variable.operation in _KEEP_SHAPE and wanted[variable] is not None:
            wanted.update(dict.fromkeys(variable.inputs, wanted[variable]))
        elif (shape := _shape_of_last_input(variable)) is not None:
            wanted[variable.inputs[-1]] = shape


def _shape_of_last_input(variable: Variable) -> Shape | None:
    if not variable.function or not variable.inputs:
        return None
    weights, attributes = variable.inputs[0].shape, variable.function.attributes
    if variable.operation == "OneHot":
        return Shape()
    if not weights or min(weights) < 1:
        return None
    if variable.operation == "Times":
        return Shape(weights[attributes.get("outputRank", int) :])
    if variable.operation == "Convolution" and len(weights) > 2 and not attributes.get("transpose", bool):
        *image, channels, _ = weights
        return Shape([FREE] * len(image) + [channels * attributes.get("groups", int, 1)])
    return None
