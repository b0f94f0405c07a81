"""One GPU: its context, its stream, its kernels and its memory."""

import atexit
import ctypes
import gc
import itertools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

from cntklite.backends.cuda import cublas
from cntklite.backends.cuda.compiler import Compiler, kernel_file
from cntklite.backends.cuda.libraries import CallError, UnavailableError, newest_cuda
from cntklite.backends.cuda.staging import Staging
from cntklite.core.errors import CntkError
from cntklite.core.types import Array

_NON_BLOCKING = 1  # a stream that does not wait for other libraries' work on the default stream


class OutOfMemoryError(CntkError):
    def __init__(self, number: int, detail: str) -> None:
        super().__init__(
            f"GPU {number} ran out of memory ({detail}). Try a smaller minibatchSize or network, "
            "end other programs that use this GPU, or run on the CPU with deviceId=-1."
        )


class DeviceError(CntkError):
    def __init__(self, number: int, cause: Exception) -> None:
        super().__init__(f"GPU {number} failed: {cause}. Try cudaGraphs=false, cuBLAS=false or deviceId=-1.")
        self.cause = cause


class Device:
    """One GPU. All work happens inside `with device`, which lets one thread in at a time and makes the context current.

    The context is never left current, because pycuda aborts the process if a thread ends that way. Nor is anything
    freed when Python happens to collect it, which may be on a thread without the context or in the middle of a capture.
    """

    def __init__(self, driver: Any, number: int) -> None:
        self.driver, self.number = driver, number
        card = driver.Device(number)
        self.name: str = card.name()
        self.total_bytes: int = card.total_memory()
        self.multiprocessors: int = card.get_attribute(driver.device_attribute.MULTIPROCESSOR_COUNT)
        self._cuda = newest_cuda(driver, card)
        self._compiler = Compiler("sm_{}{}".format(*card.compute_capability()), self._cuda)
        self._modules: dict[tuple[str, str], Any] = {}
        self._cublas: dict[bool, cublas.Cublas | None] = {}
        self._workspaces: list[Memory] = []
        self._releases: dict[int, Callable[[], object]] = {}
        self._tickets = itertools.count()
        self._unwanted: list[int] = []
        self._lock = threading.RLock()
        self._depth = 0
        self._process = os.getpid()
        self._is_closed = False
        self._context = card.retain_primary_context()
        atexit.register(self._close)
        with self:
            self.stream = driver.Stream(_NON_BLOCKING)
            self.staging = Staging(driver, self.stream, driver.Stream(_NON_BLOCKING), self._allocate)
            self.kernel(kernel_file("frames.cu"), "shift", "float")  # shows whether the driver takes NVRTC's code

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the device. CUDA does not work there."""
        return os.getpid() != self._process

    def __enter__(self) -> Self:
        if self.is_inherited:
            raise CntkError(
                "a forked process cannot use the GPU that its parent opened. "
                "Start it with multiprocessing's spawn method, or load the model with device='cpu'."
            )
        self._lock.acquire()
        try:
            if self._is_closed:
                raise CntkError(f"GPU {self.number} has been closed, because the process is ending.")
            if not self._depth:
                self._context.push()
        except BaseException:
            self._lock.release()
            raise
        self._depth += 1
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        try:
            self._depth -= 1
            if not self._depth:
                self._leave()
        finally:
            self._lock.release()
        if isinstance(error, self.driver.MemoryError) or (isinstance(error, CallError) and error.is_out_of_memory):
            raise OutOfMemoryError(self.number, str(error)) from None
        if isinstance(error, self.driver.Error | CallError):
            raise DeviceError(self.number, error) from None

    def _leave(self) -> None:
        self._depth = 1  # so that what is collected meanwhile only joins the list
        try:
            if self._unwanted:
                with suppress(self.driver.Error, CallError):  # a failed device says so at its next use
                    self._release_unwanted()
        finally:
            self._depth = 0
            self._context.pop()

    def kernel(self, source: str, name: str, precision: str) -> Any:
        if (source, precision) not in self._modules:
            self._modules[source, precision] = self.driver.module_from_buffer(self._compiler.cubin(source, precision))
        return self._modules[source, precision].get_function(name)

    def cublas(self, *, tf32: bool) -> cublas.Cublas | None:
        """Returns the device's cuBLAS handle, or None if cuBLAS is not installed."""

        def workspace() -> int:
            self._workspaces.append(Memory(self, cublas.WORKSPACE_BYTES))
            return self._workspaces[-1].address

        with self:
            if tf32 not in self._cublas:
                try:
                    self._cublas[tf32] = cublas.Cublas(self.stream.handle, workspace, self._cuda, tf32=tf32)
                except UnavailableError:
                    self._cublas[tf32] = None
            return self._cublas[tf32]

    def _allocate(self, size: int) -> Any:
        with suppress(self.driver.MemoryError):
            return self.driver.mem_alloc(size)
        gc.collect()  # a network that is no longer used may still hold some
        self._release_unwanted()
        try:
            return self.driver.mem_alloc(size)
        except self.driver.MemoryError:
            free, total = (f"{amount / 2**20:,.0f}" for amount in self.driver.mem_get_info())
            raise OutOfMemoryError(
                self.number, f"{size / 2**20:,.0f} MiB more is needed; {free} of {total} MiB is free"
            ) from None

    def allocate_for(self, owner: object, size: int) -> int:
        """The address of memory that lasts as long as the owner."""
        with self:
            allocation = self._allocate(max(1, size))
            self.release_with(owner, allocation.free)
            return int(allocation)

    def release_with(self, owner: object, release: Callable[[], object]) -> None:
        """Arranges to call `release` once the owner is gone and the work that was launched has ended."""
        ticket = next(self._tickets)
        self._releases[ticket] = release
        weakref.finalize(owner, self._discard, ticket).atexit = False

    def _discard(self, ticket: int) -> None:
        self._unwanted.append(ticket)
        if not self.is_inherited and self._lock.acquire(blocking=False):
            try:
                if not self._is_closed:
                    with suppress(self.driver.Error), self:
                        pass  # whoever leaves last releases it
            finally:
                self._lock.release()

    def _release_unwanted(self) -> None:
        self.stream.synchronize()
        while self._unwanted:
            self._releases.pop(self._unwanted.pop())()

    def _close(self) -> None:
        if self.is_inherited:
            # A forked process must not free what belongs to its parent, so it keeps everything to the very end.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
            return
        with self._lock:
            with suppress(CntkError), self:
                self.driver.Context.synchronize()
                for handle in filter(None, self._cublas.values()):
                    handle.close()
                self._unwanted = list(self._releases)
            self._is_closed = True
            while self.driver.Context.get_current() is self._context:  # an interrupt came between a push and its pop
                self._context.pop()
            self._context.detach()  # after this, pycuda drops its remaining objects quietly


class Memory:
    """Bytes on a device."""

    def __init__(self, device: Device, size: int) -> None:
        self.device, self.size = device, size
        self.address = device.allocate_for(self, size)
        # Each raises an error if the steps that used these bytes had bad data, and then leaves the set.
        self.open_checks: set[Callable[[], None]] = set()

    def upload(self, array: Array) -> None:
        with self.device as device:
            device.driver.memcpy_htod_async(self.address, array, device.stream)
            device.stream.synchronize()

    def settle(self, but: Callable[[], None] | None = None) -> None:
        """Makes the open checks, which waits for their steps. The device must be current."""
        for check in list(self.open_checks):
            if check != but:
                check()

    def download(self, array: Array, offset: int = 0) -> None:
        with self.device as device:
            self.settle()
            device.driver.memcpy_dtoh_async(array, self.address + offset, device.stream)
            device.stream.synchronize()
