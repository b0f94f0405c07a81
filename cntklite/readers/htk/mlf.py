"""The parser of master label files, which give each utterance's states as segments of time."""

import ctypes
import math
from array import array
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cntklite.core.errors import CntkError, Location, quoted, suggestion
from cntklite.readers.htk.script import utterance_key
from cntklite.readers.native.structures import FRAME_TIME, STATE_BYTES
from cntklite.readers.speech.labels import LabelSource
from cntklite.readers.speech.sources import text_file
from cntklite.readers.text.text_file import Block, quoted_bytes
from cntklite.system.files import decode

_HEADER = b"#!MLF!#"
_MAX_FRAMES = 2**31 - 1


class Segments:
    """The segments of the utterances in one or more files. Without `states`, the fourth field is the class."""

    def __init__(self, source: LabelSource, states: Mapping[bytes, int] | None) -> None:
        self._source, self._states = source, states
        self.keys: list[str] = []
        self.locations: list[Location] = []
        self.first_segments = array("q")  # of each utterance
        self.segments = array("i")  # the frames and then the class of each
        self._end: int | None = None  # the frames so far of the utterance that is open
        self._has_header = False
        usable = sorted(
            (name, label)
            for name, label in (states or {}).items()
            if len(name) <= STATE_BYTES and label < source.class_count
        )
        self._names = b"".join(name.ljust(STATE_BYTES, b"\0") for name, _ in usable)
        self._classes = np.array([label for _, label in usable], np.int32)

    def add_file(self, path: Path, named_at: Location) -> None:
        file, self._has_header = text_file(path, named_at), False
        for span in file.spans(file.marks[0], file.marks[-1]):
            self._add_block(file.block(*span))
        if self._end is not None:
            problem = f"the file ends inside the utterance {quoted(self.keys[-1])}; expected a line with only a dot."
            raise CntkError(problem, self.locations[-1])

    def _add_block(self, block: Block) -> None:
        cursor, end, segments = block.cursor, ctypes.c_int64(), np.empty((block.line_count, 2), np.int32)
        states = self._names, ctypes.c_void_p(self._classes.ctypes.data), ctypes.c_int64(len(self._classes))
        arguments = ctypes.byref(cursor), ctypes.byref(end), *states, ctypes.c_void_p(segments.ctypes.data)

        def add_plain_segments(library: ctypes.CDLL) -> None:
            if self._end is not None:
                end.value = self._end
                self.segments.frombytes(segments[: library.parse_segments(*arguments)].tobytes())
                self._end = end.value

        def add_line(line: bytes) -> bool:
            if line := line.strip():
                self._add_line(line, block.location())
            return bool(line)

        block.parse(add_plain_segments, add_line)

    def _add_line(self, line: bytes, location: Location) -> None:
        if self._end is not None:
            if line == b".":
                self._end = None
            else:
                self._end = self._add_segment(line, self._end, location)
        elif line.upper() == _HEADER:  # files that were joined have several
            self._has_header = True
        elif not self._has_header:
            raise CntkError(f"found {quoted_bytes(line)}; expected {_HEADER.decode()} first.", location)
        elif len(line) > 2 and line[0] == line[-1] == ord('"') and line.count(b'"') == 2:
            self.keys.append(utterance_key(decode(line[1:-1])).removeprefix("*/"))
            self.locations.append(location)
            self.first_segments.append(len(self.segments) // 2)
            self._end = 0
        else:
            raise CntkError(f'found {quoted_bytes(line)}; expected an utterance\'s name, such as "a.lab".', location)

    def _add_segment(self, line: bytes, expected_start: int, location: Location) -> int:
        """Adds a segment, and returns the frame at which it ends."""

        def error(problem: str, hint: str = "") -> CntkError:
            return CntkError(f"in the utterance {quoted(self.keys[-1])}, {problem}.{hint}", location)

        fields = line.split()
        try:
            start, stop, state = float(fields[0]), float(fields[1]), fields[2]
            if not 0 <= start <= stop < math.inf:
                raise ValueError
        except (ValueError, IndexError):
            expected = "a start, an end that is no earlier and a state, or a line with only a dot"
            raise error(f"found {quoted_bytes(line)}; expected {expected}") from None
        if start == stop:  # such as a short pause that the alignment passed over
            return expected_start
        if stop - start >= FRAME_TIME - 1:  # CNTK's way to tell times from frames
            start, stop = (start + FRAME_TIME / 2) // FRAME_TIME, (stop + FRAME_TIME / 2) // FRAME_TIME
        if start != expected_start:
            raise error(f"a segment starts at frame {start:.15g}; expected {expected_start}, with no hole or overlap")
        if stop > _MAX_FRAMES or not stop.is_integer():
            raise error(f"a segment ends at frame {stop:.15g}; expected a whole number up to {_MAX_FRAMES}")
        if self._states is None:
            if len(fields) != 4 or not fields[3].isdigit() or len(fields[3]) > 9:
                raise error(
                    f"found {quoted_bytes(line)}; expected a class as the last of four fields, or a labelMappingFile"
                )
            label = int(fields[3])
        elif (label := self._states.get(state, -1)) < 0:
            hint = suggestion(decode(state), map(decode, self._states))
            raise error(f"the state {quoted_bytes(state)} is not in the labelMappingFile", hint)
        if label >= self._source.class_count:
            raise error(f"the state {quoted_bytes(state)} is class {label}; {self._source.expected_class()}")
        self.segments.extend((int(stop - start), label))
        return int(stop)
