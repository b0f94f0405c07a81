"""The launches of the ops that have a kernel file of their own."""

import math

from cntklite.backends.cuda import twister
from cntklite.backends.cuda.compiler import THREADS, kernel_file
from cntklite.backends.cuda.inputs import bucket
from cntklite.backends.cuda.launcher import DOUBLE_BYTES, Arguments, BaseLauncher, team_size
from cntklite.backends.cuda.tasks import WARP
from cntklite.backends.shared.geometry import SETTINGS
from cntklite.core.random import WORDS
from cntklite.core.types import INDEX
from cntklite.matrix.instructions import Instruction, Op

_CELL_BYTES_PER_FRAME = 6 * 8  # edit_distance.cu's three anti-diagonals
_MAX_EXPANDED_BYTES = 64 << 20  # for sparse_argmax's dense rows
_STRETCH_BYTES = 64  # at most, for ndcg1.cu's Stretch
_JUMP_PARTS = 16  # the blocks that share the jump to a random stream's start
_MOST_PIECES = 2048  # whose sums pieces.cuh has room for
_SHORT_GATHER = 64  # the columns of a source whose sums are not worth a launch for their pieces
FILES_OF_RUNS = {Op.ARGMAX: "ranking.cu", Op.RANK: "ranking.cu", Op.TOP_K: "top_k.cu"}


