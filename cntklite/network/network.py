"""A validated graph of nodes that can be evaluated, copied and saved."""

import os
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from cntklite import formats
from cntklite.backends import Backend, select_backend
from cntklite.core.errors import CntkError, Location, quoted, suggestion
from cntklite.core.layout import MBLayout
from cntklite.core.types import PRECISIONS, Array, precision_name
from cntklite.formats.binary import model_file
from cntklite.matrix.pool import MatrixPool
from cntklite.network import arrays
from cntklite.network.answers import Query, Results
from cntklite.network.copying import FlatGraph, copied_graph, flattened, relinked
from cntklite.network.free_inputs import MAX_SIZES, Shapes, free_inputs, resized_graph, shape_for_data
from cntklite.network.sequence_shortcut import SequencePath, are_dense_sequences
from cntklite.network.shortcut import LargeBatchPath, SmallBatchPath, is_ready_to_run, is_small_and_dense
from cntklite.network.validation import assign_names, evaluation_order, validate
from cntklite.nodes.inputs import INPUT_SUFFIX, InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter, held_precision
from cntklite.nodes.training import Dropout

NodeOrName = ComputationNode | str
Device = str | int | Backend


class _Fitted(NamedTuple):
    network: "Network"
    inputs: dict[Any, Any]  # only those that it has


def _inputs_of(nodes: Sequence[ComputationNode]) -> list[InputValue]:
    return [node for node in evaluation_order(nodes) if isinstance(node, InputValue)]


class _Plans(threading.local):
    """The networks that one thread has compiled. All threads share the weights."""

    def __init__(self) -> None:
        self.queries: dict[object, Query] = {}
        self.resized: dict[object, Network] = {}  # for free inputs; the one that ran last is last
        self.shortcuts: dict[object, SmallBatchPath | LargeBatchPath] = {}  # by the outputs as they were asked for
        self.sequence_paths: dict[object, SequencePath] = {}  # likewise
        self.last_call: object = None  # a shortcut gives way only to a shape that comes twice in a row


def _listed(nodes: object, role: str) -> Sequence[NodeOrName]:
    """The nodes or names of an argument that takes one or several."""
    if isinstance(nodes, NodeOrName):
        return (nodes,)
    listed = tuple(nodes) if isinstance(nodes, Iterable) else (nodes,)
    for item in listed:
        if not isinstance(item, NodeOrName):
            raise CntkError(f"{role} has a value of type {type(item).__name__}; expected nodes or their names.")
    return listed


