"""Turns instructions into kernel launches, for one shape of minibatch."""

import math
from collections.abc import Callable
from typing import Any

from cntklite.backends.cuda import codegen
from cntklite.backends.cuda.compiler import THREADS, kernel_file
from cntklite.backends.cuda.cublas import MAX_DIMENSION, Cublas
from cntklite.backends.cuda.image_launches import ImageLauncher
from cntklite.backends.cuda.inputs import ALIGNMENT
from cntklite.backends.cuda.launcher import epilogue_arguments
from cntklite.backends.cuda.op_launches import OpLauncher
from cntklite.backends.cuda.passes.stages import staged
from cntklite.backends.cuda.task_launches import TaskLauncher
from cntklite.backends.cuda.tasks import TASK_OPS
from cntklite.core.types import precision_name
from cntklite.matrix.instructions import Instruction, MatMul, Op, Product

_LEAST_PANELS = 2  # in each part of a sum over frames that several blocks share


class Launcher(TaskLauncher, ImageLauncher, OpLauncher):
    def _lower(self, item: Instruction) -> None:
        self._axis, self._frames = item.axis, self._block.frames[item.axis] if item.axis else 1
        LOWERINGS[item.op](self, item)

    def in_stages(self, item: Instruction) -> None:
        """Launches an instruction that the passes may have left whole. Its stages then meet in scratch memory."""
        stages, offsets, end = staged(item), {}, 0
        for buffer in (output.buffer for stage in stages for output in stage.outputs):
            if buffer not in self._addresses:
                offsets[buffer] = end
                end += math.ceil(buffer.width * buffer.dtype.itemsize / ALIGNMENT) * ALIGNMENT
        self._addresses |= {buffer: self._scratch(end) + offset for buffer, offset in offsets.items()}
        for stage in stages:
            if isinstance(stage, Product):
                self.convolve(stage)
            else:
                self.tasks(stage)

    def matmul(self, item: MatMul) -> None:
        (left, right), (transpose_left, transpose_right) = item.factors, item.transposed
        rows, columns = item.product.shape
        terms, sums_frames = left.shape[0 if transpose_left else 1], left.axis is not None
        sizes = (rows, columns, terms * self._frames) if sums_frames else (rows, columns * self._frames, terms)
        # cuBLAS must be told sizes and addresses, and only the device knows those of a time step.
        if self._cublas and self._loop_body is None and not item.epilogue and max(sizes) <= MAX_DIMENSION:
            self._matmul_by_cublas(item, self._cublas, sizes)
            return
        fills_device = codegen.LARGE_TILES.tiles(*sizes[:2]) >= self._device.multiprocessors
        tiling = codegen.LARGE_TILES if fills_device else codegen.SMALL_TILES
        tiles, parts = tiling.tiles(*sizes[:2]), 1
        if sums_frames and not fills_device and tiles <= codegen.MOST_SHARED_TILES:
            parts = max(1, min(self._resident_blocks // tiles, sizes[2] // (_LEAST_PANELS * tiling.depth)))
        part_bytes = tiles * tiling.rows * tiling.columns * self._dtype.itemsize
        self._launch(
            codegen.product_source(*item.as_epilogue(), tiling),
            "product",
            self._blocks(tiles * parts, THREADS),
            *(rows, columns, terms, sums_frames),
            *(parts, self._scratch(parts * part_bytes) if parts > 1 else 0),
            *((left, terms, 1) if transpose_left else (left, 1, rows)),
            *((right, 1, columns) if transpose_right else (right, terms, 1)),
            *epilogue_arguments(item),
        )

    def _matmul_by_cublas(self, item: MatMul, cublas: Cublas, sizes: tuple[int, int, int]) -> None:
        left, right = item.factors
        if left.axis and not self._block.is_exact:
            blocks = self._blocks(self._frames * max(left.size, right.size) // 8 + 1)
            self._launch(
                kernel_file("frames.cu"), "clear_absent", blocks, left, right, left.size, right.size, self._frames
            )
        addresses = (self._address(left), self._address(right), self._address(item.product))
        self._calls.append(cublas.product(precision_name(self._dtype), item.transposed, sizes, addresses))


LOWERINGS: dict[Op, Callable[[Launcher, Any], None]] = {
    **dict.fromkeys(TASK_OPS, Launcher.in_stages),
    Op.MATMUL: Launcher.matmul,
    **dict.fromkeys([Op.RANK, Op.TOP_K], Launcher.runs),
    Op.SHIFT: Launcher.move_frames,
    Op.GATHER: Launcher.gather,
    Op.PUT: Launcher.move_frames,
    Op.NDCG1: Launcher.ndcg1,
    Op.EDIT_DISTANCE: Launcher.edit_distance,
    Op.LAMBDA_RANK: Launcher.lambda_rank,
    **dict.fromkeys([Op.CTC, Op.VITERBI], Launcher.block_per_sequence),
    **dict.fromkeys([Op.ROTATED_DOT, Op.ROTATED_SUM], Launcher.rotation),
    Op.UNIFORM: Launcher.uniform,
    Op.ONE_HOT: Launcher.one_hot,
    Op.DENSIFY: Launcher.densify,
    Op.SPARSE_ARGMAX: Launcher.sparse_argmax,
    Op.SPARSE_MATMUL: Launcher.sparse_matmul,
    Op.SPARSE_OUTER: Launcher.sparse_outer,
    **dict.fromkeys([Op.CONVOLVE, Op.CONVOLVE_BACK], Launcher.in_stages),
    Op.CORRELATE: Launcher.correlate,
    **dict.fromkeys([Op.MAX_POOL, Op.MAX_UNPOOL, Op.MEAN_POOL, Op.MEAN_UNPOOL], Launcher.pooling),
    **dict.fromkeys([Op.PICK, Op.REGION_POOL], Launcher.pooling),
    Op.REGION_UNPOOL: Launcher.region_unpool,
}
