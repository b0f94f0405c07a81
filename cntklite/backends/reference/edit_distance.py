"""The edit distance between token sequences, by the plain table."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

import numpy as np

from cntklite.core.types import Array
from cntklite.matrix.instructions import Op

if TYPE_CHECKING:
    from cntklite.backends.reference.kernels import Call


def _count_edits(first: list[int], second: list[int], penalties: Array) -> int:
    """The table holds (cost, edits). Costs are float32, as in CNTK, since their rounding decides ties."""
    substitution, deletion, insertion = penalties
    row = [(np.float32(j) * insertion, j) for j in range(len(second) + 1)]
    for i, token in enumerate(first, 1):
        above, row = row, [(np.float32(i) * deletion, i)]
        for j, other in enumerate(second):
            if token == other:
                row.append(above[j])
            else:
                moves = [(above[j], substitution), (row[j], insertion), (above[j + 1], deletion)]  # ties: the first
                row.append(min(((cost + penalty, edits + 1) for (cost, edits), penalty in moves), key=lambda m: m[0]))
    return row[-1][1]


def _edit_distance(call: Call) -> None:
    first, second, order, starts, penalties, ignored, _ = call.inputs
    both = np.concatenate([first, second])
    if not (both >= 0).all():
        call.write(np.array([np.nan, np.nan if (both < 0).any() else 0]))
        return
    first, second = np.trunc(first), np.trunc(second)

    def tokens(ids: Array) -> list[int]:
        kept = [token for token, _ in groupby(ids)] if call.instruction.settings["squash"] else ids
        return [int(token) for token in kept if token not in ignored]

    pairs = [(tokens(first[order[a:b], 0]), tokens(second[order[a:b], 0])) for a, b in pairwise(starts)]
    edits = sum(_count_edits(*pair, penalties) for pair in pairs)
    call.write(np.array([edits, sum(len(reference) for reference, _ in pairs)]))


KERNELS: dict[Op, Callable[[Call], None]] = {Op.EDIT_DISTANCE: _edit_distance}
