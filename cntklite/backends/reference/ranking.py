"""The ops that order scores: argmax, the rank of a label, NDCG@1 and LambdaRank."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from cntklite.core.types import Array, exact_integer_limit
from cntklite.matrix.instructions import Op

if TYPE_CHECKING:
    from cntklite.backends.reference.kernels import Call

_SMALLEST_GAIN_DIFFERENCE = 1e-7


def first_maxima(scores: Array) -> Array:
    """The position of each row's first maximum, or NaN if the row has a NaN."""
    return np.where(np.isnan(scores).any(axis=1), np.nan, scores.argmax(axis=1))


def _argmax(call: Call) -> None:
    call.write(first_maxima(call.columns()))


def _rank(call: Call) -> None:
    scores, positions = call.input(0), call.input(1)
    ranks = (np.argsort(-scores, axis=1, kind="stable") == positions).argmax(axis=1)
    call.write(np.where(np.isnan(scores).any(axis=1) | np.isnan(positions[:, 0]), np.nan, ranks))


def _queries(call: Call) -> list[Array]:
    """The frames of each run of equal ids."""
    ids, order = np.trunc(call.inputs[2][:, 0]), call.inputs[3]
    return [np.fromiter(frames, int) for _, frames in groupby(order, lambda frame: ids[frame])]


def _ndcg1(call: Call) -> None:
    gains, scores, ids = (operand[:, 0] for operand in call.inputs[:3])
    queries, total = _queries(call), 0.0
    for rows in queries:
        top, ideal = rows[np.lexsort((gains[rows], -scores[rows]))[0]], gains[rows].max()
        total += float(gains[top]) / float(ideal) if ideal > 0 else 0.0
    has_nan = np.isnan(gains).any() or np.isnan(scores).any()
    are_ids_exact = (abs(ids) < exact_integer_limit(ids.dtype)).all()
    call.write(np.array([np.nan if has_nan else total, len(queries) if are_ids_exact else np.nan]))


def _lambda_rank(call: Call) -> None:
    gains, scores = (operand[:, 0].astype(np.float64) for operand in call.inputs[:2])
    ndcg, lambdas = np.zeros((2, len(gains)))
    for unsorted in _queries(call):
        rows = unsorted[np.argsort(-gains[unsorted], kind="stable")]
        gain, score = gains[rows], scores[rows]
        best_discounts = 1 / np.log(2 + np.arange(len(rows)))
        discounts = best_discounts[np.argsort(np.lexsort((gain, -score)))]
        ideal = gain @ best_discounts
        if np.isnan(score).any():
            ndcg[rows[0]] = np.nan
        elif ideal:
            ndcg[rows[0]] = gain @ discounts / ideal
        if ideal and call.instruction.settings["with_lambdas"]:
            better, worse = np.nonzero(gain[:, None] - gain >= _SMALLEST_GAIN_DIFFERENCE)
            change = (gain[better] - gain[worse]) * (discounts[better] - discounts[worse]) / ideal
            pulls = abs(change) / (1 + np.exp(score[better] - score[worse]))
            np.add.at(lambdas, rows[better], -pulls)
            np.add.at(lambdas, rows[worse], pulls)
    call.write(ndcg, 0)
    call.write(lambdas, 1)


KERNELS: dict[Op, Callable[[Call], None]] = {
    Op.ARGMAX: _argmax,
    Op.RANK: _rank,
    Op.NDCG1: _ndcg1,
    Op.LAMBDA_RANK: _lambda_rank,
}
