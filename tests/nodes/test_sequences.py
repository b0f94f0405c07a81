"""Dynamic axes, and the nodes that move frames between them."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntklite import CntkError, Network, nodes
from cntklite.matrix.instructions import Op
from tests.nodes.cases.sequences import at_edge, gather, last, scatter
from tests.nodes.goldens import cases, check_with_gradients
from tests.support import DEVICES, FAST_DEVICES, assert_close, needs_shared


def folded(combine, x, start):
    delay = nodes.PastValue(defaultHiddenActivation=start)
    delay.attach_inputs(state := combine(x, delay))
    return last(state)


def larger(a, b):
    return nodes.If(nodes.Greater(a, b), a, b)


def softmax(_, x):
    return nodes.Exp(nodes.Minus(x, nodes.ReconcileDynamicAxis(folded(nodes.LogPlus, x, -1e30), x)))


def time_slice(attrs, x):
    def is_before(index):
        if index > 0:
            return at_edge(nodes.PastValue, x, index)
        return nodes.Minus(nodes.Constant(1), at_edge(nodes.FutureValue, x, -index)) if index else nodes.Constant(1)

    begin = attrs["begin_index"]
    return gather(nodes.Minus(is_before(attrs["end_index"]), is_before(begin) if begin else nodes.Constant(0)), x)


def lstm(attrs, x, w, h, b):
    size, delay = h.shape[1], nodes.FutureValue if attrs["backwards"] else nodes.PastValue
    last_h, last_c = (delay(shape=size, defaultHiddenActivation=0) for _ in range(2))
    z = nodes.Plus(nodes.Plus(nodes.Times(w, x), nodes.Times(h, last_h)), b)
    i, g, f, o = (nodes.Slice(z, k * size, (k + 1) * size) for k in range(4))
    c = nodes.Plus(nodes.ElementTimes(nodes.Sigmoid(f), last_c), nodes.ElementTimes(nodes.Sigmoid(i), nodes.Tanh(g)))
    last_c.attach_inputs(c)
    last_h.attach_inputs(output := nodes.ElementTimes(nodes.Sigmoid(o), nodes.Tanh(c)))
    return output


COMPOSITES = {
    "sequence.first": lambda _, x: gather(at_edge(nodes.PastValue, x), x),
    "sequence.last": lambda _, x: last(x),
    "sequence.reduce_sum": lambda _, x: folded(nodes.Plus, x, 0),
    "sequence.reduce_max": lambda _, x: folded(larger, x, -1e30),
    "sequence.softmax": softmax,
    "sequence.is_first": lambda _, x: at_edge(nodes.PastValue, x),
    "sequence.is_last": lambda _, x: at_edge(nodes.FutureValue, x),
    "sequence.slice": time_slice,
    "sequence.where": lambda _, flag: nodes.Where(flag),
    "sequence.gather": lambda _, x, flag: gather(flag, x),
    "sequence.broadcast_as": lambda _, x, like: nodes.ReconcileDynamicAxis(x, like),
    "lstm": lstm,
}


@needs_shared
@DEVICES
@cases("sequences", keep=lambda case: not case["op"].endswith("_value"))  # test_goldens.py has the delays
def test_goldens(case, device):
    check_with_gradients(case, partial(COMPOSITES[case["op"]], case["attrs"]), device)


def evaluate(node, device="cpu", **data):
    node.name = "y"
    sequences = {name: [np.reshape(part, (len(part), -1)) for part in parts] for name, parts in data.items()}
    return [part.ravel().tolist() for part in Network(node, device=device).evaluate(sequences)["y"]]


def inputs(*names):
    return [nodes.Input(1, name=name, dynamicAxis=name) for name in names]


@DEVICES
def test_initial_states_come_before_or_after_their_own_sequence(device):
    data = {"x": [[1], [2, 3, 4], [5, 6, 7]], "s": [[10, 11, 12], [20], [30, 31]]}
    assert evaluate(nodes.PastValue(*inputs("x", "s"), timeStep=2), device, **data) == [[11], [20, 20, 2], [30, 31, 5]]
    assert evaluate(nodes.FutureValue(*inputs("x", "s"), timeStep=2), device, **data) == [
        [11],
        [4, 20, 20],
        [7, 30, 31],
    ]


def test_packed_indices_are_the_columns_of_cntks_grid():
    (x,) = inputs("x")
    assert evaluate(nodes.PackedIndex(x, nodes.Where(x)), x=[[1], [0, 1, 1], [1, 1]]) == [[0], [3, 5], [2, 4]]


@DEVICES
def test_repeated_steps_add_up_when_they_are_scattered(device):
    (x,) = inputs("x")
    assert evaluate(scatter(x, gather(x, x)), device, x=[[2, 0, 1], [0.5, 0.5, 3]]) == [[4, 0, 1], [0.5, 0, 9]]


def test_thirds_take_every_third_step():
    assert evaluate(nodes.Where(*inputs("x")), x=[[1 / 3] * 9, [0.2] * 11]) == [[0, 3, 6], [0, 5, 10]]


@pytest.mark.parametrize(
    ("make", "x", "s", "message"),
    [
        (lambda x, _: nodes.Where(x), [[1], [0, 0]], [], "selects nothing of the minibatch's sequence 2"),
        (lambda x, _: nodes.Where(x), [[np.nan]], [], "not finite"),
        (lambda x, _: nodes.Where(x), [[1e12]], [], "over 16777216 steps"),
        (nodes.PackedIndex, [[1, 1], [1]], [[1], [1]], "found the index 1; expected 0 to 0"),
        (nodes.PackedIndex, [[1]], [[np.nan]], "found the index nan"),
        (nodes.PackedIndex, [[1]], [[0], [0]], "equally many sequences, but have 1 and 2"),
        (nodes.GatherPacked, [[9]], [[1, 2]], "names no frame"),
        (nodes.GatherPacked, [[np.nan]], [[1, 2]], "names no frame"),
        (nodes.GatherPacked, [[3]], [[1, 2], [3]], "names no frame"),  # a gap
        (nodes.ReconcileDynamicAxis, [[1, 2]], [[1, 2, 3]], r"lengths \(2\); expected those of the layout, \(3\)"),
        (partial(nodes.PastValue, timeStep=3), [[1]], [[1, 2]], "expected 1, or at least 3"),
        (lambda x, s: nodes.Plus(nodes.Where(x), s), [[1, 0]], [[1, 2]], r"equally long.*\(1\) and \(2\)"),
        (lambda x, s: nodes.ScatterPacked(x, x, s), [[0]], [[1, 2]], "equally long"),
    ],
)
def test_sequences_that_do_not_fit_name_the_node(make, x, s, message):
    node = make(*inputs("x", "s"))
    with pytest.raises(CntkError, match=f"node 'y'.*{message}"):
        evaluate(node, x=x, **({"s": s} if s else {}))


def test_what_needs_whole_sequences_cannot_close_a_recurrence():
    (x,), delay = inputs("x"), nodes.PastValue()
    delay.attach_inputs(state := nodes.Plus(x, nodes.ReconcileDynamicAxis(last(delay), x)))
    with pytest.raises(CntkError, match="needs whole sequences, so it cannot be part of a recurrence"):
        Network(state)


def test_a_gathered_sparse_input_is_never_made_dense():
    words = nodes.SparseInput(1000, name="words")
    network = Network(nodes.Times(nodes.Parameter((2, 0)), last(words), name="y"))
    assert Op.DENSIFY not in {item.op for item in network.query([network["y"]]).plan.executable.instructions}


@FAST_DEVICES
def test_a_condition_that_multiplies_by_zero_reads_no_values_for_as_long_as_that_holds(device):
    x, zero = nodes.Input(1, name="x"), nodes.Constant(0)
    steps = nodes.Where(nodes.Plus(nodes.ElementTimes(x, zero), nodes.Constant(1)), name="y")
    network = Network(steps, device=device)
    assert network.evaluate({"x": [[[np.nan], [1]]]})["y"][0].ravel().tolist() == [0, 1]
    zero.value = 1
    assert network.evaluate({"x": [[[-1], [1]]]})["y"][0].ravel().tolist() == [1, 1]


@FAST_DEVICES
def test_a_condition_sees_the_dropout_that_the_step_sees(device):
    x = nodes.Input(1, name="x")
    kept = nodes.Dropout(x)
    network = Network(nodes.SumElements(gather(nodes.Less(kept, nodes.Constant(0.5)), kept), name="y"), device=device)
    kept.start_epoch(0.5, 1)
    assert not np.any(network.gradients("y", {"x": [np.ones((64, 1))]}, ["x"])["x"])  # only dropped steps are taken


@FAST_DEVICES
@given(lengths=st.lists(st.integers(1, 7), min_size=2, max_size=5), seed=st.integers(0, 2**32))
def test_a_sequence_does_not_depend_on_what_shares_its_minibatch(device, lengths, seed):
    rng = np.random.default_rng(seed)

    def recurrent(x, width, backwards):
        weights = (nodes.Parameter(value=rng.normal(size=shape)) for shape in ((width, 8), (2, 8), 8))
        return lstm({"backwards": backwards}, x, *weights)

    question, reply = nodes.Input(3, name="question"), nodes.Input(2, name="reply", dynamicAxis="reply")
    encoded = nodes.RowStack(recurrent(question, 3, False), recurrent(question, 3, True))
    thinned = gather(nodes.ReconcileDynamicAxis(nodes.Constant(0.5), encoded), softmax(None, encoded))
    thought = last(recurrent(thinned, 4, False))
    shifted = nodes.PastValue(reply, thought, timeStep=2)
    decoded = nodes.Plus(recurrent(shifted, 2, False), nodes.ReconcileDynamicAxis(thought, reply))
    thinned.name, decoded.name = "thinned", "decoded"
    network = Network(thinned, decoded, precision="double", device=device)

    data = {
        "question": [rng.normal(size=(length, 3)) for length in lengths],
        "reply": [rng.normal(size=(length, 2)) for length in rng.permutation(lengths)],
    }
    together = network.evaluate(data)
    for index in range(len(lengths)):
        alone = network.evaluate({name: [parts[index]] for name, parts in data.items()})
        assert_close(alone, {name: [parts[index]] for name, parts in together.items()}, 1e-12)
