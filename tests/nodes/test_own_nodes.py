"""What the author of a node is likely to write either works, or gets a message that says what to write."""

import numpy as np
import pytest

from cntklite import CntkError, Network, nodes
from cntklite.nodes import ComputationNode, ops, register
from cntklite.nodes.node import REGISTRY

X = np.array([[-2.0, 3.0]])


def evaluated(formula):
    class Own(ComputationNode):
        input_names = ("x",)

        def ForwardProp(self, program, inputs):
            return formula(*inputs)

    return Network(Own(nodes.Input(2), name="y"), device="cpu").evaluate(X)["y"]


@pytest.mark.parametrize("formula", [abs, lambda x: x**2, lambda x: 2**x, lambda x: np.sqrt(2) * x - np.float32(1) / x])
def test_arithmetic_is_numpys(formula):
    np.testing.assert_allclose(evaluated(formula), formula(X), rtol=1e-5)


def test_a_formula_may_start_with_a_number():
    assert evaluated(lambda x: ops.apply("maximum", 0, x)).tolist() == [[0, 3]]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: (x == 3) * x, r'write ops\.apply\("equal", x, y\)'),
        (lambda x: ops.select(x != -x, x, 0), r'write ops\.apply\("equal", x, y\)'),
        (lambda x: ops.select(x == 3, 1, 0), r'unlike ops\.apply\("equal", x, y\)'),
        (np.exp, r"ops\.apply in place of the functions of math and NumPy"),
        (lambda x: ops.apply("minimum", x, 1), "no formula 'minimum' of 2 arguments; there are add, "),
        (lambda x: ops.reduce("mean", x, (1,)), "no reduction 'mean'; there are sum, "),
        (lambda x: x.slice(0, 1, 3), r"cannot slice from 1 to 3 in dimension 0 of \(2,\)"),
        (lambda x: x.slice(0, -1, 1), "cannot slice from -1 to 1"),
        (lambda x: None, "ForwardProp of .*'y'.* gave None"),
        (lambda x: ops.join([x, x], (4,), 0), r"'y'.* set the shape \(2,\), but its ForwardProp gave \(4,\)"),
    ],
)
def test_a_mistake_is_named(formula, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluated(formula)


def test_a_class_may_be_defined_again_but_may_not_take_the_name_of_another():
    def define():
        return register(type("Again", (ComputationNode,), {}))

    try:
        define()
        assert define() is REGISTRY["Again"]
    finally:
        del REGISTRY["Again"]
    with pytest.raises(CntkError, match="the operation Plus is registered already"):
        register(type("Plus", (ComputationNode,), {}))
