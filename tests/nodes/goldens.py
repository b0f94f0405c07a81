"""Runs a case that was recorded from CNTK 2.7."""

import numpy as np
import pytest

from cntklite import CntkError, Network, nodes
from tests.support import flat, golden_value, shared_json


def cases(*files, keep=lambda _: True):
    found = [case for file in files for case in shared_json(f"golden/nodes/{file}.json", {"cases": []})["cases"]]
    return pytest.mark.parametrize("case", [pytest.param(c, id=f"{c['op']}-{c['id']}") for c in found if keep(c)])


def leaves(case):
    """The case's inputs as nodes, and the data for those that are fed."""
    made, data = [], {}
    for index, item in enumerate(case["inputs"]):
        value = golden_value(item)
        value = (
            [part.astype(case["dtype"]) for part in value] if isinstance(value, list) else value.astype(case["dtype"])
        )
        if item["kind"] in ("parameter", "constant"):
            made.append(nodes.Parameter(value=value, name=item["name"]))
            continue
        shape = (value[0] if isinstance(value, list) else value).shape[:0:-1]
        is_apart = "own_axis" in case["id"] or (item["kind"] == "batch" and case["op"].startswith("sequence."))
        axis = f"axis{index}" if is_apart else ""
        made.append((nodes.SparseInput if item["sparse"] else nodes.Input)(shape, dynamicAxis=axis, name=item["name"]))
        data[item["name"]] = value
    return made, data


def evaluate(case, make, device, precision):
    inputs, data = leaves(case)
    node = make(*inputs)
    node.name = "result"
    return Network(node, device=device, precision=precision).evaluate(data)["result"]


def check(case, make, device, precision, expected=None):
    result = case.get("dense_result") or (precision == "float" and case.get("float32_result")) or case["result"]
    if expected is None and result["status"] != "ok":
        with pytest.raises(CntkError):
            evaluate(case, make, device, precision)
        return
    expected = golden_value(result["output"]) if expected is None else expected
    tolerance = 1e-6 if (precision, case["dtype"]) == ("double", "float64") else 1e-4
    actual = evaluate(case, make, device, precision)
    np.testing.assert_allclose(flat(actual), flat(expected), rtol=tolerance, atol=tolerance / 10)
    return actual, expected


def config_axis(python_axis, x):
    rank = len(x.declared_shape)
    return 0 if python_axis == "all" else rank - python_axis if python_axis >= 0 else -python_axis


def check_with_gradients(case, make, device):
    precision, result = "float" if case["dtype"] == "float32" else "double", case.get("dense_result", case["result"])
    check(case, make, device, precision)
    if not result.get("gradients"):
        return
    inputs, data = leaves(case)
    node, seed = make(*inputs), golden_value(result["output_gradient"])
    Network(node, precision=precision)
    if node.axis:
        weights = nodes.Input(node.shape, name="seed", dynamicAxis="seed")
        data["seed"] = (
            [part.reshape(len(part), *node.shape[::-1]) for part in seed]
            if isinstance(seed, list)
            else seed.reshape(len(seed), -1)
        )
    else:
        weights = nodes.Constant(seed.reshape(node.shape[::-1]))
    loss = nodes.SumElements(nodes.ElementTimes(node, weights))
    for name, gradient in (
        Network(loss, device=device, precision=precision).gradients(loss, data, list(result["gradients"])).items()
    ):
        np.testing.assert_allclose(flat(gradient), flat(golden_value(result["gradients"][name])), rtol=1e-4, atol=1e-5)
