"""deviceId=auto takes the least busy GPU. The driver, NVML and the devices are mocks."""

import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from cntklite.backends.cuda import choice, discovery
from cntklite.backends.cuda.device import OutOfMemoryError
from cntklite.backends.cuda.libraries import UnavailableError


class DriverError(Exception):
    pass


class NvmlError(Exception):
    pass


@dataclass
class Card:
    bus: int
    percent: int | None = 0  # None if the card does not say
    used: float = 0
    processes: tuple[int, ...] = ()
    multiprocessors: int = 80
    failure: Exception | None = None

    def pci_bus_id(self):
        return f"0000:{self.bus:02X}:00.0"

    def get_attribute(self, _):
        return self.multiprocessors

    def utilization(self):
        if self.percent is None:
            raise NvmlError
        return SimpleNamespace(gpu=self.percent, memory=self.percent // 2)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Returns a function that installs cards in CUDA's order. NVML also knows an idle one that CUDA does not see."""

    def install(*cards):
        def device(_, number):
            if cards[number].failure:
                raise cards[number].failure
            return SimpleNamespace(number=number, is_inherited=False)

        def card(number):
            return cards[number]

        card.count = lambda: len(cards)
        attributes = SimpleNamespace(MULTIPROCESSOR_COUNT=0)
        driver = SimpleNamespace(Device=card, Error=DriverError, MemoryError=MemoryError, device_attribute=attributes)
        nvml = SimpleNamespace(
            NVMLError=NvmlError,
            nvmlInit=lambda: None,
            nvmlShutdown=lambda: None,
            nvmlDeviceGetHandleByPciBusId={card.pci_bus_id(): card for card in (Card(0), *cards)}.__getitem__,
            nvmlDeviceGetUtilizationRates=Card.utilization,
            nvmlDeviceGetMemoryInfo=lambda card: SimpleNamespace(used=card.used * 2**34, total=2**34),
            nvmlDeviceGetComputeRunningProcesses=lambda card: [SimpleNamespace(pid=pid) for pid in card.processes],
        )
        monkeypatch.setitem(sys.modules, "pynvml", nvml)
        monkeypatch.setattr(discovery, "_driver", lambda: driver)
        monkeypatch.setattr(discovery, "Device", device)
        return nvml

    monkeypatch.setattr(discovery, "_opened", {})
    monkeypatch.setattr(choice, "_held", [])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield install
    for lock in choice._held:
        lock.release()


def new_job(excluded=()):
    discovery._opened.clear()
    return discovery.open_device(None, excluded).number


@pytest.mark.parametrize(
    ("cards", "best"),
    [
        pytest.param([Card(9), Card(3), Card(5)], 0, id="all idle"),
        pytest.param([Card(9, used=0.0003), Card(3, used=0.0002)], 0, id="the driver's own memory"),
        pytest.param([Card(9, percent=90), Card(3, percent=40), Card(5, percent=10)], 2, id="utilization"),
        pytest.param([Card(9, used=0.9), Card(3, used=0.1), Card(5, used=0.5)], 1, id="memory"),
        pytest.param([Card(9, multiprocessors=20), Card(3)], 1, id="size"),
        pytest.param([Card(9, processes=(1,)), Card(3, percent=30, multiprocessors=20)], 1, id="another program"),
        pytest.param([Card(9, processes=(os.getpid(),)), Card(3)], 0, id="this program"),
        pytest.param([Card(9, percent=None, used=0.9), Card(3, percent=None)], 1, id="a missing reading"),
        pytest.param([Card(9, failure=DriverError("busy")), Card(3, percent=90)], 1, id="one does not open"),
    ],
)
def test_the_least_busy_gpu_is_taken(machine, cards, best):
    machine(*cards)
    assert new_job() == best


@pytest.mark.parametrize("is_installed", [True, False])
def test_without_nvml_the_largest_is_taken(machine, monkeypatch, is_installed):
    def no_library():
        raise NvmlError

    machine(Card(1, multiprocessors=20), Card(2, percent=90)).nvmlInit = no_library
    if not is_installed:
        monkeypatch.setitem(sys.modules, "pynvml", None)
    assert new_job() == 1


def test_a_process_keeps_its_choice(machine):
    machine(Card(1, percent=90), Card(2))
    assert [discovery.open_device(number).number for number in (None, None, 0, None)] == [1, 1, 0, 1]


def test_jobs_take_the_gpus_in_turn_from_the_least_busy(machine):
    machine(Card(1, percent=90), Card(2), Card(3, percent=10))
    assert [new_job() for _ in range(7)] == [1, 2, 0, 1, 2, 0, 1]


def test_jobs_still_run_where_they_cannot_claim(machine, tmp_path, monkeypatch):
    machine(Card(1, percent=90), Card(2))
    (tmp_path / "file").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file"))
    assert [new_job(), new_job()] == [1, 1]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="the mocks reach the jobs by a fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_processes_that_start_together_spread_out_and_leave_no_claim(machine):
    machine(Card(1), Card(2), Card(3))
    context = multiprocessing.get_context("fork")
    together, choices = context.Barrier(6), context.SimpleQueue()

    def rank():
        together.wait(30)
        choices.put(new_job())
        together.wait(30)

    ranks = [context.Process(target=rank) for _ in range(6)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert [process.exitcode for process in ranks] == [0] * 6
    assert Counter(choices.get() for _ in ranks) == {0: 2, 1: 2, 2: 2}
    assert [new_job(), new_job()] == [0, 1]


def test_excluded_gpus_are_left_alone(machine):
    machine(Card(1), Card(2, percent=90), Card(3, percent=50))
    assert [new_job(excluded=[0]), new_job(excluded=[0, 2])] == [2, 1]
    with pytest.raises(UnavailableError, match="excludedDevices leaves no GPU"):
        new_job(excluded=[0, 1, 2])


def test_a_full_gpu_is_an_error_if_no_other_works(machine):
    machine(Card(1, failure=DriverError("too old")), Card(2, failure=OutOfMemoryError(1, "none is free")))
    with pytest.raises(OutOfMemoryError):
        new_job()
    assert not choice._held
