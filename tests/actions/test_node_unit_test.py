import numpy as np
import pytest

from cntklite import CntkError
from tests.actions.test_write import run

NODES = "w = ParameterTensor {3, initValue = 2} ; y = w .* x .* x"


def test_gradients_are_written_beside_the_value():
    run("nodeUnitTest = true", NODES)
    x = np.array([[1, 0, 3], [2, 2, 0], [0, 0.5, 0]])
    for name, expected in (("y", 2 * x * x), ("x.grad", 4 * x), ("w.grad", (x * x).sum(0))):
        np.testing.assert_array_equal(np.loadtxt(f"folder/out.{name}"), expected)


def test_it_takes_one_node():
    with pytest.raises(CntkError, match="exactly one output node"):
        run("nodeUnitTest = true ; outputNodeNames = x:y", NODES)
