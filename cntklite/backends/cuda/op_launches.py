"""The launches of the ops that have a kernel file of their own."""

from cntklite.backends.cuda.compiler import THREADS, kernel_file
from cntklite.backends.cuda.launcher import DOUBLE_BYTES, Arguments, BaseLauncher, team_size
from cntklite.backends.shared.geometry import SETTINGS
from cntklite.matrix.instructions import Instruction, Op

_CELL_BYTES_PER_FRAME = 6 * 8  # edit_distance.cu's three anti-diagonals
_MAX_EXPANDED_BYTES = 64 << 20  # for sparse_argmax's dense rows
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

    def ndcg1(self, item: Instruction) -> None:
        blocks = self._blocks(self._frames)
        pairs = self._scratch(blocks * 2 * DOUBLE_BYTES)
        self._launch(kernel_file("ranking.cu"), item.op, blocks, *item.inputs, pairs)
        self._launch(kernel_file("ranking.cu"), "sum_pairs", 1, pairs, item.outputs[0], blocks)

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
        self._launch(kernel_file("ranking.cu"), "sum_pairs", 1, pairs, result, blocks)

    def lambda_rank(self, item: Instruction) -> None:
        source, blocks, rows = kernel_file("lambda_rank.cu"), self._blocks(self._frames), item.outputs[-1]
        self._launch(source, "place_rows", blocks, *item.inputs, rows)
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
        # Every block reads every entry, so there are no more than can run at once.
        self._plain("sparse.cu", item, min(item.outputs[0].shape[1], self._resident_blocks))
