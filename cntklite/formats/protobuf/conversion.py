"""Turns a graph of variables into nodes."""

from collections.abc import Iterator
from contextlib import contextmanager

from cntklite import nodes
from cntklite.core.errors import CntkError, Location, UnsupportedError, quoted
from cntklite.core.graph import ordered_components
from cntklite.core.shape import TensorShape, is_known
from cntklite.formats.protobuf import leaves
from cntklite.formats.protobuf.graph import ALIASES, DELAYS, Graph, Variable
from cntklite.formats.protobuf.naming import name_variables
from cntklite.formats.protobuf.operations import CONVERTERS
from cntklite.formats.protobuf.operations.attributes import KNOWN_ATTRIBUTES
from cntklite.formats.protobuf.operations.call import Call
from cntklite.nodes.node import ComputationNode


class Conversion:
    """The nodes of a graph. Each of its inputs' free dimensions gets the size `stand_in`."""

    def __init__(self, graph: Graph, stand_in: int, location: Location) -> None:
        self._naming = naming = name_variables(graph)
        self._stand_in, self._location = stand_in, location
        self._axes = leaves.dynamic_axes([each for each in graph.variables if each.operation == "Input"], naming.names)
        self._made: dict[Variable, ComputationNode] = {}
        self._values: dict[Variable, ComputationNode] = {}
        self._stored_shapes = self._find_stored_shapes(graph)
        for variable in graph.variables:
            if variable in naming.of_nodes:
                self._add(variable)
        for variable in self._made:
            if variable.operation in DELAYS:
                self._close_loop(variable)
        needed = ordered_components(map(self.node_of, graph.outputs), lambda node: node.inputs)
        self.nodes = [*self._axes.values(), *(node for component in needed for node in component)]

    def node_of(self, variable: Variable) -> ComputationNode:
        return self._made[self._naming.stand_ins[variable]]

    def _value_of(self, variable: Variable) -> ComputationNode:
        """An input without a batch axis is fed as a single sample, and read without that axis."""
        return self._values.get(self._naming.stand_ins[variable]) or self.node_of(variable)

    def _find_stored_shapes(self, graph: Graph) -> dict[Variable, TensorShape]:
        """Placeholders tell the shapes of some values, and there is one in each loop."""
        shapes = ((self._naming.stand_ins[variable], variable.shape) for variable in graph.variables)
        return {variable: tuple(shape) for variable, shape in shapes if shape is not None and min(shape, default=1) > 0}

    def _add(self, variable: Variable) -> None:
        name = self._naming.of_nodes[variable]
        with _blamed(name, variable.operation):
            node = self._made[variable] = self._converted(variable)
        node.name, node.location = name, self._location
        if variable.operation in DELAYS:
            self._guess_delayed_shape(variable)
        else:
            self._complete(node)
        if not is_known(node.shape):
            node.shape = self._stored_shapes.get(variable, node.shape)
        if variable.operation == "Input" and leaves.is_static(variable):
            self._values[variable] = self._complete(
                nodes.Reshape(nodes.UnpackBatchAxis(node, nominalSize=1), node.shape), name
            )

    def _complete(self, node: ComputationNode, stem: str = "") -> ComputationNode:
        """Names the nodes that a converter made on the way to this one, and works out their shapes."""
        stem = stem or node.name
        for (part,) in ordered_components([node], lambda each: [source for source in each.inputs if not source.name]):
            part.name = part.name or self._naming.names.take(f"{stem}.{part.operation}")
            part.location = self._location
            part.Validate(False)
        return node

    def _guess_delayed_shape(self, variable: Variable) -> None:
        delay = self._made[variable]
        if len(variable.inputs) != 2:
            raise delay.error(f"it has {len(variable.inputs)} inputs; expected 2.")
        source = self._naming.stand_ins[variable.inputs[0]]
        delay.shape = self._made[source].shape if source in self._made else self._stored_shapes.get(source, delay.shape)

    def _close_loop(self, variable: Variable) -> None:
        delay = self._made[variable]
        delay.attach_inputs(*map(self._value_of, variable.inputs))
        delay.configure(shape=delay.inputs[0].shape)

    def _converted(self, variable: Variable) -> ComputationNode:
        function = variable.function
        if variable.operation in ALIASES:
            return nodes.Pass(self._value_of(variable.inputs[0]))
        if variable.operation == "Input":
            return leaves.input_node(variable, self._axes, self._stand_in)
        if not function:
            return leaves.parameter_node(variable)
        if function.operation not in CONVERTERS:
            raise UnsupportedError("this operation is not supported.")
        if unknown := set(function.attributes) - KNOWN_ATTRIBUTES:
            raise UnsupportedError(f"its attribute {quoted(min(unknown))} is unknown, and may change its result.")
        inputs = [] if function.operation in DELAYS else [self._value_of(source) for source in variable.inputs]
        return CONVERTERS[function.operation](Call(inputs, function.attributes, variable.output, self._stand_in))


@contextmanager
def _blamed(name: str, operation: str) -> Iterator[None]:
    try:
        yield
    except CntkError as error:
        raise type(error)(f"node {quoted(name)} ({operation}): {error.message}", error.location) from None
