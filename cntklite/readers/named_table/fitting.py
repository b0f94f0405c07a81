"""Decides what to learn from a table, and fits the transforms of its columns to the training rows."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.core.types import Array
from cntklite.preprocessing.cells import Distinct, Rows
from cntklite.preprocessing.encoding import Column, Origin, TableEncoding, Values
from cntklite.preprocessing.kinds import guess, guessed_task
from cntklite.preprocessing.notation import Kind, Notation, QuantityReader
from cntklite.preprocessing.target import Task
from cntklite.readers.named_table.header import Expected
from cntklite.readers.named_table.labels import (
    QueryNumbers,
    fitted_target,
    held_out_rows,
    outcomes_of,
    read_labels,
    unfitted_target,
)
from cntklite.readers.named_table.opening import open_table
from cntklite.readers.named_table.table import Table
from cntklite.system.log import Log


class Wishes(NamedTuple):
    """What a user says of a table. The rest is guessed."""

    label: str
    task: Task | None = None
    query: str = ""
    kinds: Mapping[Kind, Sequence[str]] = {}
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    notation: Notation = Notation()
    has_header: bool | None = None


def fingerprint(rows: Rows, names: Sequence[str]) -> str:
    """Tells whether a file still has the rows that a model was trained on."""
    checksum = 0
    for cells in map(rows.columns.__getitem__, names):
        data = "\n".join(cells).encode("utf-8", "surrogatepass") if isinstance(cells, list) else cells.tobytes()
        checksum = zlib.crc32(data, checksum)
    return f"{len(rows.places)}-{checksum:08x}"


class TablePlan:
    """A whole table in memory, with the part that each column plays."""

    def __init__(self, table: Table, wishes: Wishes, log: Log) -> None:
        self.table, self._log = table, log
        label = table.named(wishes.label, "the label")
        query = table.named(wishes.query, "the query") if wishes.query else ""
        if bool(query) != (wishes.task == "ranking") and wishes.task:
            raise CntkError("a ranking needs a column of queries, and no other task takes one.")
        if query == label:
            raise CntkError(f"the column {quoted(label)} is given both as the label and as the query.")
        roles = self._given_roles(wishes, label, query)

        self.rows = table.all_rows({name: place for place, name in enumerate(table.names)})
        self._require(len(self.rows.places), "rows")
        self._reader = QuantityReader(table.delimiter, wishes.notation, Notation(table.decimal))
        task = wishes.task or ("ranking" if query else guessed_task(self.rows, label, self._reader))
        self.target = unfitted_target(self.rows, label, task, query, is_guess=not wishes.task)
        self.labels = read_labels(self.rows, self.target, self._reader, QueryNumbers())
        self._check_labels()

        self.kinds: dict[str, Kind] = {}
        self.left_out: dict[str, str] = {}  # with the reason
        self.ignored: list[str] = []
        self.values: dict[str, Values] = {}
        self._with_strays: set[str] = set()
        inputs = [name for name in table.names if name not in (label, query)]
        for name in inputs:
            self._add(name, roles.get(name, ""), is_alone=len(inputs) == 1)
        if not self.kinds:
            reasons = "; ".join(f"{quoted(name)} {reason}" for name, reason in list(self.left_out.items())[:5])
            problem = f"no column can be learnt from: {reasons or 'found only the label'}."
            raise CntkError(problem, Location(table.source))

    def _given_roles(self, wishes: Wishes, label: str, query: str) -> dict[str, str]:
        """For each column that the user lists: its kind, "ignore" or "keep"."""
        roles = {label: "label", query: "query"}
        for role, texts in [("ignore", wishes.ignore), *wishes.kinds.items(), ("keep", wishes.keep)]:
            for name in (self.table.named(text, f"a column listed under {quoted(role)}") for text in texts):
                earlier = roles.setdefault(name, role)
                if earlier != role and not (role == "keep" and earlier in get_args(Kind)):
                    raise CntkError(f"the column {quoted(name)} is listed under both '{earlier}' and '{role}'.")
        return roles

    def _require(self, count: int, things: str) -> None:
        if count < 2:
            problem = f"found {count} {things}; expected at least 2, to train and to validate."
            raise CntkError(problem, Location(self.table.source))

    def _check_labels(self) -> None:
        are_known, target = self.labels.are_known, self.target
        self._require(int(are_known.sum()), "rows with a label")
        if self.labels.queries is not None:
            self._require(len(np.unique(self.labels.queries[are_known])), "queries")
        if len(target.classes) == are_known.sum():
            raise CntkError("each class has only one row; expected some that repeat.", Location(self.table.source))
        if not are_known.all():
            lacked = " or ".join(map(quoted, filter(None, [target.name, target.query])))
            problem = f"{(~are_known).sum()} of {len(are_known)} rows lack {lacked}, so they cannot be learnt from."
            self._warn(self.rows.error(int(are_known.argmin()), f"{problem} This is the first."))

    def _warn(self, problem: CntkError) -> None:
        self._log.warn(problem.message, problem.location)

    def _add(self, name: str, role: str, *, is_alone: bool) -> None:
        if role == "ignore":
            self.ignored.append(name)
            return
        kind = next((each for each in get_args(Kind) if each == role), None)
        if not kind:
            may_ask = self.target.task == "regression" and not (role or is_alone)
            kind, objection = guess(self.rows, name, self._reader, self.labels.values if may_ask else None)
            if objection and not (role or (is_alone and objection == "numbers the rows")):
                self.left_out[name] = objection
                return
        self.kinds[name] = kind
        if kind in ("category", "text"):
            self.values[name] = Distinct.of(self.rows.columns[name])
            return
        self.values[name], strays = self._reader.read(self.rows, name, kind)
        if len(strays) > len(self.rows.places) / 2 and role == kind:
            raise self.rows.cell_error(name, strays[0], f"expected a {kind}.")
        if len(strays):
            self._with_strays.add(name)
            problem = f"expected a {kind}. Such cells count as missing: {len(strays)} of {len(self.rows.places)}."
            self._warn(self.rows.cell_error(name, strays[0], problem))

    @property
    def notation(self) -> Notation:
        return self._reader.found()

    def held_out(self, share: float, seed: int) -> Array:
        return held_out_rows(self.labels, self.target, share, seed)

    def fit(self, share: float, seed: int) -> TableEncoding:
        """Fits every transform to the rows that have a label and are not held out."""
        training, units = self.labels.are_known & ~self.held_out(share, seed), self._reader.numbers.units
        units = units | dict.fromkeys(self._reader.numbers.percentages, "%")
        target = fitted_target(self.target, self.labels.values[training], units.get(self.target.name, ""))
        outcomes, columns = outcomes_of(target, self.labels.values[training]), []
        for name, kind in self.kinds.items():
            values, has_strays = of_rows(self.values[name], training), name in self._with_strays
            columns.append(Column.fitted(name, kind, values, outcomes, units.get(name, ""), has_strays))
        table = self.table
        origin = Origin(
            names=table.names,
            has_header=table.has_header,
            delimiter=table.delimiter,
            notation=self.notation,
            file_name=Path(table.source).name,
            fingerprint=fingerprint(self.rows, [*self.kinds, target.name]),
            held_out=share,
            seed=seed,
        )
        return TableEncoding(columns, target, origin)


def plan_table(source: Any, wishes: Wishes, log: Log, named_at: Location | None = None) -> TablePlan:
    with open_table(source, Expected([wishes.label], wishes.has_header), log, named_at) as table:
        return TablePlan(table, wishes, log)


def of_rows(values: Values, rows: Array) -> Values:
    return values.of_rows(rows) if isinstance(values, Distinct) else values[rows]
