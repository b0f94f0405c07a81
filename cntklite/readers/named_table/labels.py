"""The labels of a table's rows, and the rows that are held out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.random import MersenneTwister64
from cntklite.core.types import Array
from cntklite.preprocessing.cells import MISSING, Distinct, Rows, folded, plain
from cntklite.preprocessing.notation import QuantityReader
from cntklite.preprocessing.target import MAX_CLASSES, NO_CLASS, Target, Task, class_names


class Labels(NamedTuple):
    values: Array  # the number of a class, or a quantity in its own units
    are_known: Array
    queries: Array | None = None  # a number for each row's query


def labels_of_rows(labels: Labels, rows: Array) -> Labels:
    return Labels(labels.values[rows], labels.are_known[rows], None if labels.queries is None else labels.queries[rows])


class QueryNumbers:
    """Numbers the queries of a table in the order of their first rows."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def __call__(self, rows: Rows, column: str) -> Array:
        """Each row's query, or -1 for a gap."""
        ids, numbers = Distinct.of(rows.columns[column]), self._numbers
        found = [-1 if folded(text) in MISSING else numbers.setdefault(plain(text), len(numbers)) for text in ids.texts]
        return ids.spread(found, int)


def read_labels(rows: Rows, target: Target, reader: QuantityReader, queries: QueryNumbers) -> Labels:
    if target.classes:
        numbers = target.class_numbers(Distinct.of(rows.columns[target.name]))
        return Labels(numbers, numbers != NO_CLASS)
    values, unreadable = reader.read(rows, target.name, "number")
    if len(wrong := np.union1d(unreadable, np.flatnonzero(np.abs(values) > 1e150))):
        raise rows.cell_error(target.name, wrong[0], "expected a number as the label, or an empty cell.")
    if not target.query:
        return Labels(values, ~np.isnan(values))
    if (values < 0).any():
        raise rows.cell_error(target.name, int((values < 0).argmax()), "expected a gain of 0 or more.")
    ids = queries(rows, target.query)
    return Labels(values, ~np.isnan(values) & (ids >= 0), ids)


def unfitted_target(rows: Rows, name: str, task: Task, query: str, *, is_guess: bool) -> Target:
    """The target with its classes. `held_out_rows` leaves some of each in the training rows."""
    if task != "classification":
        return Target(name, task, query=query)
    classes, count = class_names(Distinct.of(rows.columns[name])), len(rows.places)
    if len(classes) > MAX_CLASSES or (is_guess and len(classes) > max(20, count / 2)):
        problem = f"the label {quoted(name)} has {len(classes)} values in {count} rows, such as {quoted(classes[-1])}"
        expected = f"numbers, or up to {MAX_CLASSES} classes that repeat"
        raise CntkError(f"{problem}; expected {expected}.", Location(rows.source))
    if len(classes) < 2:
        found = f"only the class {quoted(classes[0])}" if classes else "no classes"
        raise CntkError(f"the label {quoted(name)} has {found}; expected at least 2.", Location(rows.source))
    return Target(name, task, classes)


def fitted_target(target: Target, values: Array, unit: str) -> Target:
    """`values` are the labels of the training rows."""
    if target.classes:
        return replace(target, most_common=int(np.bincount(values).argmax()))
    if target.query:
        return target
    return replace(target, mean=float(values.mean()), deviation=float(values.std()) or 1.0, unit=unit)


def outcomes_of(target: Target, values: Array) -> Array:
    """A row of numbers for each label: its rank, or whether it is each of the most common classes."""
    if not target.classes:
        return np.sort(values).searchsorted(values)[:, None] / len(values)
    outcomes: Array = values[:, None] == np.argsort(-np.bincount(values), kind="stable")[:4]
    return outcomes.astype(float)


def held_out_rows(labels: Labels, target: Target, share: float, seed: int) -> Array:
    """A flag for each row. The choice is random, since tables are often sorted, and the same on every run.

    Each class, and each range of a quantity, gives its share of rows. A query is held out whole.
    """
    known, flags = np.flatnonzero(labels.are_known), np.zeros(len(labels.values), bool)
    strata, members = labels.values[known], np.arange(len(known))
    if labels.queries is not None:
        queries, members = np.unique(labels.queries[known], return_inverse=True)
        strata = np.zeros(len(queries))
    elif not target.classes:
        strata = strata.argsort(kind="stable").argsort() // 20
    order = np.lexsort((MersenneTwister64.seeded(seed).words(len(strata)), strata))
    # The first of each stratum stays, so that training sees every class.
    may_go = order[1:][np.diff(strata[order]) == 0]
    count = min(len(may_go), max(1, round(share * len(strata)))) if share else 0
    goes = np.zeros(len(strata), bool)
    goes[may_go[((np.arange(count) + 0.5) * len(may_go) / max(1, count)).astype(int)]] = True
    flags[known] = goes[members]
    return flags
