"""The image nodes against their definitions, written out cell by cell, and against settings that make no sense."""

import math
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from cntklite import CntkError, Network, nodes
from cntklite.matrix.instructions import Op
from tests.nodes.cases.images import convolution_settings, shapes_of
from tests.support import DEVICES, PLAIN, assert_close

RNG = np.random.default_rng(0)


def inferred():
    return nodes.Parameter(0, name="W")


def result_of(make, *samples, weights=None, device="cpu"):
    """For one sample of each input, indexed in config order. Any parameter is named W."""
    inputs = [nodes.Input(sample.shape, name=f"x{index}") for index, sample in enumerate(samples)]
    node = make(*inputs)
    network = Network(node, precision="double", device=device)
    if weights is not None:
        network["W"].elements[:] = weights.ravel()
    fed = {each.name: sample.T[None] for each, sample in zip(inputs, samples, strict=True)}
    return network.evaluate(fed, node.name)[node.name][0].T


def first_cells(size, kernel, stride, automatic, lower, upper, dilation):
    span = (kernel - 1) * dilation + 1
    if automatic:
        return range((size - 1) % stride // 2 - (span - 1) // 2, size, stride)[: (size - 1) // stride + 1]
    return range(-lower, size + upper - span + 1, stride)


def convolution_matrix(shape, weights, settings):
    """Indexed by the result's dimensions, and then by the image's."""
    keys = "kernelShape", "strideShape", "dimPadding", "dimPadLower", "dimPadUpper", "dimDilation"
    starts = list(map(first_cells, shape, *(settings[key] for key in keys)))
    groups, sharing = settings.get("groups", 1), settings.get("dimSharing", [True] * len(shape))
    maps = np.append([1] * (len(shape) - np.size(settings["mapCount"])), settings["mapCount"]).astype(int)
    kernel = (*settings["kernelShape"][:-1], settings["kernelShape"][-1] // groups)
    counts = [len(along) for along in starts]
    kernels = weights.reshape((*kernel, *np.where(sharing, maps, maps * counts)), order="F")
    matrix = np.zeros((*(maps * counts), *shape))
    for place in np.ndindex(*(maps * counts)):
        map_numbers, windows = np.divmod(place, counts)
        corner = np.array([along[window] for along, window in zip(starts, windows, strict=True)])
        corner[-1] += map_numbers[-1] // (maps[-1] // groups) * kernel[-1]
        own = kernels[..., *np.where(sharing, map_numbers, place)]
        cells = corner + np.argwhere(np.ones(kernel)) * settings["dimDilation"]
        inside = ((cells >= 0) & (cells < shape)).all(axis=1)
        matrix[place][*cells[inside].T] = own.ravel()[inside]
    return matrix


@pytest.mark.parametrize("seed", range(40))
def test_any_convolution_and_its_transpose_follow_the_definition(seed):
    case, settings = SimpleNamespace(rng=np.random.default_rng(seed)), {"convolution2D": True}
    while "convolution2D" in settings:
        shape, settings = convolution_settings(case)
    weights, image = (
        case.rng.normal(size=shapes_of(nodes.Convolution, 0, shape, **settings)[0]),
        case.rng.normal(size=shape),
    )
    result = result_of(lambda x: nodes.Convolution(inferred(), x, **settings), image, weights=weights)
    matrix = convolution_matrix(shape, weights.ravel(), settings)
    np.testing.assert_allclose(result, np.tensordot(matrix, image, len(shape)), atol=1e-12)

    settings |= {"transpose": True, "dimOutputShape": shape}
    back = result_of(lambda x: nodes.Convolution(inferred(), x, **settings), result, weights=weights)
    np.testing.assert_allclose(back, np.tensordot(result, matrix, len(shape)), atol=1e-12)


@pytest.mark.parametrize("pads", [False, True])
def test_hwc_has_the_height_before_the_width_and_the_maps_first_among_its_weights(pads):
    (channels, width, height, maps), kernel, stride = (2, 6, 5, 3), (4, 3), (2, 1)
    memory, weights = RNG.normal(size=(width, height, channels)), RNG.normal(size=(channels, *kernel, maps))
    sample = memory.ravel().reshape((channels, width, height), order="F")
    settings = {"mapCount": maps, "strideShape": stride, "dimPadding": pads, "imageLayout": "HWC"}
    found = result_of(
        lambda x: nodes.Convolution(inferred(), x, kernel, convolution2D=True, **settings), sample, weights=weights
    )
    padded = np.pad(memory, [(pads * (side // 2), pads * ((side - 1) // 2)) for side in kernel] + [(0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel, (0, 1))[:: stride[0], :: stride[1]]
    expected = np.einsum("whcxy,cxym->whm", windows, weights)
    assert found.shape == (maps, *expected.shape[:2])
    np.testing.assert_allclose(found.ravel("F"), expected.ravel())


@pytest.mark.parametrize(("node", "pool"), [(nodes.MaxPooling, np.max), (nodes.AveragePooling, np.mean)])
def test_the_old_pooling_nodes_in_both_layouts(node, pool):
    image = RNG.normal(size=(7, 5, 2))
    expected = pool(np.lib.stride_tricks.sliding_window_view(image, (3, 2), (0, 1))[::2], axis=(3, 4))
    np.testing.assert_allclose(result_of(lambda x: node(x, 3, 2, 2, 1, imageLayout="cudnn"), image), expected)
    found = result_of(lambda x: node(x, 3, 2, 2, 1, imageLayout="HWC"), image.ravel().reshape((2, 7, 5), order="F"))
    assert found.shape == (2, 3, 4)
    np.testing.assert_allclose(found.ravel("F"), expected.ravel())


@DEVICES
def test_regions_are_scaled_rounded_and_cut_into_bins_that_may_overlap(device):
    image = np.add.outer(np.arange(6.0), 10 * np.arange(5))[:, :, None]
    corners = np.array([[1, 0, 6.8, 4], [8, 6, 20, 9], [40, 40, 50, 50]]).T
    found = result_of(lambda *both: nodes.ROIPooling(*both, (2, 2), featureScale=0.5), image, corners, device=device)
    assert found[:, :, 0].T.tolist() == [[[12, 13], [22, 23]], [[45, 0], [45, 0]], [[0, 0], [0, 0]]]


def test_crop_traces_its_offsets_from_a_common_ancestor():
    def smaller_and_larger_again(x):
        """The kernels pass on their centres, so every second cell comes back where it was."""
        settings = {"mapCount": 1, "strideShape": (2, 2, 1), "dimPadding": False}
        centre = inferred()
        smaller = nodes.Convolution(centre, x, (3, 3, 1), dimPadLower=(3, 1, 0), dimPadUpper=(3, 1, 0), **settings)
        return nodes.Crop(nodes.Convolution(centre, smaller, (3, 3, 1), transpose=True, **settings), x)

    image, expected = RNG.normal(size=(7, 5, 1)), np.zeros((7, 5, 1))
    expected[::2, ::2] = image[::2, ::2]
    np.testing.assert_array_equal(result_of(smaller_and_larger_again, image, weights=np.pad([[1]], 1)), expected)


@pytest.mark.parametrize(("kernel", "stride", "pad"), [(2, 2, 0), (3, 2, 1), (2, 1, 3)])
def test_gradients_behind_a_max_pooling_are_those_of_the_whole_image(kernel, stride, pad):
    """Negating twice hides where the gradient comes from, and so rules out working on the maxima alone."""

    def network(between, device):
        x, bias = nodes.Input((6, 8, 2), name="x"), nodes.Parameter((1, 1, 9), name="bias")
        weights = nodes.Parameter((3, 3, 2, 9), name="weights")
        maps = nodes.RectifiedLinear(nodes.Plus(nodes.Convolution(weights, x, (3, 3), mapCount=9), bias))
        pads = {"dimPadding": False, "dimPadLower": pad, "dimPadUpper": pad}
        pooled = nodes.Pooling(between(maps), (kernel, kernel), strideShape=stride, **pads)
        made = Network(nodes.SumElements(nodes.Sin(pooled), name="loss"), precision="double", device=device)
        weights.elements[:], bias.elements[:] = np.cos(np.arange(162)), np.arange(-4, 5)
        return made

    quick, plain = network(lambda maps: maps, "cpu"), network(lambda maps: nodes.Negate(nodes.Negate(maps)), PLAIN)
    images = {"x": RNG.normal(size=(3, 2, 8, 6))}
    assert_close(*(each.gradients("loss", images, ["x", "weights", "bias"]) for each in (quick, plain)), 1e-12)


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_channels_stay_adjacent_from_layer_to_layer(groups):
    x = nodes.Input((5, 5, 8), name="x")
    for _ in range(3):
        x = nodes.Convolution(nodes.Parameter(0), x, (3, 3), mapCount=8, groups=groups)
        x = nodes.RectifiedLinear(nodes.Plus(x, nodes.Parameter((1, 1, 8))))
    plan, _ = Network(x, device="cpu").query([x])
    assert [item.op for item in plan.executable.instructions] == [Op.MAP, *[Op.CONVOLVE] * 3, Op.MAP]


def convolution(x, kernel=(3, 3), weights=0, **settings):
    return nodes.Convolution(nodes.Parameter(weights), x, kernel, **{"mapCount": 2} | settings)


HUGE = 2**32 - 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: convolution(x, (0, 3)), r"its kernel is \[0 x 3 x 4\]; expected numbers from 1"),
        (lambda x: convolution(x, (HUGE, 3)), "expected numbers from 1 to 2147483647"),
        (lambda x: convolution(x, (9, 3), dimPadding=False), r"does not fit into the image \[8 x 6 x 4\]"),
        (lambda x: convolution(x, (3, 3, 4, 1)), "kernelShape has 4 values; expected 1 to 3"),
        (lambda x: convolution(x, (20000, 20000)), "with its padding the image is"),
        (lambda x: convolution(x, strideShape=0), "its stride is"),
        (lambda x: convolution(x, dimDilation=0), "its dilation is"),
        (lambda x: convolution(x, dimDilation=10000), "with its padding the image is"),
        (lambda x: convolution(x, dimDilation=1000, mapCount=1000), "with its padding the image is"),
        (lambda x: convolution(x, dimPadding=False, dimPadLower=9000, strideShape=9000), "with its padding"),
        (lambda x: convolution(x, dimPadding=False, dimPadUpper=HUGE), "with its padding the image is"),
        (lambda x: convolution(x, dimPadLower=-1), "dimPadLower"),
        (lambda x: convolution(x, (2000, 1), dimSharing=False), "the limit is 1024 along each"),
        (lambda x: convolution(x, mapCount=0), "mapCount is"),
        (lambda x: convolution(x, mapCount=HUGE), "limit"),
        (lambda x: convolution(x, groups=3), "groups is 3; expected it to divide the 4 channels and the 2 maps"),
        (lambda x: convolution(x, groups=0), "groups"),
        (lambda x: convolution(x, weights=(3, 3, 5, 2)), r"expected the weights to be \[3 x 3 x 4 x 2\]"),
        (lambda x: convolution(x, (3, 3, 1), mapCount=4, transpose=True, strideShape=HUGE), "expected numbers from 1"),
        (lambda x: convolution(x, (3, 3, 1), mapCount=4, transpose=True, strideShape=(10**5, 10**5, 1)), "limit"),
        (lambda x: convolution(x, (3, 3, 1), mapCount=5, transpose=True, dimPadding=False), "its result would be"),
        (lambda x: nodes.Pooling(x, (0, 2)), "its kernel is"),
        (lambda x: nodes.Pooling(x, (10**6, 10**6)), "with its padding the image is"),
        (lambda x: nodes.Pooling(x, (2, 2), strideShape=0), "its stride is"),
        (lambda x: nodes.Pooling(x, (2, 2), imageLayout="HWC"), "expected CHW or cudnn"),
        (lambda x: nodes.MaxUnpooling(x, x, (2, 2), strideShape=2), r"expected the first to be \[4 x 3 x 4\]"),
        (lambda x: nodes.MaxPooling(x, 0, 2, 1, 1), "windowWidth"),
        (lambda x: nodes.AveragePooling(x, 2, HUGE // 2, 1, 1), "does not fit"),
        (lambda x: nodes.ROIPooling(x, nodes.Input((4, 2)), (0, 2)), "roiOutputShape is"),
        (lambda x: nodes.ROIPooling(x, nodes.Input((4, 2)), (10**5, 10**5)), "limit"),
        (lambda x: nodes.ROIPooling(x, nodes.Input((5, 2)), (2, 2)), r"\[4 x regions\]"),
        (lambda x: nodes.ROIPooling(x, nodes.Input(4), (2, 2), featureScale=math.nan), "featureScale is nan"),
        (lambda x: nodes.Crop(x, nodes.Input((4, 4)), xOffset=5, yOffset=0), r"at \(5, 0\) is not within"),
        (lambda x: nodes.Crop(x, nodes.Input((4, 4)), xOffset=math.inf, yOffset=-1), "is not within"),
        (lambda x: nodes.Crop(x, nodes.Input((4, 4))), "no common image"),
    ],
)
def test_a_geometry_that_makes_no_sense_is_refused(make, message):
    with pytest.raises(CntkError, match=message):
        Network(make(nodes.Input((8, 6, 4))))


def test_extreme_geometries_are_refused_or_right():
    accepted = 0
    for kernel, stride, dilation, pad in product(
        (1, 3, 2**31 - 1), (1, 50, 2**31 - 1), (1, 40, HUGE), (None, 0, 99, HUGE)
    ):
        settings = {"strideShape": (stride, 1), "dimDilation": (dilation, 1), "dimPadding": pad is None}
        settings |= {"dimPadLower": (pad or 0, 0)}
        results = []
        for device in ("cpu", PLAIN):
            try:
                result = convolution(nodes.Input((5, 4, 3), name="x"), (kernel, 2), **settings)
                network = Network(nodes.SumElements(nodes.Sin(result), name="loss"), device=device)
            except CntkError:
                break
            result.inputs[0].value = np.cos(np.arange(kernel * 12)).reshape(2, 3, 2, kernel)
            wanted = ["x", result.inputs[0].name]
            results.append(network.gradients("loss", {"x": np.sin(np.arange(120)).reshape(2, 3, 4, 5)}, wanted))
        if results:
            assert_close(*results, 1e-5)
            accepted += 1
    assert accepted > 20
