"""NDCG@1 on queries that are shorter and longer than a vector."""

import numpy as np
import pytest

from cntklite import Network, nodes
from tests.support import C_BUILDS, PLAIN, PRECISIONS


@PRECISIONS
@pytest.mark.parametrize("flaw", ["none", "fractions", "score", "gain"])
def test_every_build_agrees_with_the_reference(flaw, precision):
    rng = np.random.default_rng(1)
    ids = np.repeat(np.arange(60.0) % 7, rng.integers(1, 50, 60))
    data = {"gain": rng.integers(4, size=len(ids)) * 1.0, "score": rng.integers(-9, 0, len(ids)) * 1.0, "id": ids}
    if flaw == "fractions":
        ids[rng.choice(len(ids), 20)] += 0.5
    elif flaw != "none":
        data[flaw][500] = np.nan

    def result(device):
        ndcg = nodes.NDCG1Eval(*(nodes.Input(1, name=name) for name in data), name="ndcg")
        network = Network(ndcg, precision=precision, device=device)
        return network.evaluate({name: values[:, None] for name, values in data.items()})["ndcg"]

    expected = result(PLAIN)
    assert np.isnan(expected) == (flaw in data)
    for build in C_BUILDS:
        np.testing.assert_allclose(result(build), expected, rtol=1e-6)
