"""The models that CNTK's source tree holds, and what real CNTK computed with them."""

import numpy as np
import pytest

from tests.support import golden_value, shared_json

CASES = shared_json("golden/legacy_models.json", {"cases": []})["cases"]
every_legacy_model = pytest.mark.parametrize("case", CASES, ids=lambda case: "/".join(case["id"].split("/")[-2:]))


def recorded_inputs(case):
    sizes = case["result"]["arguments"]
    return {
        name: [np.eye(*sizes[name])[ids] for ids in given["indices"]] if "indices" in given else golden_value(given)
        for name, given in case["result"]["inputs"].items()
    }


def recorded_outputs(case):
    return {name: golden_value(value) for name, value in case["result"]["outputs"].items()}
