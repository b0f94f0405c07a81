"""Values and gradients recorded from CNTK 2.7."""

from functools import partial

import numpy as np
import pytest

from cntklite import CntkError, nodes
from tests.nodes.goldens import cases, check, check_with_gradients, config_axis, evaluate
from tests.support import DEVICES, PRECISIONS, needs_shared

pytestmark = needs_shared


# The cases left out here record CNTK's defects. test_evaluation.py has the right values for those.


def if_nan(case):
    """CNTK turns a NaN into a number."""
    return np.nan if "nan" in case["id"].split("_") else None


@DEVICES
@PRECISIONS
@cases("classification_error", keep=lambda case: "caveat" not in case and case["id"] != "one_class")
def test_classification_error(case, device, precision):
    check(case, lambda *inputs: nodes.ClassificationError(*inputs, **case["attrs"]), device, precision, if_nan(case))


@DEVICES
@PRECISIONS
@cases("ndcg1_eval", keep=lambda c: "caveat" not in c and "unsorted" not in c["id"] and c["result"]["status"] == "ok")
def test_ndcg1_eval(case, device, precision):
    if case["id"].startswith("query_id_above_2_to_24") and precision == "float":
        with pytest.raises(CntkError, match="precision=double"):
            evaluate(case, nodes.NDCG1Eval, device, precision)
    else:  # CNTK gives the worst order of negative gains more than 100
        check(case, nodes.NDCG1Eval, device, precision, 0 if case["id"] == "negative_gains" else if_nan(case))


@DEVICES
@PRECISIONS
@cases(
    "edit_distance_error",
    keep=lambda case: (
        case.get("config_value") not in ("nan", "inf") and not any(item["sparse"] for item in case["inputs"])
    ),
)
def test_edit_distance_error(case, device, precision):
    expected = if_nan(case) or case.get("config_value")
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


def _log_softmax(attrs, x):
    return nodes.Minus(x, nodes.ReduceElements(x, "LogSum", axis=config_axis(attrs.get("axis", -1), x)))


def _slice(attrs, x):
    axis, stride = config_axis(attrs["axis"], x), attrs.get("strides", 1)
    return nodes.Slice(x, attrs["begin_index"], attrs["end_index"], axis=axis, strideMultiplier=stride)


def _reshape(attrs, x):
    rank = len(x.declared_shape)
    begin, end = rank - attrs.get("end_axis", rank) + 1, rank - attrs.get("begin_axis", 0) + 1
    return nodes.Reshape(x, [max(size, 0) for size in attrs["shape"][::-1]], beginAxis=begin, endAxis=end)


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
    "softmax": lambda attrs, x: nodes.Exp(_log_softmax(attrs, x)) if attrs else nodes.Softmax(x),
    "log_softmax": _log_softmax,
    "argmax": _reduction("Argmax"),
    "argmin": _reduction("Argmin"),
    "slice": _slice,
    "splice": lambda attrs, *parts: nodes.RowStack(*parts, axis=config_axis(attrs["axis"], parts[0])),
    "reshape": _reshape,
    "swapaxes": lambda attrs, x: nodes.TransposeDimensions(x, **{key: config_axis(attrs[key], x) for key in attrs}),
    "transpose": lambda attrs, x: nodes.TransposeDimensions(
        x, permutation=[config_axis(k, x) for k in attrs["perm"][::-1]]
    ),
    "reduce_sum": _reduction("Sum"),
    "reduce_mean": _reduction("Mean"),
    "reduce_max": _reduction("Max"),
    "reduce_min": _reduction("Min"),
    "reduce_prod": _reduction("Prod"),
    "reduce_log_sum_exp": _reduction("LogSum"),
    "sequence.past_value": _delay(nodes.PastValue),
    "sequence.future_value": _delay(nodes.FutureValue),
}


def is_checked_here(case):
    """Python refuses an outputRank of 0, which a config may have."""
    return "caveat" not in case and case["id"] != "output_rank_0"


@DEVICES
@cases("times", "elementwise", "shapes", keep=is_checked_here)
def test_products_elementwise_and_shapes(case, device):
    check_with_gradients(case, partial(OTHER_NODES[case["op"]], case["attrs"]), device)


@DEVICES
@cases("criteria", "sequences", keep=lambda case: is_checked_here(case) and case["op"] in OTHER_NODES)
def test_criteria_and_delays(case, device):
    check_with_gradients(case, partial(OTHER_NODES[case["op"]], case["attrs"]), device)
