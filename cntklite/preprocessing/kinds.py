"""Guesses what each column of a table holds, and which ones a model must not learn from."""

import re
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import Array
from cntklite.preprocessing.cells import Distinct, Rows, is_missing_quantity
from cntklite.preprocessing.dates import looks_like_date
from cntklite.preprocessing.notation import Kind, QuantityReader
from cntklite.preprocessing.numbers import looks_numeric
from cntklite.preprocessing.target import Task
from cntklite.preprocessing.vocabulary import common_words, tally, words_of

MAX_NUMBERED_CLASSES = 20

_SAMPLED_ROWS = 1000
_READABLE_SHARE = 0.8  # of a column's cells, for it to hold numbers or dates
_MAX_NOTES = 5  # different words, such as "pending", that may fill any share of a column of numbers
_PLAIN_NUMBERS = re.compile(r"(?: ?-?\d++(?:\.\d++)?(?:e[-+]\d++)?\n)++")  # which wide tables are full of
_ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|index|idx|row( ?(names?|n[or]|num(ber)?|id))?|unnamed \d+|index level \d+"
)
_CODE_NAME = re.compile(r"(.* )?(zip|zipcode|postcode|code)")
_TIME_NAME = re.compile(
    r"(.* )?(t|time|timestamp|date|(second|minute|hour|day|week|month|quarter|year|step)s?|period|age)"
)


class Guess(NamedTuple):
    kind: Kind
    objection: str = ""  # why it is better left out


def _in_words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def written_kind(rows: Rows, column: str) -> Kind:
    """Whether the cells are numbers, dates or else categories, by their looks."""
    cells = rows.columns[column]
    if not isinstance(cells, list):
        return "date" if cells.dtype.kind == "M" else "number"
    filled = list(filter(None, cells))
    sample = Distinct.of(filled[:: max(1, len(filled) // _SAMPLED_ROWS)])
    if sample.texts and _PLAIN_NUMBERS.fullmatch("\n".join([*sample.texts, ""])):
        return "number"
    counts = dict(zip(sample.texts, sample.counts().tolist(), strict=True))
    texts = [text for text in counts if not is_missing_quantity(text)]
    notes = [text for text in texts if not re.search(r"\d", text)]
    if len(notes) <= _MAX_NOTES and len(texts) > MAX_NUMBERED_CLASSES:
        texts = [text for text in texts if text not in notes]
    least = _READABLE_SHARE * sum(counts[text] for text in texts)
    if sum(counts[text] for text in texts if looks_like_date(text)) > least:
        return "date"
    return "number" if sum(counts[text] for text in texts if looks_numeric(text)) > least else "category"


def guessed_task(rows: Rows, label: str, reader: QuantityReader) -> Task:
    """Numbers name classes if they are whole, few and repeat."""
    if written_kind(rows, label) != "number":
        return "classification"
    numbers, unreadable = reader.read(rows, label, "number")
    known = numbers[np.isfinite(numbers)]
    values = np.unique(known)
    are_few = len(values) <= MAX_NUMBERED_CLASSES and (len(values) <= 2 or 2 * len(values) <= len(known))
    if are_few and ((values % 1 == 0).all() or len(unreadable) > 1):
        return "classification"
    return "regression"


def guess(rows: Rows, column: str, reader: QuantityReader, quantity: Array | None) -> Guess:
    """`quantity` holds the labels of a regression, unless the column is to be used in any case."""
    kind, name = written_kind(rows, column), _in_words(column)
    if kind == "category":
        return _of_texts(Distinct.of(rows.columns[column]), name)
    numbers, unreadable = reader.read(rows, column, kind)
    known = numbers[~np.isnan(numbers)]
    values = np.unique(known)
    are_codes = len(unreadable) > 0 and len(values) <= MAX_NUMBERED_CLASSES and 2 * len(values) < len(known)
    if are_codes or len(unreadable) > len(known) + len(numbers) // 2:  # such as 0, 1, 2 and 3+
        return _of_texts(Distinct.of(rows.columns[column]), name)
    if len(values) <= 1 and len(known) in (0, len(numbers)):
        return Guess(kind, "has one value only" if len(known) else "is empty")
    if kind == "date" or not ((np.abs(values) < 1e30).all() and (values % 1 == 0).all()):
        return Guess(kind)
    if _ID_NAME.fullmatch(name) or _CODE_NAME.fullmatch(name):
        if 2 * len(values) <= len(known):
            return Guess("category")
        if _ID_NAME.fullmatch(name):
            return Guess(kind, "identifies the rows")
    if not _numbers_the_rows(known, values) or _TIME_NAME.fullmatch(name):
        return Guess(kind)
    if quantity is not None and _follow_each_other(numbers, quantity):
        problem = f"the column {quoted(column)} numbers the rows, and the label rises or falls with it."
        advice = "If the table is only sorted by the label, name it with --ignore. If it measures something, --keep."
        raise CntkError(f"{problem} {advice}", Location(rows.source))
    return Guess(kind, "numbers the rows")


def _numbers_the_rows(known: Array, values: Array) -> bool:
    """Whether whole numbers count up, or repeat far less than measurements in their range would."""
    span = values[-1] - values[0] + 1
    if len(known) >= 10 and span <= 1.25 * len(known) and (np.diff(known) > 0).all():
        return True
    expected_repeats = min(len(known) / 3, len(known) ** 2 / (2 * span))
    return bool(expected_repeats >= 5 and len(known) - len(values) < expected_repeats / 10)


def _follow_each_other(first: Array, second: Array) -> bool:
    """Whether two columns' ranks are closely correlated."""
    are_known = np.isfinite(first + second)
    ranks = [np.unique(each[are_known], return_inverse=True)[1] for each in (first, second)]
    return all(each.any() for each in ranks) and bool(abs(np.corrcoef(np.array(ranks, float))[0, 1]) > 0.5)


def _of_texts(column: Distinct, name: str) -> Guess:
    totals = tally(column)
    if len(totals) == 1:
        return Guess("category", "is empty" if "" in totals else "has one value only")
    filled = totals.total() - totals.pop("", 0)
    in_repeats = sum(count for count in totals.values() if count > 1)
    is_varied = 2 * len(totals) > filled and len(totals) > 2
    if is_varied and _ID_NAME.fullmatch(name):
        return Guess("category", "identifies the rows")
    sample = list(totals)[:_SAMPLED_ROWS]
    phrases = sum(len(words_of(text)) > 1 and (" " in text or not text.isascii()) for text in sample)
    if in_repeats < 0.8 * filled and 2 * phrases > len(sample) and common_words(column):
        return Guess("text")
    if is_varied and 4 * in_repeats < filled:
        return Guess("category", "has a different value in nearly every row")
    return Guess("category")
