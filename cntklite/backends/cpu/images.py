"""Chooses the kernel for each convolution of a tape, and encodes its settings."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

import numpy as np

from cntklite.backends.cpu.convolution import ConvolutionPlan, Machine
from cntklite.backends.cpu.image_structures import CONVOLUTION_PLAN
from cntklite.backends.cpu.winograd import plan_for_winograd
from cntklite.core.types import aligned_zeros
from cntklite.matrix.instructions import Instruction, Product
from cntklite.matrix.tensor import Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape


class ImageEncoder:
    """A tape's convolutions use the same scratch in turn. They find it through a word, as its size comes last."""

    def __init__(self, library: ctypes.CDLL, threads: int) -> None:
        self._machine = Machine(*(ctypes.c_int64 * 3).in_dll(library, "machine"))
        self._threads = threads
        self._scratch_address = np.zeros(1, np.int64)
        self.scratch = np.zeros(0, np.uint8)

    def encode(self, item: Instruction, tape: Tape) -> tuple[str, list[Tensor], int]:
        """Returns the name of the instruction's kernel, its operands and the address of its settings."""
        if winograd := plan_for_winograd(item, self._machine):
            return winograd.encode(tape, self._scratch_for)
        plan = ConvolutionPlan(item, self._machine, tape.words)
        scratch = self._scratch_for(plan.scratch_bytes(self._threads))
        others, epilogue = tape.epilogue(item) if isinstance(item, Product) else (item.outputs, 0)
        settings = tape.structure(CONVOLUTION_PLAN, **plan.fields(), scratch=scratch, epilogue=epilogue)
        return f"kernel_{item.op}", item.inputs[:2] + others, settings

    def _scratch_for(self, size: int) -> int:
        """Makes the scratch at least this many bytes long, and returns the address of the word that points to it."""
        if size > self.scratch.size:
            self.scratch = aligned_zeros(size, np.dtype(np.uint8))
            self._scratch_address[0] = self.scratch.ctypes.data
        return self._scratch_address.ctypes.data
