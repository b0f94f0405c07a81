"""Each transform against arithmetic that shares nothing with it."""

import colorsys
import math

import numpy as np
import pytest

from cntklite import CntkError
from tests.readers.images.support import (
    assert_images,
    composite,
    deserializer,
    image_reader,
    noise,
    read,
    scale,
    transformed,
    write_images,
    write_storage,
)
from tests.support import PRECISIONS

IMAGE = noise(10, 16)


class Boost:
    """Its distributions, over NumPy's Mersenne Twister. CNTK seeds one for each slot of a minibatch."""

    def __init__(self, seed):
        self.words = iter(np.random.RandomState(seed).randint(0, 2**32, 200, np.uint32).tolist())

    def uniform(self, low, high):
        return low + (high - low) * next(self.words) / 2**32

    def integer(self, highest):
        return next(self.words) // (2**32 // (highest + 1)) if highest else 0

    def coin(self):
        return next(self.words) < 2**31


def randomly_placed(image, width, height, boost, *, flips=True):
    left, top = boost.integer(image.shape[1] - width), boost.integer(image.shape[0] - height)
    window = image[top : top + height, left : left + width]
    return window[:, ::-1] if flips and boost.coin() else window


def kernel(name, distance):
    if name == "linear":
        return max(0, 1 - distance)
    if name == "lanczos":
        return np.sinc(distance) * np.sinc(distance / 4) * (distance < 4)
    return np.polyval([1.25, -2.25, 0, 1] if distance < 1 else [-0.75, 3.75, -6, 3], distance) * (distance < 2)


def resampling(source, target, name):
    matrix = np.zeros((target, source))
    for place, row in enumerate(matrix):
        if name == "nearest":
            row[math.floor(place * (1 / (target / source)))] = 1
            continue
        for pixel in range(-5, source + 5):
            row[min(max(pixel, 0), source - 1)] += kernel(name, abs((place + 0.5) * source / target - 0.5 - pixel))
    return matrix / matrix.sum(axis=1, keepdims=True)


def resized(image, width, height, name="linear"):
    down, across = resampling(image.shape[0], height, name), resampling(image.shape[1], width, name)
    return np.einsum("yr,xs,rsc->yxc", down, across, image)


def test_channels_come_last_with_blue_first_unless_they_are_transposed():
    assert_images(transformed([IMAGE]), [IMAGE])
    assert_images(transformed([IMAGE], "Transpose", "Cast"), [IMAGE.transpose(2, 0, 1)])


@pytest.mark.parametrize(
    ("options", "window"),
    [
        ("", np.s_[:]),
        ("cropSize = 5:4", np.s_[3:7, 5:10]),
        ("cropSize = 12", np.s_[:, 2:14]),
        ("sideRatio = 0.75", np.s_[1:9, 4:12]),
        ("sideRatio = 0.5:1", np.s_[2:7, 5:10]),  # without a jitterType, the lowest
        ("cropRatio = 0.5", np.s_[2:7, 5:10]),
        ("areaRatio = 0.4", np.s_[1:9, 4:12]),
        ("areaRatio = 0.9", np.s_[:]),  # no square of that area fits
    ],
)
def test_centre_crops(options, window):
    assert_images(transformed([IMAGE], f"Crop ; {options}"), [IMAGE[window]])


@pytest.mark.parametrize(("options", "seed"), [("", 0), ("seed = 7 ; hflip = false", 7)])
def test_random_crops_draw_from_a_generator_for_each_slot(options, seed):
    images, slots = [noise(10, 16, index) for index in range(12)], [Boost(seed + slot) for slot in range(3)]
    found = transformed(images, f"Crop ; cropType = randomSide ; sideRatio = 0.6 ; {options}", size=3)
    assert_images(found, [randomly_placed(each, 6, 6, slots[at % 3], flips=not seed) for at, each in enumerate(images)])


def test_areas_and_aspects_jitter_until_they_fit():
    def expected(boost):
        while True:
            side = round(math.sqrt(160 * boost.uniform(0.25, 0.75)))
            aspect = boost.uniform(0.5, 1)
            sides = [int(math.sqrt(side**2 * aspect)), int(math.sqrt(side**2 / aspect))]
            width, height = sides if boost.coin() else sides[::-1]
            if height <= 10:
                return resized(randomly_placed(IMAGE, width, height, boost), 7, 7, "nearest")

    crop = "Crop ; cropType = randomArea ; areaRatio = 0.25:0.75 ; aspectRatio = 0.5:1 ; jitterType = uniRatio"
    found = transformed([IMAGE] * 20, crop, scale(7, 7, "interpolations = nearest"))
    assert_images(found, [expected(Boost(slot)) for slot in range(20)])


