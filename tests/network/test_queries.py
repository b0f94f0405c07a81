"""Which input a reader must keep together for a ranking node."""

import pytest

from cntklite import CntkError
from cntklite.network.queries import find_query_ids
from tests.support import build


def query_ids(expression):
    network = build(f"x = Input {{5}} ; q = Input {{1}} ; g = Input {{1}} ; c = NDCG1Eval (g, g, {expression})")
    return find_query_ids([network["c"]])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("q", ("q", 0)),
        ("Pass (q)", ("q", 0)),
        ("Slice (3, 4, x)", ("x", 3)),
        ("Slice (1, 2, Slice (-3, 0, x))", ("x", 3)),
    ],
)
def test_ids_are_followed_back_to_their_input(expression, expected):
    assert query_ids(expression) == [expected]


@pytest.mark.parametrize("expression", ["q + g", "ReduceSum (x)", "Floor (q * 0.1)"])
def test_computed_ids_are_refused(expression):
    with pytest.raises(CntkError, match="Give the ids an Input of their own"):
        query_ids(expression)


def test_a_network_without_ranking_has_none():
    assert find_query_ids(build("y = Exp (Input {1})").nodes) == []
