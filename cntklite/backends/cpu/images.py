"""Chooses the kernel for each convolution of a tape, and encodes its settings."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

import numpy as np

from cntklite.backends.cpu.convolution import ConvolutionPlan, Machine
from cntklite.backends.cpu.correlation import plan_for_correlation
from cntklite.backends.cpu.pooled import PooledConvolution
from cntklite.backends.cpu.winograd import plan_for_winograd
from cntklite.core.types import aligned_zeros
from cntklite.matrix.instructions import Instruction
from cntklite.matrix.tensor import Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape


class ImageEncoder:
    """A tape's convolutions use the same scratch in turn. They find it through a word, as its size comes last."""

    def __init__(self, library: ctypes.CDLL, threads: int) -> None:
        self._machine = Machine.of(library)
        self._threads = threads
        self._scratch_address = np.zeros(1, np.int64)
        self.scratch = np.zeros(0, np.uint8)

    def encode(self, item: Instruction, tape: Tape) -> tuple[str, list[Tensor], int]:
        """Returns the name of the instruction's kernel, its operands and the address of its settings."""
        if isinstance(item, PooledConvolution):
            return item.encode(tape)
        machine = self._machine
        plan = plan_for_winograd(item, machine) or plan_for_correlation(item, machine) or ConvolutionPlan(item, machine)
        return plan.encode(tape, self._scratch_for)

    def _scratch_for(self, size: int) -> int:
        """Makes the scratch at least this many bytes long, and returns the address of the word that points to it."""
        if size > self.scratch.size:
            self.scratch = aligned_zeros(size, np.dtype(np.uint8))
            self._scratch_address[0] = self.scratch.ctypes.data
        return self._scratch_address.ctypes.data
