"""Cosines, where CNTK's recorded values leave off."""

import numpy as np
import pytest

from cntklite import CntkError
from tests.support import DEVICES, build


@DEVICES
def test_a_vector_of_zeros_has_no_cosine_and_no_gradient(device):
    network = build("a = Input {2} ; b = Input {2} ; c = CosDistance (a, b)").CopyTo(device=device)
    data = {"a": [[0, 0], [3, 0]], "b": [[1, 2], [3, 4]]}
    assert network.evaluate(data, "c")["c"].ravel() == pytest.approx([0, 0.6])
    gradients = network.gradients("c", data, ["a", "b"])
    np.testing.assert_allclose(gradients["a"], [[0, 0], [0, 0.8 / 3]], atol=1e-7)
    np.testing.assert_array_equal(gradients["b"][0], 0)


@DEVICES
def test_negative_samples_wrap_around_a_small_minibatch(device):
    network = build("a = Input {3} ; c = CosDistanceWithNegativeSamples (a, a, 5, 4)").CopyTo(device=device)
    assert network.evaluate({"a": 2 * np.eye(3)}, "c")["c"].tolist() == [[1, 0, 1, 0, 0]] * 3


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        ("CosDistance (a, Input {2})", "expected samples of one size"),
        ("CosDistanceWithNegativeSamples (a, a, 1, Input {1})", "numNegSamples is .*; expected a constant number"),
        ("CosDistanceWithNegativeSamples (a, a, -1, 2)", "numShifts is -1; expected 0 to"),
        ("CosDistanceWithNegativeSamples (a, PastValue (3, c), 1, 2)", "cannot be part of a recurrence"),
    ],
)
def test_mistakes_in_a_config(node, problem):
    with pytest.raises(CntkError, match=f"node 'c' .*{problem}"):
        build(f"a = Input {{3}} ; c = {node}").evaluate({"a": np.eye(3)}, "c")
