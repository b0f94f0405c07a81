"""The log of a job."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TextIO

from cntklite.core.errors import CntkError, Location, printable
from cntklite.system.files import check_output
from cntklite.system.progress import print_above


class _Redirection(NamedTuple):
    path: Path
    mode: Literal["a", "w"]
    lines: list[str]


class Log:
    """Writes to standard error, as CNTK does, or to the file that `stderr=` names."""

    def __init__(self) -> None:
        self.timestamping = False
        self.uses_stderr = True  # of several ranks, only one does
        self.warning_count = 0
        self._file: TextIO | None = None
        self._waiting: _Redirection | None = None
        self._warned: set[str] = set()

    def line(self, text: str = "") -> None:
        """Writes one line. A name from a model or a data file cannot add others, or steer the terminal."""
        stamp = time.strftime("%m/%d/%Y %H:%M:%S: ") if self.timestamping and text else ""
        self._write(stamp + _with_only_tabs(text))

    def _write(self, line: str) -> None:
        if self._waiting:
            self._waiting.lines.append(line)
        elif self._file:
            try:
                print(line, file=self._file, flush=True)
            except OSError as error:
                raise CntkError(f"cannot write the log '{self._file.name}': {error.strerror}.") from None
        elif self.uses_stderr:
            print_above(line)

    def warn(self, message: str, location: Location | None = None) -> None:
        text = f"WARNING: {location}: {message}" if location else f"WARNING: {message}"
        if text not in self._warned:
            self._warned.add(text)
            self.warning_count += 1
            self.line(text)

    def redirect(self, path: Path, *, append: bool) -> None:
        """Sends further lines to a file. They are held back until `open_file`, while the job finds its inputs."""
        self.line(f"Redirecting stderr to file {path}")
        self._waiting = _Redirection(path, "a" if append else "w", [])

    def open_file(self) -> None:
        if not self._waiting:
            return
        (path, mode, lines), self._waiting = self._waiting, None
        check_output(path, "log")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open(mode, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise CntkError(f"cannot write the log '{path}': {error.strerror}.") from None
        for line in lines:
            self._write(line)

    def close(self, last_words: str = "") -> None:
        """Ends a log file. A full disk must not hide the error that ended the job."""
        with suppress(CntkError):
            self.open_file()
        if self._file:
            with suppress(CntkError, OSError), self._file:
                if last_words:
                    self.line(last_words)
            self._file = None


def _with_only_tabs(text: str) -> str:
    """The text with every control character but the tab spelled out."""
    return "\t".join(map(printable, text.split("\t")))


def failure_line(problem: object) -> str:
    return _with_only_tabs(f"EXCEPTION occurred: {problem}")
