"""Makes the nodes of a stored function's inputs, parameters and constants."""

import math

from cntklite.core.errors import UnsupportedError
from cntklite.core.shape import describe
from cntklite.formats.protobuf.dictionary import UNKNOWN, Axis, Dictionary, StoredArray, damaged
from cntklite.formats.protobuf.graph import Variable
from cntklite.formats.protobuf.naming import Names
from cntklite.nodes.inputs import NO_SEQUENCE_AXIS, STATIC_AXIS, InputValue, SparseInputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.nodes.sequences import DynamicAxis

_DEFAULT_SEQUENCE_AXIS = "defaultDynamicAxis"
_UNKNOWN_AXES = "UnknownAxes"


def _description(variable: Variable) -> Dictionary:
    assert variable.description is not None
    return variable.description


def is_static(variable: Variable) -> bool:
    """Whether an input has not even a batch axis."""
    return not _description(variable).listed("dynamic_axis", Axis)


def stored_axis(variable: Variable) -> str:
    """The name of an input's sequence axis."""
    if is_static(variable):
        return STATIC_AXIS
    axes = _description(variable).listed("dynamic_axis", Axis)
    named = [axis.name for axis in axes if axis.is_ordered]
    if any(axis.name == _UNKNOWN_AXES for axis in axes):  # a placeholder takes whatever it is given
        return _DEFAULT_SEQUENCE_AXIS
    return named[0] if named else NO_SEQUENCE_AXIS


def dynamic_axes(inputs: list[Variable], names: Names) -> dict[str, DynamicAxis]:
    """A node for each stored axis but the default one, which is what inputs that share a single axis are on."""
    stored = dict.fromkeys(map(stored_axis, inputs))
    dynamic = [axis for axis in stored if axis != STATIC_AXIS]
    default = dynamic[0] if len(dynamic) == 1 else _DEFAULT_SEQUENCE_AXIS
    return {axis: DynamicAxis(name=names.take(axis)) for axis in stored if axis != default}


def input_node(variable: Variable, axes: dict[str, DynamicAxis], stand_in: int) -> ComputationNode:
    description = _description(variable)
    shape, axis = variable.shape or (), axes.get(stored_axis(variable))
    if UNKNOWN in shape:
        raise UnsupportedError("it is a placeholder that was saved without a shape, so the model has no usable input.")
    node_class = SparseInputValue if description.get("is_sparse", bool) else InputValue
    return node_class(
        [stand_in if size < 0 else size for size in shape],
        dynamicAxis=axis.name if axis else "",
        freeAxes=[number for number, size in enumerate(shape, 1) if size < 0],
    )


def parameter_node(variable: Variable) -> ComputationNode:
    description = _description(variable)
    shape, value = tuple(variable.shape or ()), description.get("value", StoredArray)
    if value.elements.size != math.prod(shape) or min(shape, default=1) < 1:
        raise damaged(f"its shape is {describe(shape)}, and that of its value {describe(value.shape)}")
    learns = variable.operation == "Parameter" and description.get("needs_gradient", bool)
    node = LearnableParameter(shape, learningRateMultiplier=1 if learns else 0)
    node.replace_loaded(value.elements)
    return node
