"""Protobuf models give what CNTK 2.7 gave, as they are loaded and after they have been saved."""

import json

import numpy as np
import pytest

import cntklite
from cntklite.formats.protobuf.graph import ALIASES, OPERATIONS
from cntklite.formats.protobuf.operations import CONVERTERS
from tests.formats.protobuf.writing import MODELS
from tests.support import SHARED, assert_close, golden_value, shared_json
from tools.checks.check_protobuf import check

COVERAGE = json.loads((MODELS / "coverage/v2_models.json").read_text())["cases"]
CASES = [(MODELS / "coverage", case) for case in COVERAGE if case["file"].endswith(".model")] + [
    (SHARED / "golden/v2_models", case)
    for case in shared_json("golden/v2_models/v2_models.json", {"cases": []})["cases"]
]


def long_axes(value):
    parts = value if isinstance(value, list) else [value]
    return [[size for size in part.shape if size > 1] for part in parts]


@pytest.mark.parametrize(("folder", "case"), CASES, ids=[case["id"] for _, case in CASES])
def test_outputs_are_cntks(folder, case):
    inputs = {spec["name"]: golden_value(spec) for spec in case["inputs"]}
    expected = {name: golden_value(spec) for name, spec in case["result"]["outputs"].items()}
    model = cntklite.load_model(folder / case["file"], "cpu")
    model.save("saved.dnn")
    for loaded in (model, cntklite.load_model("saved.dnn", "cpu")):
        results = loaded.evaluate(inputs)
        assert_close(results, expected, 1e-4 if case["dtype"] == "float32" else 1e-9)
        assert all(long_axes(results[name]) == long_axes(value) for name, value in expected.items())


@pytest.mark.parametrize("path", sorted(MODELS.glob("zoo/*.model")), ids=lambda path: path.stem)
def test_outputs_and_gradients_of_common_models_are_cntks(path):
    assert check(path) == []


@pytest.mark.parametrize("name", ["dense_classifier", "small_convnet", "text_classifier", "attention_training"])
def test_gradients_are_among_what_is_compared(name):
    with np.load(MODELS / f"zoo/{name}.npz") as recorded:
        assert sum(key.startswith("gradient|") and recorded[key].any() for key in recorded) >= 6


def test_only_the_documented_operations_lack_a_converter():
    lacking = set(OPERATIONS) - set(CONVERTERS) - {*ALIASES, "Combine"}
    assert lacking == {"LatticeSequenceWithSoftmax", "CustomProxyOp"}
