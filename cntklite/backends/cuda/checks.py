"""Lets the host learn of bad data without waiting for the step that finds it."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from cntklite.backends.cuda.device import Device, Memory
from cntklite.backends.cuda.staging import SLOTS
from cntklite.core.types import Array
from cntklite.matrix.requirements import Requirement
from cntklite.matrix.tensor import Buffer

MOST_UNSEEN_STEPS = SLOTS + 1  # the uploads have already waited for any step before these


def checked_buffers(checks: Iterable[Callable[[], None]], buffers: Iterable[Buffer]) -> dict[Buffer, Requirement]:
    """Returns those buffers that count the violations of a requirement, in the order of the checks."""
    by_array = {id(buffer.array): buffer for buffer in buffers}
    requirements = (check for check in checks if isinstance(check, Requirement))
    return {by_array[id(each.violations)]: each for each in requirements if id(each.violations) in by_array}


def _release(pinned: Array, events: list[Any]) -> None:
    pinned.base.free()  # type: ignore[union-attr]
    events.clear()


class Findings:
    """The violations that the last few steps have counted, on their way to the host.

    Each step counts in its block of inputs, at these `offsets`, where the counts start as zeros. The host looks at them
    a few steps later, and before it or another Program reads anything that is `guarded`. So no figure or parameter
    that bad data has touched leaves the device, and the error is the one that the CPU gives.
    """

    def __init__(
        self,
        device: Device,
        requirements: Mapping[Buffer, Requirement],
        offsets: Mapping[Buffer, int],
        guarded: list[Memory],
    ) -> None:
        self._device, self._guarded = device, guarded
        self._begin = min(offsets[buffer] for buffer in requirements)
        self._places = [(each, offsets[buffer] - self._begin) for buffer, each in requirements.items()]
        size = max(offset + each.violations.nbytes for each, offset in self._places)
        with device:
            self._rows = device.driver.pagelocked_empty((MOST_UNSEEN_STEPS, size), np.uint8)
            self._arrivals = [device.driver.Event(device.driver.event_flags.DISABLE_TIMING) for _ in self._rows]
            device.release_with(self, partial(_release, self._rows, self._arrivals))
        self._turns = cycle(range(MOST_UNSEEN_STEPS))
        self._unseen: deque[int] = deque()  # the turns, oldest first

    def collect(self, block: int) -> None:
        """Sends for the counts of the step that was just launched on the block at this address."""
        if not self._unseen:
            for memory in self._guarded:
                memory.open_checks.add(self.settle)
        elif len(self._unseen) == MOST_UNSEEN_STEPS:
            self._look_at_oldest()
        turn, stream = next(self._turns), self._device.stream
        self._device.driver.memcpy_dtoh_async(self._rows[turn], block + self._begin, stream)
        self._arrivals[turn].record(stream)
        self._unseen.append(turn)

    def settle(self) -> None:
        """Waits for all steps, and raises the error of the first that had bad data."""
        while self._unseen:
            self._look_at_oldest()
        self._close()

    def _look_at_oldest(self) -> None:
        turn = self._unseen[0]
        self._arrivals[turn].synchronize()
        for requirement, offset in self._places:
            counts = np.frombuffer(self._rows[turn], np.float64, len(requirement.violations), offset)
            if np.count_nonzero(counts):
                self._close()  # the later steps would never have run on the CPU
                requirement.violations[:] = counts
                requirement()
        self._unseen.popleft()

    def _close(self) -> None:
        self._unseen.clear()
        for memory in self._guarded:
            memory.open_checks.discard(self.settle)
