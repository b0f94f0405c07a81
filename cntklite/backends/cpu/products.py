"""Encodes matrix products, and finds memory for their packed weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cntklite.backends.shared.structures import Structure
from cntklite.core.types import CACHE_LINE
from cntklite.matrix.instructions import Instruction, MatMul
from cntklite.matrix.tensor import Buffer, Role, Tensor

if TYPE_CHECKING:
    from cntklite.backends.cpu.tape import Tape

MATMUL = Structure(
    "matmul.c",
    "MatMul",
    """m n k m_is_per_frame k_is_per_frame a_row_stride a_column_stride b_row_stride b_column_stride
    is_b_updated epilogue prepared""",
)

_MAX_LASTING_BYTES = 16 << 20  # larger weights come from main memory either way, and a second copy would be felt


class ProductEncoder:
    def __init__(self, instructions: list[Instruction]) -> None:
        self._written: set[Buffer] = {output.buffer for item in instructions for output in item.outputs}
        self._outside_loops = set(instructions)  # inside one, each step and each thread would fill the panels again

    def encode(self, item: MatMul, tape: Tape) -> tuple[list[Tensor], int]:
        """Returns a product's operands and the address of its settings.

        A column-major product is a row-major one with its factors swapped, so A is the right factor.
        """
        (left, right), (transpose_left, transpose_right) = item.factors, item.transposed
        rows, columns = item.product.shape
        others, epilogue = tape.epilogue(item)
        prepared = 0
        if item in self._outside_loops and _is_worth_keeping_packed(item):
            prepared = tape.prepared(item, [left], "panels", _packed_bytes(item))
        settings = tape.structure(
            MATMUL,
            m=columns,
            n=rows,
            k=left.shape[0 if transpose_left else 1],
            m_is_per_frame=item.product.axis is not None,
            k_is_per_frame=left.axis is not None,
            a_row_stride=1 if transpose_right else right.shape[0],
            a_column_stride=right.shape[0] if transpose_right else 1,
            b_row_stride=1 if transpose_left else left.shape[0],
            b_column_stride=left.shape[0] if transpose_left else 1,
            is_b_updated=left.buffer.role is Role.STATE and left.buffer in self._written,
            epilogue=epilogue,
            prepared=prepared,
        )
        return [right, left, *others], settings


def _packed_bytes(item: MatMul) -> int:
    """Room for the panels of any instruction set: each is at most a cache line wide, and has one spare row at most."""
    weights, rows = item.factors[0], item.product.shape[0]
    row_bytes = rows * weights.buffer.dtype.itemsize
    return (row_bytes + -row_bytes % CACHE_LINE) * (weights.size // rows + 1)


def _is_worth_keeping_packed(item: MatMul) -> bool:
    """The kernel may still choose to read the weights in place, so they must be a parameter.

    Transposed ones may go by dot products, which add in another order than packed ones.
    """
    is_parameter = item.factors[0].buffer.role is Role.STATE
    return is_parameter and not item.transposed[0] and _packed_bytes(item) <= _MAX_LASTING_BYTES
