"""Ends a run whose figure has stopped falling, and keeps the model that had the lowest."""

import math
from collections.abc import Sequence

from cntklite.core.errors import CntkError, quoted
from cntklite.training.criteria import EpochFigures
from cntklite.training.options import EarlyStopping
from cntklite.training.storage.checkpoints import TrainingState


def followed_name(options: EarlyStopping, names: Sequence[str]) -> str:
    for name in names:
        if options.node_name.lower() in ("", name.lower()):
            return name
    raise CntkError(f"the nodeName of EarlyStopping is {quoted(options.node_name)}; expected {' or '.join(names)}.")


def note_epoch(options: EarlyStopping, progress: TrainingState, figures: EpochFigures) -> None:
    """Sets `progress.ending` once patience has run out."""
    followed = figures.validation or figures.training
    name = followed_name(options, list(followed))
    value, (lowest, epoch) = followed[name].mean, progress.record
    if value < (lowest - options.least_improvement * abs(lowest) if math.isfinite(lowest) else lowest):
        progress.record = value, figures.epoch
    elif figures.epoch - epoch >= options.patience:
        progress.kept_epoch = epoch or None
        progress.ending = f"Stopping early: {name} has not improved for {figures.epoch - epoch} epochs."
        if epoch:
            progress.ending += f" The final model is that of epoch {epoch}, with {name} = {lowest:.8f}."
