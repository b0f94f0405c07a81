"""Turns instructions into kernel launches, for one shape of minibatch."""

from collections.abc import Callable
from typing import Any

from cntklite.backends.cuda import codegen
from cntklite.backends.cuda.compiler import THREADS, kernel_file
from cntklite.backends.cuda.cublas import MAX_DIMENSION, Cublas
from cntklite.backends.cuda.image_launches import ImageLauncher
from cntklite.backends.cuda.launcher import (
    DOUBLE_BYTES,
    Arguments,
    epilogue_arguments,
    reduction_team,
    with_strides,
)
from cntklite.backends.cuda.op_launches import FILES_OF_RUNS, OpLauncher
from cntklite.backends.shared.geometry import SETTINGS, collapse, settings_words
from cntklite.core.types import precision_name
from cntklite.matrix.instructions import Instruction, Map, MatMul, Op


class Launcher(ImageLauncher, OpLauncher):
    def _lower(self, item: Instruction) -> None:
        self._axis, self._frames = item.axis, self._block.frames[item.axis] if item.axis else 1
        LOWERINGS[item.op](self, item)

    def map(self, item: Map) -> None:
        operands, size = item.inputs + item.outputs, item.outputs[0].size
        space = collapse(operands, has_frames=item.axis is not None, least_rank=1)
        strided = with_strides(operands, space.strides)
        source = codegen.map_source(item, len(space.sizes))
        self._launch(source, "map", self._blocks(self._frames * size), size, *space.sizes[:-1], *strided)

    def matmul(self, item: MatMul) -> None:
        (left, right), (transpose_left, transpose_right) = item.factors, item.transposed
        rows, columns = item.product.shape
        terms, sums_frames = left.shape[0 if transpose_left else 1], left.axis is not None
        sizes = (rows, columns, terms * self._frames) if sums_frames else (rows, columns * self._frames, terms)
        # cuBLAS must be told sizes and addresses, and only the device knows those of a time step.
        if self._cublas and self._loop_body is None and max(sizes) <= MAX_DIMENSION:
            self._matmul_by_cublas(item, self._cublas, sizes)
            return
        fills_device = codegen.LARGE_TILES.tiles(*sizes[:2]) >= self._device.multiprocessors
        tiling = codegen.LARGE_TILES if fills_device else codegen.SMALL_TILES
        self._launch(
            codegen.product_source(*item.as_epilogue(), tiling),
            "product",
            self._blocks(tiling.tiles(*sizes[:2]), THREADS),
            *(rows, columns, terms, sums_frames),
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
        if item.epilogue:
            self._addresses[item.product.buffer] = self._scratch(sizes[0] * sizes[1] * self._dtype.itemsize)
        addresses = (self._address(left), self._address(right), self._address(item.product))
        self._calls.append(cublas.product(precision_name(self._dtype), item.transposed, sizes, addresses))
        if item.epilogue:
            self._lower(item.epilogue)

    def reduce(self, item: Instruction) -> None:
        settings, source = SETTINGS[Op.REDUCE](item), kernel_file("reduce.cu")
        is_per_frame = item.outputs[0].axis is not None
        results = item.outputs[0].size * (self._frames if is_per_frame else 1)
        length = settings["length"] * (self._frames if settings["over_frames"] else 1)
        team = reduction_team(length, settings["inner"])
        parts = 1 if is_per_frame else self._reduction_parts(length, results, team)
        if parts < 2:
            self._plain("reduce.cu", item, self._blocks(results, team), team)
            return
        partial_results = self._scratch(parts * results * DOUBLE_BYTES)
        first: Arguments = (*item.inputs, partial_results, *settings_words(item), team, parts)
        self._launch(source, "reduce_to_parts", self._blocks(parts * results, team), *first)
        self._combine_parts(partial_results, item.outputs[0], settings["kind"], parts)

    def tally(self, item: Instruction) -> None:
        self._plain("reduce.cu", item, 1)


LOWERINGS: dict[Op, Callable[[Launcher, Any], None]] = {
    Op.MAP: Launcher.map,
    Op.MATMUL: Launcher.matmul,
    Op.REDUCE: Launcher.reduce,
    **dict.fromkeys(FILES_OF_RUNS, Launcher.runs),
    Op.SHIFT: Launcher.move_frames,
    Op.GATHER: Launcher.move_frames,
    Op.PUT: Launcher.move_frames,
    Op.NDCG1: Launcher.ndcg1,
    Op.EDIT_DISTANCE: Launcher.edit_distance,
    Op.LAMBDA_RANK: Launcher.lambda_rank,
    **dict.fromkeys([Op.CTC, Op.VITERBI], Launcher.block_per_sequence),
    **dict.fromkeys([Op.ROTATED_DOT, Op.ROTATED_SUM], Launcher.rotation),
    Op.UNIFORM: Launcher.uniform,
    Op.TALLY: Launcher.tally,
    Op.ONE_HOT: Launcher.one_hot,
    Op.DENSIFY: Launcher.densify,
    Op.SPARSE_ARGMAX: Launcher.sparse_argmax,
    Op.SPARSE_MATMUL: Launcher.sparse_matmul,
    Op.SPARSE_OUTER: Launcher.sparse_outer,
    **dict.fromkeys([Op.CONVOLVE, Op.CONVOLVE_BACK], Launcher.convolve),
    Op.CORRELATE: Launcher.correlate,
    **dict.fromkeys([Op.MAX_POOL, Op.MAX_UNPOOL, Op.MEAN_POOL, Op.MEAN_UNPOOL], Launcher.pooling),
    **dict.fromkeys([Op.PICK, Op.REGION_POOL], Launcher.pooling),
    Op.REGION_UNPOOL: Launcher.region_unpool,
    **dict.fromkeys([Op.MOMENTS, Op.CENTRED_SUMS], Launcher.moments),
}
