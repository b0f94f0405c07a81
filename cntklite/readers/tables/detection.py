"""Works out what separates a table's cells, with nothing known about its columns."""

import re
from collections import Counter
from typing import NamedTuple

from cntklite.core.types import PRECISIONS
from cntklite.readers.tables.dialect import Dialect
from cntklite.readers.text.numbers import to_number

_DTYPE = PRECISIONS["float"]

_MISSING = re.compile(rb"(?i)|[?.-]|--|n/?a|n\.a\.|[+-]?nan|<na>|null|none|#n/a|#(?:div/0|value|num|ref|null)!|#name\?")
_SCORED_LINES = 20
# Ties go to the earlier one, so marks that are rare in text come before the comma.
_DELIMITED = [
    Dialect(mark, point, False) for mark in (b"\t", b";", b"|", b",") for point in (b".", b",") if point != mark
]
_BY_BLANKS = [Dialect(b"", b"."), Dialect(b"", b",")]


class _Fit(NamedTuple):
    is_table: bool
    numbers: int
    rows: int
    texts: list[bytes]


def choose_dialect(lines: list[bytes]) -> Dialect:
    lines = lines[len(lines) // 2 :][:_SCORED_LINES]  # past any title
    fits = {dialect: _fit(dialect, lines) for dialect in _DELIMITED + _BY_BLANKS}
    delimited, by_blanks = (max(kind, key=lambda dialect: fits[dialect][:3]) for kind in (_DELIMITED, _BY_BLANKS))
    if not (fits[delimited].is_table and fits[by_blanks].is_table):
        return by_blanks if fits[by_blanks].is_table else delimited
    # Cells may have blanks, and numbers between them. So blanks win only if they explain every mark, with less text.
    texts = fits[by_blanks].texts
    explains_marks = not any(delimited.delimiter in text for text in texts)
    return by_blanks if explains_marks and len(texts) < len(fits[delimited].texts) else delimited


def is_missing(cell: bytes) -> bool:
    """Returns whether a cell is empty, or is one of the usual marks for a missing value, in any letter case."""
    return _MISSING.fullmatch(cell) is not None


def usual_width(rows: list[list[bytes]]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _fit(dialect: Dialect, lines: list[bytes]) -> _Fit:
    rows = [cells for line in lines if any(cells := dialect.fields(line))]
    width = usual_width(rows)
    even = [cells for cells in rows if len(cells) == width > 1]
    numbers = sum(to_number(cell, _DTYPE, dialect.decimal_point) is not None for cells in even for cell in cells)
    texts = [
        cell for cells in rows for cell in cells if cell and to_number(cell, _DTYPE, dialect.decimal_point) is None
    ]
    return _Fit(bool(even) and 2 * len(even) >= len(lines), numbers, len(even), texts)
