"""The columns of a table that a reader wants."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cntklite.core.types import DType
from cntklite.readers.tables.dialect import Dialect
from cntklite.readers.text.numbers import to_number


@dataclass(frozen=True)
class LabelColumn:
    column: int
    classes: dict[bytes, int]
    mapping_file: str
    grows: bool = False  # whether a new label is added to `classes`, rather than refused


@dataclass(frozen=True)
class Columns:
    """Columns count from 0, as `start` does in configs."""

    numeric: Sequence[int]  # in ascending order
    labels: Sequence[LabelColumn]
    dtype: DType

    @cached_property
    def count(self) -> int:
        """The number of cells that a row must have."""
        return max([*self.numeric[-1:], *(label.column for label in self.labels)]) + 1

    @cached_property
    def _wanted(self) -> set[int]:
        return {*self.numeric, *(label.column for label in self.labels)}

    @property
    def are_all_checked(self) -> bool:
        """Whether every cell up to the last wanted one must be a number or a known label."""
        return len(self._wanted) == self.count and not any(label.grows for label in self.labels)

    def is_number(self, cell: bytes, dialect: Dialect) -> bool:
        return to_number(cell, self.dtype, dialect.decimal_point) is not None

    def numeric_cells(self, cells: list[bytes]) -> list[bytes]:
        return [cells[column] for column in self.numeric if column < len(cells)]

    def other_cells(self, cells: list[bytes]) -> list[bytes]:
        """Returns the cells in columns that are not wanted."""
        return [cell for column, cell in enumerate(cells) if column not in self._wanted]

    def fitting_cells(self, line: bytes, dialect: Dialect) -> int:
        """Returns how many of the wanted columns hold what they should."""
        cells = dialect.fields(line, self.count)
        numbers = sum(self.is_number(cell, dialect) for cell in self.numeric_cells(cells))
        may_be_data = numbers > 0 or not self.numeric  # or a header would give a new label
        return numbers + sum(
            cells[label.column] in label.classes or (label.grows and may_be_data)
            for label in self.labels
            if label.column < len(cells)
        )
