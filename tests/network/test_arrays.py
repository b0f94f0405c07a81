"""The forms that `evaluate` takes data in, and its shortcut for repeated calls."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cntklite import CntkError, Network, nodes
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


def test_a_repeated_call_is_still_checked():
    x, row = nodes.Input(2, name="x"), np.ones((1, 2), np.float32)
    network = Network(nodes.Negate(x, name="y"))
    for wrong in ({}, {"x": row.T}, {"x": row, "y": row}, {"z": row}):
        assert network.evaluate({"x": row})["y"].tolist() == [[-1, -1]]
        with pytest.raises(CntkError):
            network.evaluate(wrong)
