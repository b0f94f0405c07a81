"""What is particular to the CUDA backend. The tests of nodes, kernels and training have GPU variants of their own."""

import gc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntklite import CntkError, MBLayout, Network, nodes
from cntklite.backends.cuda import compiler, executable, graphs
from cntklite.backends.cuda.device import Memory
from cntklite.backends.cuda.staging import Staging
from cntklite.backends.cuda.tasks import leaves
from cntklite.backends.reference.images import KERNELS as IMAGE_KERNELS
from cntklite.core.minibatch import SparseRows, Stream
from cntklite.matrix.instructions import WHOLE_MINIBATCH_OPS, Op
from cntklite.training.options import EpochSettings, UpdateRule
from cntklite.training.trainer import Trainer
from tests.support import GPU, PLAIN, assert_close, build, gpu_backend

pytestmark = pytest.mark.gpu

OPTIONS = pytest.mark.parametrize(
    "options",
    [{}, {"graphs": False}, {"cublas": False}, {"graphs": False, "cublas": False, "share_buffers": False}],
    ids=["default", "no-graphs", "own-gemm", "plainest"],
)

EVERY_OP = """
    ids = Input {1} ; words = SparseInput {7} ; y = SparseInput {5}
    many = OneHot (5000 * ids, 20000, sparse = true)
    x = Dropout (EmbeddingLayer {6} (words) + LinearLayer {6} (many) + LinearLayer {6} (OneHot (ids, 4, sparse = true)))
    h = Tanh (x + LinearLayer {6} (PastValue (6, h))) ; z = LinearLayer {5} (TopK (h, 4))
    ce = CrossEntropyWithSoftmax (y, z) ; top = ClassificationError (y, z, topN = 2) ; edits = EditDistanceError (y, z)
    ndcg = NDCG1Eval (Slice (0, 1, y), Slice (0, 1, z), ids)
"""


def trainer_of(network, backend, figures=("top", "edits", "ndcg")):
    copy = network.CopyTo(device=backend, precision="double")
    trainer = Trainer(copy, copy["ce"], [copy[name] for name in figures], UpdateRule())
    trainer.start_epoch(0, EpochSettings(8, 0.01, 0.9, 0.2))
    return trainer


def minibatch(rng, lengths):
    layout = MBLayout(lengths)
    count = layout.frame_count
    corpus = SparseRows.from_dense(rng.normal(size=(2000, 7)) * (rng.random((2000, 7)) < 0.3))
    return {
        "ids": Stream(rng.integers(0, 4, (count, 1)).astype(float), layout),
        "words": Stream(corpus[rng.integers(0, 2000, count)], layout),
        "y": Stream(np.eye(5)[rng.integers(0, 5, count)], layout),
    }


def outcome(trainer, minibatches):
    for each in minibatches:
        trainer.step(each)
    totals = {name: np.array(figure.total) for name, figure in trainer.sums.figures().items()}
    return totals | {node.name: node.value.copy() for node in trainer.parameters}


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments[1:]) or original(*arguments))
    return calls


@OPTIONS
def test_every_op_agrees_with_the_reference_over_minibatches_that_share_graphs(options, monkeypatch):
    rng, network = np.random.default_rng(0), build(EVERY_OP)
    # Within each group the frames, steps and sequences differ, but round to the same shape. Then all grow, and shrink.
    groups = [[10, 9, 9, 7], [9, 9, 9, 9], [9, 9, 9, 8]], [[40, 3], [37, 5], [39, 2]], [[1] * 70, [1] * 66]
    minibatches = [minibatch(rng, lengths) for group in groups * 2 for lengths in group]
    captures = count_calls(monkeypatch, graphs, "Graph")
    trainer = trainer_of(network, gpu_backend(**options))
    assert_close(outcome(trainer, minibatches), outcome(trainer_of(network, PLAIN), minibatches), 1e-10)
    assert bool(captures) == options.get("graphs", True)
    captures.clear()
    outcome(trainer, minibatches[::3])
    assert not captures
    instructions = trainer.plan.executable.instructions
    members = [member for item in instructions for member in [item, *getattr(item, "body", [])]]
    used = {leaf.op for member in members for leaf in leaves(member)}
    # test_criterion_kernels.py and test_image_kernels.py have the others.
    assert used == set(Op) - set(WHOLE_MINIBATCH_OPS) - (set(IMAGE_KERNELS) - {Op.REGION_UNPOOL})


