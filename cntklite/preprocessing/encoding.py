"""All that a model knows of its table, and the network's inputs that follow from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.layout import ranges, starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array, DType
from cntklite.preprocessing.cells import Distinct
from cntklite.preprocessing.dates import DATE_PARTS, date_parts
from cntklite.preprocessing.notation import Kind, Notation
from cntklite.preprocessing.target import Target
from cntklite.preprocessing.transforms import Categories, Scaling, Slots, Words

RECORD, VERSION = "table", 1
INPUT_STREAMS = ("numbers", "ranks", "categories")

# A column that has been read: numbers or days in double, or texts.
Values = Array | Distinct


def _numbers_of(values: Array, kind: Kind) -> list[Array]:
    return date_parts(values) if kind == "date" else [values]


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    scalings: list[Scaling] = field(default_factory=list)  # one for a number, and one for each part of a date
    vocabulary: Categories | Words | None = None
    unit: str = ""
    has_strays: bool = False  # whether training met cells that it could not read, and took them for gaps

    @staticmethod
    def fitted(name: str, kind: Kind, values: Values, outcomes: Array, unit: str, has_strays: bool) -> "Column":
        if isinstance(values, Distinct):
            return Column(name, kind, vocabulary=(Words if kind == "text" else Categories).fitted(values))
        scalings = [Scaling.fitted(numbers, outcomes) for numbers in _numbers_of(values, kind)]
        return Column(name, kind, scalings, None, unit, has_strays)

    @staticmethod
    def of_record(record: Mapping[str, Any]) -> "Column":
        kind, scalings = record["kind"], [Scaling(**each) for each in record["scalings"]]
        if len(scalings) != {"number": 1, "date": len(DATE_PARTS), "category": 0, "text": 0}[kind]:
            raise ValueError
        vocabulary = None if scalings else (Words if kind == "text" else Categories)(**record["vocabulary"])
        return Column(**{**record, "scalings": scalings, "vocabulary": vocabulary})

    @property
    def slot_count(self) -> int:
        return self.vocabulary.slot_count if self.vocabulary else sum(each.slot_count for each in self.scalings)


@dataclass(frozen=True)
class Origin:
    """The table that a model was trained on."""

    names: list[str]  # of all its columns, in order
    has_header: bool
    delimiter: str
    notation: Notation
    file_name: str
    fingerprint: str
    held_out: float  # the share of its rows
    seed: int  # that chose them


@dataclass(frozen=True)
class TableEncoding:
    columns: list[Column]
    target: Target
    origin: Origin

    def to_records(self) -> dict[str, object]:
        return {RECORD: {"version": VERSION, **asdict(self)}}

    @staticmethod
    def of_records(records: Mapping[str, Any]) -> "TableEncoding":
        if RECORD not in records:
            raise CntkError(
                "this model does not know the columns of a table; expected one that was trained with TableReader, "
                "as the configs of `cntklite init` are. For other models, use the write action or `evaluate`."
            )
        record = records[RECORD]
        try:
            if record["version"] > VERSION:
                raise CntkError(f"the model's table has version {record['version']}; it needs a newer cntklite.")
            origin = Origin(**{**record["origin"], "notation": Notation(*record["origin"]["notation"])})
            return TableEncoding(list(map(Column.of_record, record["columns"])), Target(**record["target"]), origin)
        except (KeyError, TypeError, ValueError):
            raise CntkError("what the model says of its table is damaged.") from None

    @property
    def number_count(self) -> int:
        return sum(len(column.scalings) for column in self.columns)

    @property
    def slot_count(self) -> int:
        return sum(column.slot_count for column in self.columns)

    def streams(
        self, values: Mapping[str, Values], count: int, slot_room: int, dtype: DType
    ) -> dict[str, Array | SparseRows]:
        """Each of INPUT_STREAMS for `count` rows. The sparse one is `slot_room` wide."""
        numbers, ranks = np.zeros((2, count, max(1, self.number_count)), dtype)
        shares: list[Slots] = []
        place = first_slot = 0

        def add(transform: Scaling | Categories | Words, column: Any) -> None:
            nonlocal first_slot
            if transform.slot_count:
                share = transform.slots(column)
                shares.append(share._replace(slots=share.slots + first_slot))
                first_slot += transform.slot_count

        for column in self.columns:
            found = values[column.name]
            if column.vocabulary:
                add(column.vocabulary, found)
            elif not isinstance(found, Distinct):
                for scaling, part in zip(column.scalings, _numbers_of(found, column.kind), strict=True):
                    numbers[:, place], ranks[:, place] = scaling.scaled(part), scaling.ranks(part)
                    add(scaling, part)
                    place += 1
        return {"numbers": numbers, "ranks": ranks, "categories": _sparse(shares, count, slot_room, dtype)}


def _sparse(shares: list[Slots], count: int, width: int, dtype: DType) -> SparseRows:
    totals = np.zeros(count, INDEX)
    for share in shares:
        totals += 1 if share.counts is None else share.counts
    starts = starts_of(totals)
    slots, weights, ends = np.empty(starts[-1], INDEX), np.empty(starts[-1], dtype), starts[:-1]
    for share in shares:
        places = ends if share.counts is None else ranges(ends, share.counts)
        slots[places], weights[places] = share.slots, share.weights
        ends = ends + (1 if share.counts is None else share.counts)
    is_used = weights != 0
    return SparseRows.from_starts(starts_of(is_used)[starts], slots[is_used], weights[is_used], width)
