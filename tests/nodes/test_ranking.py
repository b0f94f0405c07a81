"""LambdaRank against its definition, one pair at a time."""

from itertools import combinations, groupby
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cntklite import CntkError, Network, nodes
from cntklite.core.binary import encode_string
from cntklite.nodes import LambdaRank
from tests.formats.trailers import without_trailer
from tests.support import DEVICES, build, flat, write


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
@given(seed=st.integers(0, 2**32))
def test_unsorted_queries_with_tied_gains_and_scores_across_sequences(device, seed):
    rng = np.random.default_rng(seed)
    query = np.repeat([-1, 4, 0, 4], rng.integers(1, 8, 4)) * 1.1
    gain = rng.choice([0, 1, 3], len(query))
    score = rng.integers(-2, 3, len(query)) / 2
    cuts = np.unique(rng.integers(1, len(query), 3))
    value, lambdas = value_and_lambdas(network_of(LambdaRank, device, weight=0.5), gain, score, query, cuts)
    expected_value, expected_lambdas = by_definition(gain, score, query)
    assert value == pytest.approx(0.5 * expected_value, abs=1e-10)
    np.testing.assert_allclose(lambdas, 0.5 * expected_lambdas, atol=1e-12)


def test_exact_lambda_rank_is_a_second_name_and_is_saved_as_cntk_knows_it():
    assert nodes.ExactLambdaRank is LambdaRank
    build("g = Input {1} ; c = ExactLambdaRank (g, Input {1}, Input {1})").Save("ours")
    saved = without_trailer(Path("ours").read_bytes())
    assert encode_string("ExactLambdaRank") not in saved
    older = write("older", saved.replace(encode_string("LambdaRank"), encode_string("ExactLambdaRank")))
    assert Network.Load(older)["c"].operation == "LambdaRank"


@DEVICES
def test_a_negative_gain_is_refused(device):
    with pytest.raises(CntkError, match="1 of the minibatch's gains are negative"):
        value_and_lambdas(network_of(LambdaRank, device), [1, -1], [0, 1], [0, 0])


@DEVICES
@pytest.mark.parametrize("spoilt", [0, 1], ids=["gain", "score"])
def test_a_nan_shows_in_the_value(device, spoilt):
    columns = np.array([[1, 0, 3, 3, 2], [0.5, 0.1, 0.2, 0.3, 0.4], [0, 0, 0, 0, 1]])
    columns[spoilt, 1:3] = np.nan
    assert np.isnan(value_and_lambdas(network_of(LambdaRank, device), *columns)[0])


def test_only_scores_of_one_number_are_trained():
    with pytest.raises(CntkError, match=r"line 2: node 'c' \(LambdaRank\): expected one number for each sample"):
        build("c = LambdaRank (Input {2}, Input {2}, Input {2})")
    with pytest.raises(CntkError, match="no gradient with respect to its input 'gain'"):
        network_of(LambdaRank, "cpu").gradients("loss", {}, ["gain"])
