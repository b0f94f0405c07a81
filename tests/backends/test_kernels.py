"""The C and CUDA kernels against the reference, at sizes that cross their tiles, blocks and threads."""

import os
import threading

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cntklite import Network, nodes
from cntklite.backends import Backend, select_backend
from cntklite.backends.cpu.library import instruction_sets, kernel_library
from cntklite.backends.cuda.launches import LOWERINGS
from cntklite.backends.reference.formulas import FORMULAS as REFERENCE_FORMULAS
from cntklite.backends.reference.kernels import KERNELS
from cntklite.core.minibatch import SparseRows
from cntklite.core.types import INDEX
from cntklite.matrix import ops
from cntklite.matrix.instructions import FORMULAS, Op
from cntklite.matrix.program import Program
from cntklite.matrix.tensor import SparseParts
from tests.support import C_BUILDS, PLAIN, assert_close, needs_posix, tolerance_for

dtypes = st.sampled_from([np.dtype(np.float32), np.dtype(np.float64)])
seeds = st.integers(0, 2**32)


def compiled(backend, record, frames, *arrays):
    """A call that runs `record` on the arrays. Those of rank 3 are (frames, columns, rows), the others static."""
    program = Program(arrays[0].dtype)
    tensors = [program.fed(a.shape[:0:-1], "*") if a.ndim == 3 else program.fed(a.shape[::-1], None) for a in arrays]
    kept, executable = program.keep(record(*tensors)), backend.compile(program)

    def call():
        executable.run(dict.fromkeys(program.axes, frames), {t.buffer: a for t, a in zip(tensors, arrays, strict=True)})
        return executable.read(kept)

    return call


def assert_agree(backends, record, frames, *arrays, slack=1):
    expected = compiled(PLAIN, record, frames, *arrays)()
    tolerance = slack * (1e-6 if arrays[0].dtype == np.float32 else 1e-14)
    for backend in backends:
        np.testing.assert_allclose(compiled(backend, record, frames, *arrays)(), expected, tolerance, tolerance)


def test_every_backend_has_every_op_and_formula():
    assert set(LOWERINGS) | {Op.LOOP} == set(Op)  # test_cuda.py runs each, and formulas.h serves both C and CUDA
    assert set(KERNELS) | {Op.MAP, Op.MATMUL, Op.LOOP} == set(Op)
    assert REFERENCE_FORMULAS.keys() == FORMULAS.keys()
    for name in instruction_sets():
        for library in (kernel_library(name, "float"), kernel_library(name, "double")):
            assert all(hasattr(library, f"kernel_{op}") for op in Op)
            assert all(hasattr(library, f"formula_{formula}") for formula in FORMULAS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas_agree_on_ordinary_and_special_values(backends, formula, dtype):
    special = [0, -0.0, 1, -1, 0.5, 2, 1e-30, 1e-4, 30, -30, 88, 89, -80, 1e30, -1e30, np.inf, -np.inf, np.nan]
    rng = np.random.default_rng(0)
    operands = [np.append(rng.choice(special, 3000), rng.normal(0, 3, 999)) for _ in range(FORMULAS[formula])]
    if formula == "multiply_add":  # fused, a product that alone would overflow can still cancel
        operands = [np.clip(operand, -1e3, 1e3) for operand in operands]
    assert_agree(
        backends, lambda *x: ops.apply(formula, *x), 1, *(operand.astype(dtype) for operand in operands), slack=2
    )


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 87), (np.float64, 708)])
@pytest.mark.parametrize("formula", ["exp", "tanh", "sigmoid"])
def test_the_polynomials_are_good_to_a_few_ulp(formula, dtype, reach):
    x = np.concatenate([np.linspace(1 - reach, reach + 1, 200_001), np.geomspace(1e-30, 30, 20_000)]).astype(dtype)
    exact, limit = REFERENCE_FORMULAS[formula](x.astype(np.longdouble)), 3.5 * np.finfo(dtype).eps
    for backend in C_BUILDS:
        np.testing.assert_allclose(compiled(backend, lambda x: ops.apply(formula, x), 1, x)(), exact, rtol=limit)


sizes = st.sampled_from([1, 2, 5, 6, 7, 8, 13, 16, 17, 49, 64, 97, 200, 257, 321, 530, 700])


@settings(max_examples=150)
@example(0, np.dtype(np.float32), 530, 700, 7, False, False, 1, True)  # B is swept in slabs
@example(0, np.dtype(np.float64), 530, 321, 11, True, False, 1, True)  # by dot products
@example(0, np.dtype(np.float32), 700, 5, 257, False, True, 1, True)  # shallow, and done along whole rows
@given(seeds, dtypes, sizes, sizes, sizes, st.booleans(), st.booleans(), st.sampled_from([1, 0.15]), st.booleans())
def test_products(backends, seed, dtype, rows, inner, columns, transpose_left, transpose_right, density, has_epilogue):
    rng = np.random.default_rng(seed)
    left, right, bias = (rng.normal(size=shape).astype(dtype) for shape in ((inner, rows), (columns, inner), rows))
    right *= rng.random(right.shape) < density

    def record(a, b, bias):
        product = ops.matmul(a, b, transpose_left=transpose_left, transpose_right=transpose_right)
        return ops.apply("relu", product + bias) if has_epilogue else product

    arrays = (left.T.copy() if transpose_left else left, right.T.copy() if transpose_right else right, bias)
    assert_agree(backends, record, 1, *arrays, slack=20 + inner / 4)
    if backends is C_BUILDS:
        by_threads = [compiled(Backend(instruction_sets()[0], count), record, 1, *arrays)() for count in (1, 2, 3, 16)]
        assert all(np.array_equal(result, by_threads[0]) for result in by_threads)


