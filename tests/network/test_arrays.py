"""The forms that `evaluate` takes data in, and its shortcut for repeated calls."""

import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cntklite import CntkError, MBLayout, Network, nodes
from tests.support import DEVICES, PLAIN, assert_close, build

KINDS = pytest.mark.parametrize("kind", [nodes.Input, nodes.SparseInput])


def running_sum(kind):
    delay = nodes.PastValue(defaultHiddenActivation=0)
    delay.attach_inputs(total := nodes.Plus(kind(3, name="x"), delay, name="y"))
    return Network(total, device="cpu")


def result(network, data):
    values = network.evaluate({"x": data})["y"]
    return [part.tolist() for part in values] if isinstance(values, list) else values.tolist()


@KINDS
def test_integers_are_one_hot_indices(kind):
    network = running_sum(kind)
    assert result(network, np.array([2, 0])) == result(network, np.array([[2], [0]])) == [[0, 0, 1], [1, 0, 0]]
    sentences = [[[0, 0, 1], [0, 0, 2], [0, 1, 2]], [[1, 0, 0]]]
    assert result(network, [np.array([2, 2, 1], np.uint8), [0]]) == sentences
    assert result(network, [np.array([[2], [2], [1]])]) == sentences[:1]


@KINDS
def test_rows_of_integers_as_long_as_a_sample_stay_samples(kind):
    assert result(running_sum(kind), [[2, 2, 1], np.array([0, 1, 0])]) == [[2, 2, 1], [0, 1, 0]]


@KINDS
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_matrices_give_what_dense_ones_give(kind, form):
    network, rows = running_sum(kind), np.array([[0, 2.5, 0], [0, 0, 0], [1, 0, -1]])
    assert result(network, form(rows)) == result(network, rows)
    assert result(network, [form(rows[:1]), rows, form(rows)]) == result(network, [rows[:1], rows, rows])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([0, 3], "the index 3; expected 0 to 2"),
        ([[0, 1], [-1]], "the index -1"),
        ([0, 1, 2], r"may be one sample or so many indices; give them the shape \(1, 3\) or \(3, 1\)"),
        ([0.0, 1.0], r"has shape \(2,\)"),
        (sparse.csr_array((2, 4)), r"sparse data has shape \(2, 4\)"),
        (sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 3)), "the index 7"),
        (sparse.csr_array(([1.0, 1.0], [0, 1], [0, 9, 2]), shape=(2, 3)), "indptr does not fit"),
    ],
)
def test_bad_data_names_the_input(data, message):
    with pytest.raises(CntkError, match=f"node 'x'.*{message}"):
        result(running_sum(nodes.Input), data)


CALLS = st.tuples(st.sampled_from([1, 1, 2, 300]), st.sampled_from("fdi"), st.sampled_from([None, "h", ("z", "h")]))


@DEVICES
@given(calls=st.lists(CALLS, min_size=2, max_size=6))
def test_repeated_calls_give_what_first_calls_give(device, calls):
    rng = np.random.default_rng(0)
    model = build("x = Input {2:3} ; h = Tanh (LinearLayer {4} (x)) ; z = Plus (h, PastValue (4, h), tag = 'output')")
    network, answers = model.CopyTo(device=device), []
    for count, dtype, outputs in [call for call in calls for _ in range(3)]:
        data = {"x": rng.normal(0, 2, (count, 3, 4)).astype(dtype)[:, :, ::2]}
        for node in network.learnable_parameters("z"):
            node.value = model[node.name].value = rng.normal(size=node.value.shape)
        answers.append((network.evaluate(data, outputs), model.CopyTo(device=PLAIN).evaluate(data, outputs)))
    for actual, expected in answers:  # only now, so that an answer which a later call overwrote shows
        assert_close(actual, expected, 1e-5)


@DEVICES
def test_repeated_large_calls_read_each_array_anew_and_keep_none(device):
    rng = np.random.default_rng(0)
    network = build("x = Input {200:2} ; z = Plus (Tanh (x), PastValue (0, x), tag = 'output')").CopyTo(device=device)
    forms = [np.copy] * 3 + [np.asfortranarray, np.copy, np.float64, np.copy, lambda data: data[1:], np.copy]
    for form in forms:
        data = form(rng.normal(size=(170, 2, 200)).astype(np.float32))
        assert_close(network.evaluate({"x": data}), {"z": np.tanh(data.astype(np.float32)) + np.float32(0.1)}, 1e-5)
    with pytest.raises(CntkError):
        network.evaluate({"x": data, "z": data})
    given_last = weakref.ref(data := data.copy())
    network.evaluate({"x": data})
    del data
    assert given_last() is None or device != "cpu"


