"""The contract of a computation node, and the registry of operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from cntklite.core.binary import BinaryReader, BinaryWriter
from cntklite.core.errors import CntkError, Location, printable, quoted, suggestion
from cntklite.core.layout import MBLayout
from cntklite.core.shape import UNKNOWN_SHAPE, TensorShape, broadcast, can_broadcast, describe
from cntklite.core.types import Array, DType
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Tensor
from cntklite.nodes.settings import Setting

Watcher = Callable[[Array, MBLayout | None], None]  # takes a minibatch's frames, and their layout if they have an axis


class Ratio(NamedTuple):
    """One minibatch's share of a figure. The figure is the sum of all numerators over the sum of all denominators."""

    numerator: Tensor
    denominator: Tensor

    def times_samples(self, data: Tensor) -> Tensor:
        """The minibatch's own figure times the samples of `data`. A denominator of 0 counts as 1."""
        return self.numerator * ops.frame_count(data) / ops.select(self.denominator, self.denominator, 1)


class ComputationNode:
    """A vertex of a network.

    A subclass declares its inputs and settings, works out its shape in `Validate`, and describes its arithmetic
    on symbolic tensors in `ForwardProp` and `BackpropTo`. It is made as `Class(*inputs, *required_settings,
    name=..., **settings)`.
    """

    operation: ClassVar[str]  # in configs and model files; `register` defaults it to the name of the class
    old_operations: ClassVar[tuple[str, ...]] = ()
    # BrainScript names an anonymous operand after its parameter, so these are part of saved node names.
    input_names: ClassVar[tuple[str, ...]] = ()
    optional_inputs: ClassVar[int] = 0  # how many more it may take
    delays_input: ClassVar[bool] = False  # whether its first input may close a recurrence
    joins_axes: ClassVar[bool] = False  # whether its inputs' sequences may differ in length
    compares_samples: ClassVar[bool] = False  # whether its value changes where a sequence or a query is cut
    higher_is_better: ClassVar[bool] = False  # whether the best model is the one with the highest value of this node

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not hasattr(cls, "operation"):  # messages need a name even for a class that is not registered
            cls.operation = cls.__name__

    def __init__(self, *arguments: Any, name: str = "", **settings: Any) -> None:
        self._start(name)
        if not isinstance(name, str) or "\0" in name:
            raise CntkError(f"the name of a {self.operation} node is {quoted(repr(name))}; expected text.")
        inputs = [argument for argument in arguments if isinstance(argument, ComputationNode)]
        required = [setting.key for setting in self.declared_settings() if setting.default is None]
        positional = arguments[len(inputs) :]
        if len(positional) > len(required) or any(isinstance(value, ComputationNode) for value in positional):
            raise self.error(f"expected the arguments ({', '.join([*self.input_names, *required])}), inputs as nodes.")
        self.configure(**dict(zip(required, positional, strict=False)) | settings)
        for key in required:
            if key not in self.setting_values:
                raise self.error(f"the setting {key} is required.")
        if inputs:
            self.attach_inputs(*inputs)

    def _start(self, name: str) -> None:
        self.name = name
        self.inputs: tuple[ComputationNode, ...] = ()
        self.setting_values: dict[str, Any] = {}
        self.shape: TensorShape = UNKNOWN_SHAPE  # of one sample, in config order
        self.axis: str | None = None  # the dynamic axis, if the value depends on the minibatch's frames
        self.location: Location | None = None
        # For tracing. They must be set before the network is compiled, and are neither copied nor saved.
        self.value_watchers: Sequence[Watcher] = ()
        self.gradient_watchers: Sequence[Watcher] = ()

    @classmethod
    def blank(cls, name: str = "") -> Self:
        """Makes an empty node for `Load` or `CopyTo` to fill."""
        node = cls.__new__(cls)
        node._start(name)
        return node

    @classmethod
    def declared_settings(cls) -> list[Setting[Any]]:
        return _declared_settings(cls)  # type: ignore[arg-type]

    @classmethod
    def config_settings(cls) -> list[Setting[Any]]:
        """The settings that BrainScript and NDL offer."""
        return [setting for setting in cls.declared_settings() if setting.in_configs]

    def configure(self, **settings: Any) -> None:
        """Checks and stores settings, spelled as in configs or as attributes. Only for a node being made."""
        declared = {key: setting for setting in self.declared_settings() for key in (setting.attribute, setting.key)}
        for key, value in settings.items():
            if key not in declared:
                raise self.error(f"there is no setting '{key}'.{suggestion(key, declared)}")
            setting = declared[key]
            try:
                self.setting_values[setting.key] = setting.kind.convert(value)
            except ValueError:
                shown = f"{value:g}" if isinstance(value, float) else quoted(str(value))
                raise self.error(f"{setting.key} is {shown}; expected {setting.kind.description}.") from None

    def attach_inputs(self, *inputs: ComputationNode) -> None:
        """Sets the inputs. A delay node is made without them, and gets them once its recurrence is built."""
        fewest = len(self.input_names)
        if not fewest <= len(inputs) <= fewest + self.optional_inputs:
            raise self.error(f"it has {len(inputs)} inputs; expected {fewest} ({', '.join(self.input_names)}).")
        if not all(isinstance(source, ComputationNode) for source in inputs):
            raise self.error("its inputs must be nodes.")
        self.inputs = inputs

    def Validate(self, final: bool) -> None:
        """Sets `shape` and `axis` from the inputs'. By default, as for an elementwise operation.

        It is called until nothing changes, while dimensions may still be 0, and then once with `final`, when it
        must raise `self.error` for anything wrong.
        """
        self.axis = self.axis_of_inputs()
        self.shape = self.broadcast_shape(self.inputs, final)

    def ForwardProp(self, program: Program, inputs: Sequence[Tensor]) -> Tensor:
        """Records the computation of the node's value, and returns that value."""
        raise NotImplementedError

    def BackpropTo(self, index: int, gradient: Tensor, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        """This node's share of the gradient of input `index`, or None if that is zero.

        `gradient` is that of `output`. If the input was broadcast, the caller sums the result back to its shape.
        """
        raise self.error(
            f"it has no gradient with respect to its input '{self.inputs[index].name}'. "
            "It can be evaluated, but not trained through."
        )

    def CopyTo(self, target: Self | None = None, name: str | None = None) -> Self:
        """Makes `target`, or a new node, an independent copy that reads the same inputs, and returns it."""
        target = target or self.blank()
        if type(target) is not type(self):
            raise self.error(f"it cannot be copied to a {target.operation} node.")
        target.name = self.name if name is None else name
        target.inputs, target.setting_values = self.inputs, dict(self.setting_values)
        target.shape, target.axis, target.location = self.shape, self.axis, self.location
        return target

    def Save(self, writer: BinaryWriter) -> None:
        """Writes the node's payload in CNTK's model format."""
        for setting in self.declared_settings():
            if setting.saved:
                setting.kind.write(writer, getattr(self, setting.attribute))

    def Load(self, reader: BinaryReader, version: int) -> None:
        """Reads the payload that a model file of this format version has."""
        for setting in self.declared_settings():
            if setting.saved and version >= setting.since:
                self.configure(**{setting.key: setting.kind.read(reader)})

    def exact_figure(self, inputs: Sequence[Tensor]) -> Ratio | None:
        """Records the parts of the node's figure, unless that figure is simply its value summed, over the samples."""
        return None

    @property
    def query_ids(self) -> ComputationNode | None:
        """The input that groups samples: a run of its equal values must stay together, in one minibatch."""
        return None

    @property
    def running_statistics(self) -> Sequence[ComputationNode]:
        """The inputs that the node itself updates in training. No learner may change them."""
        return ()

    @property
    def operands(self) -> tuple[ComputationNode, ...]:
        """The inputs that `ForwardProp` gets, and that must therefore be evaluated."""
        return self.inputs

    @property
    def aligned_inputs(self) -> Sequence[ComputationNode]:
        """The operands that it reads frame beside frame, so that their sequences must be equally long."""
        return () if self.joins_axes else self.operands

    @property
    def whole_inputs(self) -> Sequence[ComputationNode]:
        """The inputs of which it needs whole sequences. They can neither close a recurrence nor be truncated."""
        return ()

    @property
    def is_sparse(self) -> bool:
        """Whether CNTK would hold the value as a sparse matrix, which changes how its weights are updated."""
        return False

    def freeze(self) -> None:
        """From now on, training leaves the node's values and running statistics as they are."""

    def set_precision(self, dtype: DType) -> None:
        """Called when the node joins a network. Only nodes that hold values care."""

    def infer_shape(self, shape: TensorShape) -> None:
        """A consumer's offer to fill in unknown dimensions. Only parameters take it."""

    def axis_of_inputs(self) -> str | None:
        return next((node.axis for node in self.inputs if node.axis), None)

    def broadcast_shape(self, operands: Sequence[ComputationNode], final: bool) -> TensorShape:
        """The shape that covers the operands', after each has been offered the others'."""
        for node in operands:
            for other in operands:
                node.infer_shape(other.shape)
        if final and not can_broadcast(*(node.shape for node in operands)):
            raise self.error(f"the shapes of {self.describe_all(operands)} are not compatible.")
        return broadcast(*(node.shape for node in operands))

    def require_axis(self, operands: Sequence[ComputationNode]) -> None:
        for node in operands:
            if node.axis is None:
                raise self.error(f"its input '{node.name}' must be minibatch data, but depends on no Input.")

    @staticmethod
    def describe_all(operands: Sequence[ComputationNode]) -> str:
        return " and ".join(f"'{node.name}' {describe(node.shape)}" for node in operands)

    def error(self, problem: str, kind: type[CntkError] = CntkError) -> CntkError:
        subject = f"node '{self.name}' ({self.operation})" if self.name else self.operation
        return kind(printable(f"{subject}: {problem}"), self.location)

    def prototype(self) -> str:
        """The node as CNTK's log shows it, as in `z = Times (W, x) : [2 x 3], [3 x *] -> [2 x *]`."""
        arguments = f" ({', '.join(source.name for source in self.inputs)})" if self.inputs else "()"
        shapes = ", ".join(describe(source.shape, source.axis) for source in self.inputs)
        return f"{self.name} = {self.operation}{arguments} : {shapes} -> {describe(self.shape, self.axis)}"

    def __repr__(self) -> str:
        return f"<{self.operation} '{self.name}' {describe(self.shape)}>"


@cache
def _declared_settings(node_class: type[ComputationNode]) -> list[Setting[Any]]:
    members = {name: member for base in reversed(node_class.__mro__) for name, member in vars(base).items()}
    return [member for member in members.values() if isinstance(member, Setting)]


NodeClass = TypeVar("NodeClass", bound=type[ComputationNode])

REGISTRY: dict[str, type[ComputationNode]] = {}  # by operation, old names included


def register(node_class: NodeClass) -> NodeClass:
    """Makes a node class available to BrainScript and to model files."""
    if "operation" not in vars(node_class):
        node_class.operation = node_class.__name__
    operations = [node_class.operation, *vars(node_class).get("old_operations", ())]
    for operation in operations:
        known = REGISTRY.get(operation, node_class)
        # Running a notebook's cell again, or reloading a module, defines the same class anew.
        if (known.__module__, known.__qualname__) != (node_class.__module__, node_class.__qualname__):
            raise CntkError(f"the operation {operation} is registered already.")
    REGISTRY.update(dict.fromkeys(operations, node_class))
    return node_class
