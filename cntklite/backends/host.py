"""What the backends that work in host memory have in common."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from cntklite.backends.base import Executable
from cntklite.core.types import Array, aligned_zeros
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import Buffer


class HostExecutable(Executable):
    def __init__(self, program: Program, *, fuse: bool, share: bool) -> None:
        super().__init__(program, fuse=fuse, share=share)
        self.arena: Array = np.empty(0, np.uint8)
        self.offsets: dict[Buffer, int] = {}
        self._residents = [(b.resident, b in self.written_state) for b in self.buffers if b.resident]
        self._on_devices = [resident.copies for resident, _ in self._residents]
        self._written = [resident for resident, writes in self._residents if writes]
        self._watches = [resident.watches for resident in self._written]

    def run(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> None:
        if frames != self.frames:
            if self.frames is None or not self.pool.has_room(frames):
                afresh, self.frames = self.frames is None, None  # stays so if memory runs out
                size, self.offsets = self.pool.arrange(frames, afresh=afresh)
                self.arena = aligned_zeros(size, np.dtype(np.uint8))
                self._arena_moved()
            self.frames = frames
        if any(self._on_devices):
            for resident, writes in self._residents:
                resident.before_host_run(writes=writes)
        try:
            self._replay(frames, fed)
        finally:  # afterwards, since another thread may have begun to watch during the run
            if any(self._watches):
                for resident in self._written:
                    resident.note_change()
        self._check()

    def _copy_of(self, temporary: Buffer) -> Array:
        return self._temporary(temporary).copy()

    def _temporary(self, buffer: Buffer) -> Array:
        assert self.frames is not None
        return np.ndarray(buffer.count(self.frames), buffer.dtype, self.arena, self.offsets[buffer])

    def _arena_moved(self) -> None:
        """Called when the temporaries have new addresses."""

    @abstractmethod
    def _replay(self, frames: Mapping[str, int], fed: Mapping[Buffer, Array]) -> None: ...
