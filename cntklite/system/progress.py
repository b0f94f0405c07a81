"""The progress bar. It is the last line of a terminal, and does not exist where standard error is anything else."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_DELAY_SECONDS, _REDRAW_SECONDS = 0.5, 0.2  # so quick work shows no bar, and does not import rich
_ERASE = "\r\x1b[K"


class Task:
    """Some work that has a bar. The innermost one is shown."""

    def __init__(self, title: str, unit: str) -> None:
        self.title, self.unit = title, unit
        self.line = ""  # as last drawn
        self._due = time.monotonic() + _DELAY_SECONDS
        self._start: tuple[float, float] | None = None  # the time and the amount at the first sight of the work

    def is_due(self, done: float) -> bool:
        now = time.monotonic()
        self._start = self._start or (now, done)
        return now >= self._due and now > self._start[0]

    def show(self, done: float, total: float, remark: str = "") -> None:
        """Call it when `is_due` has said so."""
        from cntklite.system.progress_line import render

        assert self._start is not None
        if done < self._start[1]:  # the work has been set back
            self._start = time.monotonic(), done
            return
        rate = (done - self._start[1]) / (time.monotonic() - self._start[0])
        self.line = render(self.title, done, total, rate, self.unit, remark)
        _draw(self.line)
        self._due = time.monotonic() + _REDRAW_SECONDS


class _Tasks(threading.local):
    def __init__(self) -> None:
        self.open: list[Task] = []
        self.shown = ""


_tasks = _Tasks()


@contextmanager
def task(title: str, unit: str) -> Iterator[Task | None]:
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield None
        return
    _tasks.open.append(Task(title, unit))
    try:
        yield _tasks.open[-1]
    finally:
        _tasks.open.pop()
        _draw(_tasks.open[-1].line if _tasks.open else "")


def note_bytes_read(done: int, total: int) -> None:
    """For parsers, which cannot know whether they are loading a file or only a chunk in the middle of an epoch."""
    if _tasks.open and (innermost := _tasks.open[-1]).unit == "B" and innermost.is_due(done):
        innermost.show(done, total)


def print_above(text: str) -> None:
    """Writes a line to standard error."""
    sys.stderr.write(f"{_ERASE}{text}\n{_tasks.shown}" if _tasks.shown else f"{text}\n")
    sys.stderr.flush()


def _draw(line: str) -> None:
    if line or _tasks.shown:
        sys.stderr.write(_ERASE + line)
        sys.stderr.flush()
    _tasks.shown = line
