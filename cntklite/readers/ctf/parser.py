"""Reads the samples on each line of a file in CNTK's text format. It is the twin of native/text_format.c."""

import ctypes
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.layout import starts_of
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX, Array
from cntklite.readers.native.structures import NO_ID, TextRows, TextStream
from cntklite.readers.text.growing import GrowingArray
from cntklite.readers.text.numbers import narrowed, to_number
from cntklite.readers.text.text_file import BLANKS, Block, Mark, TextFile, quoted_bytes

_INDEX = re.compile(rb"\d{1,18}")
_TOKEN = re.compile(b"[^%b]+" % BLANKS)
_SHORTEST_ENTRY = len("0:1 ")


class StreamFormat(NamedTuple):
    name: str
    alias: bytes  # its name in the file
    dimension: int
    is_sparse: bool
    is_padded: bool = False  # whether a dense sample with too few numbers is filled with zeros


class ParsedStream(NamedTuple):
    samples: Array | SparseRows  # dense ones may be narrowed to bytes
    sample_sizes: Array  # how many numbers the file gives for each
    sample_rows: Array  # the row that each is on


class ParsedLines(NamedTuple):
    """The rows of some lines. A row is a line that has a sample of any stream, listed or not, or is malformed."""

    ids: Array
    offsets: Array
    lines: Array
    streams: dict[str, ParsedStream]
    malformed: list[CntkError]


def parse_lines(
    file: TextFile, streams: Sequence[StreamFormat], start: Mark, end: Mark, max_errors: int
) -> ParsedLines:
    """Parses the lines between two marks, and stops early once more than `max_errors` lines are malformed."""
    arrays: defaultdict[tuple[str, str], GrowingArray] = defaultdict(GrowingArray)
    malformed: list[CntkError] = []
    blocks = file.parse_blocks(lambda block: _BlockParser(block, streams, max_errors).result(), start, end)
    for block_end, block_arrays, block_malformed in blocks:
        share_read, first_row = (block_end - start.offset) / (end.offset - start.offset), arrays["", "ids"].count
        for (name, part), array in block_arrays.items():
            arrays[name, part].append(array + first_row if part == "rows" else array, share_read)
        malformed += block_malformed
        if len(malformed) > max_errors:
            break
    parsed = {}
    for stream in streams:
        values, indices, sizes, rows = (
            arrays[stream.name, part].result() for part in ("values", "indices", "sizes", "rows")
        )
        sparse = stream.is_sparse and SparseRows.from_starts(starts_of(sizes), indices, values, stream.dimension)
        parsed[stream.name] = ParsedStream(sparse or values, sizes, rows)
    ids, offsets, lines = (arrays["", part].result() for part in ("ids", "offsets", "lines"))
    return ParsedLines(ids, offsets, lines, parsed, malformed)


