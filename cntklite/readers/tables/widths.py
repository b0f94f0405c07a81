"""Notices rows whose values are in the wrong columns, because a cell before them was split or lost."""

import re
from collections import Counter
from itertools import islice, takewhile

from cntklite.core.errors import CntkError
from cntklite.readers.tables.columns import Columns
from cntklite.readers.tables.detection import is_missing
from cntklite.readers.tables.dialect import Dialect
from cntklite.readers.text.text_file import quoted_bytes

_EMPTY_CELL = re.compile(rb"^\t|\t\t")
_MIN_SAMPLED_ROWS, _SAMPLED_BYTES = 10, 1 << 15


class RowWidths:
    """Compares each row with the table's first rows. One with `min_fields` to `max_fields` cells needs no check.

    `max_fields` is 0 where the rows differ so much that their width shows nothing. With `is_exact`, a row may have no
    cell beside the wanted ones.
    """

    def __init__(
        self, rows: list[bytes], header_width: int, dialect: Dialect, columns: Columns, *, is_exact: bool
    ) -> None:
        self._dialect, self._columns, self._is_exact = dialect, columns, is_exact
        rows = rows[: max(_MIN_SAMPLED_ROWS, _SAMPLED_BYTES // len(rows[0]))] if rows else []
        widths = [dialect.count_fields(row) for row in rows]
        self._widest = max(widths, default=0)
        counts = Counter(width for row, width in zip(rows, widths, strict=True) if self._is_whole(row, width))
        self._usual = min(counts, key=lambda width: (-counts[width], width != header_width, width), default=0)
        self.min_fields = self.max_fields = self._filled = columns.count
        self._usual_values = 0
        if is_exact or not counts:
            return
        if self._usual > columns.count:
            usual_row = rows[widths.index(self._usual)]
            self._usual_values, self._filled = self._values_after_wanted(usual_row), self._filled_width(usual_row)
        is_regular = 2 * counts[self._usual] >= counts.total()
        if is_regular and self._usual_values:
            self.min_fields = self._usual
        if dialect.blanks_split:
            self.max_fields = self._usual if is_regular else 0
        else:
            self.max_fields = max(self._usual, header_width)

    def check(self, line: bytes, cells: list[bytes]) -> None:
        """Raises an error unless the wanted `cells` of a row are all there, and in their columns."""
        dialect, wanted = self._dialect, self._columns.count
        if len(cells) < wanted:
            problem = f"found {len(cells)} columns in {quoted_bytes(line)}; expected {wanted}."
            raise CntkError(f"{problem} It lacks {describe_column(len(cells))}.")
        count = dialect.count_fields(line)
        if self._may_hide_empty_cell(line, count):
            self._refuse_empty_cell(line)
        if count < self.min_fields and self._values_after_wanted(line) < self._usual_values:
            raise CntkError(f"found {count} columns; expected {self.min_fields}, as in the other rows.")
        if 0 < self.max_fields < count and self._has_cell_too_many(line):
            marks = "blank" if dialect.blanks_split else quoted_bytes(dialect.delimiter)
            raise CntkError(
                f"found {count} columns; expected {self.max_fields}, as in the other rows. "
                f"Quote any value with a {marks} in it."
            )

    def _is_whole(self, line: bytes, width: int) -> bool:
        return width >= self._columns.count and not self._may_hide_empty_cell(line, width)

    def _may_hide_empty_cell(self, line: bytes, width: int) -> bool:
        return not self._dialect.delimiter and width < self._widest and _EMPTY_CELL.search(line) is not None

    def _has_cell_too_many(self, line: bytes) -> bool:
        if self._dialect.blanks_split and not self._is_exact:  # words may follow the values, as a comment
            return self._values_after_wanted(line) > self._usual_values
        return any(islice(self._dialect.each_field(line), self._filled, None))

    def _values_after_wanted(self, line: bytes) -> int:
        """Returns how many cells straight after the wanted ones could be read in their place."""
        return sum(
            1 for _ in takewhile(self._is_value, islice(self._dialect.each_field(line), self._columns.count, None))
        )

    def _is_value(self, cell: bytes) -> bool:
        if self._columns.is_number(cell, self._dialect) or (cell and is_missing(cell)):
            return True
        return any(label.column == self._columns.count - 1 and cell in label.classes for label in self._columns.labels)

    def _filled_width(self, line: bytes) -> int:
        filled = (place for place, cell in enumerate(self._dialect.each_field(line), 1) if cell)
        return max(self._columns.count, max(filled, default=0))

    def _refuse_empty_cell(self, line: bytes) -> None:
        """Where blanks separate, two tabs may line up the columns, or may stand around an empty cell."""
        gap_start = 0
        for column, (start, end) in enumerate(islice(self._dialect.spans(line), self._columns.count)):
            if _EMPTY_CELL.search(line, gap_start, start):
                problem = f"the row has an empty cell at {describe_column(column)}"
                raise CntkError(f"{problem}, so it is unclear which columns its values are in.")
            gap_start = end


def describe_column(index: int) -> str:
    return f"column {index + 1} (start={index})"
