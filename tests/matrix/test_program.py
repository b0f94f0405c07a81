"""Recording, the passes and the pool, including the ways in which replaying a recording can go silently wrong."""

import numpy as np
import pytest

from cntklite import CntkError, Network, nodes
from cntklite.backends import Backend
from cntklite.matrix import ops
from cntklite.matrix.instructions import Loop, MatMul, Op
from cntklite.matrix.program import Program
from tests.support import C_BUILDS, FAST_DEVICES, PLAIN, POOLED, build, gpu_backend

DOUBLE = np.dtype(np.float64)


@pytest.fixture(params=[PLAIN, POOLED, *C_BUILDS, pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return gpu_backend() if request.param == "gpu" else request.param


@pytest.mark.parametrize("ask", [bool, float, int, np.asarray])
def test_a_symbolic_tensor_has_no_value(ask):
    with pytest.raises(TypeError, match="symbolic"):
        ask(Program(DOUBLE).fed((1,), "*") > 0)


def test_the_same_computation_is_recorded_once_and_unused_ones_never_run():
    program = Program(DOUBLE)
    x = program.fed((3,), "*")
    assert ops.log_softmax(x + 1) == ops.log_softmax(x + 1)
    ops.argmax(x)
    program.keep(ops.log_softmax(x + 1))
    assert [instruction.op for instruction in PLAIN.compile(program).instructions] == [Op.MAP, Op.LOG_SOFTMAX]


def test_assignments_all_read_the_old_state(backend):
    program, first, second = Program(DOUBLE), np.arange(4.0), np.arange(4.0) + 10
    a, b = program.state(first, (2, 2)), program.state(second, (2, 2))
    program.assign(a, b)
    program.assign(b, a.transpose((1, 0)) + ops.matmul(a, b))
    old_a, old_b = first.reshape(2, 2).copy(), second.reshape(2, 2).copy()
    backend.compile(program).run({}, {})
    np.testing.assert_array_equal(first, old_b.ravel())
    np.testing.assert_array_equal(second, (old_a.T + old_b @ old_a).ravel())


def test_state_may_be_assigned_its_own_transpose(backend):
    program, values = Program(DOUBLE), np.arange(1600.0)
    state = program.state(values, (40, 40))
    program.assign(state, state.transpose((1, 0)) * 2)
    backend.compile(program).run({}, {})
    np.testing.assert_array_equal(values, 2 * np.arange(1600.0).reshape(40, 40).T.ravel())


def test_a_chain_longer_than_one_map_can_hold_is_right(backend):
    program = Program(DOUBLE)
    x = y = program.fed((3,), "*")
    for term in range(200):
        y = y + x * term
    kept, executable = program.keep(y), backend.compile(program)
    executable.run({"*": 2}, {x.buffer: np.ones((2, 3))})
    np.testing.assert_array_equal(executable.read(kept), np.full((2, 3), 1 + sum(range(200))))


@FAST_DEVICES
def test_a_new_parameter_value_is_seen_and_an_earlier_result_is_not_overwritten(device):
    x, weight = nodes.Input(1, name="x"), nodes.Parameter(value=[2])
    network = Network(nodes.ElementTimes(weight, x, name="y"), device=device)
    first = network.evaluate({x: [1]})["y"]
    weight.value = [5]
    assert (first, network.evaluate({x: [1]})["y"]) == (2, 5)


def test_a_dense_layer_is_one_instruction():
    network = build("x = Input {4} ; h = DenseLayer {3, activation = Tanh} (x)")
    (instruction,) = network.query([network["h"]]).plan.executable.instructions
    assert [step.formula for step in instruction.epilogue.steps] == ["add", "tanh"]


def test_only_the_recurrent_products_run_step_by_step():
    network = build(
        """x = Input {4} ; W = Parameter (3, 4) ; R = Parameter (3, 3)
        h = Tanh (W * x + R * PastValue (3, h)) ; loss = SumElements (h)"""
    )
    instructions = network.query([network["W"], network["R"]], network["loss"]).plan.executable.instructions
    loops = [item for item in instructions if isinstance(item, Loop)]
    assert [(loop.forwards, sum(isinstance(item, MatMul) for item in loop.body)) for loop in loops] == [(1, 1), (0, 1)]
    assert sum(isinstance(item, MatMul) for item in instructions) == 3


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("h = x + PastValue (2, h) + FutureValue (2, h)", "both back"),
        ("h = x + SumElements (PastValue (2, h))", "reduces over time"),
    ],
)
def test_impossible_recurrences_are_refused(description, message):
    with pytest.raises(CntkError, match=message):
        build(f"x = Input {{2}} ; {description}").evaluate({"x": np.ones((1, 2))}, "h")


def test_the_pool_alternates_two_buffers_through_a_deep_net():
    network = build("x = Input {50} ; z = LayerStack {8, _ => DenseLayer {50, activation = ReLU}} (x)")
    pool = network.matrix_pool("z")
    assert (pool.bytes_needed(10), pool.bytes_saved(10)) == (2 * 2000, 6 * 2000)
    assert [len(names) for names in pool.shared()] == [4, 4]
    unpooled = network.CopyTo(device=Backend(None, share_buffers=False)).matrix_pool("z")
    assert (unpooled.bytes_saved(10), unpooled.shared()) == (0, [])


def test_the_arena_grows_geometrically():
    network = build("x = Input {16} ; y = Exp (x)")
    executable, sizes = network.query([network["y"]]).plan.executable, set()
    for count in range(1, 300):
        network.evaluate({"x": np.zeros((count, 16))}, "y")
        sizes.add(executable.arena.size)
    assert len(sizes) < 20
