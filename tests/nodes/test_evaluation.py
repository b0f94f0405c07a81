"""The four headline nodes against brute force, and the right values where CNTK's are wrong."""

from functools import cache
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cntklite import CntkError, MBLayout, Network, nodes
from cntklite.core.minibatch import Stream
from cntklite.network.plan import CompiledNetwork
from cntklite.network.recording import Recording
from cntklite.nodes.node import REGISTRY
from tests.support import DEVICES, build

many = settings(max_examples=60)
small = st.integers(0, 3)


def value(node_class, *data, device="cpu", sparse=False, layout=None, **options):
    leaves = [(nodes.SparseInput if sparse else nodes.Input)(np.shape(item[0])[-1]) for item in data]
    node = node_class(*leaves, name="result", **options)
    network = Network(node, precision="double", device=device)
    result = network.evaluate(dict(zip(leaves, data, strict=True)), layout=layout)["result"]
    return result if node.axis else result[0]


def column(values):
    return np.array(values, float)[:, None]


def tokens(*sequences, classes=4):
    return [np.eye(classes)[list(sequence)] for sequence in sequences]


@DEVICES
@many
@given(data=st.data(), classes=st.integers(2, 40), sparse=st.booleans())
def test_classification_error_counts_labels_outside_the_best(device, data, classes, sparse):
    row = st.tuples(st.integers(0, classes - 1), st.lists(st.integers(-2, 5), min_size=classes, max_size=classes))
    rows, top_n = data.draw(st.lists(row, min_size=1, max_size=6)), data.draw(st.integers(1, classes))
    expected = sum(label not in sorted(range(classes), key=lambda k: (-z[k], k))[:top_n] for label, z in rows)
    labels, scores = np.eye(classes)[[label for label, _ in rows]], np.array([z for _, z in rows], float)
    assert value(nodes.ClassificationError, labels, scores, topN=top_n, device=device, sparse=sparse) == expected


def test_top_n_above_the_class_count_fails_only_when_evaluated():
    network = build("y = Input {3} ; z = Input {3} ; errs = ClassificationError (y, z, topN = 4)")
    with pytest.raises(CntkError, match="topN is 4, but there are only 3 classes"):
        network.evaluate({"y": np.eye(3), "z": np.eye(3)}, "errs")


def test_a_copied_node_keeps_its_top_n():
    y, z = nodes.Input(3, name="y"), nodes.Input(3, name="z")
    copy = nodes.ClassificationError(y, z, topN=2, name="errs").CopyTo(name="copy")
    assert Network(copy).evaluate({"y": [[0, 1, 0], [0, 0, 1]], "z": [[3, 2, 1]] * 2})["copy"] == 1


@DEVICES
@many
@given(rows=st.lists(st.tuples(small, small, st.integers(-1, 1)), min_size=1, max_size=14), cut=st.integers(1, 5))
def test_ndcg_is_the_mean_share_of_each_querys_best_gain(device, rows, cut):
    shares = []
    for _, group in groupby(rows, key=lambda row: row[2]):
        query = list(group)
        best, chosen = max(gain for gain, _, _ in query), min(query, key=lambda row: (-row[1], row[0]))[0]
        shares.append(chosen / best if best else 0)
    expected = 100 * len(rows) * np.mean(shares)
    frames = [column(values) for values in zip(*rows, strict=True)]
    sequences = [np.split(values, range(cut, len(rows), cut)) for values in frames]
    assert value(nodes.NDCG1Eval, *frames, device=device) == pytest.approx(expected)
    assert value(nodes.NDCG1Eval, *sequences, device=device) == pytest.approx(expected)
    assert 0 <= expected <= 100 * len(rows)


