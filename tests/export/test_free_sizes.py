"""One exported graph serves every size of an input's free dimensions."""

import numpy as np
import onnx
import pytest

from cntklite import CntkError, Network, load_model, nodes
from cntklite.export.model import export
from tests.export.running import run, session_for, with_random_weights
from tests.support import DATA, assert_close
from tests.terminal import command


def convolved(x, kernel, stride, **settings):
    weights = nodes.Parameter((kernel, kernel, 2, 2))
    padding = settings.pop("padded", True)
    shapes = {"strideShape": (stride, stride, 2), "dimPadding": (padding, padding, False)}
    return nodes.Convolution(weights, x, (kernel, kernel, 2), mapCount=2, **shapes, **settings)


def pooled(x, kernel, stride, padded, **settings):
    return nodes.Pooling(x, (kernel, kernel), strideShape=(stride, stride), dimPadding=padded, **settings)


def recurrence(x):
    delay = nodes.FutureValue()
    delay.attach_inputs(y := nodes.Tanh(nodes.Plus(nodes.Softmax(delay), x)))
    return y


MODELS = {
    "strides": lambda x: convolved(convolved(convolved(x, 3, 2), 4, 1), 1, 2),
    "no padding": lambda x: pooled(convolved(x, 3, 2, padded=False), 2, 2, False),
    "poolings": lambda x: pooled(pooled(x, 3, 2, True, pool="average"), 3, 2, False, ceilOut=True),
    "up again": lambda x: convolved(pooled(x, 2, 2, False), 2, 2, padded=False, transpose=True),
    "classifier": lambda x: nodes.Softmax(nodes.ReduceElements(convolved(x, 3, 1), "Mean", axis=[1, 2])),
    "views": lambda x: nodes.Reshape(nodes.TransposeDimensions(nodes.Slice(x, -5, -1, axis=2)), (0, 2)),
    "joined": lambda x: nodes.Padding(nodes.RowStack(x, nodes.Exp(x), axis=2), (1, 2, 0), (0, 1, 0)),
    "recurrent": recurrence,
}


def network_for(make, size, **settings):
    y = make(nodes.Input((*size, 2), name="x", **settings))
    y.name = "y"
    return with_random_weights(Network(y))


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_every_size(make):
    network = network_for(make, (16, 16), freeAxes=(1, 2))
    session = session_for(export(network, [network["y"]]).model)
    assert session.get_inputs()[0].shape[-3] == 2
    for size in ((8, 8), (9, 14), (15, 11)):
        inputs = {"x": list(np.random.default_rng(0).normal(size=(2, 3, 2, *size[::-1])))}
        results, expected = run(session, inputs), network_for(make, size).evaluate(inputs)
        assert np.concatenate(expected["y"]).shape[1:] == np.shape(results["y"])[1 - expected["y"][0].ndim :]
        assert_close(results, expected, 1e-5)


def test_sizes_that_must_agree_are_checked():
    a, b = (nodes.Input(4, name=name, freeAxes=1) for name in "ab")
    network = Network(nodes.Minus(a, b, name="y"))
    session = session_for(export(network, [network["y"]]).model)
    assert run(session, {"a": [[[5, 7]]], "b": [[[1, 2]]]})["y"].tolist() == [[4, 5]]
    with pytest.raises(Exception, match="b must have the sizes of a"):
        run(session, {"a": [[[5, 7]]], "b": [[[1, 2, 3]]]})


def test_what_changes_with_the_size_is_refused():
    network = network_for(lambda x: convolved(x, 5, 4), (16, 16), freeAxes=(1, 2))
    with pytest.raises(CntkError, match=r"node 'y' \(Convolution\).*size of a free dimension; fix it with --shape"):
        export(network, [network["y"]])


def test_the_command_fixes_a_shape():
    path = DATA / "protobuf" / "coverage" / "free_dimensions.model"
    assert "Input x: (batch, 2, x_dim2, x_dim3)" in command("export", path, "out.onnx").err
    assert "expected (2, any, any)" in command("export", path, "out.onnx", "--shape", "x=3,9,11").err
    assert "expected a name and sizes" in command("export", path, "out.onnx", "--shape", "x").err
    log = command("export", path, "out.onnx", "--shape", "x=2,9,11").err
    assert "Input x: (batch, 2, 9, 11)\nInput v: (batch, v_dim1, 3)" in log
    rng = np.random.default_rng(0)
    inputs = {"x": [rng.normal(size=(2, 2, 9, 11))], "v": [rng.normal(size=(2, 4, 3))]}
    assert_close(run(session_for(onnx.load("out.onnx")), inputs), load_model(path).evaluate(inputs), 1e-5)


def test_weights_that_fit_one_size_fix_it():
    network = network_for(lambda x: nodes.Times(nodes.Parameter((3, 4, 5, 2)), x), (4, 5), freeAxes=(1, 2))
    assert session_for(export(network, [network["y"]]).model).get_inputs()[0].shape == ["batch", 2, 5, 4]


def test_an_image_as_a_sequence_of_its_rows():
    def make(x):
        return nodes.PastValue(nodes.ToSequence(nodes.TransposeDimensions(x, axis1=2, axis2=3)))

    network = network_for(make, (3, 4), freeAxes=2)
    session = session_for(export(network, [network["y"]]).model)
    assert session.get_inputs()[0].shape == ["batch", 2, "x_dim2", 3]
    images = np.random.default_rng(0).normal(size=(2, 2, 6, 3))
    assert_close(run(session, {"x": [images]}), network.evaluate({"x": images}), 1e-5)
