"""Picks the GPU for deviceId=auto: the least busy of those that the fewest other jobs have picked."""

import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

_MOST_JOBS_ON_A_GPU = 64  # that are spread evenly

_held: list[filelock.BaseFileLock] = []


def ranked(driver: Any, numbers: list[int]) -> dict[int, str]:
    """Returns the GPUs' addresses on the PCI bus by their numbers, the best GPU first.

    NVML is asked by address, since its own numbers follow neither CUDA_VISIBLE_DEVICES nor CUDA's order.
    """
    cards = {number: driver.Device(number) for number in numbers}
    addresses = {number: card.pci_bus_id() for number, card in cards.items()}
    sizes = {number: card.get_attribute(driver.device_attribute.MULTIPROCESSOR_COUNT) for number, card in cards.items()}
    scores = {number: 0.2 * size / max(sizes.values()) for number, size in sizes.items()}
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            scores = {number: score - _load(pynvml, addresses[number]) for number, score in scores.items()}
            pynvml.nvmlShutdown()
    return {number: addresses[number] for number in sorted(numbers, key=lambda number: -scores[number])}


def _load(nvml: Any, address: str) -> float:
    """Returns how busy a GPU is, with CNTK's weights. Not every card and driver gives every reading."""
    load, card = 0.0, nvml.nvmlDeviceGetHandleByPciBusId(address)
    with suppress(nvml.NVMLError):
        percent = nvml.nvmlDeviceGetUtilizationRates(card)
        load += 0.15 * percent.gpu / 75 + 0.1 * percent.memory / 60
    with suppress(nvml.NVMLError):
        memory = nvml.nvmlDeviceGetMemoryInfo(card)
        # In whole hundredths, so that the driver's own few megabytes do not decide between idle cards.
        load += 0.2 * round(memory.used / max(1, memory.total), 2)
    with suppress(nvml.NVMLError):
        if any(process.pid != os.getpid() for process in nvml.nvmlDeviceGetComputeRunningProcesses(card)):
            load += 0.6
    return load


@contextmanager
def claim(addresses: Mapping[int, str]) -> Iterator[int]:
    """Gives the first of the GPUs with the fewest claims. Unless the block fails, the process keeps its claim.

    Jobs that start together, such as MPI's ranks, all see the same idle GPUs. The claims spread them out.
    """
    number, lock = _first_free_place(addresses)
    try:
        yield number
    except BaseException:
        if lock:
            lock.release()
        raise
    if lock:
        _held.append(lock)


def _first_free_place(addresses: Mapping[int, str]) -> tuple[int, filelock.BaseFileLock | None]:
    # Users cannot lock each other's files, and a home folder may be on a file server that has no locks.
    user = zlib.crc32(os.fsencode(os.path.expanduser("~")))  # noqa: PTH111 (this never raises)
    for turn in range(_MOST_JOBS_ON_A_GPU):
        for number, address in addresses.items():
            with suppress(OSError):  # which a lock that is taken raises too
                name = f"cntklite-{user:x}-gpu-{address.replace(':', '-')}-{turn}.lock"
                lock = filelock.FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
                lock.acquire(blocking=False)
                return number, lock
    return next(iter(addresses)), None
