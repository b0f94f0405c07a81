"""Progress bars for long work. They exist only where standard error is a terminal."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cntklite.core.errors import printable

if TYPE_CHECKING:
    from rich.progress import TaskID

    from cntklite.system.progress_bars import Bars

_DELAY_SECONDS, _REDRAW_SECONDS = 0.5, 0.2  # so quick work shows no bar, and does not import rich


class Task:
    """Some work that gets a bar once it has taken a while."""

    def __init__(self, title: str, unit: str) -> None:
        self.title, self.unit = title, unit
        self._due = time.monotonic() + _DELAY_SECONDS
        self._id: TaskID | None = None
        self._done = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def show(self, done: float, total: float, remark: str = "") -> None:
        """Draws the bar. Call it only when `is_due` has said so, since drawing takes longer than a small step."""
        from cntklite.system.progress_bars import Bars

        bars = _open.bars = _open.bars or Bars()
        title, remark, done = printable(self.title), printable(remark), min(done, total)
        if self._id is None:
            self._id = bars.add_task(title, total=total, completed=int(done), unit=self.unit, remark=remark)
        elif done < self._done:  # the work has been set back, so its speed is measured anew
            bars.reset(self._id, completed=int(done))
        else:
            bars.update(self._id, description=title, total=total, completed=done, remark=remark, refresh=True)
        self._done, self._due = done, time.monotonic() + _REDRAW_SECONDS

    def close(self) -> None:
        if (bars := _open.bars) and self._id is not None:
            if len(bars.tasks) == 1:
                bars.stop()
                _open.bars = None
            else:
                bars.remove_task(self._id)
                bars.refresh()


class _OpenTasks(threading.local):
    def __init__(self) -> None:
        self.tasks: list[Task] = []  # the innermost is last
        self.bars: Bars | None = None  # while any of them is shown


_open = _OpenTasks()


@contextmanager
def task(title: str, unit: str) -> Iterator[Task | None]:
    """Gives a Task for the work within it, or None where no bar can be shown."""
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield None
        return
    _open.tasks.append(Task(title, unit))
    try:
        yield _open.tasks[-1]
    finally:
        _open.tasks.pop().close()


def note_bytes_read(done: int, total: int) -> None:
    """Moves the bar of a file that is being loaded. A parser may also call it for a chunk, within an epoch."""
    if _open.tasks and (innermost := _open.tasks[-1]).unit == "B" and innermost.is_due():
        innermost.show(done, total)


def print_above(text: str) -> None:
    """Writes a line to standard error, above any bars."""
    if _open.bars:
        _open.bars.print_above(text)
    else:
        sys.stderr.write(f"{text}\n")
        sys.stderr.flush()
