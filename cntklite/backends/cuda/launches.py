"""Turns instructions into kernel launches, for one shape of minibatch."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from cntklite.backends.cuda import codegen
from cntklite.backends.cuda.compiler import THREADS, kernel_file
from cntklite.backends.cuda.cublas import LARGEST_DIMENSION, Cublas
from cntklite.backends.cuda.device import Device
from cntklite.backends.cuda.inputs import Block
from cntklite.backends.geometry import SETTINGS, collapse
from cntklite.common.types import INDEX, DType, precision_name
from cntklite.matrix.instructions import Instruction, Loop, Map, MatMul, Op, matrix_strides
from cntklite.matrix.tensor import Buffer, Tensor

Call = Callable[[], object]
Arguments = Sequence[Tensor | int]

_BLOCKS_PER_MULTIPROCESSOR = 32  # several times what can run at once; kernels stride over any further work
_DOUBLE_BYTES = 8
_CELL_BYTES_PER_FRAME = 6 * 8  # edit_distance.cu's three anti-diagonals
_MOST_EXPANDED_BYTES = 64 << 20  # for sparse_argmax's dense rows


class Places(NamedTuple):
    """Device addresses."""

    buffers: Mapping[Buffer, int]
    inputs: int
    scratch: int  # for one instruction at a time


class _Launch(NamedTuple):
    kernel: Any
    blocks: int
    frames: int  # the address of the range to work on, which a loop replaces for each step
    arguments: bytes  # the others

    def bound(self, stream: Any, frames: int) -> Call:
        # pycuda's public ways to launch end in this one, but first call the deprecated cuFuncSetBlockShape.
        arguments = struct.pack("q", frames) + self.arguments
        return partial(self.kernel._launch_kernel, (self.blocks,), (THREADS,), arguments, 0, stream)


def _team_size(work: int, most: int = THREADS) -> int:
    """The threads that share this many elements: a power of two, with a few elements for each."""
    return min(most, 1 << (work // 4).bit_length())


def _with_strides(views: list[Tensor], strides: Sequence[tuple[int, ...]]) -> Arguments:
    arguments: list[Tensor | int] = []
    for view, own in zip(views, strides, strict=True):
        arguments += [view, *own]
    return arguments


class Launcher:
    """`scratch_bytes` says afterwards how much `places.scratch` must have for the calls to be made."""

    def __init__(self, device: Device, dtype: DType, cublas: Cublas | None, block: Block, places: Places) -> None:
        self._device, self._dtype, self._cublas, self._block, self._places = device, dtype, cublas, block, places
        self._addresses = dict(places.buffers) | {b: places.inputs + offset for b, offset in block.offsets.items()}
        self._calls: list[Call] = []
        self._loop_body: list[_Launch] | None = None
        self._axis: str | None = None  # of the instruction at hand
        self._frames = 1  # the most that it can be given
        self.scratch_bytes = 0

    def calls(self, instructions: list[Instruction]) -> list[Call]:
        for item in instructions:
            self._lower(item)
        return self._calls

    def _lower(self, item: Instruction) -> None:
        self._axis, self._frames = item.axis, self._block.frames[item.axis] if item.axis else 1
        LOWERINGS[item.op](self, item)

    def _address(self, tensor: Tensor) -> int:
        return self._addresses[tensor.buffer] + tensor.offset * tensor.buffer.dtype.itemsize

    def _range(self, subject: Buffer | str | None) -> int:
        return self._places.inputs + self._block.range_offsets[subject]

    def _scratch(self, size: int) -> int:
        self.scratch_bytes = max(self.scratch_bytes, size)
        return self._places.scratch

    def _blocks(self, items: int, threads_each: int = 1) -> int:
        most = self._device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        return min(most, math.ceil(items * threads_each / THREADS))

    def _launch(self, source: str, name: str, blocks: int, *arguments: Tensor | int) -> None:
        words = [self._address(value) if isinstance(value, Tensor) else value for value in arguments]
        kernel = self._device.kernel(source, name, precision_name(self._dtype))
        launch = _Launch(kernel, blocks, self._range(self._axis), struct.pack(f"{len(words)}q", *words))
        if self._loop_body is None:
            self._calls.append(launch.bound(self._device.stream, launch.frames))
        else:
            self._loop_body.append(launch)

    def _plain(self, file: str, item: Instruction, blocks: int, *more: int) -> None:
        """The kernel that is named after the op, on its operands and its settings."""
        settings = SETTINGS[item.op](item).values()
        self._launch(kernel_file(file), item.op, blocks, *item.inputs, *item.outputs, *settings, *more)

    def loop(self, item: Loop) -> None:
        """A step's range of frames is its own start and the next, as they lie in the table."""
        steps, table = self._block.steps[item.step_starts.buffer], self._address(item.step_starts)
        body: list[_Launch] = []
        self._loop_body, self._frames = body, steps.widest
        for member in item.body:
            LOWERINGS[member.op](self, member)
        self._loop_body = None
        for step in range(steps.number)[:: 1 if item.forwards else -1]:
            self._calls += [launch.bound(self._device.stream, table + step * INDEX.itemsize) for launch in body]

    def map(self, item: Map) -> None:
        operands, size = item.inputs + item.outputs, item.outputs[0].size
        space = collapse(operands, has_frames=item.axis is not None, least_rank=1)
        strided = _with_strides(operands, space.strides)
        source = codegen.map_source(item, len(space.sizes))
        self._launch(source, "map", self._blocks(self._frames * size), size, *space.sizes[:-1], *strided)

    def matmul(self, item: MatMul) -> None:
        (left, right), (transpose_left, transpose_right) = item.factors, item.transposed
        rows, columns = item.product.shape
        terms, sums_frames = left.shape[0 if transpose_left else 1], left.axis is not None
        sizes = (rows, columns, terms * self._frames) if sums_frames else (rows, columns * self._frames, terms)
        # cuBLAS must be told sizes and addresses, and only the device knows those of a time step.
        if self._cublas and self._loop_body is None and max(sizes) <= LARGEST_DIMENSION:
            self._matmul_by_cublas(item, self._cublas, sizes)
            return
        epilogue, product, loads = item.as_epilogue()
        views = loads + epilogue.outputs
        strided = _with_strides(views, [matrix_strides(view, rows) or () for view in views])

        def tiles(tiling: codegen.Tiling) -> int:
            return math.ceil(rows / tiling.tile) * math.ceil(sizes[1] / tiling.tile)

        fills_device = tiles(codegen.LARGE_TILES) >= self._device.multiprocessors
        tiling = codegen.LARGE_TILES if fills_device else codegen.SMALL_TILES
        self._launch(
            codegen.product_source(epilogue, product, loads, tiling),
            "product",
            self._blocks(tiles(tiling), THREADS),
            *(rows, columns, terms, sums_frames),
            *((left, terms, 1) if transpose_left else (left, 1, rows)),
            *((right, 1, columns) if transpose_right else (right, terms, 1)),
            *strided,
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
        team = self._reduction_team(length, settings["inner"])
        blocks = self._blocks(results, team)
        parts = 1 if is_per_frame else min(length // (32 * team), 4 * self._device.multiprocessors // blocks)
        if parts < 2:
            self._plain("reduce.cu", item, blocks, team)
            return
        partial_results = self._scratch(parts * results * _DOUBLE_BYTES)
        first: Arguments = (*item.inputs, partial_results, *settings.values(), team, parts)
        self._launch(source, "reduce_to_parts", self._blocks(parts * results, team), *first)
        team = self._reduction_team(parts, results)
        second: Arguments = (partial_results, *item.outputs, settings["kind"], parts, results, team)
        self._launch(source, "reduce_parts", self._blocks(results, team), *second)

    @staticmethod
    def _reduction_team(length: int, inner: int) -> int:
        """Where items alternate, a block keeps up to 8 side by side, so that it reads whole sectors of memory."""
        return _team_size(length, THREADS >> min(3, (inner - 1).bit_length()))

    def runs(self, item: Instruction) -> None:
        """The ops that give a team to each run along the first dimension."""
        settings, file = SETTINGS[item.op](item), "reduce.cu" if item.op is Op.LOG_SOFTMAX else "ranking.cu"
        team = _team_size(settings["width"])
        self._plain(file, item, self._blocks(self._frames * settings["runs"], team), team)

    def move_frames(self, item: Instruction) -> None:
        self._plain("frames.cu", item, self._blocks(self._frames * SETTINGS[item.op](item)["width"]))

    def tally(self, item: Instruction) -> None:
        self._plain("reduce.cu", item, 1)

    def ndcg1(self, item: Instruction) -> None:
        blocks = self._blocks(self._frames)
        pairs = self._scratch(blocks * 2 * _DOUBLE_BYTES)
        self._launch(kernel_file("ranking.cu"), item.op, blocks, *item.inputs, pairs)
        self._launch(kernel_file("reduce.cu"), "ratio_of_sums", 1, pairs, item.outputs[0], blocks, 100)

    def edit_distance(self, item: Instruction) -> None:
        starts, (result, tokens) = item.inputs[3].buffer, item.outputs
        blocks = self._blocks(self._block.lengths[starts], THREADS)
        pair_bytes = blocks * 2 * _DOUBLE_BYTES
        pairs = self._scratch(pair_bytes + self._frames * _CELL_BYTES_PER_FRAME)
        arguments: Arguments = (
            *item.inputs,
            tokens,
            self._range(starts),
            pairs,
            pairs + pair_bytes,
            item.settings["squash"],
        )
        self._launch(kernel_file("edit_distance.cu"), item.op, blocks, *arguments)
        self._launch(kernel_file("reduce.cu"), "ratio_of_sums", 1, pairs, result, blocks, 1)

    def lambda_rank(self, item: Instruction) -> None:
        source, blocks, rows = kernel_file("lambda_rank.cu"), self._blocks(self._frames), item.outputs[-1]
        self._launch(source, "place_rows", blocks, *item.inputs, rows, item.settings["lists_ties"])
        self._launch(source, "number_all_pairs", 1, rows)
        self._launch(source, "sum_rows", blocks, *item.outputs, item.settings["with_lambdas"])

    def block_per_sequence(self, item: Instruction) -> None:
        starts = item.inputs[-1].buffer
        self._plain(f"{item.op}.cu", item, self._blocks(self._block.lengths[starts], THREADS), self._range(starts))

    def rotation(self, item: Instruction) -> None:
        self._plain("rotation.cu", item, self._blocks(self._frames * item.outputs[0].size))

    def uniform(self, item: Instruction) -> None:
        generator, *table = item.inputs
        columns: Arguments = (table[0], self._range(table[0].buffer)) if table else (0, self._range(None))
        self._launch(kernel_file("random.cu"), item.op, 1, generator, *columns, *item.outputs, item.outputs[0].size)

    def one_hot(self, item: Instruction) -> None:
        self._plain("sparse.cu", item, self._blocks(self._frames * item.inputs[0].size))

    def densify(self, item: Instruction) -> None:
        team = _team_size(item.outputs[0].size)
        self._plain("sparse.cu", item, self._blocks(self._frames, team), team)

    def sparse_argmax(self, item: Instruction) -> None:
        positions, row = item.outputs
        row_bytes = row.size * self._dtype.itemsize
        blocks = min(self._blocks(self._frames, THREADS), max(1, _MOST_EXPANDED_BYTES // row_bytes))
        rows = self._scratch(blocks * row_bytes)
        self._launch(kernel_file("sparse.cu"), item.op, blocks, *item.inputs, positions, rows, row.size)

    def sparse_matmul(self, item: Instruction) -> None:
        self._plain("sparse.cu", item, self._blocks(self._frames * item.outputs[0].shape[0]))

    def sparse_outer(self, item: Instruction) -> None:
        # Every block reads every entry, so there are no more than can run at once.
        self._plain("sparse.cu", item, min(item.outputs[0].shape[1], 4 * self._device.multiprocessors))


LOWERINGS: dict[Op, Callable[[Launcher, Any], None]] = {
    Op.MAP: Launcher.map,
    Op.MATMUL: Launcher.matmul,
    Op.LOOP: Launcher.loop,
    Op.REDUCE: Launcher.reduce,
    Op.LOG_SOFTMAX: Launcher.runs,
    Op.SHIFT: Launcher.move_frames,
    Op.GATHER: Launcher.move_frames,
    Op.PUT: Launcher.move_frames,
    Op.ARGMAX: Launcher.runs,
    Op.RANK: Launcher.runs,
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
}
