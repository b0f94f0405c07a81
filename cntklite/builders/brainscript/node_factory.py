"""Makes nodes out of BrainScript records, following each node class's declaration."""

import math
from collections.abc import Callable
from typing import Any

from cntklite.builders.brainscript.budget import spend_deferring, spend_node
from cntklite.builders.brainscript.values import (
    Array,
    Function,
    Lazy,
    Record,
    Value,
    describe,
    expect,
    extended,
    flattened,
)
from cntklite.builders.context import BuildContext
from cntklite.builders.making import make_node
from cntklite.core.errors import CntkError, Location, UnsupportedError, one_slip_from, quoted, suggestion
from cntklite.network.network import Network
from cntklite.nodes import ReduceElements, Times
from cntklite.nodes.node import REGISTRY, ComputationNode
from cntklite.nodes.parameters import LearnableParameter

_EACH_SEQUENCE = -2  # as an axis, and as the inferInputRankToMap of a product that sums along it

GROUP_OF_TAG = {
    "feature": "features",
    "label": "labels",
    "criterion": "criteria",
    "criteria": "criteria",
    "evaluation": "evaluations",
    "eval": "evaluations",
    "output": "outputs",
}


class NodeFactory:
    def __init__(self, context: BuildContext) -> None:
        self.context = context
        self.site: Location | None = None  # the user's expression that is being evaluated
        self.groups: dict[ComputationNode, list[str]] = {}
        self.dynamic_axes: dict[ComputationNode, ComputationNode] = {}  # an input needs its axis's final name
        self.class_axes: list[tuple[ComputationNode, int, Location | None]] = []  # to check once shapes are known
        self._deferred_inputs: dict[ComputationNode, Callable[[], list[ComputationNode]]] = {}

    def from_operator(self, operation: str, operands: list[Value], path: str) -> ComputationNode:
        inputs = [self._as_node(operand, path, (1,)) for operand in operands]
        return self._placed(REGISTRY[operation](*inputs, name=path))

    def from_record(self, record: Record, path: str) -> ComputationNode:
        """Makes the node that `new ComputationNode {...}` describes."""
        operation = expect(record.field("operation"), str, "operation")
        if operation not in REGISTRY:
            message = f"the operation {quoted(operation)} is not supported.{suggestion(operation, REGISTRY)}"
            raise UnsupportedError(message)
        node_class = REGISTRY[operation]

        def inputs() -> list[ComputationNode]:
            operands = flattened(record.field("inputs"))
            return [self._as_node(value, f"inputs.arr[{index}].res", (1, 1)) for index, value in enumerate(operands)]

        # The order of evaluation decides the parameters' seeds, so a delay's input waits until the assembly.
        takes_inputs = node_class.input_names or node_class.optional_inputs
        attached = inputs() if takes_inputs and not node_class.delays_input else []
        settings = self._settings(node_class, record)
        axis = settings.pop("dynamicAxis") if _is_axis(settings.get("dynamicAxis")) else None
        check_log = self.context.log if self.context.only_checks else None
        if node_class is Times and settings.get("inferInputRankToMap") == _EACH_SEQUENCE:
            settings |= {"inferInputRankToMap": -1, "name": extended(path, "product")}
            attached = [self._placed(make_node(Times, attached, settings, self.site, check_log))]
            node_class, settings = ReduceElements, {"reductionOp": "Sum", "axis": _EACH_SEQUENCE}
        node = make_node(node_class, attached, settings | {"name": path}, self.site, check_log)
        if axis:
            self.dynamic_axes[node] = axis
        if node_class.delays_input:
            self._deferred_inputs[node] = inputs
        if isinstance(node, LearnableParameter) and node.needs_seed:
            node.counted_seed = next(self.context.seeds)
            node.configure(randomSeed=node.counted_seed)
        tag = record.find("tag", in_library=False)
        for name in flattened(tag.force()) if tag else []:
            if name:
                self.add_tag(node, expect(name, str, "tag"))
        _refuse_misspelt_fields(REGISTRY[operation], record)
        return node

    def inputs_of(self, node: ComputationNode) -> tuple[ComputationNode, ...]:
        """A node's inputs. Those of a delay are evaluated now, if they are still waiting."""
        if node in self._deferred_inputs:
            node.attach_inputs(*self._deferred_inputs.pop(node)())
        return node.inputs

    def add_tag(self, node: ComputationNode, tag: str) -> None:
        if tag not in GROUP_OF_TAG:
            raise CntkError(f"tag is {quoted(tag)}; expected feature, label, criterion, evaluation or output.")
        self.groups.setdefault(node, []).append(GROUP_OF_TAG[tag])

    def function_for(self, operation: str) -> Function:
        """The function `Operation (inputs..., required settings..., other settings=..., tag='')`."""
        node_class = REGISTRY[operation]
        settings = node_class.config_settings()
        defaults = {setting.key: Lazy.of(setting.default) for setting in settings if setting.default is not None}

        def body(arguments: dict[str, Lazy], path: str) -> Value:
            inputs = Array([arguments[name] for name in node_class.input_names])
            return self.from_record(
                Record(arguments | {"operation": Lazy.of(operation), "inputs": Lazy.of(inputs)}), path
            )

        parameters = [*node_class.input_names, *(setting.key for setting in settings if setting.default is None)]
        return Function(parameters, defaults | {"tag": Lazy.of("")}, body)

    def _placed(self, node: ComputationNode) -> ComputationNode:
        spend_node()
        node.location = self.site
        return node

    def _as_node(self, value: Value, name: str, shape: tuple[int, ...]) -> ComputationNode:
        if isinstance(value, float | bool):
            return self._placed(LearnableParameter(shape, initValue=float(value), learningRateMultiplier=0, name=name))
        return expect(value, ComputationNode, "an input of the node")

    @staticmethod
    def _settings(node_class: type[ComputationNode], record: Record) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for setting in node_class.config_settings():
            member = record.find(setting.key, in_library=False)
            value = member.force() if member else None
            takes_axis = setting.key == "dynamicAxis"
            if isinstance(value, Record | Function | Network | ComputationNode) and not (
                takes_axis and _is_axis(value)
            ):
                expected = setting.kind.description + (" or a DynamicAxis" if takes_axis else "")
                raise CntkError(f"{setting.key} is {describe(value)}; expected {expected}.")
            if value is not None and value != "":  # CNTK's way to leave a setting out
                settings[setting.key] = flattened(value) if isinstance(value, Array) else value
        if issubclass(node_class, LearnableParameter) and settings.get("init") == "fixedValue":
            settings["initValue"] = record.field("value")
        return settings


