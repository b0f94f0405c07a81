"""Winograd's method, in each of the ways in which it cuts up its work."""

import numpy as np
import pytest

from cntklite.backends import Backend
from cntklite.backends.cpu import winograd
from cntklite.backends.cpu.library import instruction_sets
from cntklite.matrix import image_ops
from cntklite.matrix.image_ops import SlidingWindow
from tests.backends.test_image_kernels import EPILOGUES, THREADS, check, results_on
from tests.c_declarations import SOURCES, constant
from tests.support import PLAIN, assert_close, build, poison_arenas


@pytest.fixture
def by_winograd(monkeypatch):
    """Fails a test that never comes to the method."""
    made, encode = [], winograd.WinogradPlan.encode
    monkeypatch.setattr(winograd.WinogradPlan, "encode", lambda plan, *rest: made.append(plan) or encode(plan, *rest))
    yield
    assert made


@pytest.fixture(params=instruction_sets())
def name(request, by_winograd):
    return request.param


def padded(*sizes):
    return tuple(SlidingWindow(size, 3, 1, 1, 1, size) for size in sizes)


def convolved(name, images, weights):
    frames, height, width, channels = images.shape
    shapes = [((channels, width, height), "*"), (weights.shape[::-1], None)]

    def record(x, kernels):
        return [image_ops.convolve(x, kernels, padded(width, height))]

    return results_on(Backend(name, 2), record, np.float32, shapes, [(frames, [images, weights])])[0]


@pytest.mark.usefixtures("by_winograd")
@pytest.mark.parametrize("keeps_weights", [True, False])
@pytest.mark.parametrize(
    ("groups", "channels", "maps", "sizes", "epilogue"),
    [
        (1, 16, 16, (39, 30), 5),  # several blocks
        (1, 16, 32, (71, 3), 7),  # a row of patches that reaches the epilogue in pieces
        (1, 133, 80, (7, 4), 6),  # several chunks and panels
        (3, 17, 21, (10, 11), 5),  # groups that do not fill their last vectors
    ],
)
def test_blocks_panels_and_chunks(groups, channels, maps, sizes, epilogue, keeps_weights, monkeypatch):
    monkeypatch.setattr(winograd, "_KEPT_WEIGHTS_BYTES", 1 << 30 if keeps_weights else 0)

    def record(x, weights, gradient, bias):
        result = EPILOGUES[epilogue](image_ops.convolve(x, weights, padded(*sizes), groups), bias, gradient)
        return result, image_ops.convolve_back(gradient, weights, padded(*sizes), groups)

    families = [[Backend(name, threads) for threads in THREADS] for name in instruction_sets()]
    x, gradient = (((groups * size, *sizes), "*") for size in (channels, maps))
    weights, bias = ((9, channels, groups * maps), None), ((groups * maps,), None)
    check(families, np.random.default_rng(channels + keeps_weights), record, x, weights, gradient, bias, frames=(1, 9))


