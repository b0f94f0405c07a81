"""Arrays that stay on a device between steps, and that know when they may have changed."""

import itertools
import weakref
from collections.abc import Hashable, Iterable
from typing import Protocol

import numpy as np

from cntklite.core.types import Array

_versions = itertools.count()


class DeviceCopy(Protocol):
    address: int

    def upload(self, array: Array) -> None: ...

    def download(self, array: Array) -> None: ...


class Watch:
    """Holds arrays that were worked out from Residents, and drops them once one of those may have changed."""

    def __init__(self, residents: Iterable["Resident"]) -> None:
        self.has_seen_change = False
        self.arrays: list[Array] | None = None
        for resident in residents:
            if not resident.watches:  # so far, runs have changed it without saying so
                resident.version = next(_versions)
            resident.watches.add(weakref.ref(self, resident.watches.discard))

    def hold(self, arrays: list[Array]) -> None:
        self.arrays = arrays
        if self.has_seen_change:  # in another thread, while the arrays were made
            self.arrays = None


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
        self._loans: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self.watches: set[weakref.ref[Watch]] = set()
        self.version = next(_versions)  # of no other Resident; it moves on with each change that is watched

    def __reduce__(self) -> tuple[type["Resident"], tuple[Array]]:
        return Resident, (self.array.copy(),)

    @property
    def array(self) -> Array:
        """The latest values. Writing to them takes effect."""
        self._fetch()
        # Behind a memoryview, so that further views keep this array alive rather than `memory`.
        loan = np.frombuffer(self.memory.data, self.memory.dtype)
        self._loans[id(loan)] = loan
        self._current = set()
        self.note_change()
        return loan

    @property
    def is_lent(self) -> bool:
        """Whether a view of `array` lives, through which the values may change unnoticed."""
        return bool(self._loans)

    def note_change(self) -> None:
        self.version = next(_versions)
        for reference in tuple(self.watches):
            if watch := reference():
                watch.has_seen_change = True
                watch.arrays = None
            self.watches.discard(reference)  # last, so that no other thread finds it gone while it still holds arrays

    def before_host_run(self, *, writes: bool) -> None:
        self._fetch()
        if writes:
            self._current = set()

    def before_device_run(self, copy: DeviceCopy) -> None:
        if copy in self._current:
            return
        self._fetch()
        current = self._current  # if another thread takes `array` meanwhile, this is no longer the set that counts
        is_lent = self.is_lent
        copy.upload(self.memory)
        if not is_lent:
            current.add(copy)

    def after_device_write(self, copy: DeviceCopy) -> None:
        self._ahead = copy
        if self.is_lent:
            self._fetch()
        else:
            self._current = {copy}
        if self.watches:
            self.note_change()

    def _fetch(self) -> None:
        if self._ahead:
            self._ahead.download(self.memory)
            self._ahead = None
