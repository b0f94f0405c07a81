"""CUDA graphs, which launch many kernels with one call."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL, byref, c_int, c_ulonglong, c_void_p
from functools import cache, partial

from cntklite.backends.cuda.device import Device
from cntklite.backends.cuda.launcher import Call
from cntklite.backends.cuda.libraries import CallError, Signatures, bind
from cntklite.system.host import host

# The numbers of time steps that a loop has graphs for. The longest serves until a shorter one covers the rest.
CHUNKS = (1, 2, 4, 8, 12, 16, 20, 24, 28, 32)
_THREAD_LOCAL = 1  # so that other threads may go on using CUDA during a capture


@cache
def _driver() -> CDLL:
    functions: Signatures = {
        "cuStreamBeginCapture_v2": [c_void_p, c_int],
        "cuStreamEndCapture": [c_void_p, c_void_p],
        "cuGraphInstantiateWithFlags": [c_void_p, c_void_p, c_ulonglong],
        "cuGraphLaunch": [c_void_p, c_void_p],
        "cuGraphDestroy": [c_void_p],
        "cuGraphExecDestroy": [c_void_p],
    }
    return bind(host.CUDA_DRIVER, functions)


def _launch_each(calls: list[Call]) -> None:
    for call in calls:
        call()


class Graph:
    """A CUDA graph of what the calls launch, with frozen arguments.

    Their kernels must have run before, so that all is loaded.
    """

    def __init__(self, device: Device, calls: list[Call]) -> None:
        driver, stream = _driver(), device.stream.handle
        captured, instance = c_void_p(), c_void_p()
        try:
            driver.cuStreamBeginCapture_v2(stream, _THREAD_LOCAL)
            _launch_each(calls)
        except BaseException:
            with suppress(CallError):  # the stream is useless until its capture ends
                driver.cuStreamEndCapture(stream, byref(captured))
                driver.cuGraphDestroy(captured)
            raise
        driver.cuStreamEndCapture(stream, byref(captured))
        try:
            driver.cuGraphInstantiateWithFlags(byref(instance), captured, 0)
        finally:
            driver.cuGraphDestroy(captured)
        device.release_with(self, partial(driver.cuGraphExecDestroy, instance))
        self.launch = partial(driver.cuGraphLaunch, instance, stream)


class Stretch:
    """Launches that follow each other. Once they are captured, one call replays them."""

    def __init__(self, calls: list[Call]) -> None:
        self.calls = calls
        self._graph: Graph | None = None

    def launch(self) -> None:
        if self._graph:
            self._graph.launch()
        elif self.calls:
            _launch_each(self.calls)

    def capture(self, device: Device) -> None:
        if self.calls and not self._graph:
            self._graph = Graph(device, self.calls)


class ChunkedLoop:
    """The launches of a loop for any number of time steps. `calls_for(count)` gives those of the next so many."""

    def __init__(self, calls_for: Callable[[int], list[Call]]) -> None:
        self._chunks = [Stretch(calls_for(count)) for count in CHUNKS]

    def launch(self, steps: int) -> None:
        whole_chunks, rest = divmod(steps, CHUNKS[-1])
        for _ in range(whole_chunks):
            self._chunks[-1].launch()
        if rest:
            self._chunks[bisect_left(CHUNKS, rest)].launch()

    def capture(self, device: Device) -> None:
        for chunk in self._chunks:
            chunk.capture(device)
