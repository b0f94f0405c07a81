"""The operations behind ranking, CTC, Viterbi decoding and negative sampling. Each takes the whole minibatch."""

from typing import NamedTuple

from cntklite.core.types import INDEX
from cntklite.matrix import ops
from cntklite.matrix.instructions import Op
from cntklite.matrix.program import Result
from cntklite.matrix.tensor import Tensor

NO_LABEL = -1

# Scratch, in 64-bit words for each frame.
_RANKED_ROW_WORDS = 10  # a Row of backends/shared/lambda_rank.h
_LATTICE_WORDS = 128  # WORDS_PER_FRAME of backends/shared/ctc.h


class Ranking(NamedTuple):
    """One number for each frame."""

    is_best: Tensor  # 1 in one row of each query
    ndcg: Tensor  # the query's in that row, and 0 in the others
    lambdas: Tensor


class Alignment(NamedTuple):
    loss: Tensor  # each sequence's in its first frame, and 0 in the others
    token_count: Tensor  # of the frame's sequence
    posteriors: Tensor  # of each class in each frame, if they were asked for


def lambda_rank(gain: Tensor, score: Tensor, query: Tensor, *, lists_ties: bool, with_lambdas: bool) -> Ranking:
    """Queries are found as by `ops.ndcg1`. backends/shared/lambda_rank.h explains `lists_ties`."""
    assert score.axis is not None
    inputs = [gain.whole(), score.whole(), query.whole(), score.program.table(score.axis, "frames_by_sequence")]
    results = [*[Result((1,), score.axis)] * 3, Result((_RANKED_ROW_WORDS,), score.axis, INDEX)]
    *outputs, _ = score.program.emit(Op.LAMBDA_RANK, inputs, results, lists_ties=lists_ties, with_lambdas=with_lambdas)
    return Ranking(*outputs)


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
    assert x.axis is not None
    return [x.program.table(x.axis, name) for name in ("frames_by_sequence", "sequence_starts")]
