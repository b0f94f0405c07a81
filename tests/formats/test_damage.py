"""A quick form of tools/damage_models.py."""

import runpy
from collections import Counter
from pathlib import Path

from tests.support import DATA, ROOT

TOOL = runpy.run_path(str(ROOT / "tools/damage_models.py"))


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
