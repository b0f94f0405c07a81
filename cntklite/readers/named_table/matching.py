"""Reads a table for a model that was trained already: finds the model's columns, and reads their cells."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cntklite.core.errors import CntkError, Location, suggestion
from cntklite.core.types import Array
from cntklite.preprocessing.cells import MISSING, Distinct, Rows, folded, plain
from cntklite.preprocessing.encoding import Column, TableEncoding, Values
from cntklite.preprocessing.notation import Notation, QuantityReader
from cntklite.preprocessing.transforms import Categories
from cntklite.readers.named_table.header import Expected
from cntklite.readers.named_table.labels import Labels, QueryNumbers, read_labels
from cntklite.readers.named_table.opening import open_table
from cntklite.readers.named_table.table import Table, listed
from cntklite.system.log import Log


class MatchedTable:
    """A table in which a model has found all its input columns."""

    def __init__(self, table: Table, encoding: TableEncoding, notation: Notation, log: Log) -> None:
        self.table, self._encoding, self._log = table, encoding, log
        origin, target = encoding.origin, encoding.target
        inputs, labelling = [column.name for column in encoding.columns], [target.name, *filter(None, [target.query])]
        found = self._by_name(inputs + labelling) if origin.has_header else self._by_position()
        if missing := [name for name in inputs if name not in found]:
            hint = suggestion(missing[0], [name for name in table.names if name not in origin.names])
            problem = f"the model needs the column{'s' if missing[1:] else ''} {listed(missing)}"
            raise CntkError(f"{problem}; found only {listed(table.names)}.{hint}", Location(table.source))
        self.has_labels = all(name in found for name in labelling)
        self.places = {name: found[name] for name in (inputs + labelling if self.has_labels else inputs)}

        # A file with the separator of the training table most likely comes from the same program.
        usual = origin.notation if table.delimiter == origin.delimiter else Notation()
        self._reader = QuantityReader(table.delimiter, notation, usual._replace(decimal=table.decimal or usual.decimal))
        self._reader.numbers.units = {each.name: each.unit for each in encoding.columns} | {target.name: target.unit}
        self._queries = QueryNumbers()
        self._surprises, self._examples = Counter[str](), dict[str, CntkError]()

    def _by_name(self, names: list[str]) -> dict[str, int]:
        """Another spelling does not count if the training table had a column of exactly that name."""
        table, known = self.table, set(self._encoding.origin.names)
        places = ((name, table.find(name)) for name in names)
        return {
            name: place
            for name, place in places
            if place is not None and (table.names[place] == name or table.names[place] not in known)
        }

    def _by_position(self) -> dict[str, int]:
        names, width = self._encoding.origin.names, len(self.table.names)
        if width not in (len(names), len(names) - 1):
            problem = (
                f"found {width} columns. The model's table had no header, so it expects the same {len(names)} "
                "in the same order, or all but the label."
            )
            raise CntkError(problem, Location(self.table.source))
        present = [name for name in names if width == len(names) or name != self._encoding.target.name]
        return {name: place for place, name in enumerate(present)}

    def values(self, rows: Rows) -> dict[str, Values]:
        return {column.name: self._read(rows, column) for column in self._encoding.columns}

    def labels(self, rows: Rows) -> Labels:
        return read_labels(rows, self._encoding.target, self._reader, self._queries)

    def _read(self, rows: Rows, column: Column) -> Values:
        if column.vocabulary:
            distinct = Distinct.of(rows.columns[column.name])
            if isinstance(column.vocabulary, Categories):
                self._note_unseen(rows, column.name, column.vocabulary, distinct)
            return distinct
        values, strays = self._reader.read(rows, column.name, column.kind)
        self._require_same_scale(rows, column, values)
        if len(strays) and not column.has_strays:
            unit = f" in {column.unit}" if column.unit else ""
            raise rows.cell_error(column.name, strays[0], f"expected a {column.kind}{unit}, or an empty cell.")
        if len(strays):
            self._note(rows, column.name, strays[0], len(strays), f"it is no {column.kind}, so it counts as missing.")
        return values

    def _require_same_scale(self, rows: Rows, column: Column, values: Array) -> None:
        """38% is 0.38, so it must not meet a 38 that means the same."""
        has_percent, knots = column.name in self._reader.numbers.percentages, column.scalings[0].knots
        largest = max(1, abs(knots[0]), abs(knots[-1]))
        if column.unit == "%" and not has_percent and (too_large := np.abs(values) > 2 * largest).any():
            problem = "the model learnt from percentages, so write 38% or 0.38, but not 38."
            raise rows.cell_error(column.name, int(too_large.argmax()), problem)
        if column.unit != "%" and has_percent and largest > 2:
            row = next(row for row, cell in enumerate(rows.columns[column.name]) if "%" in plain(cell))
            raise rows.cell_error(column.name, row, "the model learnt from numbers without a percent sign.")

    def _note_unseen(self, rows: Rows, name: str, categories: Categories, cells: Distinct) -> None:
        unseen = [text for text in cells.texts if not categories.slot(text) and folded(text) not in MISSING]
        if not unseen:
            return
        if text := next(filter(categories.has_in_other_encoding, unseen), ""):
            problem = "only one of this file and the training table is in UTF-8. Save both as 'CSV UTF-8'."
            raise rows.cell_error(name, int((cells.codes == cells.texts.index(text)).argmax()), problem)
        flags = cells.spread(list(map(set(unseen).__contains__, cells.texts)), bool)
        # Where training had rare values too, some are to be expected.
        if not categories.has_rare or 2 * flags.sum() > len(flags):
            problem = "the model does not know it, so it counts as 'other'."
            self._note(rows, name, int(flags.argmax()), int(flags.sum()), problem)

    def _note(self, rows: Rows, name: str, row: int, count: int, problem: str) -> None:
        self._surprises[name] += count
        if name not in self._examples:
            self._examples[name] = rows.cell_error(name, row, problem)

    def warn(self) -> None:
        """Gives one warning for each column that had cells which the model does not know."""
        for name, example in self._examples.items():
            count = self._surprises[name]
            self._log.warn(
                example.message + (f" The column has {count} such cells." if count > 1 else ""), example.location
            )


@contextmanager
def open_matched(
    source: Any, encoding: TableEncoding, notation: Notation, log: Log, named_at: Location | None = None
) -> Iterator[MatchedTable]:
    names = [column.name for column in encoding.columns]
    expected = Expected([*names, encoding.target.name], encoding.origin.has_header, len(names))
    with open_table(source, expected, log, named_at) as table:
        matched = MatchedTable(table, encoding, notation, log)
        yield matched
        matched.warn()
