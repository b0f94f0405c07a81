"""TableReader, which feeds a network from the named columns of a table."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, located, quoted
from cntklite.core.types import DType
from cntklite.preprocessing.encoding import INPUT_STREAMS, RECORD, TableEncoding, Values
from cntklite.preprocessing.target import UNKNOWN_CLASS
from cntklite.readers.base.samples import SampleReader, Samples
from cntklite.readers.batching.sequences import OneHot
from cntklite.readers.named_table.fitting import fingerprint, of_rows, plan_table
from cntklite.readers.named_table.labels import Labels, held_out_rows, labels_of_rows
from cntklite.readers.named_table.matching import open_matched
from cntklite.readers.named_table.options import configured_wishes, table_path
from cntklite.system.log import Log

_LABEL_STREAMS = ("labels", "labelUnit", "query")


class ChosenRows(NamedTuple):
    """The rows that a reader serves, read but not yet encoded."""

    values: dict[str, Values]
    labels: Labels | None
    row_count: int
    are_held_out: bool = False


class TableReader(SampleReader):
    """Fits the transforms of the columns when it trains a new model, and otherwise takes them from the model."""

    def __init__(self, config: Section, dtype: DType, log: Log, *, in_file_order: bool) -> None:
        super().__init__(config, dtype, log, in_file_order=in_file_order)
        self.path, self.path_location = table_path(config, "file"), config.where("file")
        self._wishes = configured_wishes(config)
        self._rows = config.choice("rows", ["all", "training", "heldOut"], "all")
        self._share, self._split_seed = config.numbers("heldOut", [0.2], below=1)[0], config.integer("splitSeed", 0)
        self._encoding: TableEncoding | None = None
        self._chosen: ChosenRows | None = None
        self._slot_room = 0

    @property
    def encoding(self) -> TableEncoding:
        return self._encoding or self._fit()

    def model_records(self) -> Mapping[str, object]:
        return self.encoding.to_records()

    def use_model_records(self, records: Mapping[str, object]) -> None:
        if RECORD not in records and self.purpose == "train":
            return
        with located(self.config.location):
            encoding = TableEncoding.of_records(records)
        if encoding != self._encoding:
            self._encoding, self._chosen, self._corpus = encoding, None, None

    def prepare(self, streams: Collection[str] | None = None) -> None:
        if not self._encoding:
            self._fit()

    def label_mapping(self, stream: str) -> list[str]:
        is_classes = stream == "labels" and self.encoding.target.classes
        return list(self.encoding.target.classes) if is_classes else super().label_mapping(stream)

    def stream_names(self) -> list[str]:
        has_queries = self._encoding.target.query if self._encoding else self._wishes.query or not self._wishes.label
        return [name for name in (*INPUT_STREAMS, *_LABEL_STREAMS) if has_queries or name != "query"]

    def sample_shape(self, stream: str) -> tuple[int, ...]:
        encoding = self.encoding
        sizes = {
            "numbers": encoding.number_count,
            "ranks": encoding.number_count,
            "categories": max(self._slot_room, encoding.slot_count),
            "labels": len(encoding.target.classes),
        }
        return (sizes.get(stream) or 1,)

    def streams_for(self, inputs: Mapping[str, int]) -> dict[str, str]:
        if not self._encoding:  # `check` reads no data, so it can compare only the names
            known = {name.lower(): name for name in self.stream_names()}
            if known.keys() >= set(map(str.lower, inputs)):
                return {name: known[name.lower()] for name in inputs}
        # The network may have room for more categories than there are.
        self._slot_room = next((size for name, size in inputs.items() if name.lower() == "categories"), self._slot_room)
        return super().streams_for(inputs)

    def _fit(self) -> TableEncoding:
        if not self._wishes.label:
            raise CntkError("TableReader needs a value for 'label': the column to learn.", self.config.location)
        with located(self.config.location):
            plan = plan_table(self.path, self._wishes, self.log, self.path_location)
        for name, reason in plan.left_out.items():
            self.log.line(f"TableReader leaves out the column {quoted(name)}, which {reason}.")
        self._encoding = plan.fit(0 if self._rows == "all" else self._share, self._split_seed)
        self._chosen = self._choose(plan.values, plan.labels, is_training_table=True)
        return self._encoding

    def chosen_rows(self) -> ChosenRows:
        """All rows for writing. For any other purpose, those with a label that `rows` asks for."""
        encoding = self.encoding
        if self._chosen:
            return self._chosen
        with open_matched(self.path, encoding, self._wishes.notation, self.log, self.path_location) as matched:
            rows = matched.table.all_rows(matched.places)
            values, labels = matched.values(rows), matched.labels(rows) if matched.has_labels else None
        if not labels or not labels.are_known.any():
            self._chosen = ChosenRows(values, None, len(rows.places))
            return self._chosen
        if encoding.target.classes and (unknown := labels.values == UNKNOWN_CLASS).any() and self.purpose != "write":
            raise rows.cell_error(encoding.target.name, int(unknown.argmax()), "the model has no such class.")
        origin = encoding.origin
        is_training_table = origin.fingerprint == fingerprint(rows, [*values, encoding.target.name])
        if self._rows != "all" and not is_training_table and self.path.name == origin.file_name:
            problem = f"'{self.path}' has changed since the model was trained, so its held-out rows are not known."
            raise self.config.error("rows", f"{problem} Train again, or set rows=all.")
        self._chosen = self._choose(values, labels, is_training_table=is_training_table)
        return self._chosen

    def _choose(self, values: dict[str, Values], labels: Labels, *, is_training_table: bool) -> ChosenRows:
        """In another file than the training table, no row was trained on, so every one counts."""
        encoding, is_split = self.encoding, is_training_table and self._rows != "all"
        flags = np.ones_like(labels.are_known) if self.purpose == "write" and not is_split else labels.are_known
        if is_split:
            held_out = held_out_rows(labels, encoding.target, encoding.origin.held_out, encoding.origin.seed)
            flags = held_out if self._rows == "heldOut" else flags & ~held_out
        if not flags.any():
            raise self.config.error("rows", "the model was trained on every row of this table, so none is held out.")
        rows, queries = np.flatnonzero(flags), labels.queries
        if queries is not None and self.purpose != "write":
            rows = rows[queries[rows].argsort(kind="stable")]
        chosen = {name: of_rows(column, rows) for name, column in values.items()}
        return ChosenRows(chosen, labels_of_rows(labels, rows), len(rows), is_split and self._rows == "heldOut")

    def _read_samples(self, streams: Collection[str]) -> dict[str, Samples]:
        chosen, (room,) = self.chosen_rows(), self.sample_shape("categories")
        if not chosen.row_count:
            raise CntkError("found no rows below the header.", Location(str(self.path)))
        inputs = self.encoding.streams(chosen.values, chosen.row_count, room, self.dtype)
        found = {name: Samples(rows, self.path) for name, rows in inputs.items()}
        return found | {name: self._label_samples(name, chosen.labels) for name in streams if name in _LABEL_STREAMS}

    def _label_samples(self, stream: str, labels: Labels | None) -> Samples:
        target = self.encoding.target
        if not labels or not labels.are_known.all() or (target.classes and labels.values.min() < 0):
            problem = f"the input '{stream}' needs a label in the column {quoted(target.name)} of each row."
            raise CntkError(problem, Location(str(self.path)))
        if stream == "labels" and target.classes:
            return Samples(labels.values, self.path, OneHot(len(target.classes), self.dtype))
        columns = {
            "labels": (labels.values - target.mean) / target.deviation,
            "labelUnit": np.full(len(labels.values), target.deviation),
            "query": labels.queries,
        }
        return Samples(np.asarray(columns[stream], self.dtype)[:, None], self.path)
