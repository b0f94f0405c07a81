"""The operations behind ranking, edit distance, CTC, Viterbi decoding and negative sampling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cntklite.core.types import INDEX
from cntklite.matrix import ops
from cntklite.matrix.instructions import Op
from cntklite.matrix.program import Result
from cntklite.matrix.tensor import Tensor

NO_LABEL = -1

# Scratch, in 64-bit words for each frame.
_RANKED_ROW_WORDS = 7  # a Row of backends/shared/lambda_rank.h
_EDIT_WORDS = 8  # both token lists and a row of the table, of four sequences at a time
_LATTICE_WORDS = 128  # WORDS_PER_FRAME of backends/shared/ctc.h


class Ranking(NamedTuple):
    """What LambdaRank works out, with one number for each frame."""

    ndcg: Tensor  # the query's in one of its rows, and 0 in the others
    lambdas: Tensor


class Alignment(NamedTuple):
    loss: Tensor  # each sequence's in its first frame, and 0 in the others
    token_count: Tensor  # of the frame's sequence
    posteriors: Tensor  # of each class in each frame, if they were asked for


def is_nan(x: Tensor) -> Tensor:
    return ops.apply("not_equal", x, x)


def negated(condition: Tensor) -> Tensor:
    return ops.apply("equal", condition, 0)


def all_of(first: Tensor, *others: Tensor) -> Tensor:
    """1 where every condition holds, and 0 elsewhere."""
    return ops.select(first, all_of(*others), 0) if others else first


def nan_or_zero(finite: Tensor) -> Tensor:
    """NaN where the tensor has one, and 0 elsewhere. Adding it hands a NaN on past a comparison, which loses it."""
    return finite - finite


def hardmax(columns: Tensor) -> Tensor:
    """1 at the first maximum of each column and 0 elsewhere, or all NaN if the column has one. It stays sparse."""
    positions = ops.argmax(columns)
    marks, spoilt = ops.one_hot(positions, columns.shape[0], 0), nan_or_zero(positions)
    result = marks.reshape(columns.shape) + spoilt
    if parts := marks.buffer.sparse:
        result.buffer.sparse = parts._replace(values=parts.values + spoilt.reshape(parts.values.shape))
    return result


def ndcg1(gain: Tensor, score: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """The sum over the queries of the top-scored gain over the best gain, and the number of queries.

    A query is a run of ids that truncate to the same integer. The sum is NaN if a gain or a score is. The number is
    NaN if an id is, or if an id is too large for the precision to tell it from the next.
    """
    inputs = [gain.whole(), score.whole(), query.whole(), _table(score, "frames_by_sequence")]
    (sums,) = score.program.emit(Op.NDCG1, inputs, [Result((2,), None)])
    return sums.slice(0, 0, 1), sums.slice(0, 1, 2)


def lambda_rank(gain: Tensor, score: Tensor, query: Tensor, *, with_lambdas: bool) -> Ranking:
    """The NDCG of each query, and if asked the lambdas. Queries are found as by `ndcg1`."""
    inputs = [gain.whole(), score.whole(), query.whole(), _table(score, "frames_by_sequence")]
    results = [*[Result((1,), score.axis)] * 2, Result((_RANKED_ROW_WORDS,), score.axis, INDEX)]
    *outputs, _ = score.program.emit(Op.LAMBDA_RANK, inputs, results, with_lambdas=with_lambdas)
    return Ranking(*outputs)


def tokens_of(x: Tensor) -> Tensor:
    """The class of each frame: its largest element, or the index that OneHot got, which is negative if out of range."""
    index = x.buffer.hot_index
    if index is None or not x.is_whole:
        return ops.argmax(x)
    return ops.select(index < x.size, index, NO_LABEL).reshape((1,))


def edit_distance(
    first: Tensor, second: Tensor, penalties: tuple[float, float, float], *, squash: bool, ignored: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The edits, and the tokens that are left of `first`, each summed over the sequences.

    Tokens truncate to integers. One that is NaN makes the edits NaN, and a negative one makes both sums NaN.
    The penalties, for substitution, deletion and insertion, choose the alignment; its edits then count 1 each.
    """
    program = first.program

    def record() -> list[Tensor]:
        inputs = [
            first.whole(),
            second.whole(),
            *_sequences(first),
            program.state(np.array(penalties, np.float32)),
            program.state(np.array([*ignored, -1], INDEX)),  # no token is -1, which marks the end
            _table(first, "step_starts"),
        ]
        results = [Result((2,), None), Result((_EDIT_WORDS,), first.axis, INDEX)]
        return program.emit(Op.EDIT_DISTANCE, inputs, results, squash=squash)

    sums, _ = program.once((Op.EDIT_DISTANCE, first, second, penalties, squash, *ignored), record)
    return sums.slice(0, 0, 1), sums.slice(0, 1, 2)


def ctc(log_probabilities: Tensor, tokens: Tensor, *, blank: int, delay: int, with_posteriors: bool) -> Alignment:
    """-log of the probability of all alignments. `tokens` has a class where a token starts, and else NO_LABEL."""
    axis = log_probabilities.axis
    inputs = [log_probabilities.whole(), tokens.whole(), *_sequences(log_probabilities)]
    results = [
        *[Result((1,), axis)] * 2,
        Result(log_probabilities.shape if with_posteriors else (1,), axis),
        Result((_LATTICE_WORDS,), axis, INDEX),
    ]
    *outputs, _ = tokens.program.emit(
        Op.CTC, inputs, results, blank=blank, delay=delay, with_posteriors=with_posteriors
    )
    return Alignment(*outputs)


def viterbi(scores: Tensor, transitions: Tensor, labels: Tensor) -> Tensor:
    """The class of each frame on the best path between its sequence's first and last label.

    Element (k, j) of `transitions` is the score of k after j. Of equal predecessors, the lowest wins. A sequence
    with NO_LABEL at either end gets that in its first frame.
    """
    inputs = [scores.whole(), transitions.whole(), labels.whole(), *_sequences(scores)]
    best_scores = Result(scores.shape, scores.axis, INDEX)  # scratch, which holds doubles
    return scores.program.emit(Op.VITERBI, inputs, [Result((1,), scores.axis), best_scores])[0]


def rotated_dot(a: Tensor, b: Tensor, shift: int, count: int) -> Tensor:
    """The products of each frame of `a` with `count` partners in `b`.

    Partner 0 is the same frame, and partner m lies shift + m - 1 frames later, around the minibatch.
    """
    return a.program.emit(Op.ROTATED_DOT, [a.whole(), b.whole()], [Result((count,), a.axis)], shift=shift)[0]


def rotated_sum(weights: Tensor, x: Tensor, shift: int, *, backwards: bool) -> Tensor:
    """The gradient of `rotated_dot`, given that of its result: for `a` if `x` is `b`, or `backwards` for `b`."""
    inputs = [weights.whole(), x.whole()]
    return x.program.emit(Op.ROTATED_SUM, inputs, [Result(x.shape, x.axis)], shift=shift, backwards=backwards)[0]


def first_nonzero(x: Tensor) -> Tensor:
    """The position of each frame's first element that is not 0, or NO_LABEL."""
    is_set = ops.apply("not_equal", x, 0)
    return ops.select(ops.reduce("max", is_set, (1,)), ops.argmax(is_set), NO_LABEL)


def _sequences(x: Tensor) -> list[Tensor]:
    return [_table(x, "frames_by_sequence"), _table(x, "sequence_starts")]


def _table(x: Tensor, name: str) -> Tensor:
    assert x.axis is not None
    return x.program.table(x.axis, name)
