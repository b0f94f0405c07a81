"""Makes nodes out of NDL statements."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NoReturn

from cntklite.builders.making import make_node
from cntklite.builders.ndl.arguments import Arguments, undefined_hint
from cntklite.builders.ndl.budget import Budget
from cntklite.builders.ndl.expansion import Expansion
from cntklite.builders.ndl.functions import CNTK_OPTIONS, Functions
from cntklite.builders.ndl.macros import Macros
from cntklite.builders.ndl.scopes import Instance, Items, Reference, Scope, Term, follow, result_of
from cntklite.builders.ndl.syntax import Assignment, Call, Definition, Statement, Word, parts
from cntklite.core.errors import (
    CntkError,
    Location,
    UnsupportedError,
    located,
    nearest,
    one_slip_from,
    quoted,
    suggestion,
)
from cntklite.nodes.node import REGISTRY, ComputationNode
from cntklite.nodes.parameters import LearnableParameter
from cntklite.system.log import Log
from cntklite.system.recursion import with_deep_stack

_GROUP_OF_TAG = {
    "feature": "features",
    "label": "labels",
    "criterion": "criteria",
    "criteria": "criteria",
    "output": "outputs",
}
_GROUP_OF_LIST = {
    "FeatureNodes": "features",
    "LabelNodes": "labels",
    "CriterionNodes": "criteria",
    "EvalNodes": "evaluations",
    "OutputNodes": "outputs",
    "CriteriaNodes": "criteria",
}
_OTHER_LIST_NAMES = {"evaluationnodes": "EvalNodes"}  # as BrainScript has it


class Evaluator:
    """Runs NDL statements. Each `run` adds to `nodes` and `groups`, and sees the names and macros of those before.

    A name that no statement defines may be that of one of the `existing` nodes.
    """

    def __init__(
        self,
        log: Log,
        seeds: Iterator[int],
        seed_offset: int = 0,
        existing: Iterable[ComputationNode] = (),
        *,
        only_checks: bool = False,
    ) -> None:
        self._log, self._seeds, self._seed_offset = log, seeds, seed_offset
        self._check_log = log if only_checks else None
        self._functions, self._macros, self._budget = Functions(), Macros(), Budget()
        self._reported: set[tuple[Location, str]] = set()
        self._start({node.name.lower(): node for node in existing})

    def _start(self, existing: Mapping[str, ComputationNode]) -> None:
        self.groups: dict[str, list[ComputationNode]] = defaultdict(list)
        self._existing, self._top = existing, Scope()
        self._made: dict[Instance, ComputationNode] = {}

    def for_network(self, existing: Mapping[str, ComputationNode]) -> "Evaluator":
        """An evaluator with names of its own and this one's macros. `existing` is by lower case, and may change."""
        other = copy.copy(self)
        other._start(existing)
        return other

    @property
    def nodes(self) -> list[ComputationNode]:
        return list(self._made.values())

    def load_macros(self, statements: Sequence[Statement]) -> None:
        """Takes only the macros. As in CNTK, the other statements make nothing that a network can see."""
        with_deep_stack(lambda: self._expand(statements, Scope()))

    def definitions(self) -> dict[str, Definition]:
        """The macros, by lower case."""
        return self._macros.definitions()

    def borrow_macros(self, statements: Sequence[Statement], offered: Mapping[str, Definition]) -> None:
        """Defines those of the offered macros that the statements need, and would otherwise lack."""
        seen = {statement.name.lower() for statement in statements if isinstance(statement, Definition)}
        pending = list(statements) if offered else []
        while pending:
            if isinstance(statement := pending.pop(), Definition):
                pending += statement.body
                continue
            for part in parts(statement.value if isinstance(statement, Assignment) else statement, with_options=True):
                if isinstance(part, Call) and (name := part.function.lower()) not in seen:
                    seen.add(name)
                    if not self._macros.get(name) and name in offered:
                        self.load_macros([offered[name]])
                    if macro := self._macros.get(name):
                        pending.append(macro.definition)

    def count_past(self, names: Iterable[str]) -> None:
        """Keeps the names that nested calls get apart from these."""
        for name in names:
            self._macros.count_past(name)

    def find(self, name: str) -> ComputationNode | None:
        """The node that a name of the top level stands for."""
        value = result_of(Reference(Word(Location(""), name), self._top))
        if isinstance(value, Reference):
            return self._existing.get(value.word.text.lower())
        return self._made.get(value) if isinstance(value, Instance) else None

    def run(self, statements: Sequence[Statement]) -> list[ComputationNode]:
        """Runs the statements, and returns the nodes that they make."""
        return with_deep_stack(lambda: self._run(statements))

    def _expand(self, statements: Sequence[Statement], top: Scope) -> Expansion:
        self._budget.spend(statements)
        return Expansion(statements, self._macros, top)

    def _run(self, statements: Sequence[Statement]) -> list[ComputationNode]:
        expansion = self._expand(statements, self._top)
        inputs = {instance: self._make(instance) for instance in expansion.functions}
        for instance, terms in inputs.items():
            self._made[instance].attach_inputs(*map(self._node, terms))
        # CNTK forgets to initialise the nested ones, so they must not take the seeds of the others.
        for instance in sorted(expansion.functions, key=expansion.nested.__contains__):
            if isinstance(node := self._made[instance], LearnableParameter):
                if node.needs_seed:
                    node.counted_seed = next(self._seeds)
                    node.configure(randomSeed=node.counted_seed)
                if node.random_seed >= 0:
                    node.configure(randomSeed=node.random_seed + self._seed_offset)
        for instance in expansion.macro_calls + expansion.functions:
            if "tag" in instance.options:
                self._tag(instance, *instance.options["tag"])
        assigned = dict.fromkeys(each.name.lower() for each in statements if isinstance(each, Assignment))
        for name, group in _GROUP_OF_LIST.items():
            if name.lower() in assigned and (term := self._top.own(name)):
                terms = value.terms if isinstance(value := follow(term), Items) else [term]
                self.groups[group] += map(self._node, terms)
        self._report_unread(expansion.macro_calls, assigned)
        return [self._made[instance] for instance in expansion.functions]

    def _make(self, instance: Instance) -> Iterable[Term]:
        """Makes the node, and returns the inputs that it is yet to get."""
        written = instance.call.function
        if not (name := self._functions.full_name(written)):
            later = self._macros.get(written)
            hint = suggestion(written, self._functions.names() + self._macros.names())
            hint = f" Define it before this, not in {later.definition.where}." if later else hint
            raise CntkError(f"there is no function or macro {quoted(written)}.{hint}", instance.where)
        if not (function := self._functions.get(name)):
            raise UnsupportedError(f"the function {name} is not supported by this version of cntklite.", instance.where)
        arguments = Arguments(instance)
        with located(instance.where):
            operation, settings, inputs = function(arguments)
            settings |= {"name": instance.full_name()}
            self._made[instance] = make_node(REGISTRY[operation], (), settings, instance.where, self._check_log)
        for option in arguments.unread():
            self._report_unused(option, written, list(arguments.asked.values()))
        return inputs

    def _node(self, term: Term) -> ComputationNode:
        value = result_of(term)
        if isinstance(value, Instance):
            if value.body:
                raise CntkError(f"the macro {quoted(value.call.function)} makes no node to return.", value.where)
            return self._made[value]
        if isinstance(value, Items):
            raise CntkError("found a list; expected a node.", term.where)
        if value.word.is_number:
            raise CntkError(f"found the number {value.word.text}; expected a node, such as Constant(...).", term.where)
        return self._existing.get(value.word.text.lower()) or self._undefined(value)

    @staticmethod
    def _undefined(name: Reference) -> NoReturn:
        word = name.word
        head, dot, member = word.text.rpartition(".")
        holder = follow(Reference(Word(word.where, head), name.scope)) if dot else None
        if isinstance(holder, Instance) and not holder.body:
            problem = (
                f"{quoted(head)} is no call of a macro, so it has no {quoted(member)}. For that node, write {head}."
            )
            raise CntkError(problem, word.where)
        if isinstance(holder, Instance) and holder.body:
            hint = suggestion(member, holder.body.own_names())
            raise CntkError(f"the macro {quoted(holder.call.function)} defines no {quoted(member)}.{hint}", word.where)
        raise CntkError(f"{quoted(word.text)} is not defined.{undefined_hint(name)}", word.where)

    def _tag(self, instance: Instance, option: Assignment, term: Term) -> None:
        """A tag is first taken as it is written, since nodes are often called `label` or `output`."""
        words = [each.word.text.lower() for each in (term, follow(term)) if isinstance(each, Reference)]
        for tag in words:
            if tag in ("", "multiseq"):  # the second is from before every criterion took sequences
                return
            if group := "evaluations" if tag.startswith("eval") else _GROUP_OF_TAG.get(tag):
                self.groups[group].append(self._node(instance))
                return
        found = quoted(words[-1]) if words else "not a word"
        raise CntkError(f"tag is {found}; expected feature, label, criterion, evaluation or output.", option.where)

    def _report_unread(self, macro_calls: list[Instance], assigned: Iterable[str]) -> None:
        for instance in macro_calls:
            assert instance.body
            for key, (option, term) in instance.options.items():
                if key != "tag" and not (key in instance.body.read and instance.body.symbols[key][1] is term):
                    macro = self._macros.get(instance.call.function)
                    optional = [default.name for default in macro.definition.defaults] if macro else []
                    self._report_unused(option, instance.call.function, ["tag", *optional])
        for key in assigned:
            name, term = self._top.symbols[key]
            if isinstance(term, Instance) or key in self._top.read:
                continue
            meant = _OTHER_LIST_NAMES.get(key) or one_slip_from(name, _GROUP_OF_LIST)
            if meant and (isinstance(term, Items) or meant.lower() not in self._top.symbols):
                raise CntkError(
                    f"{quoted(name)} is not a list of nodes that NDL knows. Did you mean '{meant}'?", term.where
                )
            if isinstance(term, Items):
                self._log.warn(f"the list {quoted(name)} is not used.{suggestion(name, _GROUP_OF_LIST)}", term.where)

    def _report_unused(self, option: Assignment, function: str, known: Sequence[str]) -> None:
        """Stops at a misspelling. An option of CNTK's that has no effect in this call only gets a warning."""
        if (option.where, option.name) in self._reported:  # the search for a spelling is too slow for each call
            return
        self._reported.add((option.where, option.name))
        real = [*known, *CNTK_OPTIONS]
        meant = one_slip_from(option.name, real) or nearest(option.name, real)
        if meant and meant.lower() != option.name.lower():
            raise CntkError(f"{function} has no option {quoted(option.name)}. Did you mean '{meant}'?", option.where)
        self._log.warn(f"the option {quoted(option.name)} of {function} is not used.", option.where)
