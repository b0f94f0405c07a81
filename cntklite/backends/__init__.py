"""Backends replay Programs. They know the op table and nothing about nodes."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cntklite.backends.base import Executable
from cntklite.backends.cpu.executable import CpuExecutable
from cntklite.backends.cpu.library import instruction_sets
from cntklite.backends.cuda.options import GpuOptions
from cntklite.core.errors import CntkError, quoted
from cntklite.matrix.program import Program
from cntklite.system.cores import thread_count

if TYPE_CHECKING:
    from cntklite.backends.cuda.executable import Gpu


@dataclass(frozen=True)
class Backend:
    """Where and how Programs run."""

    instruction_set: str | None  # of the C kernels; None selects the NumPy reference, unless there is a `gpu`
    threads: int = 1
    share_buffers: bool = True
    fuse: bool = True
    notice: str = ""  # for the log: which GPU this is, or why it is not what was asked for
    gpu: "Gpu | None" = None

    @property
    def name(self) -> str:
        """The device's name as CNTK's logs spell it."""
        return f"GPU {self.gpu.device.number}" if self.gpu else "CPU"

    def compile(self, program: Program) -> Executable:
        if self.gpu:
            return self.gpu.compile(program, fuse=self.fuse, share=self.share_buffers)
        if self.instruction_set is None:
            from cntklite.backends.reference.executable import ReferenceExecutable

            return ReferenceExecutable(program, fuse=self.fuse, share=self.share_buffers)
        return CpuExecutable(program, self.instruction_set, self.threads, fuse=self.fuse, share=self.share_buffers)


def select_backend(
    device: str | int = "auto",
    threads: int = 0,
    *,
    share_buffers: bool = True,
    options: GpuOptions | None = None,
    excluded: Collection[int] = (),
) -> Backend:
    """Returns the backend for a `device`, which is CNTK's deviceId or "reference".

    `threads` of 0 or less leaves that many cores unused. "auto" never takes a GPU that is `excluded`.
    """
    name = str(device).lower()
    if name == "reference":
        return Backend(None, share_buffers=share_buffers)
    if name not in ("auto", "cpu") and not name.removeprefix("-").isdecimal():
        raise CntkError(f"the device is {quoted(str(device))}; expected auto, cpu, -1, a GPU's number or reference.")
    if name != "auto" and not name.isdecimal():
        return _cpu(threads, share_buffers)

    from cntklite.backends.cuda.discovery import open_device
    from cntklite.backends.cuda.libraries import UnavailableError

    try:
        opened = open_device(None if name == "auto" else int(name), excluded)
        from cntklite.backends.cuda.executable import Gpu

        gpu = Gpu(opened, options or GpuOptions())
    except UnavailableError as reason:
        return replace(_cpu(threads, share_buffers), notice=f"Using the CPU for deviceId={device}: {reason}.")
    return Backend(None, share_buffers=share_buffers, notice=f"Using {gpu}.", gpu=gpu)


def _cpu(threads: int, share_buffers: bool) -> Backend:
    return Backend(instruction_sets()[0], thread_count(threads), share_buffers)
