"""The sizes and training options that `init` chooses. They follow from the table's size alone."""

import math
from typing import NamedTuple

from cntklite.readers.named_table.fitting import TablePlan

_HELD_OUT, _MAX_HELD_OUT_ROWS = 0.2, 20_000
_MIN_STEPS_OF_EPOCH, _MAX_EPOCH_SIZE = 20, 100_000
_BINS_IN_ALL = 640  # the time of a step grows with it
_LARGE_TABLE = 15_000


class Recipe(NamedTuple):
    number_count: int
    slots: int
    held_out: float
    minibatch_size: int
    epoch_size: int
    trial_epoch_size: int
    variance_samples: int
    averaged_samples: int
    bins: int
    patience: int
    members: int = 4
    width: int = 128
    rate: float = 0.01
    dropout: float = 0.1
    weight_decay: float = 0.1
    max_epochs: int = 120

    @staticmethod
    def for_table(plan: TablePlan) -> "Recipe":
        encoding, rows = plan.fit(0, 0), int(plan.labels.are_known.sum())
        held_out = float(f"{min(_HELD_OUT, _MAX_HELD_OUT_ROWS / rows):.1g}")
        minibatch_size = min(256, max(32, 2 ** round(math.log2(rows / 30))))
        epoch_size = min(max(rows, _MIN_STEPS_OF_EPOCH * minibatch_size), _MAX_EPOCH_SIZE)
        number_count = max(1, encoding.number_count)
        return Recipe(
            number_count=number_count,
            slots=encoding.slot_count + encoding.slot_count // 10 + 10,  # with room for a table that grows
            held_out=held_out,
            minibatch_size=minibatch_size,
            epoch_size=epoch_size,
            trial_epoch_size=round(epoch_size * (1 - held_out)),
            variance_samples=100 * minibatch_size,
            averaged_samples=3 * epoch_size,
            bins=min(16, max(2, _BINS_IN_ALL // number_count)),
            patience=12 if rows < _LARGE_TABLE else 5,
        )
