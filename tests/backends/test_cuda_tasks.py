"""Maps and reductions that share launches on a GPU: their results, and how few launches they take."""

from dataclasses import replace

import numpy as np
import pytest

from cntklite.backends.cuda import task_launches
from cntklite.backends.cuda.launcher import BaseLauncher
from cntklite.backends.cuda.passes import rewritten
from cntklite.backends.cuda.tasks import Batch, Chain, Rows, leaves
from cntklite.core.layout import MBLayout
from cntklite.core.minibatch import Stream
from cntklite.matrix import image_ops, ops
from cntklite.matrix.instructions import Op
from cntklite.matrix.passes.fusion import fuse
from cntklite.matrix.passes.schedule import schedule
from cntklite.matrix.program import Program
from cntklite.training.options import EpochSettings, UpdateRule
from cntklite.training.trainer import Trainer
from tests.support import PLAIN, assert_close, build, gpu_backend

DTYPES = pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float64)], ids=["float", "double"])


def after_passes(program):
    return rewritten(fuse(schedule(program), program.kept), program.kept, uses_cublas=True)


def results(backend, record, x, runs=1):
    """What `record` keeps and what it leaves in its two arrays of state, after runs on frames of the array `x`."""
    program = Program(x.dtype)
    state, sums = np.linspace(1, 2, x.shape[-1], dtype=x.dtype), np.zeros(2)
    fed = program.fed(x.shape[:0:-1], "*")
    kept = [program.keep(value) for value in record(fed, program.state(state), sums)]
    executable = backend.compile(program)
    for _ in range(runs):
        executable.run({"*": len(x)}, {fed.buffer: x})
    return {"state": state, "sums": sums} | {str(number): executable.read(value) for number, value in enumerate(kept)}


def assert_agrees(record, x, backend=None, runs=1):
    found = results(backend or gpu_backend(), record, x, runs)
    assert_close(found, results(PLAIN, record, x, runs), 2e-5 if x.dtype == np.float32 else 1e-12)
    return found


@pytest.fixture
def launches(monkeypatch):
    """The source, the blocks and the number of words of each launch that is prepared."""
    found, original = [], BaseLauncher._launch

    def note(launcher, source, name, blocks, *words):
        found.append((source, blocks, 1 + len(words)))
        original(launcher, source, name, blocks, *words)

    monkeypatch.setattr(BaseLauncher, "_launch", note)
    return found


def softmax_with_loss(z, bias, sums):
    labels, log_shares = abs(z), ops.log_softmax(z + bias)
    ops.tally(z.program, sums, 0, -ops.total(labels * log_shares))
    gradient = ops.apply("exp", log_shares) * ops.reduce("sum", labels, (1,)) - labels
    z.program.assign(bias, bias - 0.01 * ops.reduce("sum", gradient, bias.shape, over_frames=True))
    ops.tally(z.program, sums, 1, ops.apply("not_equal", ops.argmax(z + bias), ops.argmax(labels)))
    return [gradient]


def statistics(x, scale, sums):
    mean, squares = image_ops.moments(x)
    weights, products = image_ops.centred_sums(x * x, x, mean)
    ops.tally(x.program, sums, 0, x)
    ops.tally(x.program, sums, 1, squares)
    ops.tally(x.program, sums, 0, ops.frame_count(x))
    over_frames = [ops.reduce(kind, x, scale.shape, over_frames=True) for kind in ("sum", "max", "min")]
    x.program.assign(scale, scale + mean)
    return [scale / ops.apply("sqrt", squares + 1), weights, products * scale, *over_frames]


def test_a_softmax_with_its_loss_gradient_and_errors_is_one_task():
    program = Program(np.dtype(np.float32))
    (gradient,) = softmax_with_loss(program.fed((10,), "*"), program.state(np.ones(10, np.float32)), np.zeros(2))
    program.keep(gradient)
    softmax, first_stages, second_stages = after_passes(program)
    (rows,) = softmax.members
    assert isinstance(rows, Rows)
    assert {leaf.op for leaf in leaves(rows)} == {Op.MAP, Op.LOG_SOFTMAX, Op.REDUCE, Op.ARGMAX}
    assert len(first_stages.members) == 3
    assert [type(task) for task in second_stages.members] == [Chain] * 3


