"""UCIFastReader's binary cache: when it is used, and when it is rebuilt."""

import hashlib
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location
from cntklite.core.types import precision_name
from cntklite.readers.batching import chunks
from cntklite.readers.batching.chunks import Chunks
from cntklite.readers.batching.sequences import Sequences
from cntklite.readers.tables.dialect import Dialect
from cntklite.readers.uci.cache_file import VERSION, CacheFile, CacheWriter, Layout, UnusableCache, writing
from cntklite.readers.uci.rows import Rows, TableStreams
from cntklite.system.files import encode
from cntklite.system.host import host
from cntklite.system.log import Log
from cntklite.system.workspace import is_same_file

# These lay out CNTK's own cache. Ours sizes itself.
_LAYOUT_OPTIONS = ("wsize", "wrecords", "windowSize", "sectionType", "elementSize", "wref")
_COARSEST_FILE_CLOCK_NS = 2 * 10**9


def cache_files(config: Section, streams: Mapping[str, Section], inputs: list[Path]) -> dict[str, Path]:
    """Returns the cache file of each stream, if the config asks for a cache. One that names none shares the first."""
    if not config.has("writerType"):
        return {}
    config.choice("writerType", ["BinaryReader", "BinaryWriter"])
    named = {}
    for name, section in streams.items():
        section.ignore(*_LAYOUT_OPTIONS)
        for part in section.subsections():
            part.ignore(*part.own_keys())
        if section.has("wfile"):
            named[name] = path = section.path("wfile")
            if any(is_same_file(path, other) for other in inputs) or (path.exists() and not path.is_file()):
                raise section.error("wfile", f"wfile is '{path}'; expected a file that the cache may replace.")
    if not named:
        raise config.error("writerType", "writerType needs a wfile, for the reader or in a stream's section.")
    return {name: named.get(name, next(iter(named.values()))).resolve() for name in streams}


class _Source:
    """Knows a data file by its content, and saves reading it where its status shows that it was not touched."""

    def __init__(self, path: Path) -> None:
        self._path, status, changed = path, path.stat(), host.change_time_ns(path)
        self._size, self._status = status.st_size, [status.st_ino, status.st_mtime_ns, changed]
        # A second write within one tick of the file system's clock would leave the status as it is.
        self._has_settled = time.time_ns() - changed > _COARSEST_FILE_CLOCK_NS

    @cached_property
    def _digest(self) -> str:
        with self._path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def fingerprint(self) -> dict[str, Any]:
        return {"size": self._size, "sha256": self._digest, "status": self._status if self._has_settled else None}

    def matches(self, known: Mapping[str, Any]) -> bool:
        is_untouched = known.get("status") == self._status
        return known.get("size") == self._size and (is_untouched or known.get("sha256") == self._digest)


