"""Reads a table's cells as the kinds of value that their columns hold."""

from typing import Literal, NamedTuple

from cntklite.core.errors import CntkError, quoted
from cntklite.preprocessing.cells import Rows
from cntklite.preprocessing.dates import DATE_ORDERS, DateReader
from cntklite.preprocessing.numbers import DECIMAL_MARKS, NumberReader, Quantities

Kind = Literal["number", "date", "category", "text"]


class Notation(NamedTuple):
    """How a table writes what can be read in two ways. An empty field leaves that to the table to show."""

    decimal: str = ""
    dates: str = ""

    def checked(self) -> "Notation":
        for field, choices in (("decimal", list(DECIMAL_MARKS)), ("dates", DATE_ORDERS)):
            if (value := getattr(self, field)) and value not in choices:
                raise CntkError(f"{field} is {quoted(str(value))}; expected {' or '.join(choices)}.")
        return self


class QuantityReader:
    """Reads the numbers and dates of one table. `usual` decides what neither `given` nor the table does."""

    def __init__(self, delimiter: str, given: Notation, usual: Notation) -> None:
        marks = (DECIMAL_MARKS.get(notation.decimal, "") for notation in (given, usual))
        self.numbers, self.dates = NumberReader(delimiter, *marks), DateReader(given.dates, usual.dates)

    def read(self, rows: Rows, column: str, kind: Kind) -> Quantities:
        return (self.dates if kind == "date" else self.numbers).read(rows, column)

    def found(self) -> Notation:
        """The notation that all the columns read so far agree on."""
        marks, orders = set(self.numbers.marks.values()), set(self.dates.orders.values())
        decimal = next((name for name, mark in DECIMAL_MARKS.items() if marks == {mark}), "")
        return Notation(decimal, orders.pop() if len(orders) == 1 else "")
