"""The ops behind CTC, Viterbi decoding and negative sampling."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from cntklite.core.types import Array
from cntklite.matrix.criterion_ops import NO_LABEL
from cntklite.matrix.instructions import Op

if TYPE_CHECKING:
    from cntklite.backends.reference.kernels import Call


def _sequences(call: Call) -> list[Array]:
    *_, order, starts = call.inputs
    return [order[begin:end] for begin, end in pairwise(starts)]


def _ctc_deadlines(starts: Array, length: int, delay: int) -> Array:
    """The last step that may be spent in each state, but for the sequence's own last. shared/ctc.h says why."""
    deadlines = np.full(2 * len(starts) + 1, length)
    if delay >= 0 and len(starts):
        deadlines[1::2] = np.append(starts[1:], length) + delay
        deadlines[:-1:2] = deadlines[1::2] - 1
        deadlines[-1] = delay - 1 if delay else length
    return deadlines


def _ctc_arrivals(emissions: Array, labels: Array) -> Array:
    """The log probability of getting to each state at each step, before that step's emission."""
    arrivals = np.full(emissions.shape, -np.inf)
    arrivals[0, :2] = 0
    skipping = np.flatnonzero(labels[2:] != labels[:-2])
    for step in range(1, len(emissions)):
        before, now = arrivals[step - 1] + emissions[step - 1], arrivals[step]
        now[:] = np.logaddexp(before, np.append(-np.inf, before[:-1]))
        now[skipping + 2] = np.logaddexp(now[skipping + 2], before[skipping])
    return arrivals


def _ctc(call: Call) -> None:
    settings, (log_probabilities, tokens, *_) = call.instruction.settings, call.inputs
    losses, token_counts, posteriors, _ = call.outputs
    losses[:], posteriors[:] = 0, 0
    for frames in _sequences(call):
        starts, steps = np.flatnonzero(tokens[frames, 0] != NO_LABEL), np.arange(len(frames))[:, None]
        labels = np.full(2 * len(starts) + 1, settings["blank"])
        labels[1::2] = tokens[frames[starts], 0]
        emissions = log_probabilities[frames[:, None], labels].astype(np.float64)
        is_late = steps > _ctc_deadlines(starts, len(frames), settings["delay"])
        emissions[:-1][is_late[:-1]] = -np.inf
        alpha = _ctc_arrivals(emissions, labels) + emissions
        total = np.logaddexp.reduce(alpha[-1, -2:])
        losses[frames[0]], token_counts[frames] = -total, len(starts)
        if settings["with_posteriors"]:
            occupancy = np.exp(alpha + _ctc_arrivals(emissions[::-1, ::-1], labels[::-1])[::-1, ::-1] - total)
            if is_late[-1, -1]:
                occupancy[-1, -2:] = 1, 0
            np.add.at(posteriors, (frames[:, None], labels), occupancy)


def _viterbi(call: Call) -> None:
    scores, transitions, labels, *_ = call.inputs
    following = transitions.reshape(scores.shape[1], -1).astype(np.float64)  # by the class before, then the one after
    for frames in _sequences(call):
        first, last = labels[frames[[0, -1]], 0].astype(int)
        path = np.zeros(len(frames), int)
        path[0] = NO_LABEL
        if NO_LABEL not in (first, last):
            arriving, predecessors = following[first], []
            for frame in frames[1:-1]:
                candidates = np.fmax((arriving + scores[frame])[:, None] + following, -np.inf)  # a NaN never wins
                arriving = candidates.max(axis=0)
                predecessors.append(candidates.argmax(axis=0))
            path[0], path[-1] = first, last
            for step in reversed(range(1, len(frames) - 1)):
                path[step] = predecessors[step - 1][path[step + 1]]
        call.outputs[0][frames, 0] = path


def _partner_offsets(call: Call, count: int) -> list[int]:
    return [0, *range(call.instruction.settings["shift"], call.instruction.settings["shift"] + count - 1)]


def _rotated_dot(call: Call) -> None:
    a, b = call.inputs
    offsets = _partner_offsets(call, call.output().shape[1])
    call.write(np.stack([(a * np.roll(b, -offset, axis=0)).sum(axis=1) for offset in offsets], axis=1))


def _rotated_sum(call: Call) -> None:
    weights, x = call.inputs
    terms = zip(weights.T[:, :, None], _partner_offsets(call, weights.shape[1]), strict=True)
    if call.instruction.settings["backwards"]:
        call.write(sum(np.roll(weight * x, offset, axis=0) for weight, offset in terms))
    else:
        call.write(sum(weight * np.roll(x, -offset, axis=0) for weight, offset in terms))


KERNELS: dict[Op, Callable[[Call], None]] = {
    Op.CTC: _ctc,
    Op.VITERBI: _viterbi,
    Op.ROTATED_DOT: _rotated_dot,
    Op.ROTATED_SUM: _rotated_sum,
}
