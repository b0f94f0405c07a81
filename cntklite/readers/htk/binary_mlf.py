"""The parser of binary master label files, which give each utterance's classes as runs of frames."""

from pathlib import Path

import numpy as np

from cntklite.core.cursor import Cursor
from cntklite.core.errors import Location, quoted
from cntklite.readers.htk.mlf import Segments
from cntklite.system.files import decode, read_bytes

_NUMBERED_KEYS, _NAMED_KEYS = 1, 2  # the format's versions


class BinarySegments(Segments):
    def add_file(self, path: Path, named_at: Location) -> None:
        file = Cursor(read_bytes(path, "data file", named_at), path, "It must be a binary master label file.")
        file.expect(b"MLF")
        version = file.integer("the version", 2)
        if version not in (_NUMBERED_KEYS, _NAMED_KEYS):
            raise file.error(f"the version is {version}; expected {_NUMBERED_KEYS} or {_NAMED_KEYS}")
        while not file.is_at_end:
            if version == _NUMBERED_KEYS:
                key = str(file.integer("a key", signed=False))
            else:
                key = decode(file.take(file.integer("the length of a key", 2, lowest=1), "a key"))
            self._add_utterance(key, file)

    def _add_utterance(self, key: str, file: Cursor) -> None:
        frames = file.integer("the number of frames")
        run_count = file.integer("the number of runs", 2, signed=False)
        runs = file.array(np.uint16, 2 * run_count, "runs").reshape(-1, 2).astype(np.int32)
        classes, lengths = runs.T
        if lengths.sum() != frames:
            raise file.error(f"the runs of the utterance {quoted(key)} have {lengths.sum()} frames; expected {frames}")
        if classes.max(initial=0) >= self._source.class_count:
            raise file.error(f"the utterance {quoted(key)} has class {classes.max()}; {self._source.expected_class()}")
        self.keys.append(key)
        self.locations.append(Location(str(file.path)))
        self.first_segments.append(len(self.segments) // 2)
        self.segments.frombytes(runs[lengths > 0, ::-1].tobytes())
