"""Moves minibatches to the device while earlier steps compute."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np

from cntklite.core.types import Array

SLOTS = 3  # one being filled, one on the bus, and one waiting for the device to finish its step


class _Slot:
    """Page-locked memory, and a place on the device for its contents to wait in."""

    def __init__(self, driver: Any) -> None:
        self.host: Array = np.empty(0, np.uint8)
        self.landing: Any = None
        self.arrived = driver.Event(driver.event_flags.DISABLE_TIMING)
        self.taken = driver.Event(driver.event_flags.DISABLE_TIMING)


class Staging:
    """A ring of slots through which inputs travel.

    They always end up at one address, since a graph cannot follow them elsewhere.
    """

    def __init__(self, driver: Any, compute: Any, transfer: Any, allocate: Callable[[int], Any]) -> None:
        self._driver, self._compute, self._transfer, self._allocate = driver, compute, transfer, allocate
        self._slots = cycle([_Slot(driver) for _ in range(SLOTS)])

    def send(self, spans: list[tuple[int, int]], fill: Callable[[Array], None], target: int) -> None:
        """Sends these spans of the bytes that `fill` writes.

        They reach `target` after the work launched so far, and before any that follows.
        """
        driver, slot, size = self._driver, next(self._slots), spans[-1][1]
        slot.taken.synchronize()  # which also keeps the host from running more than a few steps ahead
        if slot.host.size < size:
            self._grow(slot, max(size, slot.host.size * 3 // 2))
        fill(slot.host)
        landing, spans = int(slot.landing), [(begin, end) for begin, end in spans if end > begin]
        for begin, end in spans:
            driver.memcpy_htod_async(landing + begin, slot.host[begin:end], self._transfer)
        slot.arrived.record(self._transfer)
        self._compute.wait_for_event(slot.arrived)
        for begin, end in spans:
            driver.memcpy_dtod_async(target + begin, landing + begin, end - begin, self._compute)
        slot.taken.record(self._compute)

    def _grow(self, slot: _Slot, size: int) -> None:
        if slot.host.size:
            # At once, while the context is current: a traceback may keep a view of the old memory for long.
            pinned, slot.host = slot.host.base, np.empty(0, np.uint8)
            pinned.free()  # type: ignore[union-attr]
        slot.landing = None
        slot.landing = self._allocate(size)
        slot.host = self._driver.pagelocked_empty(size, np.uint8)
