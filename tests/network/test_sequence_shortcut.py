"""Later calls of `evaluate` with lists of sequences, which skip most checks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntklite import CntkError, Network, nodes
from tests.support import DEVICES


def running_sum(shape, device="cpu"):
    delay = nodes.PastValue(defaultHiddenActivation=0)
    term = nodes.Minus(nodes.Input(shape, name="a"), nodes.Input(shape, name="b"))
    delay.attach_inputs(total := nodes.Plus(term, delay, name="y"))
    return Network(total, device=device)


def ones(*shapes, dtype=np.float32):
    return [np.ones(shape, dtype) for shape in shapes]


@DEVICES
@given(
    shape=st.sampled_from([(1,), (3,), (2, 3)]),
    calls=st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=3), min_size=2, max_size=4),
    dtype=st.sampled_from([np.float32, np.float64, np.int64]),
)
def test_any_lengths_in_any_order(device, shape, calls, dtype):
    network, rng, outcomes = running_sum(shape, device), np.random.default_rng(0), []
    for lengths in [*calls, calls[-1], *calls]:
        a, b = ([rng.integers(9, size=(length, *shape[::-1])).astype(dtype) for length in lengths] for _ in "ab")
        expected = [np.cumsum(first - second, 0).tolist() for first, second in zip(a, b, strict=True)]
        outcomes.append((network.evaluate({"a": a, "b": b})["y"], expected))
    assert network._local.sequence_paths[None].answer({"a": a, "b": b})
    for found, expected in outcomes:  # no later call has changed them
        assert [sequence.tolist() for sequence in found] == expected


@pytest.mark.parametrize(
    ("b", "message"),
    [
        (ones((2, 3)), "differ"),
        (ones((2, 3), (1, 3)), "differ"),
        (ones((2, 3), (0, 3)), "at least one sample"),
        (ones((2, 2), (2, 4)), "has shape"),
        (ones((2, 3), ()), "has shape"),
        (ones((2, 3), (2, 3), dtype=complex), "complex"),
        ([np.ones((2, 3)), np.full((2, 3), 1e300)], "too large"),
        ([np.ones((2, 3)), np.ma.masked_equal(np.ones((2, 3)), 1)], "masked"),
    ],
)
def test_later_calls_are_still_checked(b, message):
    network, good = running_sum((3,)), ones((2, 3), (2, 3))
    for _ in range(3):
        network.evaluate({"a": good, "b": good})
    with pytest.raises(CntkError, match=message):
        network.evaluate({"a": good, "b": b})
