"""Encodes loops and the products in them, and finds memory for their packed weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from cntklite.backends.cpu.loops import LeanLoop, PointingShift, StepProduct, is_plain
from cntklite.backends.shared.geometry import Space
from cntklite.backends.shared.structures import Structure
from cntklite.core.types import CACHE_LINE, aligned_zeros
from cntklite.matrix.instructions import Instruction, Loop
from cntklite.matrix.tensor import Buffer, Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape

LOOP = Structure(
    "loop.c",
    "Loop",
    """forwards body body_length last_body last_body_length pointer_count pointers binding_count can_part_sequences
    weights frame_cost""",
)
STEP_PRODUCT = Structure(
    "step_product.c", "StepProduct", "m n k gates b_row_stride b_column_stride epilogue panels prepared"
)

_PRODUCTS_PER_OPERATION = 8  # a product does this many while a map does one element


class LoopEncoder:
    """A loop packs its weights before its first step. All loops of a tape use the same memory for that in turn."""

    def __init__(self, instructions: list[Instruction], buffers: Mapping[Buffer, int]) -> None:
        self._buffers = buffers
        self._offsets: dict[Instruction, int] = {}
        size = 0
        for loop in (item for item in instructions if isinstance(item, Loop)):
            end = 0
            for product in _products_in(loop):
                self._offsets[product] = end
                end += _packed_bytes(product)
            size = max(size, end)
        self._panels = aligned_zeros(size, np.dtype(np.uint8))

    def encode(self, loop: Loop, tape: Tape) -> int:
        """Returns the address of a loop's settings."""
        pointers = [self._buffers[item.outputs[0].buffer] for item in loop.body if isinstance(item, PointingShift)]
        last_body = loop.last_body if isinstance(loop, LeanLoop) else loop.body
        weights = sum(product.factors[0].size for product in _products_in(loop))
        return tape.structure(
            LOOP,
            forwards=loop.forwards,
            body=tape.encode(loop.body),
            body_length=len(loop.body),
            last_body=tape.encode(last_body),
            last_body_length=len(last_body),
            pointer_count=len(pointers),
            pointers=tape.words(pointers),
            binding_count=len(self._buffers),
            can_part_sequences=all(map(is_plain, loop.body)),
            weights=weights,
            frame_cost=weights // _PRODUCTS_PER_OPERATION + sum(output.size for output in loop.outputs),
        )

    def encode_product(self, item: StepProduct, tape: Tape) -> tuple[list[Tensor], int]:
        """Returns a product's operands and the address of its settings. As in any product, A is the right factor."""
        (weights, frames), is_transposed = item.factors, item.transposed[0]
        rows, columns = item.product.shape
        gates = len(item.gates) or 1
        others, epilogue = _gated_epilogue(item, tape) if item.gates else tape.epilogue(item)
        settings = tape.structure(
            STEP_PRODUCT,
            m=columns,
            n=rows // gates,
            k=frames.shape[0],
            gates=gates,
            b_row_stride=1 if is_transposed else weights.shape[0],
            b_column_stride=weights.shape[0] if is_transposed else 1,
            epilogue=epilogue,
            panels=self._panels.ctypes.data + self._offsets[item],
            prepared=tape.prepared(item, [weights], f"step panels {is_transposed} {gates}", _packed_bytes(item)),
        )
        return [frames, weights, *others], settings


def _products_in(loop: Loop) -> list[StepProduct]:
    return [item for item in loop.body if isinstance(item, StepProduct)]


def _packed_bytes(item: StepProduct) -> int:
    """Room for the panels of any instruction set: each is at most a cache line wide, and has one spare row at most."""
    weights, rows, gates = item.factors[0], item.product.shape[0], len(item.gates) or 1
    row_bytes = rows // gates * weights.buffer.dtype.itemsize
    return gates * (row_bytes + -row_bytes % CACHE_LINE) * (weights.size // rows + 1)


def _gated_epilogue(item: StepProduct, tape: Tape) -> tuple[list[Tensor], int]:
    assert item.epilogue is not None
    loads, width = item.inputs[2:], item.epilogue.shape[0]
    views = item.gates + loads + item.outputs
    strides: list[tuple[int, ...]] = [(view.strides[0], view.frame_stride) for view in views]
    return loads + item.outputs, tape.map(item.epilogue, item.gates + loads, Space([width, 1], -1, strides))
