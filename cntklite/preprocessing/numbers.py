"""Reads numbers as people write them: 1,234.5 or 1.234,5, $5, 38%, (12) and 7 kg."""

import math
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cntklite.core.types import Array
from cntklite.preprocessing.cells import Cells, Distinct, NumberedTexts, Rows, is_missing_quantity

DECIMAL_MARKS = {"point": ".", "comma": ","}

_USUAL_GAPS = dict.fromkeys(["", " ", "?", "NA", "N/A", "null", "NULL"], "nan")
# The last range holds the bytes of a symbol in a file that is not UTF-8.
_CURRENCY = r"[A-Z]{0,2}[$\xa2-\xa5\u20a0-\u20bf\udc80-\udcff]|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|CNY)"
_WRITTEN = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<prefix>{_CURRENCY})? ?(?P<inner>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ '\u2019](?=\d{3}))*+)(?P<exponent>[eE][-+]?\d++)?"
    rf" ?(?P<suffix>%|{_CURRENCY}|[^\W\d_]{{1,12}}(?:/[^\W\d_]{{1,12}})?[23]?|\xb0[CF]?)?(?P<end>[-)]?)"
)
_DIGITS = {
    mark: re.compile(rf"(?:\d*+|[1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{2,3}})*[{other} '\u2019]\d{{3}})(?:\{mark}\d*+)?")
    for mark, other in (".,", ",.")
}
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_HUNDREDS = re.compile(r"[1-9]\d\d")
_CELLS_THAT_TELL = 50  # so many that show a column's decimal mark are enough


class Quantities(NamedTuple):
    values: Array  # in double, with NaN for a gap and for what cannot be read
    unreadable: Array  # the numbers of the rows that have neither a value nor a gap


class _Written(NamedTuple):
    is_negative: bool
    digits: str
    exponent: str
    unit: str

    def value_in(self, unit: str, mark: str, *, is_beside_percent: bool) -> float | None:
        """The number, or None if it does not suit a column with this unit and decimal mark."""
        if self.unit not in ("", "%", unit) or not _DIGITS[mark].fullmatch(self.digits):
            return None
        size = float(re.sub(rf"[^\d{mark}]", "", self.digits).replace(mark, ".") + self.exponent)
        if self.unit == "%":
            size /= 100
        elif is_beside_percent and size > 1:  # which may lack its sign
            return None
        return -size if self.is_negative else size


def _parts(text: str) -> _Written | None:
    match = _WRITTEN.fullmatch(unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip())
    if not match or (signs := match["sign"] + match["inner"] + match["end"]) not in ("", "+", "-", "()"):
        return None
    unit = (match["prefix"] or "") + (match["suffix"] or "")
    return _Written(signs in ("-", "()"), match["digits"], match["exponent"] or "", unit)


def looks_numeric(text: str) -> bool:
    written = _parts(text)
    return written is not None and any(digits.fullmatch(written.digits) for digits in _DIGITS.values())


def _shown_mark(cells: Cells) -> str:
    """The decimal mark of most of the cells that can be read in one way only, or nothing."""
    votes = Counter[str]()
    for cell in cells if isinstance(cells, list) else ():
        if ("." in cell or "," in cell) and (written := _parts(cell)):
            marks = [mark for mark, digits in _DIGITS.items() if digits.fullmatch(written.digits)]
            votes.update(marks if len(marks) == 1 else ())
            if votes.total() == _CELLS_THAT_TELL:
                break
    return max(votes, key=votes.__getitem__, default="")


