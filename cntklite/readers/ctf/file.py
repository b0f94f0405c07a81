"""The sequences of a file in CNTK's text format, whole or in chunks."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError, Location
from cntklite.core.layout import starts_of
from cntklite.core.types import Array
from cntklite.readers.base.deserializer import chunk_starts
from cntklite.readers.batching import chunks
from cntklite.readers.batching.chunks import Chunks, compact
from cntklite.readers.batching.sequences import Sequences, StoredStream
from cntklite.readers.ctf.parser import ParsedLines, StreamFormat, parse_lines, wrong_size
from cntklite.readers.native.structures import NO_ID
from cntklite.readers.text.findings import MAX_WARNINGS, ErrorTally, line_of
from cntklite.readers.text.text_file import Mark, TextFile, quoted_bytes
from cntklite.system.log import Log


class TextFormat(NamedTuple):
    """What a config says about a file."""

    streams: list[StreamFormat]
    sizing_stream: str  # whose samples alone count, if any
    skips_ids: bool
    is_frame_mode: bool
    max_errors: int
    may_skip: bool = True


class _Part(NamedTuple):
    """Some lines of the file, and their sequences less those that are skipped."""

    parsed: ParsedLines
    sequences: Sequences
    first_rows: Array
    sizes: Array  # in bytes
    errors: list[CntkError]
    lost: list[CntkError]  # sequences that are incomplete without their malformed lines


def _has_listed_sample(parsed: ParsedLines) -> Array:
    """For each row. One with only other streams adds nothing to its sequence's length."""
    found = np.zeros(len(parsed.ids), bool)
    for stream in parsed.streams.values():
        found[stream.sample_rows] = True
    return found


