"""The CPU's quicker ways through a map give the reference's values, and touch nothing beside them."""

import numpy as np
import pytest

from cntklite.backends import Backend
from cntklite.backends.cpu.maps import Assembly
from cntklite.matrix import ops
from cntklite.matrix.instructions import Map
from cntklite.matrix.program import Program
from tests.support import C_BUILDS, PLAIN, assert_close


def descent(width, dtype, variant="plain", *, of_product=False):
    """A Program that takes a step with momentum, and the arrays that it changes."""
    rng, program = np.random.default_rng(0), Program(np.dtype(dtype))
    sizes = {"weights": width * 150, "velocity": width * 150, "other": width * 150, "gain": 1, "momentum": 1}
    arrays = {name: rng.normal(size=size).astype(dtype) for name, size in sizes.items()}
    weights, velocity, other = (program.state(arrays[name], (width, 150)) for name in list(sizes)[:3])
    gain, momentum = program.state(arrays["gain"], ()), program.state(arrays["momentum"], ())
    left, right = (program.state(rng.normal(size=size * 40).astype(dtype), (size, 40)) for size in (width, 150))
    gradient = ops.matmul(left, right, transpose_right=True) if of_product else other
    push = gradient * (weights if variant == "gain for each" else gain)
    new_velocity = ops.apply("multiply_add", other if variant == "momentum for each" else momentum, velocity, push)
    new_weights = weights - new_velocity
    program.assign(velocity, new_velocity)
    program.assign(weights, new_weights * push if variant == "push read again" else new_weights)
    if variant == "push stored":
        program.assign(other, push)
    return program, arrays


def after_a_step(backend, *arguments, **options):
    program, arrays = descent(*arguments, **options)
    backend.compile(program).run({}, {})
    return arrays


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [3, 10, 41, 200, 300])
@pytest.mark.parametrize("of_product", [False, True])
def test_a_step_with_momentum(width, dtype, of_product):
    expected = after_a_step(PLAIN, width, dtype, of_product=of_product)
    results = [after_a_step(backend, width, dtype, of_product=of_product) for backend in C_BUILDS]
    for result in results:
        assert_close(result, expected, 100 * np.finfo(dtype).eps)
    alone = Backend(C_BUILDS[0].instruction_set, 1)
    assert_close(after_a_step(alone, width, dtype, of_product=of_product), results[0], 0)


@pytest.mark.parametrize("variant", ["plain", "gain for each", "momentum for each", "push read again", "push stored"])
def test_only_a_plain_step_with_momentum_is_one_pass(variant):
    assert_close(
        after_a_step(C_BUILDS[0], 41, np.float64, variant), after_a_step(PLAIN, 41, np.float64, variant), 1e-13
    )
    functions = []
    for item in C_BUILDS[0].compile(descent(41, np.float64, variant)[0]).instructions:
        if isinstance(item, Map):
            strides = [view.strides for view in item.inputs + item.outputs]
            functions += [step.function for step in Assembly(item, item.inputs, strides).steps]
    assert ("step_with_momentum" in functions) == (variant == "plain")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_ragged_end_of_a_row(dtype):
    for backend in C_BUILDS:
        for width in range(2, 36, 3):
            values, program = np.linspace(-3, 3, 40 * 3, dtype=dtype), Program(np.dtype(dtype))
            part = program.state(values, (40, 3)).slice(0, 1, 1 + width)
            program.keep(result := ops.apply("sigmoid", part) + part)
            (executable := backend.compile(program)).run({}, {})
            rows = values.reshape(3, 40)[:, 1 : 1 + width]
            np.testing.assert_allclose(executable.read(result), 1 / (1 + np.exp(-rows)) + rows, atol=1e-6)


@pytest.mark.parametrize("shape", [(1,), (5,), (3, 4)])
def test_a_map_without_frames(shape):
    for backend in C_BUILDS:
        program = Program(np.dtype(np.float32))
        x = program.fed(shape, "*")
        result = program.keep(ops.apply("floor", x))
        (executable := backend.compile(program)).run({"*": 0}, {x.buffer: np.empty(0, np.float32)})
        assert executable.read(result).shape == (0, *shape[::-1])