def test_the_rounding_error_stays_small_with_many_channels(name):
    rng = np.random.default_rng(0)
    images, weights = rng.standard_normal((1, 8, 8, 512), np.float32), rng.standard_normal((16, 512, 9), np.float32)
    cells = np.lib.stride_tricks.sliding_window_view(np.pad(images[0], [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))
    exact = cells.reshape(8, 8, -1).astype(float) @ weights.reshape(16, -1).T
    assert np.std(convolved(name, images, weights) - exact) < 10 * np.finfo(np.float32).eps * np.std(exact)


@pytest.mark.parametrize(("lowest", "highest"), [(0, 255), (250, 255)])
def test_the_rounding_error_stays_small_for_cells_with_a_large_mean(name, lowest, highest):
    rng, windows = np.random.default_rng(0), padded(12, 12)
    x = rng.integers(lowest, highest, (4, 12, 12, 32), endpoint=True)
    arrays = [each.astype(np.float32) for each in (x, rng.standard_normal((16, 32, 9)), rng.random((4, 12, 12, 16)))]
    shapes = [((32, 12, 12), "*"), ((9, 32, 16), None), ((16, 12, 12), "*")]

    def record(x, weights, gradient):
        return image_ops.convolve(x, weights, windows), image_ops.correlate(x, gradient, windows)

    exact = results_on(PLAIN, record, np.float64, shapes, [(4, [each.astype(float) for each in arrays])])
    found = results_on(Backend(name, 2), record, np.float32, shapes, [(4, arrays)])
    for result, wanted in zip(found, exact, strict=True):
        np.testing.assert_allclose(result, wanted, 0, 20 * np.finfo(np.float32).eps * np.abs(wanted).max())


def test_the_gradients_of_a_deep_residual_network(name):
    """Tanh stands in for ReLU, whose gradient a rounding error can switch on or off."""
    blocks = "\n".join(f"h{k + 1} = Block (h{k})" for k in range(8))
    network = build(f"""
        Filtered (x) = ConvolutionalLayer {{16, (3 : 3), pad = true, bias = false}} (x)
        Layer (x) = BatchNormalizationLayer {{spatialRank = 2}} (Filtered (x))
        Block (x) = Tanh (x + Layer (Tanh (Layer (x))))
        x = Input {{8 : 8 : 16}} ; h0 = Layer (x)
        {blocks}
        loss = SumElements (h8 .* x)
    """)
    data = {"x": np.random.default_rng(0).integers(256, size=(4, 16, 8, 8)).astype(np.float32)}
    expected = network.CopyTo(precision="double", device=PLAIN).gradients("loss", data)
    assert_close(network.CopyTo(device=Backend(name, 2)).gradients("loss", data), expected, 1e-4)


def test_a_sample_gives_the_same_bits_alone_as_among_others(name):
    rng = np.random.default_rng(0)
    images, weights = rng.standard_normal((20, 7, 7, 80), np.float32), rng.standard_normal((32, 80, 9), np.float32)
    assert convolved(name, images[11:12], weights)[0].tobytes() == convolved(name, images, weights)[11].tobytes()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_cell_shows_in_its_own_results_and_in_no_other_image(name, value):
    rng = np.random.default_rng(0)
    images, weights = rng.standard_normal((5, 8, 7, 19), np.float32), rng.standard_normal((16, 19, 9), np.float32)
    images[1, -1, -1, -1] = images[3, 0, 0, 0] = value
    is_finite = np.isfinite(convolved(name, images, weights))
    assert not is_finite[1, -2:, -2:].any()
    assert not is_finite[3, :2, :2].any()
    assert is_finite[::2].all()


def test_cells_that_no_window_reaches_have_no_effect(name):
    rng, windows = np.random.default_rng(0), (SlidingWindow(10, 3, 1, 1, -1, 6),) * 2
    shapes = [((16, 10, 10), "*"), ((9, 16, 16), None), ((16, 6, 6), "*")]
    x, weights, gradient = (rng.standard_normal((1, *shape[::-1])) for shape, _ in shapes)
    x[:, [0, 9]] = x[:, :, [0, 9]] = np.nan

    def record(x, weights, gradient):
        return image_ops.convolve(x, weights, windows), image_ops.correlate(x, gradient, windows)

    found, expected = (
        results_on(backend, record, np.float64, shapes, [(1, [x, weights, gradient])])
        for backend in (Backend(name, 2), PLAIN)
    )
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 0, 1e-12, equal_nan=False)


def test_changed_parameters_take_effect_after_many_evaluations(name):
    network = build("""
        x = Input {8 : 8 : 16}
        filtered = ConvolutionalLayer {16, (3 : 3), pad = true, bias = false} (x)
        normal = BatchNormalizationLayer {spatialRank = 2} (filtered)
        z = ReLU (normal + x) ; outputNodes = (z)
    """).CopyTo(device=Backend(name, 2))
    rng = np.random.default_rng(0)
    data = {"x": rng.standard_normal((2, 16, 8, 8), np.float32)}
    for changed in ["normal.runVariance", "filtered.W", "normal.runMean", "normal.scale"]:
        network[changed].value = rng.uniform(0.5, 1, network[changed].value.shape)
        expected = network.CopyTo(device=PLAIN).evaluate(data)
        for _ in range(12):
            assert_close(network.evaluate(data), expected, 1e-4)
            poison_arenas(network)
        assert network.query([network["z"]]).plan.executable.reuse.watch.arrays


def test_constants_are_those_of_the_kernels():
    files = {"patch_lines.h": "LINE_TAPS LINE_RESULTS LINE_POINTS", "patches.h": "BUNDLE", "patches.c": "MAX_BLOCK"}
    for file, names in files.items():
        for name in names.split():
            assert constant(SOURCES[file], name) == getattr(winograd, name)