@DEVICES
@pytest.mark.parametrize("longest", [2, 40, 5000])
def test_ndcg_counts_each_query_once_however_the_work_is_cut(device, longest):
    rng = np.random.default_rng(longest)
    ids = np.repeat(np.arange(9000) % 3, rng.integers(1, longest + 1, 9000))[:9000]
    data = column(rng.integers(4, size=9000)), column(rng.integers(9, size=9000)), column(ids)
    expected = value(nodes.NDCG1Eval, *data, device="reference")
    assert value(nodes.NDCG1Eval, *data, device=device) == pytest.approx(expected)


@DEVICES
@pytest.mark.parametrize(
    ("gains", "scores", "ids", "per_sample"),
    [
        ([1, 7, 3], [1, 3, 2], [1, 1, 1], 100),  # CNTK: 700, from dividing by the first gain
        ([0, 7, 3], [1, 2, 3], [1, 1, 1], 300 / 7),  # CNTK: 0
        ([7, 3], [1, 2], [-1, -1], 300 / 7),  # CNTK crashes
        ([-1, -3], [1, 2], [1, 1], 0),  # CNTK: 300
    ],
)
def test_ndcg_where_cntk_is_wrong(device, gains, scores, ids, per_sample):
    result = value(nodes.NDCG1Eval, column(gains), column(scores), column(ids), device=device)
    assert result == pytest.approx(per_sample * len(ids))


def cheapest_alignments(first, second, penalties):
    """The lowest cost, and the edit counts of all alignments that have it."""

    @cache
    def alignments(i, j):
        if not (i and j):
            return {(i * penalties[1] + j * penalties[2], i + j)}
        differs = first[i - 1] != second[j - 1]
        moves = [
            (i - 1, j - 1, penalties[0] * differs, differs),
            (i - 1, j, penalties[1], 1),
            (i, j - 1, penalties[2], 1),
        ]
        return {(cost + price, edits + n) for a, b, price, n in moves for cost, edits in alignments(a, b)}

    found = alignments(len(first), len(second))
    return {edits for cost, edits in found if cost == min(found)[0]}


@DEVICES
@many
@given(
    frames=st.lists(st.tuples(small, small), min_size=1, max_size=7),
    penalties=st.tuples(*[st.integers(1, 4)] * 3) | st.just((1, 1, 1)),
    squash=st.booleans(),
    ignored=st.sets(small, max_size=2),
    sparse=st.booleans(),
)
def test_edit_distance_counts_the_edits_of_a_cheapest_alignment(device, frames, penalties, squash, ignored, sparse):
    pair = list(zip(*frames, strict=True))
    first, second = ([t for t in ([k for k, _ in groupby(ids)] if squash else ids) if t not in ignored] for ids in pair)
    options = dict(zip(("subPen", "delPen", "insPen"), penalties, strict=True))
    options |= {"squashInputs": squash, "tokensToIgnore": list(ignored), "device": device, "sparse": sparse}
    result = value(nodes.EditDistanceError, tokens(pair[0]), tokens(pair[1]), **options)
    assert round(result * max(1, len(first)) / len(frames), 9) in cheapest_alignments(first, second, penalties)


def levenshtein(first, second):
    row = columns = np.arange(len(second) + 1)
    for i, token in enumerate(first, 1):
        row = np.append(i, np.minimum(row[:-1] + (second != token), row[1:] + 1))
        row = np.minimum.accumulate(row - columns) + columns
    return row[-1]


