"""The functions for images in BrainScript and NDL give the nodes that their arguments describe."""

import numpy as np
import pytest

import cntklite
from cntklite import CntkError, Network, nodes
from tests.builders.ndl import test_builder as test_ndl
from tests.support import build, write

IMAGE = (7, 6, 2)
X = np.random.default_rng(0).normal(size=(2, *IMAGE[::-1]))
PADS = {"dimPadding": False, "dimPadLower": (1, 0), "dimPadUpper": (0, 1)}


def assert_is(network, operation, inputs, **settings):
    """Compares y with a node that is made directly."""
    made = getattr(nodes, operation)(*(network[name] for name in inputs), name="z", **settings)
    expected, found = Network(made).evaluate({"x": X})["z"], network.evaluate({"x": X}, "y")["y"]
    assert found.shape == expected.shape
    assert (found == expected).all()
    assert found.std() > 0


@pytest.mark.parametrize(
    ("call", "operation", "inputs", "settings"),
    [
        ("Convolution (W, x, 3:3)", "Convolution", "Wx", {"kernelShape": (3, 3)}),
        (
            "Convolution (W, x, 3:3, stride = 2:1, dilation = 1:2, autoPadding = false, "
            "lowerPad = 1:0, upperPad = 0:1)",
            "Convolution", "Wx", {"kernelShape": (3, 3), "strideShape": (2, 1), "dimDilation": (1, 2), **PADS},
        ),
        (
            "ConvolutionTranspose (W, x, 3:3:2, mapDims = 2, stride = 2, outputShape = 14:11:2, "
            "autoPadding = true:true:false)",
            "Convolution", "Wx",
            {"kernelShape": (3, 3, 2), "mapCount": 2, "strideShape": 2, "dimOutputShape": (14, 11, 2),
             "transpose": True, "dimPadding": (True, True, False)},
        ),
        ("Pooling (x, 'average', 3:2)", "Pooling", "x", {"kernelShape": (3, 2), "pool": "average"}),
        (
            "MaxPoolingLayer {2:2, stride = 2, ceilOutDim = true} (x)",
            "Pooling", "x", {"kernelShape": (2, 2), "strideShape": 2, "dimPadding": False, "ceilOut": True},
        ),
        (
            "AveragePoolingLayer {2:2, lowerPad = 1:0, upperPad = 0:1, includePad = true} (x)",
            "Pooling", "x", {"kernelShape": (2, 2), "pool": "average", "poolIncludePad": True, **PADS},
        ),
        (
            "MaxUnpoolingLayer {3:3, stride = 2, pad = true} (p, x) ; p = Pooling (x, 'max', 3:3, stride = 2)",
            "MaxUnpooling", "px", {"kernelShape": (3, 3), "strideShape": 2},
        ),
        (
            "MaxPooling (x, 3, 2, 2, 1)", "MaxPooling", "x",
            {"windowWidth": 3, "windowHeight": 2, "horizontalSubsample": 2, "verticalSubsample": 1},
        ),
        (
            "ROIPooling (x, r, 2:3, spatialScale = 0.5) ; r = ConstantFromString ('0\n2\n9\n8') + 0 * ReduceSum (x)",
            "ROIPooling", "xr", {"roiOutputShape": (2, 3), "featureScale": 0.5},
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)  # fmt: skip
def test_brainscript_functions(call, operation, inputs, settings):
    network = build(f"x = Input {{7:6:2}} ; W = ParameterTensor {{3:3:2:2}} ; y = {call}")
    assert_is(network, operation, inputs, **settings)


@pytest.mark.parametrize(
    ("call", "operation", "inputs", "settings"),
    [
        (
            "Convolution(W, x, 3, 2, 4, 2, 1, zeroPadding = true, imageLayout = cudnn)", "Convolution", "Wx",
            {"kernelShape": (3, 2), "mapCount": 4, "strideShape": (2, 1), "convolution2D": True},
        ),
        (
            "Convolve(V, x, 3, 2, 4, 1, 1) ; V = Parameter(4, 42)", "Convolution", "Vx",
            {"kernelShape": (3, 2), "mapCount": 4, "convolution2D": True, "dimPadding": False, "imageLayout": "HWC"},
        ),
        (
            "Convolution(W, x, {3, 2, two}, mapCount = 4, stride = {2, 1, two}, autoPadding = {1, 0, false})",
            "Convolution", "Wx",
            {"kernelShape": (3, 2, 2), "mapCount": 4, "strideShape": (2, 1, 2), "dimPadding": (True, False, False)},
        ),
        (
            'Pooling(x, "average", {2, 2}, autoPadding = false, lowerPad = {1, 0}, upperPad = {0, 1})',
            "Pooling", "x", {"kernelShape": (2, 2), "pool": "average", **PADS},
        ),
        (
            "MaxUnpooling(p, x, {3, 3}, stride = 2) ; p = Pooling(x, max, {3, 3}, stride = 2)",
            "MaxUnpooling", "px", {"kernelShape": (3, 3), "strideShape": 2},
        ),
        (
            "AveragePooling(x, 3, 2, 2, 1)", "AveragePooling", "x",
            {"windowWidth": 3, "windowHeight": 2, "horizontalSubsample": 2, "verticalSubsample": 1,
             "imageLayout": "HWC"},
        ),
        (
            "Crop(x, p, two, 1) ; p = MaxPooling(x, 2, 2, 2, 2, imageLayout = CHW)",
            "Crop", "xp", {"xOffset": 2, "yOffset": 1},
        ),
        ("Crop(x, p, x, x) ; p = MaxPooling(x, 3, 3, 1, 1, imageLayout = CHW)", "Crop", "xpxx", {}),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)  # fmt: skip
def test_ndl_functions(call, operation, inputs, settings, capsys):
    network = test_ndl.build(f"two = 2 ; x = Input(7, 6, 2) ; W = Parameter(4, 12) ; y = {call}")
    assert_is(network, operation, inputs, **settings)
    assert "WARNING" not in capsys.readouterr().err


def test_a_convolutional_layer_has_cntks_names_shapes_and_first_values():
    network = build("x = Input {7:6:2} ; f = ConvolutionalLayer {5, 3:2, initBias = 1, activation = Tanh} ; y = f (x)")
    assert {node.name: node.shape for node in network.nodes} == {
        "x": IMAGE, "f.W": (3, 2, 2, 5), "f.b": (1, 1, 5), "y.c": (5, 5, 5), "y.res.z": (5, 5, 5), "y": (5, 5, 5),
    }  # fmt: skip
    weights = network["f.W"].value
    assert 0.9 < np.abs(weights).max() / np.sqrt(6 / (3 * 2 * (2 + 5))) <= 1
    patches = np.lib.stride_tricks.sliding_window_view(X, (2, 3), (2, 3))
    expected = np.tanh(np.einsum("nchwij,kcij->nkhw", patches, weights) + 1)
    np.testing.assert_allclose(network.evaluate({"x": X}, "y")["y"], expected, atol=1e-5)


def test_layers_with_groups_and_transposition_have_the_right_weights():
    network = build("""
        x = Input {7:6:2} ; g = ConvolutionalLayer {4, 3:3, groups = 2, bias = false} (x)
        t = ConvolutionTransposeLayer {3, 4:4, 4, stride = 2:2:3} (g)
    """)
    shapes = {name: network[name].shape for name in ("g.W", "g", "t.W", "t.b", "t")}
    assert shapes == {"g.W": (3, 3, 1, 4), "g": (5, 4, 4), "t.W": (4, 4, 3, 4), "t.b": (1, 1, 3), "t": (12, 10, 3)}
    assert 0 < np.abs(network["t.W"].value).max() < 0.001


def test_bilinear_upsampling_interpolates_each_channel_and_does_not_learn():
    network = build("x = Input {3:3:2} ; y = BilinearUpsamplingLayer {2, 4, 2} (x)")
    ramps = np.broadcast_to(np.array([[[0, 4, 8]], [[9, 9, 9]]]), (2, 3, 3))
    assert network.evaluate({"x": ramps[None]}, "y")["y"][0, :, 3, 2:6].tolist() == [[1, 3, 5, 7], [9] * 4]
    assert network.learnable_parameters("y") == []


@pytest.mark.parametrize(
    "builder",
    [
        "NDLNetworkBuilder=[run=n;n=[W=Parameter(2,ROWS,init=fromFile,initFromFilePath=none.txt)]]",
        "BrainScriptNetworkBuilder={W=Parameter(2,ROWS,initFromFilePath='none.txt')}",
    ],
)
def test_only_check_does_without_a_parameters_file_and_only_if_the_shape_is_given(builder, capsys):
    cntklite.run("check", builder.replace("ROWS", "3"))
    log = capsys.readouterr().err
    assert "file 'none.txt' does not exist" in log
    assert "Model has 1 nodes" in log
    with pytest.raises(CntkError, match=r"none\.txt' does not exist"):
        cntklite.run("check", builder.replace("ROWS", "0"))
    write("a.mel", "m = [ W = Parameter(2, 3, init = fromFile, initFromFilePath = none.txt) ]")
    with pytest.raises(CntkError, match=r"none\.txt' does not exist"):
        cntklite.run("train=[action=edit;editPath=a.mel]")