def test_ten_views_are_the_corners_and_the_centre_and_then_their_mirror_images():
    images = [IMAGE, noise(10, 16, 1)]
    write_images(images)
    crop = "cropType = multiView10 ; cropSize = 6:4"
    corners = [(0, 0), (0, 10), (6, 0), (6, 10), (3, 5)]
    views = [each[y : y + 4, x : x + 6][:, ::step] for each in images for step in (1, -1) for y, x in corners]
    for reader in (
        composite(deserializer(f"Crop ; {crop}", options="multiViewCrop = true")),
        image_reader(f"width = 6 ; height = 4 ; channels = 3 ; mbFormat = nhwc ; {crop}", "randomize = none"),
    ):
        found, classes = read(reader, 7)
        assert_images(found, views)
        assert classes == [0] * 10 + [1] * 10


@pytest.mark.usefixtures("parser")
@pytest.mark.parametrize("name", ["nearest", "linear", "cubic", "lanczos"])
def test_scaling_is_within_a_level_of_exact_arithmetic(name):
    images = [IMAGE, noise(3, 2), noise(1, 1), noise(18, 14), noise(40, 5)]
    found = transformed(images, scale(7, 9, f"interpolations = {name}"))
    assert_images(found, [resized(each, 7, 9, name).clip(0, 255) for each in images], 1.1 * (name != "nearest"))


@pytest.mark.usefixtures("parser")
def test_linear_scaling_rounds_as_opencv_3_1_does():
    image = (np.arange(12).reshape(3, 4, 1) ** 3 * 37 % 256).astype(np.uint8).repeat(3, axis=2)
    recorded = [[6, 38, 199], [26, 38, 172], [56, 37, 132], [32, 83, 114], [15, 114, 102]]
    assert_images(transformed([image], scale(3, 5, channels=1)), [recorded])


def test_an_image_of_floats_is_scaled_without_rounding():
    write_storage("mean.xml", Channel=3, Row=10, Col=16, MeanImg=np.full(480, 100.5))
    found = transformed([IMAGE], "Mean ; meanFile = mean.xml", scale(7, 9, "interpolations = cubic"))
    assert_images(found, [resized(IMAGE - 100.5, 7, 9, "cubic")], 1e-3)


@pytest.mark.parametrize("turn", [lambda image: image, lambda image: image.transpose(1, 0, 2)], ids=["wide", "tall"])
def test_scale_modes_keep_the_aspect(turn):
    def check(options, expected):
        assert_images(transformed([turn(IMAGE)], scale(8, 8, options)), [turn(expected)], 1)

    check("scaleMode = crop", resized(IMAGE, 13, 8)[:, 2:10])
    small, borders = resized(IMAGE, 8, 5), [(1, 2), (0, 0), (0, 0)]
    check("scaleMode = pad", np.pad(small, borders, "edge"))
    check("scaleMode = pad ; padValue = 114", np.pad(small, borders, constant_values=114))


def test_brightness_contrast_and_saturation():
    def expected(boost):
        shift, factor, ratio = boost.uniform(-0.2, 0.2), 1 + boost.uniform(-0.3, 0.3), 1 + boost.uniform(-0.9, 0.9)
        pixels = (IMAGE * factor + shift * IMAGE.mean()).clip(0, 255).reshape(-1, 3)
        hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels]
        return [colorsys.hsv_to_rgb(hue, min(1, saturation * ratio), value) for hue, saturation, value in hsv]

    found = transformed([IMAGE] * 6, "Color ; brightnessRadius = 0.2 ; contrastRadius = 0.3 ; saturationRadius = 0.9")
    assert_images(found, [expected(Boost(slot)) for slot in range(6)], 1e-3)