class TextFormatFile:
    """Reads a file in CNTK's text format. Call either `whole` or `chunks`, once. Either checks every line."""

    def __init__(self, file: TextFile, form: TextFormat, streams: Collection[str], log: Log) -> None:
        self._file, self._form, self._log = file, form, log
        self._needed = [stream for stream in form.streams if stream.name in (*streams, form.sizing_stream)]
        self._tally = ErrorTally(file.name, form.max_errors, log, may_skip=form.may_skip)
        self.has_ids = False if form.skips_ids else None  # the first good row decides
        self.is_large = chunks.is_large(*file.marks[-1])

    def whole(self, chunk_bytes: int) -> tuple[Sequences, Array]:
        """Returns all sequences, with the first sequence of each chunk and then their number."""
        end = self._file.marks[-1]
        part = self._parse(self._file.marks[0], end, 0)
        self._report(part, end)
        self._finish(len(part.sizes))
        return part.sequences, chunk_starts(part.sizes, chunk_bytes)

    def chunks(self, chunk_bytes: int) -> Chunks:
        file = self._file
        start, first_row, has_sequences = file.marks[0], 0, False
        places: list[tuple[Mark, int]] = []  # of each chunk: its first line and row
        lengths: list[Array] = []
        reach = usual_reach = -(-chunks.CHUNK_BYTES // chunk_bytes) * chunk_bytes * 33 // 32
        while start != file.marks[-1]:
            end = file.mark_after(start.offset + reach)
            part = self._parse(start, end, first_row)
            starts = chunk_starts(part.sizes, chunk_bytes)
            rows = part.first_rows[starts[:-1]]
            marks = map(Mark, part.parsed.offsets[rows].tolist(), part.parsed.lines[rows].tolist())
            found = list(zip(marks, (first_row + rows).tolist(), strict=True))
            if end == file.marks[-1]:
                start = end
            elif len(found) > 1:  # the last chunk may go on past these lines, so it is parsed again with the next
                (start, first_row), reach = found.pop(), usual_reach
            else:
                reach *= 2
                continue
            self._report(part, start)
            places += found
            lengths += map(compact, np.split(part.sequences.lengths, starts[1:])[: len(found)])
            has_sequences |= part.sequences.has_sequences
            del part  # or two would be in memory at once
        self._finish(len(places))
        ends = [*(mark for mark, _ in places[1:]), file.marks[-1]]

        def load(chunk: int) -> Sequences:
            return self._parse(places[chunk][0], ends[chunk], places[chunk][1]).sequences

        return Chunks(lengths, load, has_sequences=has_sequences)

    def _parse(self, start: Mark, end: Mark, first_row: int) -> _Part:
        """Parses from the start of a sequence on. Without ids, a sequence's key is the number of its row."""
        form = self._form
        parsed = parse_lines(self._file, form.streams, start, end, form.max_errors)
        if len(parsed.malformed) > form.max_errors:
            self._tally.add_errors(parsed.malformed)
        is_good = np.ones(len(parsed.ids), bool)
        is_good[parsed.lines.searchsorted([line_of(error) for error in parsed.malformed])] = False
        first_rows, keys = self._sequences(parsed.ids, is_good, first_row)
        bounds = np.append(first_rows, len(parsed.ids))
        row_counts = np.diff(bounds)
        lengths = np.diff(starts_of(is_good)[bounds]) if parsed.malformed else row_counts
        has_bad_row, is_kept = lengths < row_counts, lengths > 0
        if all(len(stream.sample_rows) < len(parsed.ids) for stream in parsed.streams.values()):
            lengths = np.diff(starts_of(_has_listed_sample(parsed))[bounds])

        streams, errors, lost = {}, list(parsed.malformed), list[CntkError]()
        for stream in self._needed:
            samples, _, rows = parsed.streams[stream.name]
            name = quoted_bytes(b"|" + stream.alias)
            if not len(rows) and (start, end) == (self._file.marks[0], self._file.marks[-1]):
                self._tally.add_errors(errors)
                raise CntkError(f"no line has a sample that starts {name}.", Location(self._file.name))
            starts = bounds if len(rows) == len(parsed.ids) else rows.searchsorted(bounds)
            counts = np.diff(starts)
            lacking = is_kept & (counts == 0)
            problem = f"the sequence that starts here has no {name} sample"
            errors += self._at(parsed, first_rows[lacking & ~has_bad_row][: form.max_errors + 1], f"{problem}.")
            lost += self._at(parsed, first_rows[lacking & has_bad_row], f"{problem} left, so it is skipped too.")
            is_kept &= ~lacking
            if form.is_frame_mode and counts.max(initial=0) > 1:
                problem = f"the sequence that starts here has {counts.max()} samples; frameMode=true expects 1."
                raise self._at(parsed, first_rows[[counts.argmax()]], problem)[0]
            lengths = counts if stream.name == form.sizing_stream else lengths
            streams[stream.name] = StoredStream(samples, starts, dtype=self._file.dtype)

        sequences, sizes = Sequences(streams, lengths, keys), np.diff(parsed.offsets[first_rows], append=end.offset)
        if not is_kept.all():
            sequences, first_rows, sizes = sequences.take(np.flatnonzero(is_kept)), first_rows[is_kept], sizes[is_kept]
        for name, stored in sequences.streams.items():
            streams[name] = stored._replace(sequence_starts=None) if stored.rows.shape[0] == len(sizes) else stored
        return _Part(parsed, sequences._replace(streams=streams), first_rows, sizes, errors, lost)

    def _sequences(self, ids: Array, is_good: Array, first_row: int) -> tuple[Array, Array]:
        """Returns the first row and the key of each sequence. A row without an id goes on with the one before it."""
        if self.has_ids is None and is_good.any():
            self.has_ids = bool(ids[is_good.argmax()] != NO_ID)
        if not self.has_ids:
            return np.arange(len(ids)), np.arange(first_row, first_row + len(ids))
        changes = np.flatnonzero(np.append(True, ids[1:] != ids[:-1])[: len(ids)] & (ids != NO_ID))
        first_rows = changes[np.diff(ids[changes], prepend=NO_ID) != 0]
        return first_rows, ids[first_rows]

    def _at(self, parsed: ParsedLines, rows: Array, problem: str) -> list[CntkError]:
        return [CntkError(problem, Location(self._file.name, line)) for line in parsed.lines[rows].tolist()]

    def _report(self, part: _Part, end: Mark) -> None:
        """Reports the faults before `end`, since the rest is parsed again."""
        parsed = part.parsed
        self._tally.add_errors(error for error in part.errors if line_of(error) < end.line)
        lost = [problem for problem in part.lost if line_of(problem) < end.line]
        self._tally.add("sequences were skipped with their malformed lines", lost, len(lost))

        for stream in self._form.streams:
            if stream.is_padded:
                _, sizes, rows = parsed.streams[stream.name]
                short = np.flatnonzero((sizes < stream.dimension) & (parsed.lines[rows] < end.line))
                examples = []
                for sample in short[:MAX_WARNINGS]:
                    problem = f"{wrong_size(stream, sizes[sample])} The rest are taken as zeros, as in CNTK."
                    examples += self._at(parsed, rows[[sample]], problem)
                self._tally.add("samples were padded with zeros", examples, len(short))

        has_id = parsed.ids != NO_ID
        has_id[parsed.lines.searchsorted([line_of(error) for error in parsed.malformed])] = False
        if not (self.has_ids or self._form.skips_ids) and has_id.any():
            problem = (
                "this line has a sequence id, but the first has none. Give the first line an id, or set "
                "skipSequenceIds=true to make each line a sequence."
            )
            raise self._at(parsed, np.flatnonzero(has_id)[:1], problem)[0]

    def _finish(self, found: int) -> None:
        self._tally.summarise()
        if not found:
            names = " and ".join(quoted_bytes(b"|" + stream.alias) for stream in self._needed)
            raise CntkError(f"found no complete sequence; expected one with {names}.", Location(self._file.name))
