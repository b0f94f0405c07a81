"""Finds the settings that would have no effect, before a run does any work."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from cntklite.config import options
from cntklite.config.options import ACTIONS, READER, TOP, homes, options_of
from cntklite.config.outline import Place, listed_commands
from cntklite.config.section import VARIABLE, Entry, Section
from cntklite.config.source import COMMAND_LINE, SourceText
from cntklite.config.usage import (
    MAX_SHORT_OPTION,
    as_override,
    could_be_variable,
    misplaced_message,
    shadowed_error,
    slip_error,
)
from cntklite.core.errors import CntkError, one_slip_from, quoted
from cntklite.system.files import input_path
from cntklite.system.log import Log

# These may also hold the user's own variables and sections, under any name.
_OPEN_KINDS = (TOP, *ACTIONS, "NDLNetworkBuilder")
_NAME_AS_VALUE = re.compile(r'[=:"][ \t]*+(\w++)(?![./\\]|[ \t]*+=)')


def audit(root: Section, places: Sequence[Place], log: Log) -> None:
    """Raises for a misspelt option, or one on the command line that nothing would see. Warns of milder cases.

    `places` are the sections that the run will open.
    """
    _Audit(root, [Place(TOP, root), *places], log).run()


class _Audit:
    def __init__(self, root: Section, places: list[Place], log: Log) -> None:
        self._root, self._places, self._log = root, places, log
        self._commands = {name.lower() for name in listed_commands(root)}

    def run(self) -> None:
        for place in self._places:
            for entry in place.section.entries():
                if not homes(entry.key):
                    self._refuse_dotted_name(place, entry)
                    self._refuse_slip(place, entry)
                elif entry.is_from_command_line and not self._is_variable(place, entry):
                    self._refuse_shadowed(place, entry)
            self._check_precision(place)
        for entry in self._root.entries():
            self._check_top_level(entry)

    def _refuse_dotted_name(self, place: Place, entry: Entry) -> None:
        """Other programs reach into a section with `SGD.maxEpochs=5`. Here that is a variable that nothing uses."""
        *sections, key = entry.key.split(".")
        if sections and not entry.is_section and (homes(key) or place.section.has(sections[0])):
            problem = f"{quoted(entry.key)} has no effect, because a dot does not lead into a section."
            raise CntkError(f"{problem} Write '{as_override(sections, key)}'.", entry.location)

    def _check_precision(self, place: Place) -> None:
        """A reader looks `precision` up too, so in a command it would pass for an option that is used."""
        if place.kind in ACTIONS and place.section.has_own("precision"):
            precision = self._root.text("precision", "float")
            if place.section.text("precision").lower() != precision.lower():
                problem = f"the option 'precision' is not used here, so '{place.section.name}' computes in {precision}."
                self._log.warn(f"{problem} It belongs in the top level.", place.section.where("precision"))

    def _refuse_slip(self, place: Place, entry: Entry) -> None:
        if place.kind in _OPEN_KINDS:
            meant = self._meant_among_variables(place, entry)
        elif place.kind == READER and entry.is_section:  # a stream has any name
            return
        else:
            meant = one_slip_from(entry.key, [*options_of(place.kind).values(), *options.common_options()])
        if meant:
            raise slip_error(entry.key, meant, entry.location)

    def _meant_among_variables(self, place: Place, entry: Entry) -> str | None:
        """The name that was meant, where the key could also be a variable that nothing uses."""
        if entry.key.lower() in self._commands or entry.looks_like_command:
            return None
        meant = one_slip_from(entry.key, options.common_options())
        if meant and not self._would_count(place, entry, meant):
            meant = None
        if not meant and entry.location == COMMAND_LINE:
            alike = (other for other in place.section.entries() if other.is_section == entry.is_section)
            meant = one_slip_from(entry.key, (other.key for other in alike if other.location != COMMAND_LINE))
        if not meant or could_be_variable(entry.key, meant):
            return None
        return None if self._is_variable(place, entry) or entry.key.lower() in self._names_in_values else meant

    def _would_count(self, place: Place, entry: Entry, option: str) -> bool:
        """Whether this run has a use for the option, which makes it likely that the entry was meant to be it."""
        readers = self._readers_of(option, place)
        is_typed = entry.location == COMMAND_LINE
        if len(option) <= MAX_SHORT_OPTION:  # ordinary words are one letter from these, as `mask` is from `task`
            return is_typed and any(each.section.has(option) for each in readers)
        if is_typed:
            return place.kind == TOP or bool(readers)
        return any(self._sees(each, place, option) for each in readers)

    def _refuse_shadowed(self, place: Place, entry: Entry) -> None:
        readers = self._readers_of(entry.key, place)
        if not readers or any(self._sees(each, place, entry.key) for each in readers):
            return
        holders = [holder for each in readers if (holder := each.section.holder(entry.key))]
        # A section may repeat the value, or have its own from the command line too.
        given = place.section.source(entry.key).text
        if not any(each.where(entry.key) == COMMAND_LINE or each.source(entry.key).text == given for each in holders):
            raise shadowed_error(entry.key, holders[0].written_path(), holders[0].where(entry.key))

    def _check_top_level(self, entry: Entry) -> None:
        key = entry.key.lower()
        if key in self._commands or key in self._variables_in_use or self._readers_of(key, self._places[0]):
            return
        if self._lacks_its_section(key):
            self._log.warn(misplaced_message(entry.key), entry.location)
        elif not entry.is_from_command_line or key in self._names_in_values:
            return
        elif entry.is_section and entry.location == COMMAND_LINE and not (homes(key) or entry.looks_like_command):
            self._report_absent_section(entry)
        elif homes(key) or entry.is_override:
            problem = f"{quoted(entry.key)} has no effect, because none of this run's commands uses it."
            self._log.warn(problem, COMMAND_LINE)

    def _lacks_its_section(self, key: str) -> bool:
        """Whether the option belongs only in optional sections, of which this run could have had one."""
        is_wanted = any(self._readers_of(home, self._places[0]) for home in homes(key))
        return is_wanted and set(homes(key)) <= set(options.OPTIONAL_SECTIONS)

    def _report_absent_section(self, entry: Entry) -> None:
        commands = ", ".join(listed_commands(self._root))
        problem = f"the config has no section {quoted(entry.key)} to change. The commands are: {commands}."
        # A script may pass one override to several configs. But `train=[...]` is meant for the one that trains.
        if options.action_kind(entry.key.lower()) in ACTIONS or self._root.section(entry.key).has_own("SGD"):
            raise CntkError(problem, COMMAND_LINE)
        self._log.warn(problem, COMMAND_LINE)

    def _within(self, place: Place) -> list[Place]:
        if place.kind == TOP:
            return self._places
        return [inner for inner in self._places if place.section in inner.section.chain()]

    def _readers_of(self, key: str, place: Place) -> list[Place]:
        """The sections from `place` inwards that look this option up."""
        found = [inner for inner in self._within(place) if key.lower() in options_of(inner.kind)]
        if key.lower() == "file":  # each innermost part of a reader may have a file of its own
            parents = {inner.section.parent for inner in found}
            return [inner for inner in found if inner.section not in parents]
        # Any other option of a reader is meant for the part that has it, such as its labels.
        served = {_whole_reader(inner) for inner in found if inner.kind == READER and inner.section.has_own(key)}
        return [inner for inner in found if inner.section.has_own(key) or _whole_reader(inner) not in served]

    def _sees(self, inner: Place, outer: Place, key: str) -> bool:
        """Whether `inner` would get the option from `outer`, if that had it."""
        for section in inner.section.chain():
            if section is outer.section:
                return True
            if section.has_own(key):
                return False
        return False

    def _is_variable(self, place: Place, entry: Entry) -> bool:
        key = entry.key.lower()
        if place.kind == TOP and key in self._variables_of_config:
            return True
        return place.kind in _OPEN_KINDS and key in self._variables_of_scripts

    @cached_property
    def _names_in_values(self) -> set[str]:
        """The words that may name a section, as in `run = name` or `section = name`."""
        texts = (f"={entry.value.text}" for entry in self._root.entries())
        return {name.lower() for text in texts for name in _NAME_AS_VALUE.findall(text)} - set(ACTIONS)

    @cached_property
    def _variables_of_config(self) -> set[str]:
        return _variables(entry.value.text for entry in self._root.entries())

    @cached_property
    def _variables_of_scripts(self) -> set[str]:
        return _variables(self._script_texts())

    def _script_texts(self) -> Iterator[str]:
        for kind, section in self._places:
            for key in options.SCRIPT_FILES:
                with suppress(CntkError):  # the action reports it
                    names = section.text(key, "").split("+") if key.lower() in options_of(kind) else []
                    for path in (input_path(name.strip()) for name in names):
                        if path.is_file():  # a pipe can be read only once
                            yield SourceText.of_file(path, f"{key} file").text

    @cached_property
    def _variables_in_use(self) -> set[str]:
        """The variables that this run's commands, options and scripts lead to."""
        entries = {entry.key.lower(): entry for entry in self._root.entries()}
        found = set(self._variables_of_scripts)
        pending = [key for key, entry in entries.items() if key in found or self._is_opened(entry)]
        while pending:
            if entry := entries.get(pending.pop()):
                new = _variables([entry.value.text]) - found
                found |= new
                pending += new
        return found

    def _is_opened(self, entry: Entry) -> bool:
        """Whether the run looks at this top-level value."""
        key, top = entry.key.lower(), self._places[0]
        if homes(key):
            return any(self._sees(inner, top, key) for inner in self._readers_of(key, top))
        return key in self._commands or (entry.is_section and key in self._names_in_values)


def _whole_reader(place: Place) -> Section | None:
    """The reader's section that this place is a part of."""
    return next((section for section in place.section.chain() if section.name in ("reader", "cvReader")), None)


def _variables(texts: Iterable[str]) -> set[str]:
    return {name.lower() for text in texts for name in VARIABLE.findall(text)}