@settings(max_examples=25)
@given(seeds, st.sampled_from([1, 7, 33, 64, 100, 330]), st.lists(st.integers(1, 5), min_size=1, max_size=15))
def test_products_in_loops(backends, seed, width, lengths):
    rng = np.random.default_rng(seed)
    x, delay = nodes.Input(width, name="x"), nodes.PastValue()
    up, down = (nodes.Parameter(value=rng.normal(size=shape) / width) for shape in ((width, 290), (290, width)))
    delay.attach_inputs(state := nodes.Tanh(nodes.Plus(x, nodes.Times(down, nodes.Times(up, delay)))))
    network = Network(nodes.SumElements(state, name="loss"), precision=rng.choice(["float", "double"]))
    data = {"x": [rng.normal(size=(length, width)) for length in lengths]}

    def gradients(backend):
        return network.CopyTo(device=backend).gradients("loss", data, ["x"])

    for backend in backends[-1:] if backends[0].gpu else backends:  # a loop never uses cuBLAS
        assert_close(gradients(backend), gradients(PLAIN), tolerance_for(network.precision))
    if backends is C_BUILDS:
        for count in (2, 3, 16):
            assert_close(gradients(Backend(instruction_sets()[0], count)), gradients(Backend(instruction_sets()[0])), 0)


@settings(max_examples=60)
@given(seeds, dtypes, st.lists(st.sampled_from([1, 2, 3, 7, 40, 600]), min_size=2, max_size=2), st.integers(1, 70))
def test_broadcasts_reductions_and_row_kernels(backends, seed, dtype, shape, frames):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(min(frames, 400_000 // (shape[0] * shape[1])), *shape[::-1])).astype(dtype)
    other = rng.normal(size=[rng.choice([1, size]) for size in shape[::-1]]).astype(dtype)
    target = other.shape[::-1]
    assert_agree(backends, lambda a, b: (a * b + a).transpose((1, 0)) - 1, len(x), x, other, slack=2)
    assert_agree(backends, ops.log_softmax, len(x), x, slack=2)
    assert_agree(backends, ops.argmax, len(x), x)
    for kind in ("sum", "max", "min"):
        over_frames = bool(rng.integers(2))
        assert_agree(
            backends, lambda a, k=kind, o=over_frames: ops.reduce(k, a, target, over_frames=o), len(x), x, slack=50
        )


@given(seeds, dtypes, st.sampled_from([3, 300]))
def test_sparse_rows_with_repeated_indices_equal_dense_ones(backends, seed, dtype, frames):
    rng = np.random.default_rng(seed)
    starts = np.cumsum([0, *rng.integers(0, 4, frames)])
    rows = SparseRows.from_starts(
        starts, rng.integers(0, 6, starts[-1]), rng.integers(-2, 3, starts[-1]).astype(dtype), 6
    )
    weights, dense = rng.integers(-3, 4, (6, 200)).astype(dtype), rows.to_dense()
    for backend in (PLAIN, *backends):
        program = Program(dtype)
        parts = SparseParts(program.fed((2,), "*", INDEX), program.fed((), None, INDEX), program.fed((), None))
        x = ops.from_sparse(parts, (6, 1))
        product = ops.matmul(program.state(weights.ravel(), (200, 6)), x)
        kept = [program.keep(t) for t in (x, ops.argmax(x), product, ops.matmul(product, x, transpose_right=True))]
        executable = backend.compile(program)
        executable.run(
            {"*": frames}, {p.buffer: a for p, a in zip(parts, (rows.spans, rows.indices, rows.values), strict=True)}
        )
        for tensor, expected in zip(
            kept, (dense, dense.argmax(1), dense @ weights, dense.T @ dense @ weights), strict=True
        ):
            np.testing.assert_array_equal(executable.read(tensor).ravel(), expected.ravel())


def threaded_product():
    ones = np.ones((200, 200), np.float32)
    return compiled(Backend(instruction_sets()[0], 2), ops.matmul, 1, ones, ones.copy())


def test_callers_on_several_threads_share_the_team():
    calls, results = [threaded_product() for _ in range(4)], []
    threads = [
        threading.Thread(target=lambda call=call: results.extend(call().min() for _ in range(50))) for call in calls
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [200] * 200


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_posix
@pytest.mark.skipif("QEMU_LD_PREFIX" in os.environ, reason="qemu 7 aborts when a forked child starts a thread")
def test_the_team_survives_fork():
    call = threaded_product()
    call()
    child = os.fork()
    if child == 0:
        os._exit(int(any(call().min() != 200 for _ in range(20))))
    assert os.waitpid(child, 0)[1] == 0


def test_the_callers_denormals_come_back():
    threaded_product()()
    assert np.float32(1e-38) / np.float32(100) > 0


def test_the_default_is_c_on_every_core():
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    assert select_backend("cpu") == Backend(instruction_sets()[0], cores)
    assert [select_backend(-1, count).threads for count in (5, -1, -1000)] == [5, max(1, cores - 1), 1]
