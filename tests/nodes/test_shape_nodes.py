"""What the shape nodes give, against NumPy. Its axes are the reverse of a config's."""

import re

import numpy as np
import pytest

from cntklite import CntkError, Network, nodes
from cntklite.nodes.environment import EnvironmentInput
from cntklite.nodes.linear_algebra import KhatriRaoProduct
from cntklite.nodes.matrix_shapes import Diagonal, LegacyReshape
from cntklite.nodes.reshaping import RowRepeat
from tests.support import FAST_DEVICES, build

X = np.random.default_rng(0).standard_normal((2, 4, 3, 5))  # two samples of [5 x 3 x 4]
FLAT = X.reshape(2, -1)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x: nodes.Slice(x, (1, 0), (0, -1), axis=(1, 3), strideMultiplier=(2, 1)), X[:, :-1, :, 1::2]),
        (lambda x: nodes.Slice(x, 0, 4, strideMultiplier=-2), X[..., 3::-2]),
        (
            lambda x: nodes.Minus(e := nodes.Abs(x), nodes.Slice(e, 0, 0, strideMultiplier=-1)),
            abs(X) - abs(X)[..., ::-1],
        ),
        (lambda x: nodes.TransposeDimensions(x, permutation=(2, 3, 1)), X.transpose(0, 3, 1, 2)),
        (lambda x: nodes.ReduceElements(x, "Mean", axis=(3, 1)), X.mean((1, 3), keepdims=True)),
        (lambda x: nodes.ReduceElements(x, "Max", axis=(1, 2), dropAxes=True), X.max((2, 3))),
        (lambda x: nodes.ReduceElements(x, "Sum", keepDimensions=True), X.sum((1, 2, 3), keepdims=True)),
        (lambda x: nodes.ReduceElements(x, "Mean", axis=-3), X.mean(0)),
        (lambda x: nodes.ReduceElements(x, "Argmin", axis=2, dropAxes=True), X.argmin(2)),
        (lambda x: nodes.ReduceElements(x, "Argmax"), FLAT.argmax(1, keepdims=True)),
        (lambda x: RowRepeat(x, 2), np.concatenate([X, X], 1)),
        (lambda x: LegacyReshape(x, 60), X.reshape(2, 1, 60, 1)),
        (lambda x: LegacyReshape(x, 60, imageWidth=6, imageChannels=2), X.reshape(2, 5, 6, 2)),
        (lambda x: LegacyReshape(x, 60, imageWidth=6, imageChannels=2, imageLayout="CHW"), X.reshape(2, 2, 5, 6)),
        (lambda x: nodes.Plus(LegacyReshape(nodes.Constant(FLAT[0, :15]), 5), x), FLAT[0, :15].reshape(3, 5) + X),
        (lambda x: Diagonal(nodes.Slice(x, (0, 0), (3, 1), axis=(1, 3))), X[:, 0].diagonal(0, 1, 2)[..., None]),
        (lambda x: KhatriRaoProduct(x, nodes.Constant([1, 10])), np.hstack([FLAT, 10 * FLAT])),
    ],
)
def test_values_and_shapes_after_saving(make, expected):
    node = make(nodes.Input((5, 3, 4), name="x"))
    node.name = "y"
    Network(node).Save("model.dnn")
    actual = Network.Load("model.dnn").evaluate({"x": X})["y"]
    np.testing.assert_allclose(actual, expected.astype(np.float32), atol=1e-5, strict=True)


def test_the_environment_says_whether_it_is_training():
    x = nodes.Input(1, name="x")
    network = Network(nodes.ElementTimes(x, EnvironmentInput("isTraining"), name="y"))
    assert network.evaluate({"x": [3]})["y"] == 0
    assert network.gradients("y", {"x": [3]}, [x])["x"] == 1


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("operation = 'Slice' ; beginIndex = 0:1 ; endIndex = 1:2", "for each distinct axis"),
        ("operation = 'Slice' ; beginIndex = 0 ; endIndex = 1 ; strideMultiplier = 0", "a stride other than 0"),
        ("operation = 'Slice' ; beginIndex = -5 ; endIndex = 1", "positions -5 up to 1 along axis 1 are not within"),
        ("operation = 'TransposeDimensions' ; permutation = 1:1", "expected each axis of 'x' [4 x 3] once"),
        ("operation = 'TransposeDimensions' ; permutation = 1", "expected each axis of 'x' [4 x 3] once"),
        ("operation = 'ReduceElements' ; reductionOp = 'Sum' ; axis = 1:3", "has no axis 3"),
        ("operation = 'ReduceElements' ; reductionOp = 'Argmax' ; axis = 1:2", "takes one axis"),
        ("operation = 'ReduceElements' ; reductionOp = 'Argmax' ; axis = -2", "takes one axis"),
        ("operation = 'LegacyReshape' ; numRows = 5", "into columns of 5 rows"),
        ("operation = 'LegacyReshape' ; numRows = 18", "into columns of 18 rows"),
        ("operation = 'LegacyReshape' ; numRows = 12 ; imageWidth = 5 ; imageHeight = 2", "that fit 12 rows"),
        ("operation = 'Diagonal'", "is not a square matrix"),
        ("operation = 'EnvironmentInput' ; propertyName = 'epoch'", "expected isTraining"),
    ],
)
def test_errors(node, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        build(f"x = Input {{4:3}} ; y = new ComputationNode {{ inputs = x ; {node} }}")


@FAST_DEVICES
def test_the_old_reshape_splits_samples_into_sequences_and_joins_them_again(device):
    x, labels = nodes.Input(60, name="x"), nodes.Input(60, name="labels")
    steps = LegacyReshape(x, 20)
    earlier = nodes.PastValue(steps, shape=(1, 20, 1), defaultHiddenActivation=0)
    joined = LegacyReshape(earlier, 60, name="joined")
    loss = nodes.SquareError(joined, labels, name="loss")
    network, data = Network(joined, loss, precision="double", device=device), {"x": FLAT, "labels": FLAT[::-1]}
    expected = np.pad(FLAT[:, :40], ((0, 0), (20, 0)))
    np.testing.assert_array_equal(np.reshape(network.evaluate(data)["joined"], (2, 60)), expected)
    slopes = np.pad(2 * (expected - FLAT[::-1])[:, 20:], ((0, 0), (0, 20)))
    np.testing.assert_allclose(network.gradients("loss", data, "x")["x"], slopes)


@pytest.mark.parametrize(("rows", "steps"), [(20, 1), (180, 3)])
def test_the_old_reshape_refuses_sequences_of_other_lengths(rows, steps):
    with pytest.raises(CntkError, match=rf"LegacyReshape.*lengths \(2\); expected {steps} each"):
        Network(LegacyReshape(nodes.Input(60), rows)).evaluate([FLAT])
