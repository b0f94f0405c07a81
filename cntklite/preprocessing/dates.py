"""Reads dates and times as days since 1970, and derives the numbers that a network can learn from."""

import math
import re
from datetime import date

import numpy as np

from cntklite.core.types import Array
from cntklite.preprocessing.cells import Cells, Distinct, Rows, is_missing_quantity
from cntklite.preprocessing.numbers import Quantities

DATE_ORDERS = ("day-first", "month-first")
DATE_PARTS = ("day", "day of the year", "day of the month", "weekday", "hour")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4}|\d\d)"
_EITHER_ORDER = re.compile(rf"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?{_YEAR}")
_DAYS = [
    _EITHER_ORDER,
    re.compile(r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)"),
    re.compile(r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)"),
    re.compile(rf"{_DAY}\.?[- /]?{_MONTH},?[- /]?{_YEAR}"),
    re.compile(rf"{_MONTH}[- /](?:{_DAY}(?:, ?|[- /]))?(?P<year>\d{{4}})"),
]
# The time zone is dropped: what happens at an hour depends on the local clock.
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>.{0,30}?)"
    r"(?:(?:^|,? |t)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:[-+]\d\d:?(?:\d\d)?)?)?"
)
_ISO_LINES = re.compile(r"(?:(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?)?\n)*+", re.ASCII)
_SERIAL = re.compile(r"[1-7]\d{4}(?:[.,]\d+)?")  # a spreadsheet's count of days, from 1927 to 2119
_SERIAL_OF_1970, _ORDINAL_OF_1970, _SECONDS_A_DAY = 25569, date(1970, 1, 1).toordinal(), 86400


def _day_and_time(text: str) -> tuple[re.Match[str] | None, float] | None:
    """The parts of the date, if there is one, and the time as a share of the day."""
    moment = _MOMENT.fullmatch(" ".join(text.lower().split()))
    if not moment:
        return None
    day = next(filter(None, (pattern.fullmatch(moment["day"]) for pattern in _DAYS)), None)
    hour = int(moment["hour"] or 0)
    if moment["half"]:
        hour = hour % 12 + (12 if moment["half"] == "pm" else 0)
    if hour > 24 or not (day or (moment["hour"] and not moment["day"])):
        return None
    return day, (3600 * hour + 60 * int(moment["minute"] or 0) + float(moment["second"] or 0)) / _SECONDS_A_DAY


def looks_like_date(text: str) -> bool:
    return any(_days(text, order) is not None for order in DATE_ORDERS) and not is_missing_quantity(text)


def _days(text: str, order: str) -> float | None:
    if not (found := _day_and_time(text)):
        return math.nan if is_missing_quantity(text) else None
    match, time = found
    if not match:
        return time
    parts = match.groupdict()
    if match.re is _EITHER_ORDER:
        day, month = (parts["first"], parts["second"]) if order == "day-first" else (parts["second"], parts["first"])
    else:
        day, month = parts.get("day") or "1", parts["month"]
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX has it
    try:
        start = date(year, _MONTHS.index(month) + 1 if month in _MONTHS else int(month), int(day))
    except ValueError:
        return None
    return start.toordinal() - _ORDINAL_OF_1970 + time


def _in_either_order(cells: Cells) -> dict[str, re.Match[str]]:
    """The cells such as 03/04/2024, with their parts."""
    texts = dict.fromkeys(cells) if isinstance(cells, list) else {}
    found = {text: _day_and_time(text) for text in texts if _EITHER_ORDER.search(text)}
    return {text: each[0] for text, each in found.items() if each and each[0] and each[0].re is _EITHER_ORDER}


def _shown_order(cells: Cells) -> str:
    matches = _in_either_order(cells).values()
    day_first = sum(int(match["first"]) > 12 or match["mark"] == "." for match in matches)
    month_first = sum(int(match["second"]) > 12 for match in matches)
    if day_first == month_first:
        return ""
    return "day-first" if day_first > month_first else "month-first"


def _since_1970(moments: Array) -> Array:
    days: Array = (moments.astype("datetime64[ms]") - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
    return days


class DateReader:
    """Reads the columns of one table. What earlier rows showed of a column's order holds for later ones."""

    def __init__(self, given_order: str = "", usual_order: str = "") -> None:
        """`usual_order` decides where the table itself does not."""
        self._given_order, self._usual_order = given_order, usual_order
        self.orders: dict[str, str] = {}

    def read(self, rows: Rows, column: str) -> Quantities:
        cells = rows.columns[column]
        if (moments := _as_moments(cells)) is not None:
            return Quantities(_since_1970(moments), np.empty(0, int))
        distinct, order = Distinct.of(cells), self._order(rows, column)
        values = [
            float(text.replace(",", ".")) - _SERIAL_OF_1970 if _SERIAL.fullmatch(text) else _days(text, order)
            for text in distinct.texts
        ]
        unreadable = distinct.spread([value is None for value in values], bool)
        return Quantities(distinct.spread(values), np.flatnonzero(unreadable))

    def _order(self, rows: Rows, column: str) -> str:
        if column in self.orders:
            return self.orders[column]
        cells = rows.columns[column]
        doubtful = [text for text, match in _in_either_order(cells).items() if int(match[1]) != int(match["second"])]
        if not doubtful:
            return DATE_ORDERS[0]
        order = self._given_order or _shown_order(cells)
        if not order:
            shown = {_shown_order(each[:1000]) for each in rows.columns.values()} - {""}
            order = shown.pop() if len(shown) == 1 else self._usual_order
        if not order:
            advice = "it is unclear which is the day. Give --dates day-first or --dates month-first."
            raise rows.cell_error(column, list(cells).index(doubtful[0]), advice)
        self.orders[column] = order
        return order


def _as_moments(cells: Cells) -> Array | None:
    """The column as datetime64, if NumPy can read it."""
    if not isinstance(cells, list):
        return cells if cells.dtype.kind == "M" else None
    try:
        return np.array(cells, "datetime64[ms]") if _ISO_LINES.fullmatch("\n".join([*cells, ""])) else None
    except ValueError:  # such as the 30th of February
        return None


def date_parts(days: Array) -> list[Array]:
    """An array for each of DATE_PARTS, with NaN where the date is missing."""
    is_missing = np.isnan(days)
    seconds = np.rint(np.where(is_missing, 0, days) * _SECONDS_A_DAY).astype(np.int64)
    day = (seconds // _SECONDS_A_DAY).astype("datetime64[D]")
    since = [(day - day.astype(f"datetime64[{unit}]")).astype(float) for unit in "YM"]
    weekday = (seconds // _SECONDS_A_DAY + 3) % 7  # 1970 began on a Thursday
    parts = [seconds / _SECONDS_A_DAY, *since, weekday, seconds % _SECONDS_A_DAY / 3600]
    return [np.where(is_missing, math.nan, part) for part in parts]
