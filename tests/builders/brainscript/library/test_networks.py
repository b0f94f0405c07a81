"""Loading, editing and cloning networks in BrainScript."""

import math
import re

import numpy as np
import pytest

from cntklite import CntkError
from tests.support import build, flat, job_for

X = [np.array([[0.5, -1.0], [2.0, 1.5], [0.0, 1.0]]), np.array([[1.0, 3.0]])]


@pytest.fixture
def model():
    network = build(
        """t = DynamicAxis {} ; x = Input {2, dynamicAxis = t} ; layer = LinearLayer {2, initBias = 1}
        h = Tanh (layer (x) + PastValue (2, h)) ; z = Exp (h, tag = 'output')"""
    )
    network.Save("m.dnn")
    return network


def given_by(expression):
    known = "m = BS.Network.Load ('m.dnn') ; E = BS.Network.Editing"
    job = job_for(f"BrainScriptNetworkBuilder = ({{ {known}\nr = {expression} }}.r)")
    return job.build(job.root)


def value(network, name, data=X, source="x"):
    return flat(network.evaluate({source: data}, name)[name])


def test_a_loaded_model_is_a_network(model):
    assert np.array_equal(value(given_by("m"), "z"), value(model, "z"))


def test_a_loaded_models_nodes_bring_their_tags_and_axes(model):
    network = given_by("new ComputationNetwork { y = m.z * m.z.dim ; bias = m.layer_b }")
    assert np.array_equal(value(network, "y"), 2 * value(model, "z"))
    assert (list(network.outputs), network["x"].dynamic_axis, "t" in network) == (["z"], "t", True)
    assert network["bias"].value.tolist() == [1, 1]


def test_an_edit_leads_links_elsewhere_and_leaves_the_model_alone(model):
    edited = "BS.Network.Edit (m, E.ReplaceLinksToNamedNode ('h', m.x), Negate (m.z, tag = 'output'))"
    network = given_by(f"{{ e = {edited} ; both = new ComputationNetwork {{ after = e.z ; before = m.z }} }}.both")
    np.testing.assert_allclose(value(network, "after"), np.exp(flat(X)), rtol=1e-6)
    assert np.array_equal(value(network, "before"), value(model, "z"))
    network = given_by(edited)
    assert "h" not in network
    assert [np.sign(flat(values)).sum() for values in network.evaluate({"x": X}).values()] == [8, -8]


def test_a_replacement_may_read_the_node_that_it_replaces(model):
    network = given_by("BS.Network.Edit (m, E.ReplaceLinksToNode (m.x, Abs (m.x) * 2), None)")
    assert np.array_equal(value(network, "z"), value(model, "z", [2 * abs(x) for x in X]))


def test_only_the_first_edit_that_changes_a_node_counts(model):
    swap = "(n => if n.operation == 'Exp' then Negate (n.inputs[0], tag = 'output') else n)"
    network = given_by(f"BS.Network.Edit (m, {swap} : E.ReplaceLinksToNode (m.z, m.x), None)")
    assert np.array_equal(value(network, "z"), -value(model, "h"))


@pytest.mark.parametrize(
    ("treatment", "learned"),
    [("learnable", "a.layer.W a.layer.b b.layer.W b.layer.b"), ("constant", ""), ("shared", "layer.W layer.b")],
)
def test_a_cloned_function_works_on_other_inputs(model, treatment, learned):
    network = given_by(
        f"""new ComputationNetwork {{
            f = BS.Network.CloneFunction (m.x, m.h, parameters = '{treatment}')
            u = Input {{2}} ; a = f (u) ; b = f (-u) ; y = a + b }}"""
    )
    assert sorted(node.name for node in network.learnable_parameters("y")) == learned.split()
    assert ("x" in network, network["y"].axis) == (False, "*")
    assert np.array_equal(value(network, "y", X, "u"), value(model, "h") + value(model, "h", [-x for x in X]))


def test_a_function_is_cloned_from_nodes_still_being_defined():
    network = build(
        """x = Input {2} ; w = Input {2} ; sum = x .* w + PastValue (0, sum, defaultHiddenActivation = 0)
        f = BS.Network.CloneFunction (x : w, { total = sum ; same = x }) ; r = f (x + 1, x) ; y = r.total - r.same"""
    )
    np.testing.assert_allclose(value(network, "y"), flat([np.cumsum((x + 1) * x, 0) - (x + 1) for x in X]))


def test_a_constant_clone_keeps_its_batch_statistics():
    network = build(
        """x = Input {2} ; n = BatchNormalizationLayer {} (x)
        y = BS.Network.CloneFunction (x, n, parameters = 'constant') (-x)"""
    )
    assert (network["y"].blend_time_constant, network["y"].normalization_time_constant) == (math.inf, math.inf)
    assert not network.learnable_parameters("y")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("BS.Network.Load ('absent.dnn')", "line 2: "),
        ("m.zz", "line 2: the network has no node called 'zz'"),
        ("BS.Network.Edit (3, None, None)", "the model is the number 3; expected a network"),
        ("BS.Network.Edit (m, n => 1, None)", "what an edit gives is the number 1; expected a node"),
        ("BS.Network.Edit (m, E.ReplaceLinksToNode (m.h, m.z) : E.ReplaceLinksToNode (m.z, m.h), None)", "in a circle"),
        ("BS.Network.Edit (m, E.ReplaceLinksToNode (m.x, Input {3}), None)", "cannot multiply"),
        ("BS.Network.CloneFunction (m.z, m.h)", "no output of the cloned function depends on its input 'z'"),
        ("BS.Network.CloneFunction (m.x, m.h, parameters = 'fixed')", "expected learnable, constant or shared"),
        ("BS.Seq2Seq.GreedySequenceDecoderFrom (m)", "no node called 'inputSequence'"),
        ("Sigmoid (m)", "an input of the node is a network; expected a node"),
    ],
)
@pytest.mark.usefixtures("model")
def test_errors(expression, message):
    with pytest.raises(CntkError, match=re.escape(message)):
        given_by(expression)
