"""The sizes and training options that `init` chooses. They follow from the table's size and the task alone.

`tools/benchmark/tables.py` measures a change to them.
"""

import math
from typing import NamedTuple

from cntklite.readers.named_table.fitting import TablePlan

_HELD_OUT, _MAX_HELD_OUT_ROWS = 0.2, 20_000
_STEPS_OF_SWEEP = 30  # as far as the minibatch stays between 32 and 256 rows
_MIN_STEPS_OF_EPOCH, _MAX_EPOCH_SIZE = 20, 100_000
_AVERAGED_STEPS = 150
_BINS_IN_ALL = 640  # the time of a step grows with it
_LARGE_TABLE = 15_000  # rows, from which an epoch takes long, and its figure is steady


class Recipe(NamedTuple):
    number_count: int
    slots: int
    members: int
    bins: int
    held_out: float
    minibatch_size: int
    epoch_size: int
    trial_epoch_size: int
    patience: int
    dropout: float
    weight_decay: float
    variance_samples: int
    averaged_samples: int

    @staticmethod
    def for_table(plan: TablePlan) -> "Recipe":
        encoding, rows = plan.fit(0, 0), int(plan.labels.are_known.sum())
        number_count, is_large = max(1, encoding.number_count), rows >= _LARGE_TABLE
        held_out = float(f"{min(_HELD_OUT, _MAX_HELD_OUT_ROWS / rows):.1g}")
        slots = max(encoding.slot_count, plan.fit(held_out, 0).slot_count)
        minibatch_size = min(256, max(32, 2 ** round(math.log2(rows / _STEPS_OF_SWEEP))))
        epoch_size = min(max(rows, _MIN_STEPS_OF_EPOCH * minibatch_size), _MAX_EPOCH_SIZE)
        is_regression = plan.target.task == "regression"  # whose precision suffers from dropout
        return Recipe(
            number_count=number_count,
            slots=slots + slots // 10 + 10,  # with room for a table that grows
            members=4 if is_large else 8,
            bins=min(16, max(2, _BINS_IN_ALL // number_count)),
            held_out=held_out,
            minibatch_size=minibatch_size,
            epoch_size=epoch_size,
            trial_epoch_size=round(epoch_size * (1 - held_out)),
            patience=5 if is_large else 12,
            dropout=0 if is_regression else 0.1,
            weight_decay=0.2 if is_regression else 0.1,
            variance_samples=100 * minibatch_size,
            averaged_samples=max(_AVERAGED_STEPS * minibatch_size, 2 * epoch_size),
        )
