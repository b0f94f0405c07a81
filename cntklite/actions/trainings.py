"""The trainings that a config describes, and whether another command's builder is just one of theirs."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cntklite.builders import find_builder
from cntklite.config.outline import actions_of, all_commands
from cntklite.config.section import Section
from cntklite.core.errors import CntkError
from cntklite.network.network import Network
from cntklite.nodes.parameters import LearnableParameter
from cntklite.system.workspace import is_same_file

_LOADS_A_MODEL = re.compile(r"\bNetwork\.Load\b|\bComputationNetworkFromFile\b")
_LAYOUT = re.compile(r"[\s;]")

Sketch = Callable[[Section], Network]  # builds a section's network without drawing its weights


class Training(NamedTuple):
    """A command that trains, and where it saves its final model."""

    command: Section
    model_path: Path

    def saves(self, path: Path) -> bool:
        """Whether the path is the final model, or that of an epoch."""
        stem = path.with_suffix("") if path.suffix[1:].isdecimal() else path
        return is_same_file(path, self.model_path) or is_same_file(stem, self.model_path)


def trainings_in(root: Section) -> list[Training]:
    """Every training of the config, also those that this run does not list."""
    found = []
    for command in all_commands(root):
        with suppress(CntkError):  # a command that cannot run has trained nothing
            if {"train", "adapt"} & set(actions_of(command)):
                found.append(Training(command, command.section("SGD").path("modelPath")))
    return found


def trainings_of_builder(config: Section, trainings: list[Training], sketch: Sketch) -> list[Training]:
    """The trainings whose builder this command shares or repeats."""
    with_builder = [each for each in trainings if find_builder(each.command)]
    if not with_builder:
        return []
    if same := [each for each in with_builder if _description(each.command) == _description(config)]:
        return same
    if loads_a_model(config) or not config.has("modelPath"):
        return []
    # The same network may be written out again in other words, or in the other language.
    candidates = [each for each in with_builder if each.saves(config.path("modelPath"))]
    return [each for each in candidates if _start_alike(config, each.command, sketch)]


def loads_a_model(config: Section) -> bool:
    return bool(_LOADS_A_MODEL.search(config.source(find_builder(config) or "").text))


def has_random_weights(network: Network) -> bool:
    return any(node.is_random for node in _learned(network))


def _description(config: Section) -> tuple[str, ...]:
    """What a builder's network depends on, apart from layout."""
    key = find_builder(config) or ""
    if key == "NDLNetworkBuilder":  # its options may be inherited
        builder = config.section(key)
        if builder.text("networkDescription", ""):
            return key, str(builder.path("networkDescription").resolve()), builder.text("run", "")
        sections = (builder.source(name).text for name in builder.texts("run", []) if builder.has(name))
        return key, *(_LAYOUT.sub("", text) for text in sections)
    return key, _LAYOUT.sub("", config.source(key).text)


def _start_alike(first: Section, second: Section, sketch: Sketch) -> bool:
    """Whether two builders make weights of the same sizes, which are random or else equal."""
    try:
        networks = [sketch(first), sketch(second)]
    except CntkError:
        return False
    sizes = [sorted(math.prod(node.shape) for node in _learned(network)) for network in networks]
    if not sizes[0] or sizes[0] != sizes[1]:
        return False
    if any(map(has_random_weights, networks)):
        return has_random_weights(networks[0])
    values = [np.sort(np.concatenate([node.elements for node in _learned(network)])) for network in networks]
    return np.array_equal(values[0], values[1])


def _learned(network: Network) -> list[LearnableParameter]:
    return [node for node in network.nodes if isinstance(node, LearnableParameter) and node.learning_rate_multiplier]
