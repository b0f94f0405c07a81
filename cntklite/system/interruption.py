"""SIGINT and SIGTERM as a request to stop at the next safe point."""

import signal
import threading
import time
from types import FrameType
from typing import TYPE_CHECKING, Any, Self

from cntklite.system.host import host

if TYPE_CHECKING:
    from cntklite.system.ranks import Ranks  # the command imports this module before NumPy

_ECHO_SECONDS = 1  # a launcher often passes on a signal that the process has had already


class Interrupted(KeyboardInterrupt):
    """The job has stopped in good order. The message is empty if another rank gives it."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class Interruption:
    """A context in which a signal only sets `signal_number`. A second Ctrl-C stops at once."""

    def __init__(self, ranks: "Ranks") -> None:
        self.signal_number = 0
        self._ranks, self._time = ranks, 0.0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            for number in (signal.SIGINT, host.TERMINATION_SIGNAL):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._before[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _: FrameType | None) -> None:
        if not self.signal_number:
            self.signal_number, self._time = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._time > _ECHO_SECONDS:
            raise KeyboardInterrupt

    def stop_if_asked(self, place: str) -> None:
        """Raises on all ranks if any has had a signal. Call it once all that must be saved has been."""
        if number := max(self._ranks.each(self.signal_number)):
            message = f"Interrupted {place}. Run the same command again to go on from there, unless makeMode is false."
            raise Interrupted(message if self._ranks.is_main else "", number)
