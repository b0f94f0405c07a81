"""CUDA graphs, which launch all the kernels of a step with one call."""

from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL, byref, c_int, c_ulonglong, c_void_p
from functools import cache, partial

from cntklite.backends.cuda.device import Device
from cntklite.backends.cuda.libraries import CallError, Signatures, bind
from cntklite.system.host import host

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


class Graph:
    """A CUDA graph of what `work` launches, with frozen arguments.

    `work` must have run before, so that all is loaded.
    """

    def __init__(self, device: Device, work: Callable[[], None]) -> None:
        driver, stream = _driver(), device.stream.handle
        captured, instance = c_void_p(), c_void_p()
        try:
            driver.cuStreamBeginCapture_v2(stream, _THREAD_LOCAL)
            work()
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
