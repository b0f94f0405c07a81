"""Reads the rows in one block of a LibSVM file. It is the twin of native/libsvm.c."""

import ctypes
import re
from typing import NamedTuple

import numpy as np

from cntklite.core.errors import CntkError
from cntklite.core.types import INDEX, Array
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


class _Rows(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("dimension", "has_queries")),
        *((name, ctypes.c_void_p) for name in ("labels", "queries", "row_starts", "indices", "values")),
    )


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
        labels, queries = np.empty(block.line_count, block.dtype), np.empty(block.line_count * self.has_queries, INDEX)
        starts, indices, values = (
            np.zeros(block.line_count + 1, INDEX),
            np.empty(colons, INDEX),
            np.empty(colons, block.dtype),
        )
        addresses = (array.ctypes.data for array in (labels, queries, starts, indices, values))
        arguments = ctypes.byref(cursor), ctypes.byref(_Rows(self.dimension, self.has_queries, *addresses))

        def parse_line(line: bytes) -> bool:
            if not (words := words_of(line)):
                return False
            row, entries = cursor.rows, words[1 + self.has_queries :]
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
            hint = f" For a file that counts from 1, make it {self.dimension + 1}." * (int(index) == self.dimension)
            raise CntkError(problem + hint, block.location())
        return int(index), value
