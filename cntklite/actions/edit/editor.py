"""Runs a MEL script."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from cntklite.actions.edit.draft import Draft
from cntklite.actions.edit.properties import property_named, property_value, set_property
from cntklite.actions.edit.script import Command, InlineNdl, NewModel, parse_script
from cntklite.actions.job import Job
from cntklite.builders.ndl.evaluator import Evaluator
from cntklite.builders.ndl.files import ScriptFiles, file_statements
from cntklite.builders.ndl.syntax import Definition, Statement
from cntklite.config.section import BOOLEANS, Section
from cntklite.core.errors import CntkError, located, quoted, suggestion
from cntklite.core.types import precision_name
from cntklite.network.network import Network
from cntklite.nodes.inputs import InputValue
from cntklite.nodes.node import ComputationNode
from cntklite.nodes.parameters import LearnableParameter, ValueHolder
from cntklite.system.files import input_path, local_path
from cntklite.training.reports.training_log import log_network
from cntklite.writers.node_listing import write_listing

# Each command can double a model.
MAX_COPIED_NODES = 100_000
MAX_COPIED_VALUES = 500_000_000

Pairs = list[tuple[ComputationNode, str]]


class Editor:
    """Runs the script of one edit command. In a job that only checks, it does everything but write."""

    def __init__(self, config: Section, job: Job) -> None:
        self._config, self._job, self._log = config, job, job.log
        self._context = job.build_context(config)
        self._files = ScriptFiles(config)
        self._ndl = Evaluator(job.log, self._context.ndl_seeds, only_checks=job.only_checks)
        self._models: dict[str, Draft] = {}  # by lower case
        self._default_name: str | None = None
        self._copied_nodes = self._copied_values = 0
        self._where = config.location

    def run(self) -> None:
        macros, steps = parse_script(self._files.read("editPath", self._config.text("editPath")))
        for statements in (*self._files.macros(), macros):
            self._ndl.load_macros(statements)
        for step in steps:
            if isinstance(step, Command) and step.name.startswith("SetProperty"):
                with located(step.where):
                    _setting(step)
        for step in steps:
            self._where = step.where
            with located(step.where):
                match step:
                    case Command():
                        self._execute(step)
                    case NewModel():
                        self._run_ndl(self._create(step.name), step.statements)
                    case InlineNdl() if all(isinstance(each, Definition) for each in step.statements):
                        self._ndl.load_macros(step.statements)
                    case InlineNdl():
                        self._run_ndl(self._default(), step.statements)
        self._job.report_unread()  # not before, since a snippet may read the section's variables

    def _execute(self, command: Command) -> None:
        first, *rest = command.arguments
        match command.name:
            case "CreateModelWithName":
                self._create(first)
            case "LoadModelWithName":
                self._load(first, input_path(_filled(rest[0])), flattens=command.option == "cntk_legacy_no_tensorlib")
            case "LoadNDLSnippet":
                chosen = Section.of_values({"run": command.option}, command.where) if command.option else None
                source = self._files.read("NDL snippet", _filled(rest[0]), command.where)
                self._run_ndl(self._create(first), file_statements(source, chosen))
            case "SaveDefaultModel":
                self._save(self._default(), _path(first))
            case "SaveModel":
                self._save(self._model(first), _path(rest[0]))
            case "SetDefaultModel":
                self._default_name = self._model(first).name.lower()
            case "UnloadModel":
                self._unload(command.arguments)
            case "DumpModel":
                self._dump(self._model(first), None, _path(rest[0]), values=BOOLEANS[command.option])
            case "DumpNode":
                self._dump(*self._nodes(first), _path(rest[0]), values=BOOLEANS[command.option])
            case "CopyNode":
                model, target, pairs = self._pairs(first, rest[0])
                self._copy(model, target, pairs, command.option)
            case "CopySubTree":
                model, roots = self._nodes(first)
                pairs = [(node, rest[1] + node.name) for node in model.below(roots)]
                self._copy(model, self._model(rest[0]), pairs, command.option)
            case "CopyNodeInputs":
                model, pairs = self._pairs_within(first, rest[0])
                for inputs, name in [(node.inputs, name) for node, name in pairs]:
                    model.set_inputs(self._single(model, name), inputs)
            case "SetNodeInput":
                model, nodes = self._nodes(first)
                if not re.fullmatch("[0-9]{1,9}", rest[0]):
                    raise CntkError(f"the index is {quoted(rest[0])}; expected an integer from 0.")
                for node in nodes:
                    model.set_input(node, int(rest[0]), self._input(model, rest[1]))
            case "SetNodeInputs":
                model, pattern = self._split(first)
                model.set_inputs(self._single(model, pattern), [self._input(model, name) for name in rest])
            case "SetProperty" | "SetPropertyForSubTree":
                model, nodes = self._nodes(first)
                nodes = nodes if command.name == "SetProperty" else model.below(nodes)
                if not set_property(model, nodes, *_setting(command)):
                    raise CntkError(f"{quoted(first)} has no parameter to learn, so this would change nothing.")
            case "RemoveNode":
                for model, nodes in map(self._nodes, command.arguments):
                    for node in nodes:
                        model.remove(node)
            case "Rename":
                model, pairs = self._pairs_within(first, rest[0])
                model.rename(pairs)
            case "ReviseParameter":
                self._revise(self._nodes(first)[1], rest[0])

    def _create(self, name: str) -> Draft:
        """Starts an empty model. As in CNTK, it becomes the default only if there is none."""
        if name.lower() in self._models:
            self._log.warn(f"the new model {quoted(name)} takes the place of the old one.", self._where)
        model = self._models[name.lower()] = Draft(name, self._ndl)
        if self._default_name is None:
            self._default_name = name.lower()
        return model

    def _load(self, name: str, path: Path, *, flattens: bool) -> None:
        stored = self._job.models.read(path, self._where)
        for node in stored.groups["features"] if flattens else ():  # models of late 2015 had their dimensions wrong
            if isinstance(node, InputValue):
                node.configure(shape=math.prod(node.declared_shape))
        for node in stored.nodes:
            node.location = None  # so that errors point to the script
        model = self._create(name)
        model.add(stored.nodes, stored.groups)
        model.records, model.has_doubles = stored.records, precision_name(stored.dtype) == "double"

    def _unload(self, names: Sequence[str]) -> None:
        for name in names:
            if not self._models.pop(name.lower(), None):
                self._log.warn(f"there is no model {quoted(name)} to unload.", self._where)
        if self._default_name not in self._models:
            self._default_name = None

    def _run_ndl(self, model: Draft, statements: Sequence[Statement]) -> None:
        self._ndl.borrow_macros(statements, self._context.ndl_macros)
        model.run_ndl(statements)

    def _validated(self, model: Draft, roots: list[ComputationNode] | None = None) -> Network:
        return model.network(self._job.precision_keeping(doubles=model.has_doubles), self._context.backend, roots)

    def _save(self, model: Draft, path: Path) -> None:
        network = self._validated(model)
        if self._job.only_checks:
            log_network(self._log, network, None, 0)
            self._job.models.plan(path, network)
        else:
            network.Save(path)
            self._log.line(f"Model with {len(network.nodes)} nodes saved as '{path}'.")

    def _dump(self, model: Draft, nodes: list[ComputationNode] | None, path: Path, *, values: bool) -> None:
        network = self._validated(model, nodes)
        if not self._job.only_checks:
            write_listing(path, [network[node] for node in nodes or network.nodes], values=values, metadata=True)

    def _copy(self, source: Draft, target: Draft, pairs: Pairs, flag: str) -> None:
        target.has_doubles |= source.has_doubles
        self._copied_nodes += len(pairs)
        self._copied_values += sum(math.prod(node.shape) for node, _ in pairs if isinstance(node, ValueHolder))
        if self._copied_nodes > MAX_COPIED_NODES or self._copied_values > MAX_COPIED_VALUES:
            limits = f"{MAX_COPIED_NODES} nodes and {MAX_COPIED_VALUES} values"
            raise CntkError(f"the script's copies are past the limit of {limits}.")
        target.copy_in(pairs, with_links=flag != "value")

    def _revise(self, nodes: Sequence[ComputationNode], path: str) -> None:
        if not any(isinstance(node, LearnableParameter) for node in nodes):
            raise CntkError(f"{quoted(nodes[0].name)} is a {nodes[0].operation}; expected a parameter to revise.")
        for node in nodes:
            if not isinstance(node, LearnableParameter):
                self._log.warn(f"{quoted(node.name)} is a {node.operation}, so it has no value to revise.", self._where)
                continue
            settings = {"initFromFilePath": _filled(path), "learningRateMultiplier": node.learning_rate_multiplier}
            LearnableParameter(node.shape, name=node.name, value=None, **settings).CopyTo(node)
            self._log.line(f"Revise node {node.name} using parameter file {path}")

    def _default(self) -> Draft:
        if self._default_name is None:
            raise CntkError("there is no default model; use LoadModel, CreateModel or SetDefaultModel before this.")
        return self._models[self._default_name]

    def _model(self, name: str) -> Draft:
        if name.lower() not in self._models:
            hint = suggestion(name, (model.name for model in self._models.values()))
            raise CntkError(f"there is no model {quoted(name)}.{hint}")
        return self._models[name.lower()]

    def _split(self, symbol: str) -> tuple[Draft, str]:
        """The model that a name starts with, or else the default, and the rest. A model alone means all its nodes."""
        prefix = re.split(r"[.*]", symbol, maxsplit=1)[0]
        if model := self._models.get(prefix.lower()):
            return model, symbol[len(prefix) :].removeprefix(".") or "*"
        return self._default(), symbol

    def _nodes(self, symbol: str) -> tuple[Draft, list[ComputationNode]]:
        model, pattern = self._split(symbol)
        return model, model.matching(pattern)

    def _single(self, model: Draft, pattern: str) -> ComputationNode:
        nodes = model.matching(pattern)
        if len(nodes) > 1:
            some = ", ".join(quoted(node.name) for node in nodes[:3])
            raise CntkError(f"{quoted(pattern)} fits {len(nodes)} nodes, such as {some}; expected one.")
        return nodes[0]

    def _input(self, reader_model: Draft, symbol: str) -> ComputationNode:
        model, pattern = self._split(symbol)
        _require_same(reader_model, model)
        return self._single(model, pattern)

    def _pairs(self, from_symbol: str, to_symbol: str) -> tuple[Draft, Draft, Pairs]:
        """Each node with its new name. What one * stood for goes in place of the other, or at the end."""
        (source, old), (target, new) = self._split(from_symbol), self._split(to_symbol)
        nodes = source.matching(old)
        if "*" not in old:
            names = [node.name for node in target.matching(new)] if "*" in new else [new]
            return source, target, [(nodes[0], name) for name in names]
        (head, _, tail), (new_head, _, new_tail) = old.partition("*"), new.partition("*")
        middles = (node.name[len(head) : len(node.name) - len(tail)] for node in nodes)
        return source, target, [(node, new_head + text + new_tail) for node, text in zip(nodes, middles, strict=True)]

    def _pairs_within(self, from_symbol: str, to_symbol: str) -> tuple[Draft, Pairs]:
        source, target, pairs = self._pairs(from_symbol, to_symbol)
        _require_same(source, target)
        return source, pairs


def _setting(command: Command) -> tuple[str, float]:
    name = property_named(command.arguments[1], of_subtree=command.name != "SetProperty")
    return name, property_value(name, command.arguments[2])


def _require_same(first: Draft, second: Draft) -> None:
    if first is not second:
        found = f"{quoted(first.name)} and {quoted(second.name)}"
        raise CntkError(f"the names are in the models {found}; expected one model. Only copying can cross models.")


def _filled(path: str) -> str:
    if not path:
        raise CntkError("the path is empty.")
    return path


def _path(text: str) -> Path:
    return local_path(_filled(text))
