"""The cells of a table, and which of their spellings mean the same."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import INDEX, Array

# A column: texts, or the numbers or datetime64s of a format that has types.
Cells = list[str] | Array

_SPREADSHEET_ERRORS = frozenset(["#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"])
MISSING = _SPREADSHEET_ERRORS | {"", "?", "na", "n/a", "n.a", "<na>", "nan", "-nan", "nat", "null", "(null)", "\\n"}
# These name a category as often as not, so they are gaps only among numbers and dates.
_MISSING_QUANTITY = MISSING | {".", "..", "...", "-", "--", "\u2013", "\u2014", "none", "nil", "missing", "unknown"}
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0*)?")


class Rows(NamedTuple):
    """Some or all of a table's rows."""

    source: str
    columns: Mapping[str, Cells]
    places: Array  # each row's line, or its number from 1 where the format has no lines
    has_lines: bool = True

    def error(self, row: int, problem: str) -> CntkError:
        if self.has_lines:
            return CntkError(problem, Location(self.source, int(self.places[row])))
        return CntkError(problem, Location(f"{self.source}, row {self.places[row]}"))

    def cell_error(self, column: str, row: int, expectation: str) -> CntkError:
        (text,) = texts_of(self.columns[column][row : row + 1])
        return self.error(row, f"found {quoted(text)} in the column {quoted(column)}; {expectation}")


class _Numbering(dict[str, int]):
    def __missing__(self, text: str) -> int:
        number = self[text] = len(self)
        return number


class Distinct(NamedTuple):
    """A column as its different texts, in the order of their first rows, and which of them each row has."""

    texts: list[str]
    codes: Array

    @staticmethod
    def of(cells: Cells) -> "Distinct":
        if isinstance(cells, NumberedTexts):
            return cells.distinct
        numbering, texts = _Numbering(), texts_of(cells)
        codes = np.fromiter(map(numbering.__getitem__, texts), INDEX, len(texts))
        return Distinct(list(numbering), codes)

    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.texts))

    def of_rows(self, rows: Array) -> "Distinct":
        return Distinct(self.texts, self.codes[rows])

    def spread(self, values: Sequence[object], dtype: type = float) -> Array:
        """A value for each row, from one for each text."""
        return np.array(values, dtype).take(self.codes)


class NumberedTexts(list[str]):
    """A column that knows its different texts already. It must not be changed."""

    def __init__(self, distinct: Distinct) -> None:
        super().__init__(distinct.spread(distinct.texts, object).tolist())
        self.distinct = distinct


def texts_of(cells: Cells) -> list[str]:
    if isinstance(cells, list):
        return cells
    texts: list[str] = np.where(np.isnan(cells), "", cells.astype(str)).tolist()
    return texts


def tidied(text: str) -> str:
    """The text on one line, with single blanks, and with one code for each letter."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def plain(text: str) -> str:
    """The text as `tidied` gives it, with ordinary letters and digits for wide ones, and without a final stop."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    if whole := _WHOLE_NUMBER.fullmatch(text):  # spreadsheets drop leading zeros, and pandas adds ".0"
        return whole[1]
    return text.removesuffix(".") or text


def folded(text: str) -> str:
    return plain(text).casefold()


def is_missing_quantity(text: str) -> bool:
    return folded(text) in _MISSING_QUANTITY


def name_key(name: str) -> str:
    """What the spellings of a column's name share, as "Unit price", "unit_price" and "unitPrice" do."""
    return re.sub(r"[\s_]+|(?<=\w)[-.](?=\w)", "", unicodedata.normalize("NFKC", name).casefold())


def distinct_names(headings: Iterable[str]) -> list[str]:
    """Names for columns, also for those whose heading is empty or repeated. They are the ones that pandas gives."""
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for place, heading in enumerate(headings):
        name = first = tidied(heading) or f"Unnamed: {place}"
        while name in names:
            repeats[first] = repeats.get(first, 0) + 1
            name = f"{first}.{repeats[first]}"
        names[name] = None
    return list(names)
