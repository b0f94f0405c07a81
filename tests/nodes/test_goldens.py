"""Values and gradients recorded from CNTK 2.7."""

from functools import partial

import numpy as np

from cntklite import nodes
from tests.nodes.goldens import cases, check, check_with_gradients, config_axis
from tests.support import DEVICES, PRECISIONS, needs_shared

pytestmark = needs_shared


# The cases left out here record CNTK's defects. test_evaluation_nodes.py has the right values for those.


@DEVICES
@PRECISIONS
@cases("classification_error", keep=lambda case: "caveat" not in case)
def test_classification_error(case, device, precision):
    check(case, lambda *inputs: nodes.ClassificationError(*inputs, **case["attrs"]), device, precision)


@DEVICES
@PRECISIONS
@cases("ndcg1_eval", keep=lambda c: "caveat" not in c and "unsorted" not in c["id"] and c["result"]["status"] == "ok")
def test_ndcg1_eval(case, device, precision):
    # Two ids that only double can tell apart are one query in float.
    merged = 600 / 7 if (case["id"], precision) == ("query_id_above_2_to_24_float64", "float") else None
    check(case, nodes.NDCG1Eval, device, precision, merged)


@DEVICES
@PRECISIONS
@cases(
    "edit_distance_error",
    keep=lambda case: (
        case.get("config_value") not in ("nan", "inf") and not any(item["sparse"] for item in case["inputs"])
    ),
)
def test_edit_distance_error(case, device, precision):
    expected = case.get("config_value")
    check(case, lambda *inputs: nodes.EditDistanceError(*inputs, **case["attrs"]), device, precision, expected)


@DEVICES
@PRECISIONS
@cases("one_hot")
def test_one_hot(case, device, precision):
    attributes = case["attrs"]

    def make(x):
        rank, axis = len(x.declared_shape), attributes["axis"]
        node_axis = case.get("node_axis", -axis - 1 if axis < 0 else rank - axis if axis <= rank else rank + 1)
        return nodes.OneHot(x, attributes["num_classes"], axis=node_axis, sparse=attributes["sparse_output"])

    if compared := check(case, make, device, precision):
        actual, expected = compared
        assert [np.shape(part) for part in actual] == [np.shape(part) for part in expected]


def _reduction(operation):
    return lambda attrs, x: nodes.ReduceElements(x, operation, axis=config_axis(attrs["axis"], x))


def _delay(node_class):
    def make(attrs, x, *initial):
        default = {} if initial else {"defaultHiddenActivation": attrs.get("initial_state") or 0}
        return node_class(x, *initial, timeStep=attrs.get("time_step", 1), **default)

    return make


SAME_ARGUMENTS = {
    "plus": "Plus", "minus": "Minus", "element_times": "ElementTimes", "log_add_exp": "LogPlus", "less": "Less",
    "less_equal": "LessEqual", "equal": "Equal", "not_equal": "NotEqual", "greater": "Greater",
    "greater_equal": "GreaterEqual", "sigmoid": "StableSigmoid", "tanh": "Tanh", "relu": "ReLU", "exp": "Exp",
    "abs": "Abs", "negate": "Negate", "floor": "Floor", "sin": "Sin", "cos": "Cosine", "elu": "ExponentialLinearUnit",
    "reciprocal": "Reciprocal", "log": "Log", "sqrt": "Sqrt", "pow": "Pow", "element_select": "If",
    "hardmax": "Hardmax",
    **{name: name for name in ("Sigmoid", "LogSoftmax", "CrossEntropyWithSoftmax", "SquareError", "Logistic")},
}  # fmt: skip
OTHER_NODES = {
    **{op: lambda _, *inputs, name=name: getattr(nodes, name)(*inputs) for op, name in SAME_ARGUMENTS.items()},
    "times": lambda attrs, x, w: nodes.Times(w, x, outputRank=attrs.get("output_rank", 1)),
    "times_transpose": lambda _, x, w: nodes.TransposeTimes(w, x),
    "element_divide": lambda _, a, b: nodes.ElementTimes(a, nodes.Reciprocal(b)),
    "clip": lambda _, x, low, high: nodes.Clip(low, high, x),
    "softmax": lambda _, x: nodes.Softmax(x),
    "reduce_sum": _reduction("Sum"),
    "reduce_mean": _reduction("Mean"),
    "reduce_max": _reduction("Max"),
    "reduce_min": _reduction("Min"),
    "reduce_prod": _reduction("Prod"),
    "reduce_log_sum_exp": _reduction("LogSum"),
    "sequence.past_value": _delay(nodes.PastValue),
    "sequence.future_value": _delay(nodes.FutureValue),
}


def is_a_bare_node(case):
    """Python's functions can do more than the nodes that a config gets, and refuse an outputRank of 0."""
    has_other_axes = isinstance(case["attrs"].get("axis"), list) or (case["op"] == "softmax" and case["attrs"])
    return case["op"] in OTHER_NODES and "caveat" not in case and not has_other_axes and case["id"] != "output_rank_0"


@DEVICES
@cases("times", "elementwise", "criteria", "shapes", "sequences", keep=is_a_bare_node)
def test_other_nodes(case, device):
    check_with_gradients(case, partial(OTHER_NODES[case["op"]], case["attrs"]), device)