class NumberReader:
    """Reads the columns of one table. What earlier rows showed of a column's notation holds for later ones."""

    def __init__(self, delimiter: str, given_mark: str = "", usual_mark: str = "") -> None:
        """`usual_mark` decides where the table itself does not."""
        self._delimiter, self._given_mark, self._usual_mark = delimiter, given_mark, usual_mark
        self._shown: set[str] | None = None  # the marks that any columns show
        self.percentages: set[str] = set()  # the columns that have any
        self.marks: dict[str, str] = {}
        self.units: dict[str, str] = {}  # a column that is listed takes no other unit, but for a first currency

    def read(self, rows: Rows, column: str) -> Quantities:
        cells, none = rows.columns[column], np.empty(0, int)
        if not isinstance(cells, list):
            if cells.dtype.kind == "M":
                return Quantities(np.full(len(cells), math.nan), np.flatnonzero(~np.isnat(cells)))
            return Quantities(cells.astype(float), none)
        mark = self._mark(rows, column, cells)
        with suppress(ValueError):
            return Quantities(_plain_numbers(cells, mark), none)
        distinct = Distinct.of(cells)
        parts = list(map(_parts, distinct.texts))
        unit = self._unit(column, parts)
        has_percent = any(written and written.unit == "%" for written in parts)
        if has_percent:
            self.percentages.add(column)
        values = [
            written.value_in(unit, mark, is_beside_percent=has_percent) if written else _special_value(text)
            for text, written in zip(distinct.texts, parts, strict=True)
        ]
        unreadable = distinct.spread([value is None for value in values], bool)
        return Quantities(distinct.spread(values), np.flatnonzero(unreadable))

    def _unit(self, column: str, parts: list[_Written | None]) -> str:
        if not self.units.get(column):
            found = Counter(written.unit for written in parts if written and written.unit not in ("", "%"))
            usual = max(found, key=found.__getitem__, default="")
            is_typical = column not in self.units and 2 * found[usual] > len(parts)
            self.units[column] = usual if is_typical or re.fullmatch(_CURRENCY, usual) else ""
        return self.units[column]

    def _mark(self, rows: Rows, column: str, cells: list[str]) -> str:
        if column not in self.marks:
            text = "".join(cells.distinct.texts if isinstance(cells, NumberedTexts) else cells)
            if "." not in text and "," not in text:
                return "."
            if mark := _shown_mark(cells) or self._given_mark or self._likely_mark(rows, column, cells):
                self.marks[column] = mark
        return self.marks.get(column, ".")

    def _likely_mark(self, rows: Rows, column: str, cells: list[str]) -> str:
        """The decimal mark of a column that has only cells such as 1.230, or nothing if it has none of those."""
        digits = [written.digits if written else "" for written in map(_parts, cells)]
        row = next((row for row, each in enumerate(digits) if _AMBIGUOUS.fullmatch(each)), None)
        if row is None:
            return ""
        found = digits[row][-4]
        other = "," if found == "." else "."
        # Someone who writes three decimals would not write 870 without any.
        is_beside_hundreds = any(map(_HUNDREDS.fullmatch, digits))
        if self._shown is None:
            self._shown = {_shown_mark(each[:1000]) for each in rows.columns.values()} - {""}
        if len(self._shown) == 1:
            return min(self._shown)
        if self._usual_mark:
            return self._usual_mark
        if self._delimiter == found or (is_beside_hundreds and self._delimiter != ","):
            return other
        if found == "." and not is_beside_hundreds and self._delimiter != ";":
            return found
        names = {mark: name for name, mark in DECIMAL_MARKS.items()}
        advice = f"Give --decimal {names[found]} if it marks decimals, or --decimal {names[other]} if thousands."
        raise rows.cell_error(column, row, f"it is unclear what its {names[found]} means. {advice}")


def _plain_numbers(cells: list[str], mark: str) -> Array:
    """Quickly reads a column that has nothing unusual, and raises ValueError for any other."""
    if isinstance(cells, NumberedTexts):
        return _plain_numbers(cells.distinct.texts, mark).take(cells.distinct.codes)
    if mark == ",":
        cells = [cell.replace(".", "point").replace(",", ".") for cell in cells]
    try:
        return np.fromiter(map(float, cells), float, len(cells))
    except ValueError:
        return np.fromiter(map(float, map(_USUAL_GAPS.get, cells, cells)), float, len(cells))


def _special_value(text: str) -> float | None:
    if is_missing_quantity(text):
        return math.nan
    return float(text) if re.fullmatch(r"(?ai) *[-+]?inf(inity)? *", text) else None
