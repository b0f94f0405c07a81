"""Finds where a table starts among the first rows of a file, below any title, and what its columns are called."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cntklite.preprocessing.cells import distinct_names, is_missing_quantity, name_key
from cntklite.preprocessing.dates import looks_like_date
from cntklite.preprocessing.numbers import looks_numeric
from cntklite.readers.named_table.table import COLUMN_NUMBER
from cntklite.readers.tables.detection import usual_width

Row = list[str]

REMARK = re.compile(r"#(?![A-Z/0?]+[!?A]$|[0-9a-fA-F]{6}$)|```|sep=")  # but not #N/A, or a colour

_ROWS_THAT_TELL = 12  # whether a column holds numbers


class Expected(NamedTuple):
    """What is known of a table before it is opened."""

    names: Sequence[str] = ()  # of some of its columns
    has_header: bool | None = None
    width: int = 0  # the fewest columns that it can have


class Start(NamedTuple):
    row: int  # the first one with data
    names: list[str]
    header: Row | None


def is_remark(row: Row) -> bool:
    """Whether this is a comment, or a mark such as Excel's `sep=;`."""
    return bool(row) and not any(row[1:]) and REMARK.match(row[0]) is not None


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_quantity(cell: str) -> bool:
    return looks_numeric(cell) or looks_like_date(cell)


def find_start(rows: list[Row], expected: Expected) -> Start:
    """`rows` are the first of a file, and at least one of them has a cell that is not empty."""
    filled = {place: row for place, row in enumerate(rows) if _filled(row)}
    filled = {place: row for place, row in filled.items() if not is_remark(row)} or filled
    width = usual_width(list(filled.values())[len(filled) // 2 :])
    place = None if expected.has_header is False else _by_names(filled, width, expected)
    if place is None and expected.has_header is not False:
        place = _by_looks(filled, width, expected)
    if place is None:
        first = next((at for at, row in filled.items() if len(row) >= width and _filled(row) >= min(width, 2)), 0)
        if expected.has_header is None:
            width = _used_width(list(filled.values()), width)
        elif not any(row[0] and not _is_quantity(row[0]) for at, row in filled.items() if at < first):
            # Without a title above them, rows of gaps at the top are still rows.
            first = next((at for at, row in enumerate(rows) if len(row) >= width and not is_remark(row)), first)
        return Start(first, [str(number + 1) for number in range(width)], None)

    header, later = rows[place], [row for at, row in filled.items() if at > place]
    if later and len(header) == width - 1 and _used_width(later, width) == width:
        header = ["", *header]  # R gives the names of the rows no heading
    return Start(place + 1, distinct_names(header[: _used_width([header, *later], len(header))]), header)


def _used_width(rows: list[Row], width: int) -> int:
    """A separator that ends every line does not make a column."""
    while width > 1 and not any(_filled(row[width - 1 : width]) for row in rows):
        width -= 1
    return width


def _by_names(rows: dict[int, Row], width: int, expected: Expected) -> int | None:
    """The first row that has the most of the expected names."""
    names = [name for name in expected.names if expected.has_header or not COLUMN_NUMBER.fullmatch(name)]
    keys = set(map(name_key, names))
    candidates = [place for place, row in rows.items() if 2 * _filled(row) >= min(width, 4)][:20]
    counts = {place: len(keys.intersection(map(name_key, rows[place]))) for place in candidates}
    if not any(counts.values()):
        return None
    best = max(counts, key=lambda place: (counts[place], len(rows[place]) >= width - 1))
    # A text that a column repeats is one of its values.
    column = next(at for at, cell in enumerate(rows[best]) if name_key(cell) in keys)
    others = (row for row in rows.values() if row != rows[best] and row[column : column + 1] == [rows[best][column]])
    return best if expected.has_header or sum(1 for _ in others) < 2 else None


def _by_looks(rows: dict[int, Row], width: int, expected: Expected) -> int | None:
    """The row of words above the first that has numbers where most rows do."""
    full = {place: row for place, row in rows.items() if len(row) >= width}
    sample = list(full.values())[len(full) // 2 :][:_ROWS_THAT_TELL]
    numeric = [at for at in range(width) if 2 * sum(_is_quantity(row[at]) for row in sample) > len(sample)]

    def is_data(row: Row) -> bool:
        if not numeric:
            return 2 * _filled(row) > width
        present = [row[at] for at in numeric if not is_missing_quantity(row[at])]
        return _filled(row) > 1 and 2 * sum(map(_is_quantity, present)) >= len(present)

    first = next((place for place, row in full.items() if is_data(row)), min(full))
    above = [
        place for place, row in rows.items() if place < first and len(row) >= width - 1 and 2 * _filled(row) >= width
    ]
    if above:
        return max(above, key=lambda place: len(set(rows[place]) - {""}))

    # A header of numbers, or one over columns of text, looks like a row.
    row, later = full[first], [each for place, each in full.items() if place > first]
    is_unique = [all(each[at] != row[at] for each in later) for at in range(width)]
    numbers = [cell for cell in row if _is_quantity(cell)]
    counts_columns = len(numbers) > 2 and numbers == [str(number) for number in range(len(numbers))]
    words_are_unique = any(is_unique) and all(is_unique[at] for at in range(width) if at not in numeric)
    return first if expected.has_header or (words_are_unique and (counts_columns or not numeric)) else None
