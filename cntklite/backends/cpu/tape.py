"""Encodes instructions as the structures of kernels/*.h, all of whose fields are 64-bit words."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cntklite.backends.cpu import structures
from cntklite.backends.cpu.images import ImageEncoder
from cntklite.backends.cpu.loop_encoding import LoopEncoder
from cntklite.backends.cpu.loops import PointingShift
from cntklite.backends.cpu.maps import Assembly, MachineStep
from cntklite.backends.cpu.products import ProductEncoder
from cntklite.backends.cpu.step_products import StepProduct
from cntklite.backends.shared.geometry import Space, collapse, settings_words
from cntklite.backends.shared.structures import Structure
from cntklite.core.types import Array
from cntklite.matrix.instructions import CONVOLUTIONS, Instruction, Loop, Map, MatMul, Op, Product, matrix_strides
from cntklite.matrix.tensor import Buffer, Tensor

# The operands that a kernel indexes by absolute frame, so a loop must not move them along.
UNMOVED_OPERANDS: dict[Op, tuple[int, ...]] = {
    **dict.fromkeys([Op.SHIFT, Op.GATHER], (0,)),
    **dict.fromkeys([Op.DENSIFY, Op.SPARSE_ARGMAX, Op.SPARSE_MATMUL], (1, 2)),
}


@dataclass(eq=False)
class Preparation:
    """What a kernel works out from some of its inputs, and can be spared while those stay the same."""

    instruction: Instruction
    sources: Sequence[Tensor]
    layout: str
    size: int
    words: Array  # a Prepared of kernels.h

    def point_at(self, memory: Array | None, *, is_filled: bool) -> None:
        address = 0 if memory is None else memory.ctypes.data
        self.words[:] = structures.PREPARED.words({"data": address, "is_filled": is_filled})


class Tape:
    """Owns the encoded words, which must live as long as C may read them."""

    def __init__(
        self,
        library: ctypes.CDLL,
        instructions: list[Instruction],
        buffers: Mapping[Buffer, int],
        axes: Mapping[str | None, int],
        threads: int,
    ) -> None:
        self.library, self.threads = library, threads
        self._buffers, self._axes = buffers, axes
        self.preparations: list[Preparation] = []
        self._blocks: list[Array] = []
        self._products = ProductEncoder(instructions)
        self._loops = LoopEncoder(instructions, buffers)
        self.images = ImageEncoder(library, threads)
        self._encoded: dict[Instruction, list[int]] = {}

    def words(self, values: Iterable[int]) -> int:
        """Stores the values and returns their address."""
        self._blocks.append(
            values.astype(np.int64) if isinstance(values, np.ndarray) else np.fromiter(values, np.int64)
        )
        return self._blocks[-1].ctypes.data

    def structure(self, structure: Structure, /, **fields: int) -> int:
        """Stores one structure and returns its address."""
        return self.words(structure.words(fields))

    def encode(self, instructions: list[Instruction]) -> int:
        for item in instructions:
            if item not in self._encoded:
                self._encoded[item] = self._instruction(item)
        return self.words(word for item in instructions for word in self._encoded[item])

    def prepared(self, item: Instruction, sources: Sequence[Tensor], layout: str, size: int) -> int:
        """Returns the address of a Prepared, for `size` bytes that the item's kernel makes from some of its inputs.

        Other kernels get the same bytes if they have the same sources and `layout`, so that text must name everything
        else on which the bytes depend.
        """
        self.preparations.append(Preparation(item, sources, layout, size, np.zeros(2, np.int64)))
        return self.preparations[-1].words.ctypes.data

    def function(self, name: str) -> int:
        return ctypes.cast(getattr(self.library, name), ctypes.c_void_p).value or 0

    def _instruction(self, item: Instruction) -> list[int]:
        kernel, operands, settings = self.images.encode(item, self) if item.op in CONVOLUTIONS else self._common(item)
        fields = {
            "kernel": self.function(kernel),
            "axis": self._axes[item.axis],
            "operand_count": len(operands),
            "operands": self.words(word for operand in operands for word in self._operand(operand)),
            "settings": settings,
        }
        return structures.INSTRUCTION.words(fields)

    def _common(self, item: Instruction) -> tuple[str, list[Tensor], int]:
        operands = item.inputs + item.outputs
        if isinstance(item, Map):
            settings = self.map(item, item.inputs, collapse(operands, has_frames=item.axis is not None, least_rank=2))
        elif isinstance(item, StepProduct):
            return "kernel_step_product", *self._loops.encode_product(item, self)
        elif isinstance(item, MatMul):
            operands, settings = self._products.encode(item, self)
        elif isinstance(item, Loop):
            operands = [item.step_starts]
            settings = self._loops.encode(item, self)
        else:
            for index in UNMOVED_OPERANDS.get(item.op, ()):
                operands[index] = replace(operands[index], frame_stride=0)
            settings = self.words(settings_words(item))
        return "kernel_pointing_shift" if isinstance(item, PointingShift) else f"kernel_{item.op}", operands, settings

    def _operand(self, view: Tensor) -> list[int]:
        size = view.buffer.dtype.itemsize
        return structures.OPERAND.words(
            {
                "buffer": self._buffers[view.buffer],
                "offset": view.offset * size,
                "frame_stride": view.frame_stride * size,
            }
        )

    def _map_step(self, step: MachineStep) -> list[int]:
        # A formula reads three sources whatever its arity, so the first stands in for any that it lacks.
        sources = {f"source[{index}]": place for index, place in enumerate((step.sources * 3)[:3])}
        return structures.MAP_STEP.words({"run": self.function(step.function), "target": step.target, **sources})

    def map(self, item: Map, inputs: list[Tensor], space: Space) -> int:
        assembly = Assembly(item, inputs, space.strides)
        return self.structure(
            structures.MAP,
            operand_count=len(space.strides),
            output_count=len(item.outputs),
            register_count=assembly.register_count,
            scalar_count=assembly.scalar_count,
            step_count=len(assembly.steps),
            steps=self.words(word for step in assembly.steps for word in self._map_step(step)),
            rank=len(space.sizes),
            frame_dimension=space.frame_dimension,
            sizes=self.words(space.sizes),
            strides=self.words(stride for strides in space.strides for stride in strides),
        )

    def epilogue(self, item: Product) -> tuple[list[Tensor], int]:
        """Returns the operands of a product's epilogue, without the product itself, and the address of its map."""
        rows, (epilogue, product, loads) = item.product.shape[0], item.as_epilogue()
        others = loads + epilogue.outputs
        strides: list[tuple[int, ...]] = [(1, rows), *(matrix_strides(view, rows) or () for view in others)]
        return others, self.map(epilogue, [product, *loads], Space([rows, item.product.size // rows], -1, strides))