def test_graphs_and_repeats_give_the_same_bits():
    rng, network = np.random.default_rng(1), build(EVERY_OP)
    minibatches = [minibatch(rng, [5, 4, 9]) for _ in range(5)]
    first, *others = (outcome(trainer_of(network, gpu_backend(graphs=on)), minibatches) for on in (True, True, False))
    for other in others:
        assert_close(other, first, 0)


def test_steps_send_only_their_own_data_and_wait_for_no_result(monkeypatch):
    """The large embedding is of the input, so the host finds its touched columns without asking the device."""
    network = build(EVERY_OP.replace("LinearLayer {6} (many)", "LinearLayer {6} (EmbeddingLayer {10000} (words))"))
    rng = np.random.default_rng(2)
    trainer = trainer_of(network, gpu_backend())
    assert Op.PUT in {item.op for item in trainer.plan.executable.instructions}
    trainer.step(minibatch(rng, [3, 2]))
    uploads, downloads = (count_calls(monkeypatch, Memory, name) for name in ("upload", "download"))
    sent = count_calls(monkeypatch, Staging, "send")
    for _ in range(10):
        trainer.step(minibatch(rng, [3, 2]))
    assert (uploads, downloads, len(sent)) == ([], [], 10)
    assert max(spans[-1][1] for spans, *_ in sent) < 20_000  # the corpus of words has three times that
    assert trainer.sums.figures()["ce"].samples == 55
    assert [array.size for array, *_ in downloads] == [4]


def test_the_oldest_shapes_are_forgotten(monkeypatch):
    monkeypatch.setattr(executable, "MAX_REMEMBERED_LAUNCHES", 3)
    x = nodes.Input(1)
    network = Network(nodes.Negate(x, name="y"), device=GPU)
    for count in [*range(9, 0, -1), *range(1, 10)] * 2:
        assert network.evaluate({x: np.arange(count)})["y"].ravel().tolist() == [-value for value in range(count)]
    assert len(network.query([network["y"]]).plan.executable._stretches) == 3


def test_a_shape_that_returns_after_the_inputs_have_moved():
    x = nodes.SparseInput(500)
    network = Network(nodes.SumElements(x, name="sum"), device=GPU)
    for entries in (1, 1, 1, 500, 1):  # more entries, on as many frames
        assert network.evaluate({x: [np.arange(500) < entries]})["sum"] == entries


def test_writing_to_a_value_that_was_taken_earlier_takes_effect():
    x, weight = nodes.Input(2), nodes.Parameter(value=[2, 3])
    network = Network(nodes.ElementTimes(weight, x, name="y"), device=GPU)
    last = weight.value[1:]
    for value in range(4):
        last[:] = value
        assert network.evaluate({x: [[1, 1]]})["y"].tolist() == [[2, value]]


@given(seed=st.integers(0, 2**32), shape=st.sampled_from([(1, 70_000), (3, 9000), (40_000, 2)]))
def test_long_reductions(seed, shape):
    x, values = nodes.Input(shape[0]), np.random.default_rng(seed).normal(size=shape[::-1])
    weights = nodes.Parameter(value=values, name="weights")
    bias = nodes.Parameter(value=np.zeros(shape[0]), name="bias")
    loss = nodes.SumElements(nodes.ElementTimes(x, bias))
    network = Network(nodes.ReduceElements(weights, "Max", name="top"), loss, precision="double", device=GPU)
    assert network.evaluate({}, "top")["top"] == values.max()
    np.testing.assert_allclose(network.gradients(loss, {x: values})["bias"], values.sum(axis=0), atol=1e-9)


@pytest.mark.parametrize("cublas", [True, False])
def test_a_product_that_fills_the_largest_gpu(cublas):
    rng, x = np.random.default_rng(5), nodes.Input(37)
    weights, data = rng.integers(-3, 4, (37, 1001)), rng.integers(-3, 4, (1111, 37))
    y = nodes.ReLU(nodes.Times(nodes.Parameter(value=weights), x), name="y")
    result = Network(y, device=gpu_backend(cublas=cublas)).evaluate({x: data})["y"]
    np.testing.assert_array_equal(result, np.maximum(data @ weights, 0))


