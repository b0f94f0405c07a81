"""Arrays that stay on a device between steps."""

import weakref
from collections.abc import Hashable
from typing import Protocol

import numpy as np

from cntklite.core.types import Array


class DeviceCopy(Protocol):
    address: int

    def upload(self, array: Array) -> None: ...

    def download(self, array: Array) -> None: ...


class Resident:
    """A flat array and its copies on devices. Values move only when the other side asks for them.

    NumPy cannot tell when an array is written to, but it can tell when its last view is gone. So for as long as a
    view of `array` lives, each run on a device starts with an upload and, if it writes, ends with a download.
    """

    def __init__(self, memory: Array) -> None:
        self.memory = memory  # on the host, and out of date while `_ahead` is set
        self.copies: dict[Hashable, DeviceCopy] = {}  # by device
        self._current: set[DeviceCopy] = set()
        self._ahead: DeviceCopy | None = None
        self._loan: weakref.ref[Array] | None = None

    def __reduce__(self) -> tuple[type["Resident"], tuple[Array]]:
        return Resident, (self.array.copy(),)

    @property
    def array(self) -> Array:
        """The latest values. Writing to them takes effect."""
        self._fetch()
        loan = self._live_loan()
        if loan is None:
            # Behind a memoryview, so that further views keep this array alive rather than `memory`.
            loan = np.frombuffer(self.memory.data, self.memory.dtype)
            self._loan = weakref.ref(loan)
        self._current = set()
        return loan

    def before_host_run(self, *, writes: bool) -> None:
        self._fetch()
        if writes:
            self._current = set()

    def before_device_run(self, copy: DeviceCopy) -> None:
        if copy in self._current:
            return
        self._fetch()
        current = self._current  # if another thread takes `array` meanwhile, this is no longer the set that counts
        is_lent = self._live_loan() is not None
        copy.upload(self.memory)
        if not is_lent:
            current.add(copy)

    def after_device_write(self, copy: DeviceCopy) -> None:
        self._ahead = copy
        if self._live_loan() is None:
            self._current = {copy}
        else:
            self._fetch()

    def _live_loan(self) -> Array | None:
        return self._loan() if self._loan else None

    def _fetch(self) -> None:
        if self._ahead:
            self._ahead.download(self.memory)
            self._ahead = None
