"""Tables whose cells have types: frames, dicts of columns, Parquet files and spreadsheets."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from itertools import islice
from typing import Any, BinaryIO

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.preprocessing.cells import Cells, Rows, distinct_names
from cntklite.readers.named_table.grid import GridTable, Lines
from cntklite.readers.named_table.header import Expected
from cntklite.readers.named_table.table import Table
from cntklite.system.log import Log


def _library(name: str, source: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        problem = "reading Parquet files and spreadsheets needs two libraries: pip install pyarrow python-calamine"
        raise CntkError(problem, Location(source)) from None


def _text(value: object) -> str:
    """None, and the NaN, NaT and NA of pandas, become spellings of a gap."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return "" if value is None else str(value)


def _cells(column: Any) -> Cells:
    """Some rows of a list, an array, or a column of pandas, Polars or Arrow."""
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iufM":
        return np.asarray(column, float if dtype.kind == "f" else dtype)
    converters = (getattr(column, name) for name in ("tolist", "to_list", "to_pylist") if hasattr(column, name))
    values = next(converters, lambda: column)()
    if set(map(type, values)) <= {float, type(None)}:
        return np.array(values, float)
    return list(map(_text, values))


class FrameTable(Table):
    source, decimal = "the table", "point"

    def __init__(self, frame: Any) -> None:
        if hasattr(frame, "get_columns"):  # Polars
            named = [(column.name, column) for column in frame.get_columns()]
        elif isinstance(frame, Mapping) or (hasattr(frame, "items") and hasattr(frame, "columns")):
            named = list(frame.items())
        else:
            problem = f"the table is a {type(frame).__name__}; expected a path, a pandas or Polars frame, or a dict."
            raise CntkError(problem)
        if not named:
            raise CntkError("the table has no columns.")
        for name, column in named:
            if isinstance(column, str | bytes | Mapping | set) or not hasattr(column, "__len__"):
                raise CntkError(f"the column {quoted(str(name))} is a {type(column).__name__}; expected a list.")
            if len(column) != len(named[0][1]) or getattr(column, "ndim", 1) != 1:
                raise CntkError(f"the column {quoted(str(name))} does not have one value for each row of the first.")
        self.names = distinct_names(str(name) for name, _ in named)
        self._columns = [column for _, column in named]

    def batches(self, places: Mapping[str, int]) -> Iterator[Rows]:
        total = len(self._columns[0])
        by_position = [getattr(column, "iloc", column) for column in self._columns]
        for start in range(0, total, self.rows_at_once):
            stop = min(total, start + self.rows_at_once)
            columns = {name: _cells(by_position[place][start:stop]) for name, place in places.items()}
            yield Rows(self.source, columns, np.arange(start, stop) + 1, has_lines=False)


class ParquetTable(Table):
    decimal = "point"

    def __init__(self, file: BinaryIO, source: str) -> None:
        self.source, self._errors = source, (_library("pyarrow", source).ArrowException, OSError)
        try:
            self._file = _library("pyarrow.parquet", source).ParquetFile(file)
        except self._errors as error:
            raise self._damaged(error) from None
        self.names = distinct_names(self._file.schema_arrow.names)

    def _damaged(self, error: Exception) -> CntkError:
        return CntkError(f"cannot read the Parquet file: {error}", Location(self.source))

    def batches(self, places: Mapping[str, int]) -> Iterator[Rows]:
        start = 0
        try:
            for batch in filter(len, self._file.iter_batches(self.rows_at_once)):
                columns = {name: _cells(batch.column(place)) for name, place in places.items()}
                yield Rows(self.source, columns, np.arange(start, start + len(batch)) + 1, has_lines=False)
                start += len(batch)
        except self._errors as error:
            raise self._damaged(error) from None


class SheetTable(GridTable):
    """The first sheet of a workbook."""

    decimal = "point"

    def __init__(self, file: BinaryIO, source: str, expected: Expected, log: Log) -> None:
        calamine = _library("python_calamine", source)
        try:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
            self._rows = iter(workbook.get_sheet_by_index(0, load_merged_cells=False).to_python(skip_empty_area=False))
        except calamine.CalamineError as error:
            raise CntkError(f"cannot read the spreadsheet: {error}.", Location(source)) from None
        if len(workbook.sheet_names) > 1:
            log.line(f"{source}: reading the first of its sheets, {quoted(workbook.sheet_names[0])}.")
        self._count = 0
        super().__init__(source, expected, log)

    def _next_lines(self, count: int) -> Lines:
        rows = [list(map(_text, row)) for row in islice(self._rows, count)]
        self._count += len(rows)
        return Lines(rows, np.arange(self._count - len(rows), self._count) + 1)
