"""Reads the rows in one block of a LibSVM file. It is the twin of native/libsvm.c."""

import ctypes
import re
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.types import INDEX, Array
from cntklite.readers.native.structures import LibSVMRows
from cntklite.readers.text.numbers import to_number
from cntklite.readers.text.text_file import BLANKS, Block, quoted_bytes

_WORD = re.compile(b"[^%b]+" % BLANKS)
_INDEX = re.compile(rb"\d{1,18}")
_QUERY = b"qid:"


class Rows(NamedTuple):
    labels: Array
    queries: Array  # empty if the file has none
    counts: Array  # of each row's entries
    indices: Array
    values: Array


def words_of(line: bytes) -> list[bytes]:
    return _WORD.findall(line.partition(b"#")[0])


def has_query(words: list[bytes]) -> bool:
    return len(words) > 1 and words[1].lower().startswith(_QUERY)


class LibSVMBlockParser(NamedTuple):
    dimension: int
    shape_key: str  # the option that gives it
    has_queries: bool

    def parse(self, block: Block) -> Rows:
        cursor, colons = block.cursor, np.count_nonzero(np.frombuffer(block.text, np.uint8) == ord(":"))
        labels, starts = np.empty(block.line_count, block.dtype), np.zeros(block.line_count + 1, INDEX)
        queries = np.empty(block.line_count if self.has_queries else 0, INDEX)
        indices, values = np.empty(colons, INDEX), np.empty(colons, block.dtype)
        rows = LibSVMRows(
            dimension=self.dimension,
            has_queries=self.has_queries,
            labels=labels.ctypes.data,
            queries=queries.ctypes.data,
            row_starts=starts.ctypes.data,
            indices=indices.ctypes.data,
            values=values.ctypes.data,
        )
        arguments = ctypes.byref(cursor), ctypes.byref(rows)

        def parse_line(line: bytes) -> bool:
            if not (words := words_of(line)):
                return False
            row, entries = cursor.rows, words[2:] if self.has_queries else words[1:]
            labels[row] = self._label(words[0], block)
            queries[row : row + 1] = self._query(words, block)
            starts[row + 1] = starts[row] + len(entries)
            for place, word in enumerate(entries, starts[row]):
                indices[place], values[place] = self._entry(word, block)
            return True

        block.parse(lambda library: library.parse_libsvm(*arguments), parse_line)
        count, end = cursor.rows, starts[cursor.rows]
        return Rows(labels[:count], queries[:count], np.diff(starts[: count + 1]), indices[:end], values[:end])

    def _label(self, word: bytes, block: Block) -> float:
        label = to_number(word, block.dtype)
        if label is None:
            raise CntkError(
                f"the line starts with {quoted_bytes(word)}; expected one number, its label.", block.location()
            )
        return label

    def _query(self, words: list[bytes], block: Block) -> int:
        if has_query(words) != self.has_queries:
            problem = (
                "has no qid, but the first row has one" if self.has_queries else "has a qid, but the first has none"
            )
            raise CntkError(f"this row {problem}.", block.location())
        query = words[1][len(_QUERY) :] if self.has_queries else b"0"
        if not _INDEX.fullmatch(query):
            raise CntkError(f"found {quoted_bytes(words[1])}; expected qid: and an integer from 0.", block.location())
        return int(query)

    def _entry(self, word: bytes, block: Block) -> tuple[int, float]:
        index, _, text = word.partition(b":")
        value = to_number(text, block.dtype)
        if value is None or not _INDEX.fullmatch(index):
            raise CntkError(f"found {quoted_bytes(word)}; expected index:number.", block.location())
        if int(index) >= self.dimension:
            last = self.dimension - 1
            problem = f"found {quoted_bytes(word)}; expected an index from 0 to {last}, as {self.shape_key} says."
            hint = f" For a file that counts from 1, make it {self.dimension + 1}." if int(index) == last + 1 else ""
            raise CntkError(problem + hint, block.location())
        return int(index), value