@many
@given(
    small,
    st.lists(st.sampled_from([1, 63, 64, 65, 128, 129, 300, 420]), min_size=1, max_size=14),
    st.sampled_from([2, 40, 256, 3000]),
)
def test_long_edit_distances_by_bits_equal_those_by_table(seed, lengths, classes):
    rng = np.random.default_rng(seed)
    firsts, seconds = [rng.integers(classes, size=length) for length in lengths], []
    for first, length in zip(firsts, lengths, strict=True):
        shifted = np.roll(first, rng.choice([0, 3, 31, 33, -40, length // 8, length // 3]))
        is_changed = rng.random(length) < rng.choice([0, 0.2, 1])
        seconds.append(np.where(is_changed, rng.integers(classes, size=length), shifted))
        for ids in (first, seconds[-1]):
            ids[: rng.choice([0, 0, 0, length // 2, length])] = 0
    edits = sum(levenshtein(a[a > 0], b[b > 0]) for a, b in zip(firsts, seconds, strict=True))
    expected = edits * sum(lengths) / max(1, np.count_nonzero(np.concatenate(firsts)))
    hot = (nodes.OneHot(nodes.Input(1, name=name), classes) for name in "ab")
    network = Network(nodes.EditDistanceError(*hot, tokensToIgnore=0, name="edits"), precision="double", device="cpu")
    data = {"a": [column(ids) for ids in firsts], "b": [column(ids) for ids in seconds]}
    assert network.evaluate(data)["edits"] == pytest.approx(expected)


@DEVICES
def test_edit_distance_with_nothing_left_of_the_reference_divides_by_one(device):
    assert value(nodes.EditDistanceError, tokens([0, 0]), tokens([1, 2]), tokensToIgnore=0, device=device) == 4
    assert value(nodes.EditDistanceError, tokens([0, 0]), tokens([0, 0]), tokensToIgnore=0, device=device) == 0


@DEVICES
def test_edit_distance_uses_the_visible_frames_of_an_overhanging_sequence(device):
    layout = MBLayout.of_slots(1, 3, [(0, -2, 5)])
    assert value(nodes.EditDistanceError, *tokens([0, 1, 2], [0, 3, 2]), layout=layout, device=device) == 1


def test_edit_distance_over_one_hot_never_builds_dense_rows():
    network = build("a = Input {1} ; b = Input {1} ; d = EditDistanceError (OneHot (a, 50000), OneHot (b, 50000))")
    assert network.evaluate({"a": [column([49999, 7, 8])], "b": [column([7, 8, 9])]}, "d")["d"] == 2
    pool = network.matrix_pool("d")
    assert pool.bytes_needed(1001) - pool.bytes_needed(1) < 200 * 1000


@DEVICES
@many
@given(data=st.data(), shape=st.lists(st.integers(1, 3), max_size=3), classes=st.integers(1, 4))
def test_one_hot_marks_each_index_along_its_axis(device, data, shape, classes):
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    candidates = [0, 1, 2, 3, 1.9, 0.2, -0.5, -1, 4, 1e30, np.nan, np.inf]
    ids = np.random.default_rng(data.draw(small)).choice(candidates, (2, *shape[::-1]))
    x = nodes.Input(shape)
    result = Network(nodes.OneHot(x, classes, axis=axis, name="hot"), device=device).evaluate({x: ids})["hot"]
    expected = np.stack([(ids >= k) & (ids < k + 1) for k in range(classes)], axis=-1 - axis % (len(shape) + 1))
    np.testing.assert_array_equal(result, expected)
    assert result.shape == expected.shape


@pytest.mark.parametrize("axis", [2, -3])
def test_one_hot_rejects_an_axis_that_cntk_would_wrap(axis):
    with pytest.raises(CntkError, match=f"axis is {axis}; expected -2 to 1"):
        Network(nodes.OneHot(nodes.Input(3), 5, axis=axis))


def test_the_four_nodes_take_their_settings_from_brainscript():
    network = build(
        """a = Input {4} ; b = Input {4} ; n = Input {1}
        errs = ClassificationError (a, b, topN = 3)
        ndcg = NDCG1Eval (n, n, n)
        edit = EditDistanceError (a, b, subPen = 2, delPen = 0.5, insPen = 3, squashInputs = true, tokensToIgnore = 1:2)
        hot = OneHot (a, 7, axis = 0, sparse = true)"""
    )
    network.Save("model.dnn")
    for each in (network, Network.Load("model.dnn")):
        edit, hot = each["edit"], each["hot"]
        assert (edit.sub_pen, edit.del_pen, edit.ins_pen) == (2, 0.5, 3)
        assert (edit.squash_inputs, edit.tokens_to_ignore) == (True, (1, 2))
        assert (each["errs"].top_n, each["ndcg"].operation) == (3, "NDCG1Eval")
        assert (hot.num_class, hot.class_axis, hot.sparse, hot.shape) == (7, 0, True, (7, 4))


@DEVICES
def test_the_token_of_a_one_hot_is_its_index_and_otherwise_the_first(device):
    ids, labels = nodes.Input(1, name="ids"), nodes.Input(3, name="labels")
    network = Network(nodes.ClassificationError(labels, nodes.OneHot(ids, 3), name="errors"), device=device)
    data = {"ids": [2, 1.9, 3, -0.5, np.inf, 1], "labels": np.eye(3)[[2, 1, 0, 0, 0, 2]]}
    assert network.evaluate(data)["errors"] == 1


def exact_figure(node, minibatches, device):
    """The node's figure from the parts that it records for each minibatch."""
    network = Network(node, precision="double", device=device)
    recording, sums = Recording([node], network.dtype), np.zeros(2)
    parts = [recording.program.keep(x) for x in node.exact_figure([recording.values[x] for x in node.inputs])]
    plan = CompiledNetwork(recording, network.backend)
    for arrays in minibatches:
        plan.run({x.name: Stream(rows, MBLayout([len(rows)])) for x, rows in zip(node.inputs, arrays, strict=True)})
        sums += [plan.read(part)[0] for part in parts]
    return sums[0] / sums[1]


@DEVICES
def test_exact_figures_weigh_queries_and_reference_tokens_rather_than_samples(device):
    queries = [list(map(column, rows)) for rows in [([4, 1], [9, 1], [1, 1]), ([4, 1, 0, 0], [0, 9, 1, 2], [2] * 4)]]
    assert exact_figure(nodes.NDCG1Eval(*(nodes.Input(1) for _ in range(3))), queries, device) == (100 + 25) / 2
    second = (1 / np.log(2) + 4 / np.log(5)) / (4 / np.log(2) + 1 / np.log(3))
    ranker = nodes.LambdaRank(*(nodes.Input(1) for _ in range(3)))
    assert exact_figure(ranker, queries, device) == pytest.approx(100 * (1 - second) / 2)
    edits = nodes.EditDistanceError(nodes.Input(4), nodes.Input(4), squashInputs=True)
    assert exact_figure(edits, [tokens([0] * 4, [1] * 4), tokens([0, 1, 2, 0], [0, 1, 2, 0])], device) == 1 / 5


def test_only_ndcg_is_better_when_higher():
    assert {name for name, node in REGISTRY.items() if node.higher_is_better} == {"NDCG1Eval"}


@DEVICES
def test_the_exact_figure_of_a_weighted_logistic_is_the_weighted_mean(device):
    minibatches = [[column([1]), column([p]), column([weight])] for p, weight in [(0.5, 3), (0.25, 1), (0.1, 0)]]
    expected = -(3 * np.log(0.5) + np.log(0.25)) / 4
    weighted = nodes.Logistic(*(nodes.Input(1) for _ in range(3)))
    assert exact_figure(weighted, minibatches, device) == pytest.approx(expected)
    assert value(nodes.Logistic, *minibatches[2], device=device) == 0


@DEVICES
@pytest.mark.parametrize(("other", "errors"), [(-np.inf, 0), (np.inf, 0), (3e38, 0), (np.nan, np.nan)])
def test_among_many_scores_only_a_nan_makes_the_top_n_error_nan(device, other, errors):
    labels, z = nodes.Input(100), nodes.Input(100)
    network = Network(nodes.ClassificationError(labels, z, topN=3, name="errors"), device=device)
    scores = np.zeros((1, 100))
    scores[0, [5, 40]] = 1, other
    np.testing.assert_equal(network.evaluate({labels: np.eye(100)[[5]], z: scores})["errors"], [errors])
