"""Opens a table in whichever format it has."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cntklite.core.errors import CntkError, Location
from cntklite.readers.named_table.delimited import DelimitedTable
from cntklite.readers.named_table.header import Expected
from cntklite.readers.named_table.table import Table
from cntklite.readers.named_table.typed import FrameTable, ParquetTable, SheetTable
from cntklite.system.files import require_file
from cntklite.system.log import Log

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1\x15", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextmanager
def open_table(source: Any, expected: Expected, log: Log, named_at: Location | None = None) -> Iterator[Table]:
    """`source` is a path, a pandas or Polars frame, or a dict of columns."""
    if not isinstance(source, str | os.PathLike):
        yield FrameTable(source)
        return
    path = Path(source)
    require_file(path, "data file", named_at)
    try:
        file: Any = path.open("rb")
    except OSError as error:
        raise CntkError(f"cannot read the data file '{path}': {error.strerror}.", named_at) from None
    try:
        with file:
            if file.peek(2).startswith(_GZIP):
                file = gzip.GzipFile(fileobj=file)
            start = file.peek(8)
            if start.startswith(_PARQUET):
                yield ParquetTable(file, str(path))
            elif start.startswith(_WORKBOOKS):
                yield SheetTable(file, str(path), expected, log)
            else:
                encoding = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
                with io.TextIOWrapper(file, encoding, "surrogateescape", newline="") as text:
                    yield DelimitedTable(text, str(path), expected, log)
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise CntkError(f"the file is damaged or cut short: {error}.", Location(str(path))) from None