def test_a_repeated_call_is_still_checked():
    x, row = nodes.Input(2, name="x"), np.ones((1, 2), np.float32)
    network = Network(nodes.Negate(x, name="y"))
    for wrong in ({}, {"x": row.T}, {"x": row, "y": row}, {"z": row}):
        assert network.evaluate({"x": row})["y"].tolist() == [[-1, -1]]
        with pytest.raises(CntkError):
            network.evaluate(wrong)


def weighted_sum(**options):
    return Network(nodes.Times(nodes.Parameter(value=[[1], [10]]), nodes.Input(2, name="x"), name="y"), **options)


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (np.ma.array([[-9999.0, 1]], mask=[[True, False]]), "masked values"),
        ([np.ma.array([-9999.0, 1], mask=[True, False])], "masked values"),
        ([np.ones((1, 2)), np.ma.masked_all((1, 2))], "masked values"),
        (np.array([[1j, 1]]), "complex numbers"),
        ([[None, 1]], "None"),
        (np.array([["2024-01-01"] * 2], "datetime64[D]"), "dates"),
        (np.array([[1e300, 1]]), "too large for float"),
        ([[10**400, 1]], "too large for float"),
        (np.ones((2, 3)), r"shape \(2, 3\); expected \(samples, 2\)"),
    ],
)
def test_data_of_which_a_part_would_be_lost_is_refused(data, problem):
    network = weighted_sum()
    for _ in range(3):  # the quick path for repeated calls must refuse it too
        with pytest.raises(CntkError, match=f"node 'x'.*{problem}"):
            network.evaluate({"x": data})
        assert network.evaluate({"x": np.ones((1, 2))})["y"] == 11


def test_data_that_loses_nothing_is_taken():
    assert weighted_sum().evaluate({"x": np.ma.array([[1, 2.0]])})["y"] == 21
    assert weighted_sum().evaluate({"x": np.array([[np.inf, 0]])})["y"] == np.inf
    assert weighted_sum(precision="double").evaluate({"x": np.array([[1e300, 0]])})["y"] == 1e300


def test_a_lone_input_needs_no_name():
    network = weighted_sum()
    assert network.evaluate(np.ones((1, 2)))["y"] == network.evaluate([np.ones((1, 2))])["y"][0] == 11
    assert network.gradients("y", np.ones((1, 2)), "x")["x"].tolist() == [[1, 10]]
    with pytest.raises(CntkError, match="expected a dict of the inputs, which are 'a', 'b'"):
        Network(nodes.Plus(nodes.Input(1, name="a"), nodes.Input(1, name="b"))).evaluate(np.ones(3))


def test_samples_and_parameters_may_have_no_dimensions():
    Network(nodes.ElementTimes(nodes.Input((), name="x"), nodes.Parameter((), value=3), name="y")).save("model.dnn")
    network = Network.Load("model.dnn")
    assert {node.shape for node in network.nodes} == {()}
    assert network.evaluate(np.array([1, 2]))["y"].tolist() == [3, 6]
    assert [part.tolist() for part in network.evaluate([np.ones(2), np.ones(1)])["y"]] == [[3, 3], [3]]


@pytest.mark.parametrize(
    "slip",
    [
        lambda network: network.evaluate(np.ones((1, 2)), 0),
        lambda network: network.evaluate(np.ones((1, 2)), [["y"]]),
        lambda network: network.evaluate(None),
        lambda network: network.evaluate({"x": "text"}),
        lambda network: network.evaluate({"x": {}}),
        lambda network: network.evaluate({0: np.ones((1, 2))}),
        lambda network: network.evaluate(np.ones((0, 2))),
        lambda network: network.evaluate(np.ones((1, 2)), layout=(1, 1)),
        lambda network: network.gradients(None, np.ones((1, 2))),
        lambda network: network.gradients("y", np.ones((1, 2)), 3),
        lambda network: network.save(None),
        lambda network: network.CopyTo(precision=np.float64),
        lambda network: network.CopyTo(device=[0]),
        lambda network: Network(outputs=network["y"]),
        lambda network: Network([network["y"]]),
        lambda network: setattr(network["y"].inputs[0], "value", "text"),
        lambda _: Network.Load(3),
        lambda _: nodes.Parameter(value=[1j]),
        lambda _: nodes.Parameter(value=[[1], [2, 3]]),
        lambda _: nodes.Input(2, name=7),
        lambda _: nodes.Exp(np.ones(2)),
        lambda _: nodes.PastValue().attach_inputs("y"),
        lambda _: MBLayout.of_slots(1, 2, [(0, 2)]),
        lambda _: MBLayout.of_window(1, 2.5, None),
    ],
)
def test_a_callers_slip_is_a_cntk_error(slip):
    with pytest.raises(CntkError):
        slip(weighted_sum())
