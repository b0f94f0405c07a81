"""The C and CUDA kernels for images against the reference, at sizes that cross their tiles, blocks and threads."""

import numpy as np
import pytest

from cntklite.backends import Backend
from cntklite.backends.cpu import convolution, pooled
from cntklite.backends.cpu.library import instruction_sets
from cntklite.matrix import image_ops, ops
from cntklite.matrix.image_ops import SlidingWindow
from cntklite.matrix.program import Program
from tests.support import PLAIN, assert_close, build, gpu_backend, poison_arena

THREADS = (1, 2, 3, 16)
# The first few are applied in registers, and the others only look like those.
EPILOGUES = [
    lambda sums, bias, image: sums,
    lambda sums, bias, image: bias + sums,
    lambda sums, bias, image: ops.apply("relu", sums),
    lambda sums, bias, image: ops.apply("relu", sums + bias),
    lambda sums, bias, image: ops.apply("relu", sums + image),
    lambda sums, bias, image: ops.apply("relu", image + ops.apply("multiply_add", sums - bias, bias, bias)),
    lambda sums, bias, image: ops.select(ops.apply("relu", image), sums + image, 0),
    lambda sums, bias, image: ops.apply("relu", sums) + bias,
    lambda sums, bias, image: bias - sums,
    lambda sums, bias, image: ops.select(image, sums, 1),
    lambda sums, bias, image: sums + sums,
]


@pytest.fixture(params=["c", pytest.param("cuda", marks=pytest.mark.gpu)])
def families(request):
    """Those of a family must give the same bits: they are one build, with any number of threads."""
    if request.param == "c":
        return [[Backend(name, threads) for threads in THREADS] for name in instruction_sets()]
    return [[gpu_backend(share_buffers=False)]]


def pick(rng, *options):
    return options[rng.integers(len(options))]


