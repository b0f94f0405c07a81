"""Decides what to learn from a table: the task, the part that each column plays, and the rows to hold out."""

import re
import unicodedata
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import numpy as np

from cntklite.core.errors import CntkError, Location
from cntklite.core.random import MersenneTwister64
from cntklite.core.types import Array
from cntklite.readers.text.text_file import quoted_bytes
from cntklite.subcommands.init.profile import MAX_CATEGORIES, MAX_CLASSES, Column, Gaps, Profile
from cntklite.subcommands.init.table import Table
from cntklite.system.files import decode
from cntklite.system.log import Log

Task = Literal["classification", "regression"]

HELD_OUT_EVERY = 5
MAX_NUMBERED_CLASSES = 20

_MAX_GAPS = 0.1  # the share of its rows that an input may lack. Above it, losing the column costs less than the rows.
_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|row|unnamed: \d+)|.*[a-z]I[dD]")


@dataclass
class TablePlan:
    task: Task
    classes: list[bytes]
    largest_label: float  # in size, of those in the first rows
    numeric: list[int] = field(default_factory=list)
    categories: dict[int, list[bytes]] = field(default_factory=dict)
    left_out: dict[int, str] = field(default_factory=dict)  # with the reason
    training_rows: Array = field(init=False)  # a flag for each row, as is the next
    validation_rows: Array = field(init=False)


def make_plan(table: Table, profile: Profile, task: Task | None, log: Log) -> TablePlan:
    return _Planner(table, profile, log).plan(task)


