"""The log of a job."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from cntklite.core.errors import CntkError, Location
from cntklite.system.progress import print_above


class Log:
    """Writes to standard error, as CNTK does, or to the file that `stderr=` names."""

    def __init__(self) -> None:
        self.timestamping = False
        self.uses_stderr = True  # of several ranks, only one does
        self.warning_count = 0
        self._file: TextIO | None = None
        self._warned: set[str] = set()

    def line(self, text: str = "") -> None:
        stamp = time.strftime("%m/%d/%Y %H:%M:%S: ") if self.timestamping and text else ""
        if self._file:
            try:
                print(stamp + text, file=self._file, flush=True)
            except OSError as error:
                raise CntkError(f"cannot write the log '{self._file.name}': {error.strerror}.") from None
        elif self.uses_stderr:
            print_above(stamp + text)

    def warn(self, message: str, location: Location | None = None) -> None:
        text = f"WARNING: {location}: {message}" if location else f"WARNING: {message}"
        if text not in self._warned:
            self._warned.add(text)
            self.warning_count += 1
            self.line(text)

    def redirect(self, path: Path, *, append: bool) -> None:
        self.line(f"Redirecting stderr to file {path}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a" if append else "w", encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise CntkError(f"cannot write the log '{path}': {error.strerror}.") from None

    def close(self, last_words: str = "") -> None:
        """Ends a log file. A full disk must not hide the error that ended the job."""
        if self._file:
            with suppress(CntkError, OSError), self._file:
                if last_words:
                    self.line(last_words)
            self._file = None


def failure_line(problem: object) -> str:
    return f"EXCEPTION occurred: {problem}"
