"""The GPU's kernels that share one long job out among many threads: a draw, a query, or a sum over a minibatch."""

import numpy as np
import pytest

from cntklite import Network, nodes
from cntklite.backends.cuda import twister
from cntklite.core.random import WORDS, MersenneTwister64
from cntklite.core.routes import gather_table
from cntklite.core.types import INDEX
from cntklite.matrix import ops, routing
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import SparseParts
from tests.support import GPU, PLAIN, PRECISIONS, assert_close, gpu_backend


def assert_exact(program, result, frames, arrays, **options):
    """Small whole numbers add up exactly in any order. A second run must not depend on what the first left."""
    fed = {tensor.buffer: array for tensor, array in arrays}
    on_gpu, expected = gpu_backend(share_buffers=False, **options).compile(program), PLAIN.compile(program)
    expected.run(frames, fed)
    for _ in range(2):
        on_gpu.run(frames, fed)
        np.testing.assert_array_equal(on_gpu.read(result), expected.read(result))


@pytest.mark.parametrize(("distance", "step"), [(5, 5), (40_001, 40_001), (3 * 128 * WORDS, 128 * WORDS)])
def test_a_jump_names_the_words_that_add_up_to_a_later_one(distance, step):
    words = MersenneTwister64.seeded(1).words(distance + twister.DEGREE + 2)
    chosen = np.flatnonzero(twister.jump(distance, step))
    for offset in range(2):
        assert np.bitwise_xor.reduce(words[offset + chosen]) == words[offset + distance]


@pytest.mark.gpu
@pytest.mark.parametrize("width", [3, 311])
def test_streams_continue_each_other_wherever_a_draw_ends(width, monkeypatch):
    monkeypatch.setattr(twister, "stream_refills", lambda *_: 70)
    x = nodes.Input(width, name="x")
    dropout, stream = nodes.Dropout(x, name="y"), 70 * WORDS // width
    # With a width of 3, the first draws end exactly with a stream. Sequences of two lengths leave gaps.
    minibatches = [[stream], [2 * stream], [2 * stream + 1], [1], [stream, 5], [3]]

    def masks(device):
        network = Network(dropout, device=device)
        dropout.start_epoch(0.5, 7)
        inputs = ({x: [np.ones((length, width)) for length in lengths]} for lengths in minibatches)
        return np.concatenate([mask for data in inputs for mask in network.gradients(dropout, data, [x])["x"]])

    np.testing.assert_array_equal(masks(GPU), masks("cpu"))


@pytest.mark.gpu
def test_a_long_draw_without_frames_is_the_cpus():
    count, generator, program = 200_001, MersenneTwister64.seeded(3), Program(np.dtype(np.float64))
    numbers = program.keep(ops.uniform(program.constant(0).expand((count,), None), generator.state.copy()))
    executable = gpu_backend(share_buffers=False).compile(program)
    for _ in range(3):  # the last replays a graph
        executable.run({}, {})
        np.testing.assert_array_equal(executable.read(numbers).ravel(), generator.uniform(count))


@pytest.mark.gpu
@PRECISIONS
def test_queries_of_every_length_with_ties(precision):
    rng, (gain, score, query) = np.random.default_rng(0), (nodes.Input(1) for _ in range(3))
    network = Network(nodes.NDCG1Eval(gain, score, query, name="ndcg"), precision=precision, device=PLAIN)
    for lengths in ([40_000], [1, 255, 256, 1, 700, 17_000, 2, 31, 33] + [3] * 99):
        ids = np.repeat(np.arange(len(lengths)) % 2, lengths)[:, None]
        data = {gain: rng.integers(1, 999, ids.shape), score: rng.integers(0, 50, ids.shape), query: ids}
        assert_close(network.CopyTo(device=GPU).evaluate(data), network.evaluate(data), 1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize(("frames", "rows"), [(1, 1), (200, 300), (6000, 3)])
def test_the_gradient_of_frequent_rare_and_absent_words(frames, rows):
    rng, height, program = np.random.default_rng(frames), 50, Program(np.dtype(np.float32))
    starts = np.cumsum([0, *rng.integers(0, 4, frames)])
    indices = np.minimum(rng.zipf(1.5, starts[-1]), height - 2) + height * rng.integers(0, 2, starts[-1])
    values = rng.integers(-2, 3, starts[-1]).astype(np.float32)
    dense = rng.integers(-3, 4, (frames, 2, rows)).astype(np.float32)
    parts = SparseParts(program.fed((2,), "*", INDEX), program.fed((), None, INDEX), program.fed((), None))
    left = program.fed((rows, 2), "*")
    product = program.keep(ops.matmul(left, ops.from_sparse(parts, (height, 2)), transpose_right=True))
    arrays = (np.stack([starts[:-1], starts[1:]], axis=1), indices, values, dense)
    assert_exact(program, product, {"*": frames}, zip((*parts, left), arrays, strict=True))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("sources", "lengths"),
    [(3000, [3000]), (100, [0, 16, 16, 15, 17, 0, 0, 31, 1, 47, 0]), (70, [5, 4000, 0, 900]), (9, [99]), (99, [0])],
)
def test_gathering_runs_of_every_length(sources, lengths):
    rng, program = np.random.default_rng(sources), Program(np.dtype(np.float32))
    targets = np.repeat(np.arange(len(lengths)), lengths)
    listed, _ = gather_table((rng.integers(0, sources, len(targets)), targets), len(lengths))
    source, table, weights = program.fed((5,), "*"), program.fed((), None, INDEX), program.fed((), None)
    sums = program.keep(routing.gather(source, table, weights, "runs"))
    values, factors = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(sources, 5), len(targets)])
    arrays = [(source, values), (table, listed), (weights, factors)]
    assert_exact(program, sums, {"*": sources, "runs": len(lengths)}, arrays)


@pytest.mark.gpu
@pytest.mark.parametrize(("frames", "rows"), [(513, 1), (2049, 3), (1100, 19)])
def test_blocks_share_a_small_products_sum_over_many_frames(frames, rows):
    rng, program = np.random.default_rng(frames), Program(np.dtype(np.float32))
    factors = program.fed((rows, 1), "*"), program.fed((17, 1), "*")
    result = program.keep(ops.apply("abs", ops.matmul(*factors, transpose_right=True)))
    arrays = [(factor, rng.integers(-3, 4, (frames, factor.size)).astype(np.float32)) for factor in factors]
    assert_exact(program, result, {"*": frames}, arrays, cublas=False)
