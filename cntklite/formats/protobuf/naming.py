"""Gives each variable a name that a person can type, and decides which aliases need a node of their own.

In the file a name may be empty or shared, and one value may have several: a layer's, and that of its last operation.
"""

import re
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from cntklite.formats.protobuf.graph import ALIASES, Function, Graph, Variable
from cntklite.nodes.inputs import INPUT_SUFFIX

_LONGEST_NAME = 4096


class _Claim(IntEnum):
    """How much a name matters."""

    NONE = 0  # a block's argument
    UID = 1
    LAYER = 2  # such as Dense2
    KEPT = 3  # the author's, or that of one of the model's inputs and outputs


class _Title(NamedTuple):
    claim: _Claim
    name: str


class Names:
    """Hands out names that differ by more than their case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._suffixes: Counter[str] = Counter()

    def is_free(self, name: str) -> bool:
        return name.lower() not in self._taken

    def take(self, wanted: str) -> str:
        name = stem = wanted[:_LONGEST_NAME].replace("\0", " ")  # a binary model's names end with that character
        while not name or not self.is_free(name):
            self._suffixes[stem.lower()] += 1
            name = f"{stem}_{self._suffixes[stem.lower()] + 1}"
        self._taken.add(name.lower())
        return name


class Naming(NamedTuple):
    of_nodes: dict[Variable, str]  # only the variables that become nodes
    stand_ins: dict[Variable, Variable]  # for each variable, the one that becomes its node
    names: Names


def name_variables(graph: Graph) -> Naming:
    names = Names()
    titles = _titles(graph, names)
    stand_ins: dict[Variable, Variable] = {}
    for variable in graph.variables:
        stand_ins[variable] = variable
        if variable.operation in ALIASES:
            source = stand_ins[variable.inputs[0]]
            own, other = titles[variable].claim, titles[source].claim
            if own < _Claim.KEPT or (other < _Claim.KEPT and source.function):
                stand_ins[variable], title = source, titles.pop(variable)
                if own >= other and source.function:
                    titles[source] = title
    return Naming({variable: title.name for variable, title in titles.items()}, stand_ins, names)


def _titles(graph: Graph, names: Names) -> dict[Variable, _Title]:
    titles: dict[Variable, _Title] = {}
    inputs = [variable for variable in graph.variables if variable.operation == "Input"]
    for side in (graph.outputs, inputs):
        unique = _unique(variable.name for variable in side)
        for variable in side:
            if variable not in titles:
                name = variable.name if variable.name in unique else variable.uid
                titles[variable] = _Title(_Claim.KEPT, names.take(name if names.is_free(name) else name + INPUT_SUFFIX))

    unique = _unique(variable.name for variable in graph.variables if not variable.output)
    for variable in graph.variables:
        if variable not in titles and variable.name in unique and not variable.output and names.is_free(variable.name):
            titles[variable] = _Title(_Claim.KEPT, names.take(variable.name))

    layers = _layer_names(graph, unique)
    owners = {uid: layers[block] for block in reversed(graph.blocks) if block in layers for uid in block.input_uids}
    for variable in graph.variables:
        if variable not in titles:
            claim, name = _made_up_title(variable, layers, owners)
            titles[variable] = _Title(claim, names.take(name) if claim else "")
    return titles


def _unique(names: Iterable[str]) -> set[str]:
    listed = [name for name in names if name]
    counts = Counter(name.lower() for name in listed)
    return {name for name in listed if counts[name.lower()] == 1}


def _layer_names(graph: Graph, unique: set[str]) -> dict[Function, str]:
    """A block without a name of its own is numbered among its kind, from the inputs on."""
    layers: dict[Function, str] = {}
    counts: Counter[str] = Counter()
    for variable in graph.variables:
        if (block := variable.function) and block.operation == "Block" and block not in layers:
            stem = re.sub(r"\W", "", block.name or block.block_kind)
            counts[stem] += 1
            layers[block] = block.name if block.name in unique else f"{stem}{counts[stem]}"
    return layers


def _made_up_title(variable: Variable, layers: dict[Function, str], owners: dict[str, str]) -> _Title:
    """`owners` has the innermost layer that uses each parameter."""
    function = variable.function
    if variable.operation == "Argument":
        return _Title(_Claim.NONE, "")
    if function in layers:
        return _Title(
            _Claim.LAYER, f"{layers[function]}.output{variable.output}" if variable.output else layers[function]
        )
    if not function and variable.uid in owners:
        return _Title(_Claim.LAYER, f"{owners[variable.uid]}.{variable.name or variable.uid}")
    uid = function.uid if function and not variable.output else variable.uid
    return _Title(_Claim.UID, f"{variable.name}.{uid}" if variable.name else uid)