def _refuse_misspelt_fields(node_class: type[ComputationNode], record: Record) -> None:
    """A field of `new ComputationNode` that nothing has read, and that is nearly a setting, was meant as one."""
    known = ["inputs", "tag", *(setting.key for setting in node_class.config_settings())]
    for name, member in record.members.items():
        if not member.is_used and name not in known:
            meant = next((key for key in known if key.lower() == name.lower()), None) or one_slip_from(name, known)
            if meant and meant not in record.members:
                raise CntkError(f"{node_class.operation} has no setting {quoted(name)}. Did you mean '{meant}'?")


def _is_axis(value: Value) -> bool:
    return isinstance(value, ComputationNode) and value.operation == "DynamicAxis"


def node_member(factory: NodeFactory, node: ComputationNode, name: str) -> Value:
    """What BrainScript can ask a node."""
    if name in ("name", "operation"):
        return getattr(node, name)
    if name in ("inputs", f"{node.operation}Args"):
        spend_deferring(len(factory.inputs_of(node)))
        return Array.of(node.inputs)
    if name != "dim":
        raise CntkError(f"a node has no member '{name}'; it has name, operation, dim and inputs.")
    shape = getattr(node, "declared_shape", node.shape) if 0 in node.shape else node.shape
    if 0 in shape:
        raise CntkError(f"'{extended(node.name, name)}' is not known until the network is validated.")
    return float(math.prod(shape))
