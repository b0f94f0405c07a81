"""A quick form of tools/fuzz/damage_models.py."""

import runpy
from collections import Counter
from pathlib import Path

import pytest

import cntklite
from cntklite import nodes
from tests.support import DATA, ROOT

TOOL = runpy.run_path(str(ROOT / "tools/fuzz/damage_models.py"))


def outcomes_for(models, points):
    outcomes = Counter()
    for path, fitting in models:
        outcomes += TOOL["check"](path, fitting, points, Path("damaged.dnn"), measures=False)[0]
    return outcomes


def test_a_damaged_model_of_any_node_loads_or_is_refused():
    outcomes = outcomes_for(TOOL["models_of_every_node"](Path(), 1), 4)
    assert "FAILED" not in outcomes
    assert outcomes["evaluated"] > 30


def test_a_damaged_trained_model_loads_or_is_refused():
    outcomes = outcomes_for([(DATA / "recurrent-float.dnn", {})], 100)
    assert "FAILED" not in outcomes
    assert outcomes["evaluated"] > 5


def test_a_dilation_cannot_make_a_padded_image_huge():
    def saved(dilation):
        weights, image = nodes.Parameter((3, 3, 1, 1)), nodes.Input((4, 4, 1))
        cntklite.Network(nodes.Convolution(weights, image, (3, 3), dimDilation=(dilation, dilation))).save("model.dnn")
        return "model.dnn"

    assert list(cntklite.load_model(saved(200)).outputs.values()) == [(1, 4, 4)]
    with pytest.raises(cntklite.CntkError, match=r"its image \[4 x 4 x 1\] into \[2004 x 2004 x 1\], which is past"):
        cntklite.load_model(saved(1000))


def test_data_that_does_not_fit_is_refused_before_anything_is_compiled(monkeypatch):
    network = cntklite.Network(nodes.Softmax(nodes.Input(2**31, name="x")))
    monkeypatch.setattr(network, "query", pytest.fail)
    with pytest.raises(cntklite.CntkError, match=r"expected \(samples, 2147483648\)"):
        network.evaluate({"x": [[0.5, 0.5]]})
