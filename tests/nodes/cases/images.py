"""The image nodes, with random geometries."""

import numpy as np

from cntklite import Network, nodes


def choose(case, *options):
    """Not through Hypothesis, whose first examples would nearly all have the first options."""
    return options[case.rng.integers(len(options))]


def windows(case, shape, dilations=(1,)):
    """Settings with a value for each dimension."""
    rows = []
    for size in shape:
        automatic, dilation = choose(case, True, False), choose(case, *dilations)
        lower, upper = (0, 0) if automatic else (choose(case, 0, 0, 1, 3), choose(case, 0, 0, 2))
        most = 4 if automatic else (size + lower + upper - 1) // dilation + 1
        rows.append(
            (min(most, choose(case, 1, 2, 3, size)), choose(case, 1, 1, 2, 3), automatic, lower, upper, dilation)
        )
    keys = ["kernelShape", "strideShape", "dimPadding", "dimPadLower", "dimPadUpper", "dimDilation"]
    return dict(zip(keys[: 5 + (len(dilations) > 1)], zip(*rows, strict=True), strict=False))


def plane(case, rank=None):
    return tuple(choose(case, 2, 3, 4, 5) for _ in range(rank or choose(case, 1, 2, 2, 3)))


def shapes_of(node, *shapes, **settings):
    """Those that validation gives to the node's inputs, and to the node."""
    made = node(*map(nodes.Parameter, shapes), **settings)
    Network(made)
    return [each.shape for each in (*made.inputs, made)]


def convolution_settings(case):
    """Also the shape of the image."""
    form = choose(case, "channels", "groups", "any", "old")
    if form == "old":
        settings = {
            "kernelShape": (choose(case, 1, 2), 2),
            "strideShape": (1, choose(case, 1, 2)),
            "mapCount": (1, 1, 3),
        }
        layout = choose(case, "HWC", "cudnn")
        return plane(case, 3), settings | {
            "dimPadding": choose(case, True, False),
            "imageLayout": layout,
            "convolution2D": True,
        }
    if form == "any":
        shape = plane(case, choose(case, 1, 2, 3, 4))
        maps, sharing = [choose(case, 1, 1, 2) for _ in shape], [choose(case, True, True, False) for _ in shape]
        return shape, windows(case, shape, (1, 1, 2)) | {"mapCount": maps, "dimSharing": sharing}
    shape, groups = plane(case), choose(case, 2, 3) if form == "groups" else 1
    settings = windows(case, shape, (1, 1, 2)) | {"mapCount": groups * choose(case, 1, 2, 5), "groups": groups}
    channels = groups * choose(case, 1, 3)
    for key, value in {"kernelShape": channels, "strideShape": channels, "dimPadding": False, "dimDilation": 1}.items():
        settings[key] += (value,)
    return (*shape, channels), settings | {key: (*settings[key], 0) for key in ("dimPadLower", "dimPadUpper")}


def convolution(case, node):
    shape, settings = convolution_settings(case)
    weights, _, result = shapes_of(node, 0, shape, **settings)
    if "convolution2D" not in settings and choose(case, False, True):
        return node(case.parameter(weights), case.operand(result), transpose=True, dimOutputShape=shape, **settings)
    return node(case.parameter(weights), case.operand(shape), **settings)


def pooled_shape(case):
    shape = plane(case)
    return shape, (*shape, choose(case, 1, 3, 19))


def pooling(case, node):
    pooled, shape = pooled_shape(case)
    flags = {key: choose(case, False, True) for key in ("ceilOut", "poolIncludePad")}
    return node(case.operand(shape), pool=choose(case, "max", "average"), **flags, **windows(case, pooled))


def unpooling(case, node):
    pooled, shape = pooled_shape(case)
    settings = windows(case, pooled)
    return node(case.operand(shapes_of(node, 0, shape, **settings)[0]), case.operand(shape), **settings)


def old_pooling(case, node):
    sizes = [choose(case, 1, 2) for _ in range(4)]
    return node(case.operand(plane(case, 3)), *sizes, imageLayout=choose(case, "HWC", "CHW"))


def corners(rng, shape):
    return np.sort(rng.uniform(-4, 14, (*shape[:-1], 2, 2)), axis=-2).reshape(shape)


def regions(case, node):
    image = case.operand((*plane(case, 2), choose(case, 1, 2, 17)))
    return node(
        image, case.input((4, choose(case, 1, 3)), corners, gradient=False), (2, choose(case, 1, 3)), featureScale=0.5
    )


def crop(case, node):
    shape = plane(case, choose(case, 2, 3))
    size = tuple(int(case.rng.integers(1, each + 1)) for each in shape[:2])
    x, y = (int(case.rng.integers(shape[k] - size[k] + 1)) for k in range(2))
    return node(case.operand(shape), case.parameter(size, gradient=False), xOffset=x, yOffset=y)


CASES = {
    "Convolution": convolution,
    "Pooling": pooling,
    "MaxUnpooling": unpooling,
    "MaxPooling": old_pooling,
    "AveragePooling": old_pooling,
    "ROIPooling": regions,
    "Crop": crop,
}