def test_a_large_gradient_is_used_up_before_the_next_is_made():
    program = Program(np.dtype(np.float32))
    x = program.fed((3000, 1), "*")
    for number in range(3):
        weights = program.state(np.empty(3000 * 3000, np.float32), (3000, 3000))
        program.assign(weights, weights - ops.matmul(x, x + number, transpose_right=True))
    kinds = [type(item) is Batch or item.op for item in after_passes(program)]
    assert kinds == [True, *[Op.MATMUL, True] * 3]


@pytest.mark.gpu
@pytest.mark.parametrize(("frames", "classes"), [(1, 3), (300, 10), (9, 700), (2, 9000)])
def test_softmax_with_loss(frames, classes):
    assert_agrees(softmax_with_loss, np.random.default_rng(0).normal(size=(frames, classes)), runs=2)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 2, 3), (700, 5, 3), (40, 30, 40)])
def test_reductions_over_frames_agree_and_repeat(shape):
    x = np.random.default_rng(0).normal(3, 1, shape)
    assert_close(assert_agrees(statistics, x, runs=2), results(gpu_backend(), statistics, x, runs=2), 0)


@pytest.mark.gpu
def test_reductions_that_the_passes_have_not_seen():
    x = np.random.default_rng(0).normal(size=(200, 5, 3))
    assert_agrees(statistics, x, replace(gpu_backend(), fuse=False))


@pytest.mark.gpu
def test_a_larger_minibatch_gets_more_blocks_for_its_reductions(launches):
    most_blocks = []
    for frames in (10, 3000):
        results(gpu_backend(), lambda x, *_: image_ops.moments(x), np.ones((frames, 5, 3)))
        most_blocks.append(max(blocks for _, blocks, _ in launches))
    assert most_blocks[1] >= 20 * most_blocks[0]


@pytest.mark.gpu
@DTYPES
@pytest.mark.parametrize("has_wide_indices", [False, True])
def test_large_maps_on_any_view(dtype, has_wide_indices, launches, monkeypatch):
    def record(x, scale, _):
        aligned, shifted, backwards = x.slice(0, 4, 12), x.slice(0, 1, 9), x.slice(1, 5, -1, -1)
        columns = x.slice(0, 0, 1)
        return [x * scale, aligned - columns, shifted + 1, -backwards, abs(x.transpose((1, 0)))]

    monkeypatch.setattr(task_launches, "LARGE_MAP", 1)
    if has_wide_indices:
        monkeypatch.setattr(task_launches, "NARROW_INDICES", 1)
    assert_agrees(record, np.random.default_rng(0).normal(size=(37, 6, 12)).astype(dtype))
    ((source, *_),) = launches
    assert source.count("Packet stores") == 3
    assert ("typedef Index Position" in source) == has_wide_indices


@pytest.mark.gpu
def test_hundreds_of_parameters_are_updated_in_a_few_launches(launches):
    terms = " ; ".join(f"p{k} = ParameterTensor {{{2 + k % 7}, initValue = {k / 100}}}" for k in range(200))
    sums = [" + ".join(f"ReduceSum (p{k} .* p{k})" for k in range(group, 200, 20)) for group in range(20)]
    network = build(f"x = Input {{1}} ; {terms} ; loss = SumElements (x .* (({') + ('.join(sums)})))")
    minibatch, found = {"x": Stream(np.ones((3, 1)), MBLayout.of_samples(3))}, []
    for backend in (gpu_backend(), PLAIN):
        copy = network.CopyTo(device=backend, precision="double")
        trainer = Trainer(copy, copy["loss"], [], UpdateRule())
        trainer.start_epoch(0, EpochSettings(3, 0.01, 0.9, 0))
        for _ in range(2):
            trainer.step(minibatch)
        found.append({node.name: node.value.copy() for node in trainer.parameters})
    assert_close(*found, 1e-12)
    assert len(launches) < 40
    assert 500 < max(words for *_, words in launches) <= 512
