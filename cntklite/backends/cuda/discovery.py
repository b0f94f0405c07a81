"""Finds the GPUs of this machine."""

import threading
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
        raise UnavailableError("pycuda is not installed; it comes with cntklite's gpu extra") from None
    except ImportError as error:
        raise UnavailableError(f"pycuda found no NVIDIA driver that it can use ({error})") from None
    try:
        driver.init()
    except driver.Error as error:
        raise UnavailableError(f"NVIDIA's driver offers no GPU ({error})") from None
    return driver


def gpu_count() -> int:
    try:
        return int(_driver().Device.count())
    except UnavailableError:
        return 0


def open_device(number: int | None) -> Device:
    """Opens the GPU of this number, or with None the first that works. Raises UnavailableError if none can be used."""
    if any(device.is_inherited for device in list(_opened.values())):
        raise UnavailableError("this process was forked from one that uses a GPU")
    with _opening:
        if number in _opened or (number is None and _opened):
            return _opened[min(_opened) if number is None else number]
        driver = _driver()
        count = driver.Device.count()
        if number is not None and number >= count > 0:
            present = ", ".join(f"{index} ({driver.Device(index).name()})" for index in range(count))
            raise CntkError(
                f"there is no GPU {number}; this machine has {present}. Give one of these, auto, or -1 for the CPU."
            )
        problem: CntkError = UnavailableError("NVIDIA's driver offers no GPU")
        for candidate in range(count) if number is None else range(count)[number : number + 1]:
            try:
                _opened[candidate] = Device(driver, candidate)
                return _opened[candidate]
            except (driver.Error, CntkError) as error:
                problem = _reason(candidate, error, driver)
        raise problem


def _reason(number: int, error: Exception, driver: Any) -> CntkError:
    """Says why a GPU cannot be used. One that is merely full is an error, since the user can do something about it."""
    if isinstance(error, UnavailableError | OutOfMemoryError):
        return error
    if isinstance(error, driver.MemoryError):
        return OutOfMemoryError(number, str(error))
    first_line = str(getattr(error, "cause", error)).splitlines()[0]
    return UnavailableError(f"GPU {number} cannot be used ({first_line})")