class _Storage:
    """One stream's arrays, and the structure through which C fills them."""

    def __init__(self, stream: StreamFormat, state: TextStream, block: Block) -> None:
        self.stream, self.state, self._block = stream, state, block
        state.alias, state.alias_length = stream.alias, len(stream.alias)
        state.dimension, state.is_sparse, state.is_padded = stream.dimension, stream.is_sparse, stream.is_padded
        # A number takes two bytes at least, so only samples that need padding can make a dense stream outgrow this.
        state.capacity = min(block.line_count, block.size // (1 if stream.is_sparse else 2 * stream.dimension))
        most_entries = block.size // _SHORTEST_ENTRY + 1 if stream.is_sparse else 0
        self.values = (
            np.empty(most_entries, block.dtype) if most_entries else block.empty_rows(state.capacity, stream.dimension)
        )
        self.indices = np.empty(most_entries, INDEX)
        self.sizes, self.rows = np.empty(block.line_count, INDEX), np.empty(block.line_count, INDEX)
        state.values, state.indices = self.values.ctypes.data, self.indices.ctypes.data
        state.sample_sizes, state.sample_rows = self.sizes.ctypes.data, self.rows.ctypes.data

    def append(self, row: int, values: list[float], indices: list[int]) -> None:
        state = self.state
        if self.stream.is_sparse:
            entries = slice(state.entries, state.entries + len(values))
            self.values[entries], self.indices[entries], state.entries = values, indices, entries.stop
        else:
            if state.samples == state.capacity:
                state.capacity = min(2 * state.capacity + 1, len(self.rows))
                earlier, self.values = self.values, self._block.empty_rows(state.capacity, self.stream.dimension)
                self.values[: state.samples], state.values = earlier, self.values.ctypes.data
            self.values[state.samples, : len(values)], self.values[state.samples, len(values) :] = values, 0
        self.sizes[state.samples], self.rows[state.samples] = len(values), row
        state.samples += 1

    def arrays(self) -> dict[str, Array]:
        count, entries = self.state.samples, self.state.entries
        return {
            "values": self.values[:entries] if self.stream.is_sparse else narrowed(self.values[:count]),
            "indices": self.indices[:entries],
            "sizes": self.sizes[:count],
            "rows": self.rows[:count],
        }


class _ParsedBlock(NamedTuple):
    end: int  # its offset
    arrays: dict[tuple[str, str], Array]  # by stream, or by none for those of the rows, and by part
    malformed: list[CntkError]


class _TooManyErrors(Exception):
    pass


class _BlockParser:
    """Parses one block as soon as it is made."""

    def __init__(self, block: Block, streams: Sequence[StreamFormat], max_errors: int) -> None:
        self.block, self._max_errors = block, max_errors
        self._malformed: list[CntkError] = []
        self._rows = [np.empty(block.line_count, INDEX) for _ in ("ids", "offsets", "lines")]
        states = (TextStream * len(streams))()
        self._storage = {
            stream.alias: _Storage(stream, state, block) for stream, state in zip(streams, states, strict=True)
        }
        ids, offsets, lines = (table.ctypes.data for table in self._rows)
        rows = TextRows(ids=ids, offsets=offsets, lines=lines)
        arguments = (ctypes.byref(block.cursor), states, ctypes.c_int64(len(states)), ctypes.byref(rows))
        with suppress(_TooManyErrors):
            block.parse(lambda library: library.parse_text_format(*arguments), self._parse_line)

    def result(self) -> _ParsedBlock:
        ids, offsets, lines = (table[: self.block.cursor.rows] for table in self._rows)
        arrays = {("", "ids"): ids, ("", "offsets"): offsets + self.block.start.offset, ("", "lines"): lines}
        for storage in self._storage.values():
            arrays |= {(storage.stream.name, part): array for part, array in storage.arrays().items()}
        return _ParsedBlock(self.block.start.offset + self.block.size, arrays, self._malformed)

    def _parse_line(self, line: bytes) -> bool:
        cursor = self.block.cursor
        head, *fields = line.split(b"|")
        head = head.strip(BLANKS)
        has_id = bool(fields and _INDEX.fullmatch(head))
        for table, value in zip(
            self._rows, (int(head) if has_id else NO_ID, cursor.position, cursor.line), strict=True
        ):
            table[cursor.rows] = value
        try:
            if head and not has_id:
                raise CntkError(
                    f"found {quoted_bytes(head)}; expected '|name values', with a sequence number before it or none."
                )
            samples = self._samples(fields)
        except CntkError as error:
            self._malformed.append(CntkError(error.message, self.block.location()))
            if len(self._malformed) > self._max_errors:
                raise _TooManyErrors from None
            return True
        for alias, sample in samples.items():
            self._storage[alias].append(cursor.rows, *sample)
        return any(not field.startswith(b"#") for field in fields)

    def _samples(self, fields: list[bytes]) -> dict[bytes, tuple[list[float], list[int]]]:
        samples = {}
        for field in fields:
            name = _TOKEN.match(field)
            if not name:
                raise CntkError(f"found {quoted_bytes(b'|' + field)}; expected a stream's name straight after the '|'.")
            if name[0] in samples:
                raise CntkError(f"the stream {quoted_bytes(name[0])} is on this line twice. Is a line break missing?")
            if name[0] in self._storage:
                samples[name[0]] = self._sample(self._storage[name[0]].stream, field[name.end() :])
        return samples

    def _sample(self, stream: StreamFormat, field: bytes) -> tuple[list[float], list[int]]:
        count = 0 if stream.is_sparse else sum(1 for _ in _TOKEN.finditer(field))
        if count > stream.dimension:
            raise CntkError(wrong_size(stream, count))
        values, indices = list[float](), list[int]()
        for token in (match[0] for match in _TOKEN.finditer(field)):
            index, _, text = token.partition(b":") if stream.is_sparse else (b"0", b"", token)
            value = to_number(text, self.block.dtype)
            if value is None or not _INDEX.fullmatch(index):
                kind, expected = ("sparse", "index:number") if stream.is_sparse else ("dense", "a finite number")
                raise CntkError(
                    f"found {quoted_bytes(token)} in the {kind} stream {quoted_bytes(stream.alias)}; "
                    f"expected {expected} as its value {len(values) + 1}."
                )
            if int(index) >= stream.dimension:
                raise CntkError(
                    f"found the index {int(index)} in {quoted_bytes(stream.alias)}; "
                    f"expected 0 to {stream.dimension - 1}."
                )
            values.append(value)
            indices.append(int(index))
        if not (stream.is_sparse or stream.is_padded) and count < stream.dimension:
            raise CntkError(f"{wrong_size(stream, count)} If zeros at its end were left out, set padDenseSamples=true.")
        return values, indices


def wrong_size(stream: StreamFormat, count: int) -> str:
    return f"found {count} numbers in {quoted_bytes(stream.alias)}; expected {stream.dimension}."
