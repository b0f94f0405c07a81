"""LambdaRank against its definition, one pair at a time."""

from itertools import combinations, groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntklite import CntkError, Network, nodes
from cntklite.nodes.ranking import ExactLambdaRank, LambdaRank
from tests.support import DEVICES, build, flat


def network_of(node, device, weight=1):
    inputs = [nodes.Input(1, name=name) for name in ("gain", "score", "query")]
    loss = nodes.ElementTimes(node(*inputs), nodes.Constant(weight), name="loss")
    return Network(loss, precision="double", device=device)


def value_and_lambdas(network, gain, score, query, cuts=()):
    columns = {"gain": gain, "score": score, "query": query}
    data = {name: np.split(np.array(values, float)[:, None], cuts) for name, values in columns.items()}
    return network.evaluate(data)["loss"][0], flat(network.gradients("loss", data, ["score"])["score"])


def by_definition(gain, score, query):
    def dcg(rows):
        return sum(gain[row] / np.log(2 + rank) for rank, row in enumerate(rows))

    ndcgs, lambdas = [], np.zeros(len(gain))
    for _, group in groupby(range(len(gain)), lambda row: int(query[row])):
        ranked = sorted(group, key=lambda row: (-score[row], gain[row]))
        ideal = dcg(sorted(ranked, key=lambda row: -gain[row]))
        ndcgs.append(dcg(ranked) / ideal if ideal else 0)
        for pair in combinations(ranked, 2) if ideal else ():
            worse, better = sorted(pair, key=lambda row: gain[row])
            swapped = [{worse: better, better: worse}.get(row, row) for row in ranked]
            pull = abs(dcg(swapped) - dcg(ranked)) / ideal / (1 + np.exp(score[better] - score[worse]))
            lambdas[[better, worse]] += -pull, pull
    return 100 * len(gain) * (1 - np.mean(ndcgs)), lambdas


@DEVICES
@given(seed=st.integers(0, 2**32), node=st.sampled_from([ExactLambdaRank, LambdaRank]))
def test_unsorted_queries_with_tied_scores_across_sequences(device, seed, node):
    rng = np.random.default_rng(seed)
    query = np.repeat([-1, 4, 0, 4], rng.integers(1, 8, 4)) * 1.1
    # LambdaRank follows the definition only while no gains tie but a query's lowest.
    gain = rng.choice([0, 1, 3], len(query)) if node is ExactLambdaRank else rng.permutation(len(query))
    score = rng.integers(-2, 3, len(query)) / 2
    cuts = np.unique(rng.integers(1, len(query), 3))
    value, lambdas = value_and_lambdas(network_of(node, device, weight=0.5), gain, score, query, cuts)
    expected_value, expected_lambdas = by_definition(gain, score, query)
    assert value == pytest.approx(0.5 * expected_value, abs=1e-10)
    np.testing.assert_allclose(lambdas, 0.5 * expected_lambdas, atol=1e-12)


@DEVICES
def test_after_tied_gains_a_pair_gets_an_earlier_pairs_difference(device):
    gain, score, query = [3, 3, 0, 1, 0], [0.5, -1.5, 0.25, 2, -1], [0, 0, 0, 1, 1]
    _, lambdas = value_and_lambdas(network_of(LambdaRank, device), gain, score, query)
    _, exact = by_definition(gain, score, query)
    # The list has the pairs (0, 1), (0, 2), (1, 2) and (3, 4), and the last pair is the third to be used.
    assert lambdas[3] == pytest.approx(exact[3] * (1 + np.exp(2 - -1)) / (1 + np.exp(-1.5 - 0.25)))


@DEVICES
@pytest.mark.parametrize("spoilt", [0, 1], ids=["gain", "score"])
def test_a_nan_shows_in_the_value(device, spoilt):
    columns = np.array([[1, 0, 3, 3, 2], [0.5, 0.1, 0.2, 0.3, 0.4], [0, 0, 0, 0, np.nan]])
    columns[spoilt, 1:3] = np.nan
    assert np.isnan(value_and_lambdas(network_of(LambdaRank, device), *columns)[0])


def test_only_scores_of_one_number_are_trained():
    with pytest.raises(CntkError, match=r"line 2: node 'c' \(LambdaRank\): expected one number for each sample"):
        build("c = LambdaRank (Input {2}, Input {2}, Input {2})")
    with pytest.raises(CntkError, match="no gradient with respect to its input 'gain'"):
        network_of(LambdaRank, "cpu").gradients("loss", {}, ["gain"])