class _Planner:
    def __init__(self, table: Table, profile: Profile, log: Log) -> None:
        self.table, self.log, self.columns, self.lines = table, log, profile.columns, profile.lines
        self.rows, self.where = len(profile.lines), Location(table.file.name)
        self.is_incomplete = np.zeros(self.rows, bool)

    def plan(self, task: Task | None) -> TablePlan:
        self._require_rows(self.rows, "rows")
        label = self.columns[self.table.label]
        is_guess = task is None
        task = task or ("regression" if self._is_quantity(label) else "classification")
        plan = TablePlan(
            task, self._classes(label, is_guess=is_guess) if task == "classification" else [], self._largest(label)
        )
        self._skip_gaps(
            label, label.non_names if plan.classes else label.non_numbers, "class" if plan.classes else "number"
        )

        inputs = [column for column in self.columns if column is not label]
        for column in inputs:
            if reason := self._why_unusable(column, is_alone=len(inputs) == 1):
                plan.left_out[column.index] = reason
            elif self._is_numeric(column):
                plan.numeric.append(column.index)
                self._skip_gaps(column, column.non_numbers, "number")
            else:
                plan.categories[column.index] = column.names()
                self._warn_of_lookalikes(column, plan.categories[column.index])
                self._skip_gaps(column, column.non_names, "category")
        if not (plan.numeric or plan.categories):
            reasons = "; ".join(f"{self.table.describe(at)} {reason}" for at, reason in list(plan.left_out.items())[:5])
            raise CntkError(f"no column can be learnt from: {reasons}.", self.where)
        self._hold_out(plan)
        return plan

    def _largest(self, column: Column) -> float:
        return max(abs(self.table.number(row.cells[column.index]) or 0) for row in islice(self.table.rows(), 1000))

    def _require_rows(self, count: int, kind: str) -> None:
        if count < 2:
            raise CntkError(f"found {count} {kind}; expected at least 2, to train and to validate.", self.where)

    def _is_numeric(self, column: Column) -> bool:
        """A few words among numbers are slips, or notes such as "unknown"."""
        present = self.rows - column.missing
        return self.rows - column.non_numbers.count >= max(1, (1 - _MAX_GAPS) * present - 1, (present + 1) // 2)

    def _is_quantity(self, label: Column) -> bool:
        """Otherwise the numbers name classes: they are whole, few, and repeat."""
        if not self._is_numeric(label):
            return False
        count = len(label.names()) if label.values else self.rows
        is_whole = all((self.table.number(name) or 0) % 1 == 0 for name in label.names())
        return not (is_whole and count <= MAX_NUMBERED_CLASSES and (count <= 2 or 2 * count <= self.rows))

    def _classes(self, label: Column, *, is_guess: bool) -> list[bytes]:
        classes, name = label.names(), self.table.describe(label.index)
        if label.values is None or (is_guess and len(classes) > max(MAX_NUMBERED_CLASSES, self.rows / 2)):
            count = f"more than {MAX_CLASSES}" if label.values is None else len(classes)
            example = f", such as {self._first(label.non_numbers)}" if label.non_numbers.count else ""
            problem = f"{name} has {count} values in {self.rows} rows{example}"
            raise CntkError(f"{problem}; expected classes that repeat, or a quantity.", self.where)
        if len(classes) < 2:
            found = f"only the class {quoted_bytes(classes[0])}" if classes else "no classes"
            raise CntkError(f"{name} has {found}; expected at least 2.", self.where)
        self._warn_of_lookalikes(label, classes)
        if rare := [each for each in classes if label.values[each] == 1]:
            self.log.warn(
                f"{len(rare)} of the classes in {name}, such as {quoted_bytes(rare[0])}, have one row only.", self.where
            )
        return classes

    def _warn_of_lookalikes(self, column: Column, names: list[bytes]) -> None:
        spellings: dict[float | str, bytes] = {}
        for name in names:
            number, folded = self.table.number(name), unicodedata.normalize("NFKC", decode(name)).casefold().rstrip(".")
            if (other := spellings.setdefault(folded if number is None else number, name)) != name:
                where = self.table.describe(column.index)
                self.log.warn(
                    f"{quoted_bytes(other)} and {quoted_bytes(name)} in {where} count as different values.", self.where
                )

    def _why_unusable(self, column: Column, *, is_alone: bool) -> str:
        distinct = self.rows if column.values is None else len(column.values)
        is_numeric, is_varied = self._is_numeric(column), 2 * distinct > self.rows
        gaps = column.non_numbers if is_numeric else column.non_names
        if column.missing == self.rows:
            return "is empty"
        if (column.counts_rows and not is_alone) or (is_varied and _ID_NAME.fullmatch(self.table.names[column.index])):
            return "identifies the rows"
        if not is_numeric and (column.values is None or (is_varied and distinct > 2)):
            if column.non_numbers.count < self.rows:
                return f"mixes numbers with text, such as {self._first(column.non_numbers)}"
            values = f"more than {MAX_CATEGORIES}" if column.values is None else distinct
            return f"is text with {values} different values, such as {self._first(column.non_numbers)}"
        if gaps.count > max(1, _MAX_GAPS * self.rows):
            return f"lacks {gaps.count} of its {self.rows} values, such as {self._first(gaps)}"
        return ""

    def _first(self, gaps: Gaps) -> str:
        return f"{quoted_bytes(gaps.first_text)} on line {self.lines[gaps.first_row]}"

    def _skip_gaps(self, column: Column, gaps: Gaps, expected: str) -> None:
        if not gaps.count:
            return
        problem = (
            f"found {quoted_bytes(gaps.first_text)} in {self.table.describe(column.index)}; expected a {expected}."
        )
        where = Location(self.table.file.name, int(self.lines[gaps.first_row]))
        if gaps.count == self.rows:
            raise CntkError(problem, where)
        known = self.is_incomplete.sum()
        gaps.mark(self.is_incomplete)
        if self.is_incomplete.sum() > known:  # or a row with nothing in it would get a warning for every column
            self.log.warn(f"{problem} Such rows are left out: {gaps.count} of {self.rows}.", where)

    def _hold_out(self, plan: TablePlan) -> None:
        """At random, since tables are often sorted, but the same on every run."""
        complete = np.flatnonzero(~self.is_incomplete)
        self._require_rows(len(complete), "complete rows")
        shuffled = complete[MersenneTwister64.seeded(0).words(len(complete)).argsort(kind="stable")]
        plan.validation_rows = np.zeros(self.rows, bool)
        plan.validation_rows[shuffled[::HELD_OUT_EVERY]] = True
        plan.training_rows = ~(self.is_incomplete | plan.validation_rows)
