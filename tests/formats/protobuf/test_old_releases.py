"""What releases before CNTK 2.7 stored differently."""

import numpy as np
import pytest

import cntklite
from cntklite.formats.protobuf.dictionary import Shape
from tests.formats.protobuf.writing import function, model, parameter, static, variable

RNG = np.random.default_rng(0)
NO_PADDING = {"lowerPad": Shape([0]), "upperPad": Shape([0])}


def evaluated(path, inputs):
    (result,) = cntklite.load_model(path).evaluate(inputs).values()
    return result


def test_a_convolution_without_a_stored_kernel_shape():
    kernels, image = RNG.random((4, 2, 3, 3)), RNG.random((1, 2, 3, 3))
    windows = {"strides": Shape([1, 1, 2]), "autoPadding": [False] * 3, "sharing": [True] * 3, **NO_PADDING}
    convolution = function("z", "Convolution", "W", "x", transpose=False, **windows)
    path = model([variable("x", (3, 3, 2)), parameter("W", kernels)], convolution, version=1)
    np.testing.assert_allclose(evaluated(path, image).ravel(), (kernels * image).sum((1, 2, 3)), 1e-5)


@pytest.mark.parametrize(("variance", "more", "count"), [(4, {}, 1), (0, {}, 0), (4, {"samplesSeen": 70}, 70)])
def test_batch_normalization_without_a_count(variance, more, count):
    values = {"scale": 3, "bias": 1, "mean": 2, "variance": variance}
    constants = {"normalizationTimeConstant": 50.0, "blendTimeConstant": 0.0, "epsilon": 5.0}
    normalize = function(
        "z", "BatchNormalization", "x", *values, spatial=False, useCuDNNEngine=True, **constants, **more
    )
    path = model(
        [variable("x", (1,)), *(parameter(name, [value]) for name, value in values.items())], normalize, version=2
    )
    assert evaluated(path, [[8]]).item() == pytest.approx(1 + 3 * 6 / np.sqrt(variance + 5))
    assert cntklite.load_model(path)["z"].inputs[5].value.item() == count


def test_attributes_that_came_later_have_their_old_meaning():
    steps = [
        function("sliced", "Slice", "x", axis=static(0), beginIndex=1, endIndex=0),
        function("dropped", "Dropout", "sliced_Output_0", dropoutRate=0.5),
        function("grid", "Reshape", "dropped_Output_0", newShape=Shape([2, -1])),
        function("product", "Times", "W", "grid_Output_0", outputRank=1),
        function("z", "ReduceElements", "product_Output_0", axis=static(-1), reductionOpName="Sum"),
    ]
    path = model([variable("x", (5,)), parameter("W", [[1], [10]])], *steps, version=1)
    assert evaluated(path, [[0.0, 1, 2, 3, 4]]).tolist() == [[[21 + 43]]]


def test_regions_as_fractions_of_the_image():
    image = RNG.random((1, 1, 6, 10)).astype("f")
    pooling = function("z", "ROIPooling", "image", "rois", roiOutputShape=Shape([2, 1]))
    path = model([variable("image", (10, 6, 1)), variable("rois", (4, 2))], pooling)
    found = evaluated(path, {"image": image, "rois": [[[0.2, 0.5, 0.4, 0.33], [0.9, 0, 0, 0]]]})
    plane = image[0, 0]
    assert found.ravel().tolist() == [plane[3:5, 2:4].max(), plane[3:5, 4:6].max(), plane[0, 9], plane[0, 9]]


def test_edit_distance_with_the_old_name_for_ignored_tokens():
    penalties = {f"{edit}Penalty": 1.0 for edit in ("Substitution", "Deletion", "Insertion")}
    errors = function("z", "EditDistanceError", "a", "b", SquashInputs=False, SamplesToIgnore=[2], **penalties)
    path, tokens = model([variable("a", (3,)), variable("b", (3,))], errors), np.eye(3)
    assert evaluated(path, {"a": [tokens[[0, 2, 1]]], "b": [tokens[[0, 1, 2]]]}).item() == 0
