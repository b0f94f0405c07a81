"""The CPU's ways to cut, pack and merge matrix products all give the reference's values, and the same bits."""

import numpy as np
import pytest

from cntklite import Network, nodes
from cntklite.backends import Backend
from cntklite.matrix import ops
from cntklite.matrix.program import Program
from tests.support import C_BUILDS, PLAIN, assert_close, build, poison_arenas


def repeated(network, call):
    """The result of a call, which must be the same before, while and after its weights are packed for good."""
    first = call(network)
    for _ in range(2):
        poison_arenas(network)
        assert_close(call(network), first, 0)
    return first


def assert_all_builds_agree(network, call):
    expected = call(network.CopyTo(device=PLAIN))
    results = [repeated(network.CopyTo(device=backend), call) for backend in C_BUILDS]
    for result in results:
        assert_close(result, expected, 1e-4)
    for threads in (1, 2, 7):
        assert_close(call(network.CopyTo(device=Backend(C_BUILDS[0].instruction_set, threads))), results[0], 0)


@pytest.mark.parametrize(
    ("samples", "inputs", "outputs", "density"),
    [(1, 700, 530, 1), (1, 900, 200, 0.1), (60, 520, 132, 1), (13, 1400, 70, 1), (150, 400, 330, 1), (40, 5, 300, 1)],
)
def test_weights_that_are_packed_for_good(samples, inputs, outputs, density):
    rng = np.random.default_rng(0)
    weights = nodes.Parameter(value=rng.normal(size=(inputs, outputs)))
    network = Network(nodes.Times(weights, nodes.Input(inputs), name="z"))
    data = rng.normal(size=(samples, inputs)) * (rng.random((samples, inputs)) < density)
    assert_all_builds_agree(network, lambda copy: copy.evaluate(data))


@pytest.mark.parametrize(("samples", "density"), [(3, 1), (40, 0.15), (200, 1)])
def test_a_layer_that_updates_its_weights(samples, density):
    """Its forward product may be cut in depth."""
    rng = np.random.default_rng(0)
    start = rng.normal(size=1700 * 130)
    data = rng.normal(size=(samples, 1700)) * (rng.random((samples, 1700)) < density)

    def step(backend):
        program, values = Program(data.dtype), start.copy()
        weights, x = program.state(values, (130, 1700)), program.fed((1700, 1), "*")
        z = program.keep(ops.apply("relu", ops.matmul(weights, x)))
        program.assign(weights, weights - ops.matmul(z, x, transpose_right=True) * 0.01)
        executable = backend.compile(program)
        executable.run({"*": samples}, {x.buffer: data})
        return {"z": executable.read(z), "weights": values}

    expected = step(PLAIN)
    for backend in C_BUILDS:
        assert_close(step(backend), expected, 1e-12)
    assert_close(step(Backend(C_BUILDS[0].instruction_set, 1)), step(Backend(C_BUILDS[0].instruction_set, 5)), 0)


@pytest.mark.parametrize("product", ["Times (ParameterTensor {5 : n}", "TransposeTimes (ParameterTensor {n : 5}"])
def test_a_narrow_product_in_a_loop(product):
    network = build(f"""
        n = 300 ; x = Input {{n}} ; few = {product}, PastValue (n, h))
        h = Tanh (x + ParameterTensor {{n : 5}} * few) ; outputNodes = (h)
    """)
    data = {"x": list(np.random.default_rng(0).normal(size=(20, 12, 300)).astype(np.float32))}
    assert_all_builds_agree(network, lambda copy: copy.evaluate(data))
