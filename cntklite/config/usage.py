"""Which options were read, so that those that were not can be pointed out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from string import digits

from cntklite.config.options import TOP, describe_homes, homes, options_of
from cntklite.config.source import COMMAND_LINE
from cntklite.core.errors import CntkError, Location, nearest, one_slip_from, quoted

Option = tuple[str, Location]

MAX_SHORT_OPTION = 5  # letters


@dataclass
class Usage:
    """A record of what a run has looked up in its config.

    An option is known by its key and its place in a file, because a section is made anew each time it is fetched.
    """

    asked: dict[str, str] = field(default_factory=dict)  # every key that was looked for, by its lower case
    read: set[Option] = field(default_factory=set)
    offered: dict[Option, str] = field(default_factory=dict)  # with the kind of its section
    # Each value read that is not its default, with the names of its sections (outermost first) and its key.
    given: list[tuple[tuple[str, ...], object]] = field(default_factory=list)

    def forget_sections(self) -> None:
        """For when the reading of sections was cut short. They are offered again when they are next fetched."""
        self.offered = {option: kind for option, kind in self.offered.items() if kind == TOP}

    def refuse_slips(self) -> None:
        """Raises for an option that nothing read, and that is one slip from a name that was looked for."""
        for (key, location), kind in self._unread():
            meant = None if homes(key) else one_slip_from(key, self.asked.values())
            if meant and (kind != TOP or not could_be_variable(key, meant)):
                raise slip_error(key, meant, location)

    def unread(self, *, misspelt_only: bool) -> Iterator[tuple[str, Location]]:
        """A warning for each option that nothing read. At the top level, among variables, only misspellings count."""
        for (key, location), kind in self._unread():
            is_real = key.lower() in self.asked or homes(key)
            if not is_real and (meant := nearest(key, self.asked.values())):
                yield f"the option {quoted(key)} is not used. Did you mean '{meant}'?", location
            elif kind != TOP and not misspelt_only:
                is_misplaced = homes(key) and key.lower() not in options_of(kind)
                yield misplaced_message(key) if is_misplaced else f"the option {quoted(key)} is not used.", location

    def _unread(self) -> Iterator[tuple[Option, str]]:
        for (key, location), kind in self.offered.items():
            if (key, location) not in self.read and key.strip("])}"):  # CNTK overlooks a stray closing bracket
                yield (key, location), kind


def could_be_variable(key: str, option: str) -> bool:
    """Whether a key that is one slip from an option may well be meant, as `modelPath2` and `dims` are."""
    is_numbered = key.lower().rstrip(digits) == option.lower().rstrip(digits)
    return is_numbered or (len(option) <= MAX_SHORT_OPTION and len(key) > len(option))


def slip_error(key: str, meant: str, location: Location) -> CntkError:
    return CntkError(f"there is no option {quoted(key)}. Did you mean {quoted(meant)}?", location)


def misplaced_message(key: str) -> str:
    return f"the option {quoted(key)} is not used here. It belongs in {describe_homes(key)}."


def shadowed_error(key: str, sections: Sequence[str], location: Location) -> CntkError:
    """`sections` lead from the top level to one that has its own value, at `location`."""
    problem = f"{quoted(key)} has no effect, because each section that reads it has its own ({location})."
    return CntkError(f"{problem} To change that one, write '{as_override(sections, key)}'.", COMMAND_LINE)


def as_override(sections: Sequence[str], key: str) -> str:
    """What to type to set an option inside these sections."""
    return "".join(f"{name}=[" for name in sections) + f"{key}=..." + "]" * len(sections)