class _CachedRows:
    def __init__(self, files: list[CacheFile], streams: TableStreams) -> None:
        self._files, self._streams, self._count = files, streams, files[0].row_count
        self.empty_row = files[0].empty_row
        self._row_bytes = sum(layout.row_bytes for file in files for layout in file.layouts.values())
        self.is_large = chunks.is_large(self._count * self._row_bytes, self._count)

    def whole(self) -> Sequences:
        return self._streams.sequences({name: rows for file in self._files for name, rows in file.mapped().items()}, 0)

    def chunks(self) -> Chunks:
        """Cuts the rows into chunks that are read, since mapped pages would go on counting as the process's memory."""
        step = min(chunks.CHUNK_BYTES // self._row_bytes + 1, chunks.CHUNK_ROWS)
        starts = [*range(0, self._count, step), self._count]

        def load(chunk: int) -> Sequences:
            start, stop = starts[chunk : chunk + 2]
            arrays = {name: file.read(name, start, stop) for file in self._files for name in file.layouts}
            return self._streams.sequences(arrays, start)

        return Chunks.of_samples(np.diff(starts), load)


class Cache:
    def __init__(
        self, files: Mapping[str, Path], source: Path, streams: TableStreams, dialects: list[Dialect], log: Log
    ) -> None:
        self._source_path, self._streams, self._log = source, streams, log
        self._layouts: dict[Path, dict[str, Layout]] = {}
        shared = {
            "delimiter": _if_settled({dialect.delimiter for dialect in dialects}),
            "decimal_point": _if_settled({dialect.decimal_point for dialect in dialects}),
        }
        for name, columns in streams.numeric.items():
            options = {"start": columns.start, "dim": len(columns), "precision": precision_name(streams.dtype)}
            layout = Layout(streams.dtype.newbyteorder("<"), (len(columns),), shared | options)
            self._layouts.setdefault(files[name], {})[name] = layout
        for name, category in streams.categories.items():
            options = {
                "start": category.column,
                "labels": hashlib.sha256(encode("\n".join(category.labels))).hexdigest(),
            }
            layout = Layout(np.dtype("<i8"), (), shared | options, len(category.labels))
            self._layouts.setdefault(files[name], {})[name] = layout

    def rows(self, parse: Callable[[], Rows]) -> Rows:
        """Returns the rows from the cache, after building it if need be. If that fails, they come from the text."""
        if not self._source_path.is_file():
            self._log.warn("it is no regular file, so it gets no cache.", Location(str(self._source_path)))
            return parse()
        source = _Source(self._source_path)
        found = self._open(source, "rebuilt")
        if found and all(file.version == VERSION for file in found):
            return self._use(found, "Reading")
        fingerprint, parsed = source.fingerprint(), parse()  # in this order, so that a change meanwhile makes it stale
        pieces = parsed.chunks() if parsed.is_large else _one_chunk(parsed.whole())
        try:
            self._write(pieces, {"source": fingerprint, "empty_row": parsed.empty_row})
        except CntkError as error:
            self._log.warn(f"{error.message} The data is read without a cache.")
            return parsed
        written = self._open(source, "not used")
        if not written:
            return parsed
        return self._use(written, "Reading" if found and self._confirm_migration(found, written) else "Wrote")

    def _confirm_migration(self, old: list[CacheFile], new: list[CacheFile]) -> bool:
        """Returns whether files of version 1 had the right rows. Their parser let some shifted rows pass."""
        is_same = [file.checksums for file in old] == [file.checksums for file in new]
        outcome = (
            f"matches the data, and is now in version {VERSION}" if is_same else "misread the data, so it is rebuilt"
        )
        self._log.line(f"The cache '{next(iter(self._layouts))}' of version 1 {outcome}.")
        return is_same

    def _open(self, source: _Source, otherwise: str) -> list[CacheFile]:
        """Returns all the cache's files, or none if one is absent or unusable. The log then says why."""
        files: list[CacheFile] = []
        for path, layouts in self._layouts.items():
            if not path.exists():
                return []
            try:
                files.append(CacheFile(path, layouts))
                if not source.matches(files[-1].source) or files[-1].row_count != files[0].row_count:
                    raise UnusableCache("was written for other data")
                files[-1].verify()
            except UnusableCache as problem:
                self._log.line(f"The cache '{path}' {problem}, so it is {otherwise}.")
                return []
        return files

    def _use(self, files: list[CacheFile], verb: str) -> Rows:
        for path in self._layouts:
            self._log.line(f"{verb} the cache '{path}' of {files[0].row_count} records.")
        return _CachedRows(files, self._streams)

    def _write(self, pieces: Chunks, facts: Mapping[str, object]) -> None:
        with ExitStack() as files:
            writers: dict[str, CacheWriter] = {}
            for path, layouts in self._layouts.items():
                writer = files.enter_context(writing(path, layouts, int(pieces.starts[-1]), facts, self._source_path))
                writers |= dict.fromkeys(layouts, writer)
            for chunk in range(len(pieces.lengths)):
                for name, stream in pieces.load(chunk).streams.items():
                    writers[name].append(name, np.asarray(stream.rows))


def _if_settled(characters: set[bytes]) -> str:
    return characters.pop().decode() if len(characters) == 1 else ""


def _one_chunk(sequences: Sequences) -> Chunks:
    return Chunks.of_samples([len(sequences.keys)], lambda _: sequences)
