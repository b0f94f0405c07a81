"""The parser of master label files, which give each utterance's states as segments of time."""

import math
from array import array
from collections.abc import Mapping
from pathlib import Path

from cntklite.core.errors import CntkError, Location, quoted
from cntklite.readers.htk.script import utterance_key
from cntklite.readers.speech.labels import LabelSource
from cntklite.readers.speech.sources import text_file
from cntklite.readers.text.text_file import quoted_bytes
from cntklite.system.files import decode

_HEADER = b"#!MLF!#"
_FRAME_TIME = 100_000  # 10 ms, in HTK's units of 100 ns
_MAX_FRAMES = 2**31 - 1


class Segments:
    """The segments of the utterances in one or more files. Without `states`, the fourth field is the class."""

    def __init__(self, source: LabelSource, states: Mapping[bytes, int] | None) -> None:
        self._source, self._states = source, states
        self.keys: list[str] = []
        self.locations: list[Location] = []
        self.first_segments = array("q")  # of each utterance
        self.frames, self.classes = array("i"), array("i")  # of each segment
        self._end: int | None = None  # the frames so far of the utterance that is open
        self._has_header = False
        self._class_of = {state: index for state, index in (states or {}).items() if index < source.class_count}
        self._frame_of: dict[int, dict[bytes, int]] = {1: {}, _FRAME_TIME: {}}  # for the ends seen, in either unit

    def add_file(self, path: Path, named_at: Location) -> None:
        file, self._has_header = text_file(path, named_at), False
        for start, stop in file.spans(file.marks[0], file.marks[-1]):
            block = file.block(start, stop)
            self._add_lines(block.text[: block.size - 1].split(b"\n"), Location(file.name, start.line))
        if self._end is not None:
            problem = f"the file ends inside the utterance {quoted(self.keys[-1])}; expected a line with only a dot."
            raise CntkError(problem, self.locations[-1])

    def _add_lines(self, lines: list[bytes], first: Location) -> None:
        """There may be tens of millions, so a segment whose times and state are known takes only two look-ups."""
        add_frames, add_class, class_of, end = self.frames.append, self.classes.append, self._class_of, self._end
        last_time, frame_of = None, self._frame_of[1]
        for number, line in enumerate(lines, first.line):
            fields = line.split(None, 3)
            if len(fields) > 2 and fields[0] == last_time and end is not None:
                stop, label = frame_of.get(fields[1], 0), class_of.get(fields[2])
                if stop > end and label is not None:
                    add_frames(stop - end)
                    add_class(label)
                    end, last_time = stop, fields[1]
                    continue
            self._end, last_time = end, None
            if fields:
                self._add_line(line.strip(), Location(first.file, number))
            end = self._end
            if end and end < _FRAME_TIME - 1 and len(fields) > 2:
                for unit, known in self._frame_of.items():
                    if fields[1] == b"%d" % (end * unit):
                        last_time, frame_of, known[fields[1]] = fields[1], known, end
        self._end = end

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
            self.first_segments.append(len(self.frames))
            self._end = 0
        else:
            raise CntkError(f'found {quoted_bytes(line)}; expected an utterance\'s name, such as "a.lab".', location)

    def _add_segment(self, line: bytes, expected_start: int, location: Location) -> int:
        """Adds a segment, and returns the frame at which it ends."""

        def error(problem: str) -> CntkError:
            return CntkError(f"in the utterance {quoted(self.keys[-1])}, {problem}.", location)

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
        if stop - start >= _FRAME_TIME - 1:  # CNTK's way to tell times from frames
            start, stop = (start + _FRAME_TIME / 2) // _FRAME_TIME, (stop + _FRAME_TIME / 2) // _FRAME_TIME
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
            raise error(f"the state {quoted_bytes(state)} is not in the labelMappingFile")
        if label >= self._source.class_count:
            raise error(f"the state {quoted_bytes(state)} is class {label}; {self._source.expected_class()}")
        self.frames.append(int(stop - start))
        self.classes.append(label)
        return int(stop)
