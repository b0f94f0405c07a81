"""Sizes to stand in for those that the data decides, since a network always has a shape for each node."""

from cntklite.formats.protobuf.dictionary import Shape
from cntklite.formats.protobuf.graph import Graph, Variable

_USUAL = (64, 224, 227, 299, 1024)  # the larger ones are for networks that shrink an image a great deal
_LARGEST = 1024
MAX_CONVERTED = 2**14  # variables, in all tries together, unless the usual sizes alone need more


def stand_ins(graph: Graph) -> list[int]:
    """The sizes to try in turn. A model that reshapes a free dimension to a fixed shape is valid for only one."""
    if not any(map(_has_free_size, graph.variables)):
        return [_USUAL[0]]
    reshapes = (each.function for each in graph.variables if each.operation == "Reshape" and each.function)
    targets = [function.attributes.get("newShape", Shape) for function in reshapes]
    sizes = [size for shape in targets for size in shape if size > 0]
    tries = max(MAX_CONVERTED // len(graph.variables), len(_USUAL))
    return list(dict.fromkeys([*_USUAL, *sizes, *range(1, _LARGEST)]))[:tries]


def _has_free_size(variable: Variable) -> bool:
    if variable.operation == "Input":
        return min(variable.shape or (), default=0) < 0
    return variable.operation in ("UnpackSequence", "UnpackBatch")