def test_intensity_shifts_colours_along_their_principal_components():
    values, vectors = np.array([20, 5, 1]), np.array([[2, -2, 1], [2, 1, -2], [1, 2, 2]]) / 3
    write_storage("pca.xml", EigVal=values, EigVec=vectors)
    write_images([np.full((1, 2, 3), 128, np.uint8)] * 10)
    reader = composite(deserializer("Intensity ; intensityFile = pca.xml ; intensityStdDev = 0.5"))
    shifts = read(reader, 10, 0, 600)[0].reshape(-1, 2, 3)[..., ::-1] - 128
    np.testing.assert_array_equal(shifts[:, 0], shifts[:, 1])
    draws = shifts[:, 0] @ vectors / values / 0.5
    np.testing.assert_allclose(np.cov(draws.T), np.eye(3), atol=0.15)
    np.testing.assert_allclose(draws.mean(axis=0), 0, atol=0.15)


@PRECISIONS
def test_image_reader_crops_scales_colours_subtracts_and_transposes_in_that_order(precision):
    mean = np.random.default_rng(0).integers(0, 1000, (4, 5, 3)) / 4
    write_storage("mean.xml", Channel=3, Row=4, Col=5, MeanImg=mean)
    write_images([IMAGE])
    features = "width = 5 ; height = 4 ; channels = 3 ; interpolations = nearest ; sideRatio = 0.8"
    reader = image_reader(f"{features} ; contrastRadius = 0.5 ; meanFile = mean.xml", f"precision = {precision}")
    coloured = (resized(IMAGE[1:9, 4:12], 5, 4, "nearest") * (1 + Boost(0).uniform(-0.5, 0.5))).clip(0, 255)
    found = read(reader)[0]
    assert found.dtype == {"float": np.float32, "double": np.float64}[precision]
    assert_images(found, [(coloured - mean).transpose(2, 0, 1)], 1e-4 if precision == "float" else 1e-10)


def test_a_mean_of_another_size_is_refused():
    write_storage("mean.xml", Channel=3, Row=1, Col=2, MeanImg=np.ones(6))
    with pytest.raises(CntkError, match=r"'mean\.xml' is 2 x 1; expected 16 x 10"):
        transformed([IMAGE] * 2, "Mean ; meanFile = mean.xml")


def test_ten_views_are_not_cut_down_to_one():
    with pytest.raises(CntkError, match="multiView10 needs multiViewCrop = true"):
        transformed([IMAGE], "Crop ; cropType = multiView10 ; cropSize = 6:4")


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ({"Channel": 1}, "has 1 channels; expected 3"),
        ({"Row": 2}, "found 3 numbers in <MeanImg>; expected 6"),
        ({"Col": 0.5}, "<Col> is 0.5"),
        ({"MeanImg": [1, math.nan, 3]}, "found 'nan' in <MeanImg>"),
        ({"MeanImg": 5}, "found no <MeanImg/data>"),
        ({"Row": "<"}, "is not OpenCV's XML"),
    ],
)
def test_bad_mean_files(elements, message):
    write_storage("mean.xml", **{"Channel": 3, "Row": 1, "Col": 1, "MeanImg": [1, 2, 3]} | elements)
    with pytest.raises(CntkError, match=message):
        transformed([IMAGE], "Mean ; meanFile = mean.xml")


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        (["Crop ; sideRatio = 1.5"], "sideRatio is 1.5"),
        (["Crop ; areaRatio = 0.9:0.5"], "areaRatio is 0.9:0.5"),
        (["Crop ; sideRatio = 0.5 ; areaRatio = 0.5"], "found both"),
        (["Crop ; cropType = corner"], "cropType is 'corner'"),
        (["Color ; contrastRadius = 2"], "contrastRadius is 2"),
        (["Mean ; meanFile = absent.xml"], "the mean file 'absent.xml' does not exist"),
        (["Blur"], "type is 'Blur'"),
        (["Transpose", scale(2, 2)], "expected Transpose to come last"),
        ([scale(2, 2, "interpolations = box")], "interpolations has 'box'"),
        ([scale(2, 2, channels=4)], "channels is '4'"),
        ([scale(10_000, 10_000)], "past the limit"),
        ([], r"map.txt, line 2: the image 'pictures/1.png' comes out as 2 x 3; expected 16 x 10"),
    ],
)
def test_bad_transforms(transforms, message):
    with pytest.raises(CntkError, match=message):
        transformed([IMAGE, noise(3, 2)], *transforms)