def model_path(path: object) -> Path:
    """The path that a caller gave for a model."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise CntkError(f"the model's path is {quoted(repr(path))}; expected the name of a file.")
    return Path(os.fsdecode(path))


def _unpickled(graph: FlatGraph, precision: str, device: str, records: Mapping[str, object]) -> "Network":
    return Network.assemble(*relinked(graph), precision, device, records)


class Network:
    """A model made of the given nodes and of all that they depend on.

    The keyword groups are CNTK's node tags. `outputs` defaults to the roots, and `features` to the inputs that are
    not labels. `precision` is "float" or "double". `device` is "auto", "cpu", a GPU's number or "reference".
    """

    def __init__(
        self,
        *roots: ComputationNode,
        features: Sequence[ComputationNode] | None = None,
        labels: Sequence[ComputationNode] = (),
        criteria: Sequence[ComputationNode] = (),
        evaluations: Sequence[ComputationNode] = (),
        outputs: Sequence[ComputationNode] | None = None,
        precision: str | None = None,
        device: Device = "auto",
    ) -> None:
        if precision is not None and str(precision) not in PRECISIONS:
            raise CntkError(f"the precision is {quoted(str(precision))}; expected float or double.")
        for group in (features, labels, criteria, evaluations, outputs):
            if group is not None and not isinstance(group, Collection):
                raise CntkError(f"a group of nodes is of type {type(group).__name__}; expected a list of nodes.")
        members = [*criteria, *evaluations, *(outputs or ()), *roots, *(features or ()), *labels]
        if not members or not all(isinstance(node, ComputationNode) for node in members):
            raise CntkError("a network is made of one or more nodes, and nothing else.")
        self.nodes = evaluation_order(members, all_inputs=True)
        self._by_name = assign_names(self.nodes)
        self.dtype = PRECISIONS[precision] if precision else held_precision(self.nodes)
        self.backend = device if isinstance(device, Backend) else select_backend(device)
        self._local = _Plans()
        self.records: dict[str, object] = {}  # named JSON values that are stored with the model

        if features is None:
            features = [node for node in self.nodes if isinstance(node, InputValue) and node not in labels]
        given = (features, labels, criteria, evaluations, roots if outputs is None else outputs)
        self.groups = {
            group: list(dict.fromkeys(nodes)) for group, nodes in zip(model_file.GROUP_MARKERS, given, strict=True)
        }
        unseeded = (node for node in self.nodes if isinstance(node, LearnableParameter) and node.needs_seed)
        for seed, parameter in enumerate(unseeded, 1):
            parameter.configure(randomSeed=seed)
        for node in self.nodes:
            node.set_precision(self.dtype)
        validate(self.nodes)
        self._free_inputs = free_inputs(self.nodes)

    @staticmethod
    def assemble(
        nodes: Iterable[ComputationNode],
        groups: Mapping[str, Sequence[ComputationNode]],
        precision: str | None,
        device: Device,
        records: Mapping[str, object] | None = None,
    ) -> "Network":
        """A network with exactly these groups; those that are missing are empty."""
        complete = {group: groups.get(group, ()) for group in model_file.GROUP_MARKERS}
        network = Network(*nodes, precision=precision, device=device, **complete)
        network.records.update(deepcopy(records or {}))
        return network

    @staticmethod
    def Load(
        path: str | os.PathLike[str],
        *,
        precision: str | None = None,
        device: Device = "auto",
        named_at: Location | None = None,
    ) -> "Network":
        """Reads a model in CNTK's binary or protobuf format. The precision defaults to the file's."""
        model = formats.load(model_path(path), named_at)
        precision = precision or precision_name(model.dtype)
        return Network.assemble(model.nodes, model.groups, precision, device, model.records)

    def Save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model in CNTK's binary format."""
        model = model_file.StoredModel(self.nodes, self.groups, self.dtype, records=self.records)
        model_file.save(model_path(path), model)

    save = Save

    def CopyTo(self, *, precision: str | None = None, device: Device | None = None) -> "Network":
        """Returns a copy that shares no node and no weight with this network."""
        device = self.backend if device is None else device
        nodes, groups = copied_graph(self.nodes, self.groups)
        return Network.assemble(nodes, groups, precision or self.precision, device, self.records)

    def __deepcopy__(self, memo: dict[int, object]) -> "Network":
        copy = self.CopyTo()
        memo.update({id(node): copy[node] for node in self.nodes})  # for nodes that are copied along with it
        return copy

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles what CopyTo copies. The machine that unpickles it finds its own device, and compiles it anew."""
        if self.backend.gpu:
            device = str(self.backend.gpu.device.number)
        else:
            device = "cpu" if self.backend.instruction_set or self.backend.notice else "reference"
        return _unpickled, (flattened(self.nodes, self.groups), self.precision, device, self.records)

    @property
    def precision(self) -> str:
        return precision_name(self.dtype)

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        """The default outputs' names, and the shapes of their samples as arrays."""
        return {node.name: node.shape[::-1] for node in self._output_nodes(None)}

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """The names of the inputs that the default outputs need, and the shapes of their samples as arrays."""
        return {node.name: node.shape[::-1] for node in _inputs_of(self._output_nodes(None))}

    def __contains__(self, key: NodeOrName) -> bool:
        return (key.name if isinstance(key, ComputationNode) else str(key)).lower() in self._by_name

    def __getitem__(self, key: NodeOrName) -> ComputationNode:
        name = key.name if isinstance(key, ComputationNode) else str(key)
        if name not in self:
            names = [node.name for node in self.nodes]
            raise CntkError(f"the network has no node called {quoted(name)}.{suggestion(name, names)}")
        return self._by_name[name.lower()]

    def learnable_parameters(self, criterion: NodeOrName) -> list[LearnableParameter]:
        """The parameters that training on this criterion changes."""
        needed = evaluation_order([self[criterion]])
        return [node for node in needed if isinstance(node, LearnableParameter) and node.learning_rate_multiplier > 0]

    def evaluate(
        self,
        inputs: Any,
        outputs: NodeOrName | Sequence[NodeOrName] | None = None,
        *,
        layout: MBLayout | None = None,
    ) -> Results:
        """The values of the output nodes, by name.

        `inputs` maps nodes or names to arrays of shape (samples, *sample), or to lists of such arrays for
        sequences, and the results take the same form. SciPy's sparse matrices, and integer arrays of one-hot indices,
        may stand for an array. With a `layout`, each array has a row for each of its columns.
        A result on an axis that the network makes, as Where does, is always a list.
        Where the outputs need only one input, its data may be given in place of the mapping.
        """
        asked = outputs if outputs is None or isinstance(outputs, NodeOrName) else _listed(outputs, "outputs")
        if type(inputs) is not dict:
            inputs = arrays.by_input(inputs, lambda: self._inputs_for(self._output_nodes(asked)))
        shortcut = self._local.shortcuts.get(asked)
        if shortcut and layout is None and shortcut.takes(inputs):
            return shortcut.run()
        sequence_path = self._local.sequence_paths.get(asked)
        if sequence_path and layout is None and (results := sequence_path.answer(inputs)):
            return results
        nodes = self._output_nodes(asked)
        if self._free_inputs and (fitted := self._fitted(nodes, inputs)):
            return fitted.network.evaluate(fitted.inputs, nodes, layout=layout)
        # The data is checked first: compiling can take memory by an input's size, which damage may have made vast.
        given = self._streams(self._inputs_for(nodes), inputs, layout)
        query = self.query(nodes)
        results = query.answer(given, layout)
        if layout is None and query.plan.is_repeatable and self._suits_a_shortcut(inputs):
            call = asked, [(key, data.shape, data.dtype) for key, data in inputs.items()]
            if not shortcut or call == self._local.last_call:
                self._add_shortcut(asked, query, inputs)
            self._local.last_call = call
        elif layout is None and query.plan.is_repeatable:
            self._add_sequence_path(asked, query, inputs)
        return results

    def predict(self, table: Any, *, decimal: str | None = None, dates: str | None = None) -> dict[str, Array]:
        """Predicts for the rows of a table: a path, a pandas or Polars frame, or a dict of columns."""
        from cntklite.tabular.prediction import predict_table  # only models of tables need the readers

        return predict_table(self, table, decimal, dates)

    def gradients(
        self,
        criterion: NodeOrName,
        inputs: Any,
        wrt: NodeOrName | Sequence[NodeOrName] | None = None,
        *,
        layout: MBLayout | None = None,
    ) -> Results:
        """The gradient of the sum of `criterion` for each node of `wrt`, by default the learnable parameters."""
        if wrt is None:
            wanted: Sequence[ComputationNode] = self.learnable_parameters(criterion)
        else:
            wanted = [self[node] for node in _listed(wrt, "wrt")]
        roots = [self[criterion], *wanted]
        inputs = arrays.by_input(inputs, lambda: _inputs_of(roots))
        if self._free_inputs and (fitted := self._fitted(roots, inputs)):
            return fitted.network.gradients(criterion, fitted.inputs, wanted, layout=layout)
        query = self.query(wanted, self[criterion])
        return query.answer(self._streams(query.plan.inputs, inputs, layout), layout)

    def matrix_pool(self, outputs: NodeOrName | Sequence[NodeOrName] | None = None) -> MatrixPool:
        """The pool that `evaluate` uses for these outputs."""
        return self.query(self._output_nodes(outputs)).plan.executable.pool

    def query(self, nodes: Sequence[ComputationNode], criterion: ComputationNode | None = None) -> Query:
        """The plan for the nodes' values, or with a criterion for their gradients. It is compiled on first use."""
        cache = self._local.queries
        rates = [node.rate for node in self.nodes if isinstance(node, Dropout)] if criterion else []
        key = (criterion, *nodes, *rates)
        if key not in cache:
            cache[key] = Query.compile(list(nodes), criterion, self.dtype, self.backend)
        return cache[key]

    def _output_nodes(self, outputs: NodeOrName | Sequence[NodeOrName] | None) -> list[ComputationNode]:
        if outputs is None:
            tagged = self.groups["outputs"] or self.groups["evaluations"] + self.groups["criteria"]
            if not tagged:
                raise CntkError("the network has no output nodes; name the nodes that you want.")
            return tagged
        return [self[node] for node in _listed(outputs, "outputs")]

    def _inputs_for(self, nodes: Sequence[ComputationNode]) -> list[InputValue]:
        known = self._local.queries.get((None, *nodes))
        return known.plan.inputs if known else _inputs_of(nodes)

    def _fitted(self, roots: Sequence[ComputationNode], inputs: Mapping[Any, Any]) -> "_Fitted | None":
        """The copy for the data's sizes, unless they are those that stand in for the free dimensions."""
        needed = self._inputs_for(roots)
        given = {node: data for node, data in self._by_input(inputs).items() if node in needed}
        shapes = {node: shape_for_data(node, given[node]) for node in self._free_inputs if node in given}
        if all(node.shape == shape for node, shape in shapes.items()):
            return None
        cache, key = self._local.resized, (*roots, *shapes.items())
        cache[key] = cache.pop(key) if key in cache else self._resized(roots, shapes)
        if len(cache) > MAX_SIZES:
            del cache[next(iter(cache))]
        return _Fitted(cache[key], given)

    def _resized(self, roots: Sequence[ComputationNode], shapes: Shapes) -> "Network":
        copies = resized_graph(evaluation_order(roots, all_inputs=True), shapes)
        return Network.assemble(copies.values(), {}, self.precision, self.backend)

    def _by_input(self, inputs: Mapping[Any, Any]) -> dict[ComputationNode, Any]:
        given: dict[ComputationNode, Any] = {}
        for key, data in inputs.items():
            node = self[key]
            if not isinstance(node, InputValue):
                node = self._by_name.get(node.name.lower() + INPUT_SUFFIX, node)
            if not isinstance(node, InputValue):
                raise node.error("data was given for it, but it is not an input.")
            given[node] = data
        return given

    def _suits_a_shortcut(self, inputs: Mapping[Any, Any]) -> bool:
        if all(map(is_small_and_dense, inputs.values())):
            return True
        are_ready = all(is_ready_to_run(data, self.dtype) for data in inputs.values())
        return are_ready and len(self._by_input(inputs)) == len(inputs)

    def _add_shortcut(self, asked: object, query: Query, inputs: Mapping[Any, Array]) -> None:
        small = SmallBatchPath(inputs, self.dtype) if all(map(is_small_and_dense, inputs.values())) else None
        given = self._streams(query.plan.inputs, small.inputs if small else inputs, None)
        minibatch = {name: stream for name, (stream, _) in given.items()}
        results = {node.name: kept for node, kept in query.answers.items()}
        if small:
            small.run = query.plan.repeater(minibatch, results)
            self._local.shortcuts[asked] = small
        else:
            nodes = dict(zip(inputs, self._by_input(inputs), strict=True))
            runner = query.plan.runner(minibatch, results)
            self._local.shortcuts[asked] = LargeBatchPath(inputs, nodes, self.dtype, runner)

    def _add_sequence_path(self, asked: object, query: Query, inputs: Mapping[Any, Any]) -> None:
        given = self._by_input(inputs)
        needed = {key: node for key, node in zip(inputs, given, strict=False) if node in query.plan.inputs}
        are_listed = all(are_dense_sequences(data, node) for node, data in given.items())
        if are_listed and len(needed) == len(inputs) and all(node.axis for node in query.answers):
            self._local.sequence_paths[asked] = SequencePath(query, needed, self.dtype)

    def _streams(
        self, needed: Sequence[InputValue], inputs: Mapping[Any, Any], layout: MBLayout | None
    ) -> dict[str, arrays.Given]:
        if layout is not None and not isinstance(layout, MBLayout):
            raise CntkError(f"the layout is of type {type(layout).__name__}; expected an MBLayout.")
        given = self._by_input(inputs)
        for node in needed:
            if node not in given:
                raise node.error("no data was given for this input.")
        return {node.name: arrays.to_stream(node, given[node], self.dtype, layout) for node in needed}
