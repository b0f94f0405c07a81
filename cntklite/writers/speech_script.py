"""The script of a speech writer, which has a line for each utterance."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cntklite.config.section import Section
from cntklite.core.errors import CntkError, Location, located, printable
from cntklite.system.files import atomic_write, check_output, local_path, read_lines
from cntklite.writers.writer import Output


class OutputScript:
    """Gives the nth utterance the nth line that is not blank."""

    def __init__(self, config: Section, output: Output) -> None:
        key = "file" if config.has_own("file") else "scpFile"
        self.path, self._named_at, self._output = config.path(key), config.where(key), output
        self._lines: list[tuple[str, Location]] = []
        self._used = 0

    def read(self, utterance_count: int | None) -> None:
        lines = enumerate(read_lines(self.path, "script file", self._named_at), 1)
        self._lines = [(line.strip(), Location(str(self.path), number)) for number, line in lines if line.strip()]
        if any("\0" in line for line, _ in self._lines):
            raise CntkError("the file is UTF-16 or binary; expected UTF-8 text.", Location(str(self.path)))
        if utterance_count not in (None, len(self._lines)):
            raise self._count_error(str(utterance_count))

    def check_paths(self, taken: dict[str, Location]) -> None:
        """Refuses a line that names an input, or a file among those `taken`, to which it adds its own."""
        for line, location in self._lines:
            with located(location):
                path = local_path(line)
            check_output(path, named_at=location, feeds_commands=True)
            if (other := taken.setdefault(os.path.realpath(path), location)) is not location:
                raise CntkError(printable(f"'{path}' is written at {other} too; expected a file of its own."), location)

    def next_line(self) -> tuple[str, Location]:
        if self._used == len(self._lines):
            raise self._count_error("more")
        self._used += 1
        return self._lines[self._used - 1]

    @contextmanager
    def next_file(self) -> Iterator[tuple[Path, BinaryIO]]:
        path = local_path(self.next_line()[0])
        with atomic_write(path, copy_of=self._output.copy_of, feeds_commands=True, tidies=False) as file:
            yield path, file

    def _count_error(self, utterances: str) -> CntkError:
        problem = f"'{self.path}' has {len(self._lines)} lines, and the reader {utterances} utterances"
        return CntkError(f"{problem}; expected a line for each.", self._named_at)
