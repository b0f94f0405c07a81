"""Which options were read, so that those that were not can be pointed out."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cntklite.core.errors import Location, nearest, quoted


@dataclass
class Usage:
    """Options are known by their place in a file, since a section is parsed anew each time it is fetched."""

    asked: dict[str, str] = field(default_factory=dict)  # every key that was looked for, by its lower case
    read: set[tuple[str, Location]] = field(default_factory=set)
    offered: dict[tuple[str, Location], bool] = field(default_factory=dict)  # whether it is at the top level

    def forget_sections(self) -> None:
        """For when the reading of sections was cut short. They are offered again when they are next fetched."""
        self.offered = {option: is_top_level for option, is_top_level in self.offered.items() if is_top_level}

    def unread(self, *, misspelt_only: bool) -> Iterator[tuple[str, Location]]:
        """A warning for each. The top level also holds variables, so there only likely misspellings count."""
        for (key, location), is_top_level in self.offered.items():
            if (key, location) in self.read or not key.strip("])}"):  # CNTK overlooks a stray closing bracket
                continue
            match = None if key.lower() in self.asked else nearest(key, self.asked.values())
            if match:
                yield f"the option {quoted(key)} is not used. Did you mean '{match}'?", location
            elif not (misspelt_only or is_top_level):
                yield f"the option {quoted(key)} is not used.", location