def random_window(rng, sizes, dilations=(1, 1, 1, 2, 3)):
    """Its padding may be wider than the kernel, or negative."""
    size, kernel, stride = pick(rng, *sizes), pick(rng, 1, 1, 2, 3, 3, 5), pick(rng, 1, 1, 1, 2, 3, 4)
    dilation = pick(rng, *dilations) if kernel > 1 else 1
    span = (kernel - 1) * dilation + 1
    front, back = pick(rng, (0, 0), (span // 2, span // 2), (span // 2, span // 2), (-1, 2), (span + 1, 0))
    return SlidingWindow(size, kernel, stride, dilation, front, max(1, (size + front + back - span) // stride + 1))


def random_windows(rng, **options):
    rank = pick(rng, 1, 2, 2, 2, 3)
    sizes = {1: (1, 7, 150), 2: (1, 2, 5, 8, 13, 19), 3: (1, 3, 6)}[rank]
    return tuple(random_window(rng, sizes, **options) for _ in range(rank))


def results_on(backend, record, dtype, shapes, minibatches):
    """`shapes` has a shape and an axis for each input."""
    program = Program(np.dtype(dtype))
    inputs = [program.fed(*each) for each in shapes]
    kept = [program.keep(result) for result in record(*inputs)]
    executable, results = backend.compile(program), []
    for frames, arrays in minibatches:
        executable.run({"*": frames}, {x.buffer: array for x, array in zip(inputs, arrays, strict=True)})
        results += [executable.read(result).copy() for result in kept]
        poison_arena(executable)
    return results


def check(families, rng, record, *shapes, frames=(3, 1, 7)):
    dtype = pick(rng, np.float32, np.float64)
    minibatches = [
        (count, [rng.standard_normal((count if axis else 1, *shape[::-1])).astype(dtype) for shape, axis in shapes])
        for count in frames
    ]
    expected, tolerance = results_on(PLAIN, record, dtype, shapes, minibatches), 50 * np.finfo(dtype).eps
    for family in families:
        first, *others = (results_on(backend, record, dtype, shapes, minibatches) for backend in family)
        for index, (found, wanted) in enumerate(zip(first, expected, strict=True)):
            np.testing.assert_allclose(found, wanted, 0, tolerance * np.abs(wanted).max(initial=1))
            assert all(other[index].tobytes() == found.tobytes() for other in others)


@pytest.mark.parametrize("seed", range(60))
def test_convolutions_and_their_gradients(families, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    windows, groups = random_windows(rng), pick(rng, 1, 1, 1, 2, 3, 19)
    channels, maps = (pick(rng, *{1: (1, 3, 8, 16, 21, 128), 19: (1, 1, 1, 2)}.get(groups, (1, 4, 9))) for _ in "ab")
    check_convolutions(families, rng, monkeypatch, windows, groups, channels, maps)


@pytest.mark.parametrize("families", ["c"], indirect=True)
@pytest.mark.parametrize("seed", range(20))
def test_3_x_3_kernels_and_their_gradients(families, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    sizes, fronts = rng.integers(4, 13, 2).tolist(), rng.integers(-1, 4, 2).tolist()
    windows = tuple(
        SlidingWindow(size, 3, 1, 1, front, size + pick(rng, -2, 0, 0, 3))
        for size, front in zip(sizes, fronts, strict=True)
    )
    channels, maps = (pick(rng, 9, 16, 19, 32, 64) for _ in "ab")
    check_convolutions(families, rng, monkeypatch, windows, pick(rng, 1, 1, 2), channels, maps)


@pytest.mark.parametrize("families", ["c"], indirect=True)
@pytest.mark.parametrize("seed", range(8))
def test_kernels_that_mostly_meet_padding(families, seed, monkeypatch):
    rng, ways = np.random.default_rng(seed), []
    decide = convolution.ConvolutionPlan._has_much_padding
    monkeypatch.setattr(
        convolution.ConvolutionPlan, "_has_much_padding", lambda plan: ways.append(decide(plan)) or ways[-1]
    )
    windows = []
    for _ in range(2):
        kernel, stride, dilation = pick(rng, 4, 5, 7), pick(rng, 1, 1, 2), pick(rng, 1, 1, 2)
        span = (kernel - 1) * dilation + 1
        size, front, count = (3, span - 2, span // stride) if seed % 2 else (span + stride, 0, 2)
        windows.append(SlidingWindow(size, kernel, stride, dilation, front, count))
    channels, maps = (pick(rng, 16, 21, 96) for _ in "ab")
    check_convolutions(families, rng, monkeypatch, tuple(windows), pick(rng, 1, 1, 2), channels, maps)
    assert any(ways)


@pytest.mark.parametrize("families", ["c"], indirect=True)
@pytest.mark.parametrize("kernel", [1, 3, 5])
def test_a_minibatch_without_frames(families, kernel):
    windows, halving = (SlidingWindow(8, kernel, 1, 1, kernel // 2, 8),) * 2, (SlidingWindow(8, 2, 2, 1, 0, 4),) * 2

    def record(x, weights):
        result = image_ops.convolve(x, weights, windows)
        gradient = image_ops.max_unpool(*image_ops.max_pool(x, halving), halving, adds=True)
        return result, image_ops.convolve_back(gradient, weights, windows), image_ops.correlate(x, gradient, windows)

    shapes = ((16, 8, 8), "*"), ((kernel**2, 16, 16), None)
    check(families, np.random.default_rng(kernel), record, *shapes, frames=(2, 0, 1))


@pytest.mark.parametrize("name", instruction_sets())
def test_a_long_convolution_that_is_added_to_its_own_target(name):
    rng, windows = np.random.default_rng(0), (SlidingWindow(4, 2, 1, 1, 0, 3),) * 2
    x, weights, before = (rng.standard_normal(shape) for shape in [(4, 4, 512), (16, 512, 4), (3, 3, 16)])
    totals = []
    for backend in (PLAIN, Backend(name, 1)):
        program, total = Program(np.dtype(np.float64)), before.copy()
        image, kernels, target = (program.state(array.ravel(), array.shape[::-1]) for array in (x, weights, total))
        program.assign(target, image_ops.convolve(image, kernels, windows) + target)
        backend.compile(program).run({}, {})
        totals.append(total)
    assert not np.allclose(totals[0], before)
    np.testing.assert_allclose(totals[1], totals[0], 0, 1e-10)


@pytest.mark.parametrize("families", ["c"], indirect=True)
@pytest.mark.parametrize(("channels", "maps", "width"), [(8, 16, 83), (67, 70, 13)])
def test_a_weights_gradient_in_several_blocks_parts_and_slabs(families, channels, maps, width):
    windows = SlidingWindow(width, 3, 1, 1, 1, width), SlidingWindow(15, 3, 1, 1, 1, 15)

    def record(x, gradient):
        return (image_ops.correlate(x, gradient, windows),)

    shapes = (((size, width, 15), "*") for size in (channels, maps))
    check(families, np.random.default_rng(maps), record, *shapes, frames=(17, 1))


def check_convolutions(families, rng, monkeypatch, windows, groups, channels, maps):
    # Small blocks cut even these images into bands.
    monkeypatch.setattr(convolution, "_BLOCK_BYTES", pick(rng, 1 << 10, 1 << 12, convolution._BLOCK_BYTES))
    epilogues = pick(rng, *EPILOGUES), pick(rng, *EPILOGUES)

    def record(x, weights, gradient, bias, x_bias):
        result = image_ops.convolve(x, weights, windows, groups)
        back = image_ops.convolve_back(gradient, weights, windows, groups)
        result, back = epilogues[0](result, bias, gradient), epilogues[1](back, x_bias, x)
        return result, back, image_ops.correlate(x, gradient, windows, groups)

    check(
        families,
        rng,
        record,
        ((groups * channels, *(window.size for window in windows)), "*"),
        ((int(np.prod([window.kernel for window in windows])), channels, groups * maps), None),
        ((groups * maps, *(window.count for window in windows)), "*"),
        ((groups * maps,), None),
        ((groups * channels,), None),
    )


@pytest.mark.parametrize("seed", range(30))
def test_pooling_and_its_reverse(families, seed):
    rng = np.random.default_rng(seed)
    windows, channels, option = random_windows(rng, dilations=[1]), pick(rng, 1, 3, 8, 16, 37), pick(rng, False, True)
    if seed % 3 == 0:  # windows that tile the image have a way of their own
        windows = tuple(SlidingWindow(3 * each.kernel, each.kernel, each.kernel, 1, 0, 3) for each in windows)
    elif seed % 3 == 1:  # and so do small squares
        windows = (SlidingWindow(9, pick(rng, 2, 3), 2, 1, 1, 5),) * 2

    def record(x, gradient):
        maxima, positions = image_ops.max_pool(ops.apply("floor", x), windows)  # so that there are ties
        return (
            maxima,
            image_ops.pick(x, positions),
            image_ops.max_unpool(gradient, positions, windows, adds=option),
            image_ops.mean_pool(x, windows, counts_padding=option),
            image_ops.mean_unpool(gradient, windows, counts_padding=option),
        )

    cells, results = zip(*((window.size, window.count) for window in windows), strict=True)
    check(families, rng, record, ((channels, *cells), "*"), ((channels, *results), "*"), frames=(2, 21))


@pytest.mark.parametrize("families", ["c"], indirect=True)
@pytest.mark.parametrize("seed", range(16))
def test_a_convolution_merged_with_its_max_pooling(families, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(pooled, "_BAND_BYTES", pick(rng, 1, pooled._BAND_BYTES))
    windows = []
    for dilation in (1, pick(rng, 1, 2)):
        size, kernel, front = pick(rng, 2, 9, 14), pick(rng, 1, 2, 3, 5), pick(rng, -1, 0, 2, 6)
        windows.append(SlidingWindow(size, kernel, 1, dilation, front, size + pick(rng, 0, 1, 4)))
    windows = tuple(windows)
    halving = tuple(SlidingWindow(window.count, 2, 2, 1, 0, window.count // 2) for window in windows)
    channels, maps, epilogue = pick(rng, 1, 1, 3, 7), pick(rng, 16, 20, 48), pick(rng, *EPILOGUES[:4])

    def record(x, weights, bias, gradient):
        x, weights, bias = (ops.apply("floor", each) for each in (x, weights, bias))  # so that ties are exact
        maxima, positions = image_ops.max_pool(epilogue(image_ops.convolve(x, weights, windows), bias, None), halving)
        return maxima, image_ops.correlate(x, image_ops.max_unpool(gradient, positions, halving, adds=True), windows)

    cells, results = [window.size for window in windows], [window.count for window in halving]
    weights = windows[0].kernel * windows[1].kernel, channels, maps
    check(families, rng, record, ((channels, *cells), "*"), (weights, None), ((maps,), None), ((maps, *results), "*"))


@pytest.mark.parametrize("name", instruction_sets())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("channels", "side", "is_merged"), [(19, 2, True), (19, 3, False), (19, 4, False), (1, 2, False)]
)
def test_maxima_among_nans_infinities_and_ties(name, dtype, channels, side, is_merged):
    windows, pooling = (SlidingWindow(12, 1, 1, 1, 0, 12),) * 2, (SlidingWindow(12, side, side, 1, 0, 12 // side),) * 2
    rng = np.random.default_rng(side)
    image = rng.choice([np.nan, np.inf, -np.inf, 0, 1], (9, 12, 12, 1), p=[0.08, 0.08, 0.6, 0.12, 0.12]).astype(dtype)
    image[0], image[1] = np.nan, -np.inf
    results = []
    for backend in (PLAIN, Backend(name, 1)):
        program = Program(np.dtype(dtype))
        x, ones = program.fed((1, 12, 12), "*"), program.state(np.ones(channels, dtype), (1, 1, channels))
        kept = list(map(program.keep, image_ops.max_pool(image_ops.convolve(x, ones, windows), pooling)))
        executable = backend.compile(program)
        executable.run({"*": len(image)}, {x.buffer: image})
        results.append([executable.read(each).copy() for each in kept])
    assert ([type(item) for item in executable.instructions] == [pooled.PooledConvolution]) == is_merged
    for wanted, found in zip(*results, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("channels", "pixels"), [(1, 1), (1, 9001), (3, 700), (16, 1024), (37, 129), (700, 1), (530, 49)]
)
def test_the_sums_of_batch_normalization(families, channels, pixels):
    def record(x, weights, centres):
        return *image_ops.moments(x), *image_ops.centred_sums(weights, x, centres)

    image = ((channels, pixels), "*")
    check(families, np.random.default_rng(channels), record, image, image, ((channels,), None), frames=(1, 17, 2))


@pytest.mark.parametrize(("channels", "count"), [(1, 1), (3, 40), (70, 5)])
def test_regions_that_overlap_or_lie_outside(families, channels, count):
    def record(x, corners, gradient):
        maxima, positions = image_ops.region_pool(ops.apply("floor", x), corners * 16 + 8, (3, 2), 0.5)
        return maxima, image_ops.region_unpool(gradient, positions, (13, 9))

    shapes = (channels, 13, 9), (4, count), (channels, 3, 2, count)
    check(families, np.random.default_rng(count), record, *((shape, "*") for shape in shapes), frames=(2, 19))


def test_strides_far_longer_than_the_image(families):
    windows = (SlidingWindow(3, 2, 2**31 - 1, 1, 1, 1),) * 3

    def record(weights, gradient):
        return (image_ops.convolve_back(gradient, weights, windows),)

    check(families, np.random.default_rng(0), record, ((8, 2, 3), None), ((3, 1, 1, 1), "*"))


def test_windows_inside_a_recurrence(backends):
    network = build("""
        x = Input {5 : 4 : 3}
        filtered = ConvolutionalLayer {3, (3 : 3), pad = true} (PastValue (5 : 4 : 3, h))
        h = Tanh (x + MaxPoolingLayer {(2 : 2), pad = true} (filtered)
                  + AveragePoolingLayer {(3 : 2), pad = true} (filtered))
        loss = SumElements (h .* h)
    """).CopyTo(precision="double", device=PLAIN)
    rng = np.random.default_rng(0)
    data = {"x": [rng.normal(size=(length, 3, 4, 5)) for length in (9, 1, 4, 4)]}
    expected = network.gradients("loss", data)
    assert "filtered.W" in expected
    for backend in backends:
        assert_close(network.CopyTo(device=backend).gradients("loss", data), expected, 1e-10)