class OpLauncher(BaseLauncher):
    def runs(self, item: Instruction) -> None:
        """Launches an op that gives a team of threads to each run along the first dimension."""
        settings, file = SETTINGS[item.op](item), FILES_OF_RUNS[item.op]
        team = team_size(settings["width"])
        self._plain(file, item, self._blocks(self._frames * settings["runs"], team), team)

    def move_frames(self, item: Instruction) -> None:
        moved = item.inputs[0] if item.op is Op.PUT else item.outputs[0]
        self._plain("frames.cu", item, self._blocks(self._frames * moved.size))

    def gather(self, item: Instruction) -> None:
        source, (result,), rows, code = item.inputs[0], item.outputs, item.settings["width"], kernel_file("gather.cu")
        # What has no axis is state, whose columns are only copied.
        columns = self._block.frames[source.axis] * source.size // rows if source.axis else 0
        pieces = min(_MOST_PIECES, columns) if columns > _SHORT_GATHER else 0
        sums = self._scratch(pieces * rows * self._dtype.itemsize)
        arguments: Arguments = (*item.inputs, rows, sums, pieces, result.size // rows)
        if pieces:
            self._launch(code, "gather_pieces", self._blocks(pieces * rows), *arguments)
        self._launch(code, item.op, self._blocks(self._frames * result.size), *arguments, result)

    def ndcg1(self, item: Instruction) -> None:
        blocks = self._blocks(self._frames)
        source, stretches = kernel_file("ndcg1.cu"), self._scratch(blocks * _STRETCH_BYTES)
        self._launch(source, item.op, blocks, *item.inputs, stretches)
        self._launch(source, "join_stretches", 1, stretches, item.outputs[0], blocks)

    def edit_distance(self, item: Instruction) -> None:
        starts, (result, tokens) = item.inputs[3].buffer, item.outputs
        blocks = self._blocks(self._block.lengths[starts], THREADS)
        pair_bytes = blocks * 2 * DOUBLE_BYTES
        pairs = self._scratch(pair_bytes + self._frames * _CELL_BYTES_PER_FRAME)
        arguments: Arguments = (
            *item.inputs[:-1],  # the last, the steps' starts, serves the C kernel
            tokens,
            self._range(starts),
            pairs,
            pairs + pair_bytes,
            item.settings["squash"],
        )
        self._launch(kernel_file("edit_distance.cu"), item.op, blocks, *arguments)
        self._launch(kernel_file("edit_distance.cu"), "sum_pairs", 1, pairs, result, blocks)

    def lambda_rank(self, item: Instruction) -> None:
        source, blocks, rows = kernel_file("lambda_rank.cu"), self._blocks(self._frames, WARP), item.outputs[-1]
        self._launch(source, "place_rows", blocks, *item.inputs, rows)
        self._launch(source, "sum_rows", blocks, *item.outputs, item.settings["with_lambdas"])

    def block_per_sequence(self, item: Instruction) -> None:
        starts = item.inputs[-1].buffer
        self._plain(f"{item.op}.cu", item, self._blocks(self._block.lengths[starts], THREADS), self._range(starts))

    def rotation(self, item: Instruction) -> None:
        self._plain("rotation.cu", item, self._blocks(self._frames * item.outputs[0].size))

    def uniform(self, item: Instruction) -> None:
        (generator, *table), (results,), source = item.inputs, item.outputs, kernel_file("random.cu")
        columns = self._range(table[0].buffer if table else None)
        count = results.size * (self._block.lengths[table[0].buffer] if table else 1)
        all_refills = math.ceil(count / WORDS)
        refills = twister.stream_refills(all_refills, self._device.multiprocessors)
        streams = math.ceil(all_refills / refills)
        starts, parts = self._address(generator), 1
        if streams > 1:
            starts, parts = self._scratch(streams * _JUMP_PARTS * generator.size * INDEX.itemsize), _JUMP_PARTS
            jumps = twister.jump_masks(self._device, refills, streams).address
            jumping: Arguments = (generator, columns, jumps, starts, results.size, refills, parts)
            self._launch(source, "jump_ahead", streams * parts, *jumping)
        drawing: Arguments = (generator, columns, starts, table[0] if table else 0, results)
        self._launch(source, item.op, streams, *drawing, results.size, refills, parts)

    def one_hot(self, item: Instruction) -> None:
        self._plain("sparse.cu", item, self._blocks(self._frames * item.inputs[0].size))

    def densify(self, item: Instruction) -> None:
        team = team_size(item.outputs[0].size)
        self._plain("sparse.cu", item, self._blocks(self._frames, team), team)

    def sparse_argmax(self, item: Instruction) -> None:
        positions, row = item.outputs
        row_bytes = row.size * self._dtype.itemsize
        blocks = min(self._blocks(self._frames, THREADS), max(1, _MAX_EXPANDED_BYTES // row_bytes))
        rows = self._scratch(blocks * row_bytes)
        self._launch(kernel_file("sparse.cu"), item.op, blocks, *item.inputs, positions, rows, row.size)

    def sparse_matmul(self, item: Instruction) -> None:
        self._plain("sparse.cu", item, self._blocks(self._frames * item.outputs[0].shape[0]))

    def sparse_outer(self, item: Instruction) -> None:
        (spans, indices, values, dense), (product,) = item.inputs, item.outputs
        (rows, columns), height, source = dense.shape, product.shape[1], kernel_file("sparse_outer.cu")
        # Only a table that is fed has a length that varies. A OneHot's indices are computed, with or without frames.
        entries = max(1, self._block.lengths.get(indices.buffer, indices.size * (self._frames if indices.axis else 1)))
        entry_bits, pieces = entries.bit_length(), min(_MOST_PIECES, entries)
        table_bytes, starts_bytes = entries * INDEX.itemsize, (height + 1) * INDEX.itemsize
        starts = self._scratch(starts_bytes + 3 * table_bytes + pieces * rows * self._dtype.itemsize)
        keys, spare, sources, piece_sums = (starts + starts_bytes + number * table_bytes for number in range(4))

        sorting: Arguments = (spans, indices, keys, sources, height, columns, entry_bits)
        self._launch(source, "sort_runs", self._blocks(entries), *sorting)
        length = THREADS
        while length < entries:
            ways = min(WARP, bucket(math.ceil(entries / length), 1))
            self._launch(source, "merge_runs", self._blocks(entries, ways), spans, keys, spare, length, ways)
            keys, spare, length = spare, keys, length * ways

        summing: Arguments = (keys, sources, values, dense, rows, entry_bits, piece_sums, pieces, starts, height)
        team = min(THREADS, bucket(rows, 1))
        self._launch(source, "sum_pieces", self._blocks(max(height + 1, pieces * rows)), spans, *summing)
        self._launch(source, "sum_columns", self._blocks(height, team), *summing, product, team)
