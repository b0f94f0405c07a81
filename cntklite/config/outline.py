"""The sections that a config's commands will open, found without running any of them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cntklite.config.options import READER, action_kind, homes, subsections_of
from cntklite.config.section import Section
from cntklite.core.errors import CntkError

_SGD = re.compile(r"(?i)\bSGD\s*=")
_LISTS = ("deserializers", "transforms")


class Place(NamedTuple):
    """A section, and its kind in the table of options."""

    kind: str
    section: Section


def listed_commands(root: Section) -> list[str]:
    """The names of the commands that this run is to carry out, in order."""
    return root.texts("command", ["train"])


def all_commands(root: Section) -> Iterator[Section]:
    """The commands of the config, whether or not this run lists them. One that cannot be parsed is left out."""
    listed = {name.lower() for name in listed_commands(root)}
    for entry in root.entries():
        # A command with no action trains.
        trains = entry.is_section and (entry.key.lower() == "train" or _SGD.search(entry.value.text))
        if entry.key.lower() in listed or entry.looks_like_command or (trains and not homes(entry.key)):
            with suppress(CntkError):
                yield root.section(entry.key)


def actions_of(command: Section) -> list[str]:
    return [action_kind(action) for action in command.texts("action", ["train"])]


def places_in(command: Section) -> list[Place]:
    """The command and every section that it opens. Errors are left for the action to report."""
    places: list[Place] = []
    with suppress(CntkError):
        for action in dict.fromkeys(actions_of(command)):
            places.extend(_walk(Place(action, command)))
    return places


def _walk(place: Place) -> Iterator[Place]:
    yield place
    kind, section = place
    if kind == READER:
        for entry in section.entries():
            if entry.key.lower() in _LISTS:
                inner = section.listed_sections(entry.key)
            else:
                inner = [section.section(entry.key)] if entry.is_section else []
            for each in inner:
                yield from _walk(Place(READER, each))
    for key, inner_kind in subsections_of(kind):
        if section.has(key) and section.source(key).text.startswith(("[", "{", "(")):
            yield from _walk(Place(inner_kind, section.section(key)))