def test_sequences_and_queries_longer_than_a_block():
    rng, (a, b, ids) = np.random.default_rng(3), (nodes.Input(1) for _ in range(3))
    tokens = [nodes.OneHot(side, 5) for side in (a, b)]
    roots = [
        nodes.EditDistanceError(*tokens, name="plain"),
        nodes.EditDistanceError(*tokens, subPen=1.5, insPen=0.7, squashInputs=True, tokensToIgnore=0, name="weighted"),
        nodes.NDCG1Eval(a, b, ids, name="ndcg"),
    ]
    lengths = [600, 1, 257, *[2] * 80]
    data = {side: [rng.integers(0, 5, (length, 1)) for length in lengths] for side in (a, b)}
    data[ids] = [np.sort(rng.integers(0, 3, (length, 1)), axis=0) for length in lengths]
    network = Network(*roots, precision="double", device="cpu")
    assert_close(network.CopyTo(device=GPU).evaluate(data), network.evaluate(data), 1e-12)


def test_dropout_continues_the_cpus_stream_across_refills():
    x = nodes.Input(101, name="x")
    dropout = nodes.Dropout(x, name="y")
    on_cpu, on_gpu = (Network(dropout, device=device) for device in ("cpu", GPU))

    def masks(networks):
        dropout.start_epoch(0.5, 7)
        return [network.gradients(dropout, {x: np.ones((13, 101))}, [x])["x"] for network in networks]

    np.testing.assert_array_equal(masks([on_gpu, on_gpu, on_cpu, on_gpu]), masks([on_cpu] * 4))


def test_tf32_is_off_unless_asked_for():
    x = nodes.Input(512)
    almost_one = np.float32(1 + 2**-12)  # TF32 has no room for the last bit
    network = Network(nodes.Times(nodes.Parameter(value=np.eye(512)), x, name="y"))
    data = {x: np.full((64, 512), almost_one)}
    assert (network.CopyTo(device=gpu_backend()).evaluate(data)["y"] == almost_one).all()
    fast = gpu_backend(tf32=True)
    assert "cuBLAS with TF32" in fast.notice
    assert (network.CopyTo(device=fast).evaluate(data)["y"] == 1).all()


def test_a_wrong_number_names_the_gpus_that_exist():
    with pytest.raises(CntkError, match=r"there is no GPU 99; this machine has 0 \(.*-1 for the CPU"):
        Network(nodes.Input(1), device=99)


def test_running_out_of_memory_says_what_to_do_and_smaller_work_goes_on():
    x = nodes.Input(1)
    network = Network(nodes.SumElements(nodes.OneHot(x, 100_000), name="ones"), device=GPU)
    with pytest.raises(CntkError, match=r"GPU 0 ran out of memory \([\d,]+ MiB more .*smaller minibatchSize"):
        network.evaluate({x: np.zeros(3_000_000)})
    assert network.evaluate({x: np.zeros(3)})["ones"] == 3


def test_a_network_that_is_dropped_gives_its_memory_back():
    device = gpu_backend().gpu.device
    gc.collect()
    held = len(device._releases)
    trainer = trainer_of(build(EVERY_OP), gpu_backend())
    outcome(trainer, [minibatch(np.random.default_rng(0), [2, 2])] * 3)
    assert len(device._releases) > held
    del trainer
    gc.collect()
    assert len(device._releases) == held


def test_unfused_programs_run_too():
    rng, network = np.random.default_rng(4), build(EVERY_OP)
    minibatches = [minibatch(rng, [4, 1]) for _ in range(2)]
    expected = outcome(trainer_of(network, PLAIN), minibatches)
    assert_close(outcome(trainer_of(network, replace(gpu_backend(), fuse=False)), minibatches), expected, 1e-10)


def test_the_cache_is_used_repaired_and_optional(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    compiles, source = count_calls(monkeypatch, compiler.Compiler, "_compile"), compiler.kernel_file("frames.cu")
    cubin = compiler.Compiler("sm_80").cubin(source, "float")
    assert (compiler.Compiler("sm_80").cubin(source, "float"), len(compiles)) == (cubin, 1)
    (stored,) = Path("cache").rglob("*.bin")
    stored.write_bytes(stored.read_bytes()[:-1])
    for _ in range(2):
        assert (len(compiler.Compiler("sm_80").cubin(source, "float")), len(compiles)) == (len(cubin), 2)
    monkeypatch.setenv("XDG_CACHE_HOME", str(stored.resolve()))  # a file, so that no folder can be made in it
    assert (len(compiler.Compiler("sm_80").cubin(source, "float")), len(compiles)) == (len(cubin), 3)
