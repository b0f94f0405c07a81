"""Encodes loops and the products in them, and finds memory for their packed weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from cntklite.backends.cpu.loops import LeanLoop, PointingShift, is_plain
from cntklite.backends.cpu.step_products import StepProduct
from cntklite.backends.shared.geometry import Space
from cntklite.backends.shared.structures import Structure
from cntklite.core.types import aligned_zeros
from cntklite.matrix.instructions import Instruction, Loop, Map, MatMul
from cntklite.matrix.tensor import Buffer, Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape

LOOP = Structure(
    "loop.c",
    "Loop",
    """forwards body body_length last_body last_body_length pointer_count pointers binding_count can_part_sequences
    suits_lockstep weights feed_weights frame_cost""",
)
FACTORS = Structure("step_product.c", "Factors", "first_operand k row_stride column_stride panels prepared")
STEP_PRODUCT = Structure(
    "step_product.c",
    "StepProduct",
    "m n gates own feed start_operand start_stride bias_operand epilogue epilogue_operand",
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
                for part in [product, product.feed.product] if product.feed else [product]:
                    self._offsets[part] = end
                    end += _packed_bytes(product, part)
            size = max(size, end)
        self._panels = aligned_zeros(size, np.dtype(np.uint8))

    def encode(self, loop: Loop, tape: Tape) -> int:
        """Returns the address of a loop's settings."""
        pointers = [self._buffers[item.outputs[0].buffer] for item in loop.body if isinstance(item, PointingShift)]
        last_body = loop.last_body if isinstance(loop, LeanLoop) else loop.body
        products, are_all_plain = _products_in(loop), all(map(is_plain, loop.body))
        weights = sum(product.factors[0].size for product in products)
        feed_weights = sum(product.feed.product.factors[0].size for product in products if product.feed)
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
            can_part_sequences=are_all_plain,
            # In lockstep the threads wait for each other after a map too, which one would otherwise do alone.
            suits_lockstep=are_all_plain and sum(isinstance(item, Map) for item in loop.body) <= len(products),
            weights=weights,
            feed_weights=feed_weights,
            frame_cost=(weights + feed_weights) // _PRODUCTS_PER_OPERATION
            + sum(output.size for output in loop.outputs),
        )

    def encode_product(self, item: StepProduct, tape: Tape) -> tuple[list[Tensor], int]:
        """Returns a product's operands and the address of its settings. As in any product, A is the right factor."""
        operands = [*item.factors[::-1], *(item.feed.product.factors[::-1] if item.feed else ())]

        def added(tensor: Tensor | None) -> int:
            if tensor is None:
                return 0
            operands.append(tensor)
            return len(operands) - 1

        others, epilogue = _gated_epilogue(item, tape) if item.gates else tape.epilogue(item)
        settings = tape.structure(
            STEP_PRODUCT,
            m=item.product.shape[1],
            n=item.product.shape[0] // item.gate_count,
            gates=item.gate_count,
            own=self._factors(item, item, 0, tape),
            feed=self._factors(item, item.feed.product, 2, tape) if item.feed else 0,
            start_operand=added(item.start),
            start_stride=0 if item.start is None else item.start.frame_stride,
            bias_operand=added(item.feed.bias if item.feed else None),
            epilogue=epilogue,
            epilogue_operand=len(operands),
        )
        return operands + others, settings

    def _factors(self, item: StepProduct, part: MatMul, first_operand: int, tape: Tape) -> int:
        (weights, frames), is_transposed = part.factors, part.transposed[0]
        layout = f"step panels {is_transposed} {item.gate_count}"
        return tape.structure(
            FACTORS,
            first_operand=first_operand,
            k=frames.shape[0],
            row_stride=1 if is_transposed else weights.shape[0],
            column_stride=weights.shape[0] if is_transposed else 1,
            panels=self._panels.ctypes.data + self._offsets[part],
            prepared=tape.prepared(item, [weights], layout, _packed_bytes(item, part)),
        )


def _products_in(loop: Loop) -> list[StepProduct]:
    return [item for item in loop.body if isinstance(item, StepProduct)]


def _packed_bytes(item: StepProduct, part: MatMul) -> int:
    """Room for the panels of any instruction set: each is at most a cache line wide, and has one spare row at most."""
    return item.padded_rows * (part.factors[1].shape[0] + 1) * item.product.buffer.dtype.itemsize


def _gated_epilogue(item: StepProduct, tape: Tape) -> tuple[list[Tensor], int]:
    assert item.epilogue is not None
    loads, outputs, width = item.loads, item.epilogue.outputs, item.epilogue.shape[0]
    views = item.gates + loads + outputs
    strides: list[tuple[int, ...]] = [(view.strides[0], view.frame_stride) for view in views]
    return loads + outputs, tape.map(item.epilogue, item.gates + loads, Space([width, 1], -1, strides))
