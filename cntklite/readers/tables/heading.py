"""Tells the title and header above a table from its first rows, which may lack their numbers."""

import re
from typing import NamedTuple

from cntklite.readers.tables.columns import Columns
from cntklite.readers.tables.detection import is_missing
from cntklite.readers.tables.dialect import Dialect

# Meant as a value, though it is no finite number: 1e999, 12%, $5, 1.2.3, -inf, 1.#INF.
_FAULTY_NUMBER = re.compile(rb"(?i)[-+$(]*+(?:[.,]?\d[\d.,]*+(?:e[-+]?\d+|#\w+)?|inf|infinity)[%)]?")


class Heading(NamedTuple):
    lines: int  # that come before the data
    header_width: int  # 0 if no line names every wanted column
    doubtful: int | None  # a line among them that may be a row of empty cells


def find_heading(lines: list[bytes], dialect: Dialect, columns: Columns) -> Heading:
    """Finds the leading lines that are no data. They have no number in a numeric column, and no known label."""
    first_fit = next((index for index, line in enumerate(lines) if columns.fitting_cells(line, dialect)), 0)
    data_width = dialect.count_fields(lines[first_fit]) if lines else 0
    header_width, doubtful, has_title = 0, None, False
    for index, line in enumerate(lines[:first_fit]):
        cells = dialect.fields(line)
        values = columns.numeric_cells(cells)
        has_title |= any(cells)
        if len(cells) < columns.count:
            continue
        if len(cells) == data_width and _is_faulty_row(cells, dialect, columns, follows_header=header_width > 0):
            return Heading(index, header_width, doubtful)
        if all(values) and any(cells):
            header_width, doubtful = len(cells), None
        elif not any(values) and doubtful is None:
            # Straight above the data it may be the first row, unless it is the gap under a title.
            may_be_first_row = index == first_fit - 1 and (any(cells) or not has_title)
            if header_width or may_be_first_row:
                doubtful = index
    return Heading(first_fit, header_width, doubtful)


def _is_faulty_row(cells: list[bytes], dialect: Dialect, columns: Columns, *, follows_header: bool) -> bool:
    """Returns whether a line with no usable value is a row all the same. Skipping it would shift the later ones."""
    values = columns.numeric_cells(cells)
    has_other_number = any(columns.is_number(cell, dialect) for cell in columns.other_cells(cells))
    if not (values and any(cells)):  # only labels are wanted, or the row is empty
        return has_other_number
    if all(is_missing(cell) or _FAULTY_NUMBER.fullmatch(cell) for cell in values):
        return any(values) or follows_header or has_other_number  # or it is a title that a spreadsheet has padded
    # A header gives its columns different names.
    return has_other_number and (follows_header or len(set(values)) < len(values))
