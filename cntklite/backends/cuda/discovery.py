"""Finds the GPUs of this machine."""

import threading
from collections.abc import Collection
from typing import Any

from cntklite.backends.cuda.device import Device, OutOfMemoryError
from cntklite.backends.cuda.libraries import UnavailableError
from cntklite.core.errors import CntkError

_opened: dict[int, Device] = {}
_opening = threading.Lock()


def _driver() -> Any:
    try:
        from pycuda import driver
    except ModuleNotFoundError:
        advice = "on Linux, `conda env create -f tools/gpu/environment.yml` in the clone installs it"
        raise UnavailableError(f"pycuda is not installed ({advice})") from None
    except ImportError as error:
        raise UnavailableError(f"pycuda found no NVIDIA driver that it can use ({error})") from None
    try:
        driver.init()
    except driver.Error as error:
        raise UnavailableError(f"NVIDIA's driver offers no GPU ({error})") from None
    return driver


def open_device(number: int | None, excluded: Collection[int] = ()) -> Device:
    """Opens the GPU of this number, or with None the least busy one that works and is not excluded.

    Raises UnavailableError if none can be used.
    """
    if any(device.is_inherited for device in list(_opened.values())):
        raise UnavailableError("this process was forked from one that uses a GPU")
    with _opening:
        for device in _opened.values():
            if device.number == number or (number is None and device.number not in excluded):
                return device
        driver = _driver()
        count = driver.Device.count()
        if not count:
            raise UnavailableError("NVIDIA's driver offers no GPU")
        if number is None:
            return _open_best(driver, [index for index in range(count) if index not in excluded])
        if number >= count:
            present = ", ".join(f"{index} ({driver.Device(index).name()})" for index in range(count))
            raise CntkError(
                f"there is no GPU {number}; this machine has {present}. Give one of these, auto, or -1 for the CPU."
            )
        return _open(driver, number)


def _open_best(driver: Any, numbers: list[int]) -> Device:
    if not numbers:
        raise UnavailableError("excludedDevices leaves no GPU")
    if len(numbers) == 1:
        return _open(driver, numbers[0])
    from cntklite.backends.cuda import choice  # most machines have nothing to choose from

    candidates, problems = choice.ranked(driver, numbers), []
    while candidates:
        try:
            with choice.claim(candidates) as number:
                return _open(driver, number)
        except CntkError as problem:
            problems.append(problem)
            del candidates[number]
    raise next((problem for problem in problems if isinstance(problem, OutOfMemoryError)), problems[0])


def _open(driver: Any, number: int) -> Device:
    try:
        _opened[number] = Device(driver, number)
    except (driver.Error, CntkError) as error:
        raise _reason(number, error, driver) from None
    return _opened[number]


def _reason(number: int, error: Exception, driver: Any) -> CntkError:
    """Says why a GPU cannot be used. One that is merely full is an error, since the user can do something about it."""
    if isinstance(error, UnavailableError | OutOfMemoryError):
        return error
    if isinstance(error, driver.MemoryError):
        return OutOfMemoryError(number, str(error))
    first_line = str(getattr(error, "cause", error)).splitlines()[0]
    return UnavailableError(f"GPU {number} cannot be used ({first_line})")
