"""Each way of cutting a convolution into tiles on a GPU, and the choice among them."""

import numpy as np
import pytest

from cntklite.backends.cuda import convolution_code, convolution_launches, convolution_plan
from cntklite.backends.cuda.convolution_plan import Geometry, Problem, convolution_plans, correlation_plans
from cntklite.matrix import image_ops
from cntklite.matrix.image_ops import SlidingWindow
from tests.backends.test_image_kernels import results_on
from tests.support import PLAIN, gpu_backend

FLOAT = np.dtype(np.float32)


def square(size, kernel, stride=1):
    return (SlidingWindow(size, kernel, stride, 1, kernel // 2, (size - 1) // stride + 1),) * 2


def layer(channels, maps, windows, frames, *, is_back=False):
    geometry = Geometry.of((SlidingWindow.each_of(1), *windows), 1, channels, maps, is_back=is_back)
    return Problem(geometry, frames, FLOAT, is_aligned=True, multiprocessors=132)


def check(windows, groups, channels, maps, frames):
    def record(x, weights, gradient):
        result = image_ops.convolve(x, weights, windows, groups) + gradient
        back = image_ops.convolve_back(gradient, weights, windows, groups) + x
        return result, back, image_ops.correlate(x, gradient, windows, groups)

    shapes = [
        ((groups * channels, *(window.size for window in windows)), "*"),
        ((int(np.prod([window.kernel for window in windows])), channels, groups * maps), None),
        ((groups * maps, *(window.count for window in windows)), "*"),
    ]
    rng = np.random.default_rng(channels)
    # Whole numbers make every order of the sums exact.
    arrays = [rng.integers(-4, 5, (frames if axis else 1, *shape[::-1])).astype(FLOAT) for shape, axis in shapes]
    found, expected = (
        results_on(backend, record, FLOAT, shapes, [(frames, arrays)] * 2)
        for backend in (gpu_backend(share_buffers=False), PLAIN)
    )
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.gpu
@pytest.mark.parametrize("channels", [4, 3])
@pytest.mark.parametrize("number", range(len(convolution_plan.CONVOLUTION_TILINGS)))
def test_each_large_tiling_with_ragged_edges_and_several_parts(number, channels, monkeypatch):
    tiling, other = convolution_plan.CONVOLUTION_TILINGS[number], convolution_plan.CORRELATION_TILINGS[number]
    monkeypatch.setattr(Problem, "tilings", lambda _, large: [large[number]])
    monkeypatch.setattr(
        convolution_launches, "correlation_plans", lambda p: [max(correlation_plans(p._replace(multiprocessors=7)))]
    )
    assert tiling.rows == other.rows
    check(square(9, 3, 2), 1, channels, tiling.rows + channels, frames=tiling.columns // 25 + 6)


@pytest.mark.gpu
def test_sizes_as_constants(monkeypatch):
    monkeypatch.setattr(convolution_code, "OWN_KERNEL_WORK", 0)
    check((SlidingWindow(11, 4, 4, 2, 3, 3), SlidingWindow(5, 2, 3, 1, -1, 2)), 2, 4, 8, frames=3)


@pytest.mark.gpu
def test_offsets_of_64_bits(monkeypatch):
    monkeypatch.setattr(Geometry, "is_narrow", lambda *_: False)
    check(square(7, 3, 2), 2, 4, 8, frames=30)


def test_offsets_are_narrow_only_while_the_bytes_fit():
    geometry = layer(64, 16, square(128, 3), 1).geometry  # a frame of the image has 4 MiB of floats
    assert geometry.is_narrow(1000, FLOAT)
    assert not geometry.is_narrow(1024, FLOAT)
    assert not geometry.is_narrow(512, np.dtype(np.float64))


@pytest.mark.parametrize(
    ("channels", "maps", "size", "frames"), [(16, 16, 32, 128), (32, 32, 16, 128), (64, 64, 8, 128), (256, 512, 14, 32)]
)
def test_ordinary_layers_get_large_tiles_and_fill_a_large_card(channels, maps, size, frames):
    forwards, back = (layer(channels, maps, square(size, 3), frames, is_back=each) for each in (False, True))
    for plan in (min(convolution_plans(forwards)), min(convolution_plans(back)), min(correlation_plans(forwards))):
        assert plan.tiling.sums == 8
        assert plan.jobs >= 0.9 * forwards.multiprocessors
