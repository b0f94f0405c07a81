"""Works out what separates a table's cells, from its first lines and from any columns that are known."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.readers.tables.columns import Columns
from cntklite.readers.tables.dialect import Dialect, candidate_dialects
from cntklite.readers.text.numbers import to_number
from cntklite.readers.text.text_file import quoted_bytes

_MISSING = re.compile(rb"(?i)|[?.-]|--|n/?a|n\.a\.|[+-]?nan|<na>|null|none|#n/a|#(?:div/0|value|num|ref|null)!|#name\?")
_THOUSANDS = re.compile(rb"[+-]?[1-9]\d{0,2},\d{3}")
_SCORED_LINES, _SCORED_COLUMNS = 16, 32
_FLOAT64 = np.dtype(np.float64)


def is_missing(cell: bytes) -> bool:
    """Returns whether a cell is empty, or is one of the usual marks for a missing value, in any letter case."""
    return _MISSING.fullmatch(cell) is not None


def usual_width(rows: Iterable[Sized]) -> int:
    """Returns the most common number of cells in a row. Of two that are as common, the larger wins."""
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def choose_dialect(lines: list[bytes], dialects: Sequence[Dialect] = (), columns: Columns | None = None) -> Dialect:
    """Returns the dialect, of these or of all, under which the lines make the best table.

    Where the wanted columns are known, only the dialects under which most of them hold what they should are compared.
    """
    dialects = dialects or candidate_dialects(b"", b"")
    if not columns:
        return _most_regular(lines, dialects)
    scored = lines[:: len(lines) // _SCORED_LINES + 1]
    some_columns = replace(columns, numeric=columns.numeric[:: len(columns.numeric) // _SCORED_COLUMNS + 1])
    fits: dict[Dialect, list[int]] = {}
    for dialect in _with_marks_in(lines, dialects):
        fits[dialect] = [some_columns.fitting_cells(line, dialect) for line in scored]
        is_perfect = sum(fits[dialect]) == len(scored) * (len(some_columns.numeric) + len(columns.labels))
        if is_perfect and dialect == Dialect() and columns.are_all_checked:
            return dialect  # the usual case, in which a blank inside a cell would have shown
    best = max(fits.values(), key=sum)
    rows = [line for line, count in zip(scored, best, strict=True) if count]
    if not rows:
        return _most_regular(lines, list(fits))  # so that the error names the cell that is wrong
    tied = _settle_ties([dialect for dialect in fits if sum(fits[dialect]) == sum(best)], rows, columns)
    dialect = _most_regular(rows, tied) if len(tied) > 1 else tied[0]

    if dialect.delimiter == b";" and (with_commas := replace(dialect, decimal_point=b",")) in fits:
        # The few cells that were scored may all be whole numbers.
        return max(dialect, with_commas, key=lambda each: _has_fractions(lines, each, columns))
    if dialect.decimal_point != dialects[0].decimal_point:
        _confirm_decimal_commas(rows, dialect, columns)
    return dialect


def _with_marks_in(lines: list[bytes], dialects: Sequence[Dialect]) -> list[Dialect]:
    """Leaves out the dialects that differ from the first only by a mark that no line has."""
    first = dialects[0]
    marks = {mark for dialect in dialects for mark in (dialect.delimiter, dialect.decimal_point)}
    present = {first.delimiter, first.decimal_point, *(mark for mark in marks if any(mark in line for line in lines))}
    return [dialect for dialect in dialects if {dialect.delimiter, dialect.decimal_point} <= present]


def _settle_ties(tied: list[Dialect], rows: list[bytes], columns: Columns) -> list[Dialect]:
    """Returns one dialect for each way of splitting that is still in question."""
    by_splitting: dict[tuple[bytes, bool], Dialect] = {}
    for dialect in tied:
        by_splitting.setdefault((dialect.delimiter, dialect.blanks_split), dialect)
    blanks, tabs = (b"", True), (b"\t", False)
    if any(dialect.decimal_point == b"," for dialect in by_splitting.values()):
        by_splitting.pop((b",", False), None)  # the decimal commas are confirmed later
    if blanks in by_splitting and tabs in by_splitting:
        del by_splitting[blanks if _has_text_between_tabs(rows, by_splitting[tabs], columns) else tabs]
    return list(by_splitting.values())


def _has_text_between_tabs(rows: list[bytes], tabs: Dialect, columns: Columns) -> bool:
    """Returns whether a cell may hold a blank, at which splitting would shift the columns after it."""
    cells = [tabs.fields(row, columns.count) for row in rows]
    if not any(map(all, cells)):  # the tabs line up the columns
        return False
    words = (word for row in cells for cell in columns.other_cells(row) for word in cell.split())
    return any(label.grows for label in columns.labels) or not all(columns.is_number(word, tabs) for word in words)


class _Shape(NamedTuple):
    """What some lines look like under a dialect."""

    is_table: bool
    numbers: int
    even_rows: int  # that have the usual width
    texts: list[bytes]


def _shape(lines: list[bytes], dialect: Dialect) -> _Shape:
    def is_number(cell: bytes) -> bool:
        return to_number(cell, _FLOAT64, dialect.decimal_point) is not None

    rows = [cells for line in lines if any(cells := dialect.fields(line))]
    width = usual_width(rows)
    even = [cells for cells in rows if len(cells) == width > 1]
    numbers = sum(is_number(cell) for cells in even for cell in cells)
    texts = [cell for cells in rows for cell in cells if cell and not is_number(cell)]
    return _Shape(bool(even) and 2 * len(even) >= len(lines), numbers, len(even), texts)


def _most_regular(lines: list[bytes], dialects: Sequence[Dialect]) -> Dialect:
    """Returns the dialect that gives rows of one width with the most numbers. Ties go to the earlier one."""
    if len(lines) > _SCORED_LINES:
        lines = lines[len(lines) // 2 :][:_SCORED_LINES]  # past any title
    shapes = {dialect: _shape(lines, dialect) for dialect in dialects}
    ranked = sorted(dialects, key=lambda dialect: shapes[dialect][:3], reverse=True)
    delimited = next((dialect for dialect in ranked if not dialect.blanks_split), ranked[0])
    by_blanks = next((dialect for dialect in ranked if dialect.blanks_split), ranked[0])
    cells, words = shapes[delimited], shapes[by_blanks]
    if not (cells.is_table and words.is_table):
        return by_blanks if words.is_table else delimited
    # Cells may have blanks, and numbers between them. So blanks win only if they explain every mark, with less text.
    explains_marks = not any(delimited.delimiter in text for text in words.texts)
    is_better = len(words.texts) < len(cells.texts) and words.even_rows >= cells.even_rows
    return by_blanks if explains_marks and is_better else delimited


def _has_fractions(lines: list[bytes], dialect: Dialect, columns: Columns) -> bool:
    point = dialect.decimal_point
    rows = (dialect.fields(line, columns.count) for line in lines if point in line)
    return any(
        point in cell and columns.is_number(cell, dialect) for row in rows for cell in columns.numeric_cells(row)
    )


def _confirm_decimal_commas(lines: list[bytes], dialect: Dialect, columns: Columns) -> None:
    """Refuses a lone 1,5, which may be two columns, and 1,500, which may be one and a half thousand."""
    rows = [dialect.fields(line, columns.count + 1) for line in lines]
    doubtful = [cell for row in rows for cell in columns.numeric_cells(row) if b"," in cell]
    is_lone = not dialect.delimiter and all(len(row) == 1 for row in rows)
    if doubtful and (is_lone or all(map(_THOUSANDS.fullmatch, doubtful))):
        raise CntkError(
            f"found {quoted_bytes(doubtful[0])}; it is unclear what its comma means. "
            'Set customDecimalPoint="," or customDelimiter=",", or remove any thousands separators.'
        )
