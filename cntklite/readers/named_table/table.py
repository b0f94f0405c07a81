"""What all tables with named columns have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted, suggestion
from cntklite.preprocessing.cells import Cells, Rows, name_key, texts_of

COLUMN_NUMBER = re.compile(r"-?[0-9]{1,9}")

_CELLS_AT_ONCE, _MIN_ROWS_AT_ONCE = 60_000, 64
_MAX_LISTED_NAMES = 30
_SEPARATOR = "\ue000\0"  # which no text has


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(map(quoted, names[:_MAX_LISTED_NAMES]))
    return f"{shown} and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else shown


class _PackedColumns(Mapping[str, Cells]):
    """Holds texts end to end. As separate objects they would take ten times the file's size."""

    def __init__(self, names: Sequence[str]) -> None:
        self._parts: dict[str, list[str | np.ndarray]] = {name: [] for name in names}

    def add(self, columns: Mapping[str, Cells]) -> None:
        for name, cells in columns.items():
            self._parts[name].append(_SEPARATOR.join(cells) if isinstance(cells, list) else cells)

    def __getitem__(self, name: str) -> Cells:
        parts = self._parts[name]
        if parts and not any(isinstance(part, str) for part in parts):
            return np.concatenate(parts)
        cells: list[str] = []
        for part in parts:
            cells += part.split(_SEPARATOR) if isinstance(part, str) else texts_of(part)
        return cells

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)


class Table(ABC):
    """A table whose rows can be read once. Without a header, its columns are called 1, 2 and so on."""

    source: str  # for messages
    names: list[str]
    has_header = True
    has_lines = False
    delimiter = ","
    decimal = ""  # the name of the decimal mark, where the format decides it

    @abstractmethod
    def batches(self, places: Mapping[str, int]) -> Iterator[Rows]:
        """Yields the rows, some at a time, with the columns at these places under these names."""

    @property
    def rows_at_once(self) -> int:
        return max(_MIN_ROWS_AT_ONCE, _CELLS_AT_ONCE // len(self.names))

    def all_rows(self, places: Mapping[str, int]) -> Rows:
        columns, row_places = _PackedColumns(list(places)), [np.empty(0, int)]
        for rows in self.batches(places):
            columns.add(rows.columns)
            row_places.append(rows.places)
        return Rows(self.source, columns, np.concatenate(row_places), self.has_lines)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def _places_by_key(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(place)
        return places

    def find(self, name: str) -> int | None:
        """The place of the column that has this name, or else another spelling of it."""
        if name in self._places:
            return self._places[name]
        places = self._places_by_key.get(name_key(name), [])
        if len(places) > 1:
            problem = f"{quoted(name)} may mean any of the columns {listed([self.names[place] for place in places])}."
            raise CntkError(problem, Location(self.source))
        return places[0] if places else None

    def named(self, text: str, role: str) -> str:
        """The name of the column that a user gives by its name, or by its number from 1, or from -1 for the last."""
        place, width = self.find(text), len(self.names)
        if place is None and COLUMN_NUMBER.fullmatch(text) and 0 < abs(number := int(text)) <= width:
            place = number - 1 if number > 0 else number
        if place is not None:
            return self.names[place]
        if self.has_header:
            problem = f"{role} is {quoted(text)}; expected one of {listed(self.names)}, or a number from 1 to {width}."
            raise CntkError(problem + suggestion(text, self.names), Location(self.source))
        problem = f"{role} is {quoted(text)}, but the table has no header; expected a number from 1 to {width}."
        raise CntkError(problem, Location(self.source))
