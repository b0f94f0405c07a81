"""Ends a run whose figure has stopped improving, and keeps the model that had the best."""

import math
from collections.abc import Sequence

from cntklite.core.errors import CntkError, quoted
from cntklite.nodes.node import ComputationNode
from cntklite.training.criteria import EpochFigures, as_cost
from cntklite.training.options import EarlyStopping
from cntklite.training.storage.checkpoints import TrainingState


class EarlyStopper:
    """Follows one node's figure. What it has seen is in the TrainingState, so that a resumed run knows it too."""

    def __init__(self, options: EarlyStopping, nodes: Sequence[ComputationNode]) -> None:
        named = [node for node in nodes if options.node_name.lower() in ("", node.name.lower())]
        if not named:
            expected = " or ".join(node.name for node in nodes)
            raise CntkError(f"the nodeName of EarlyStopping is {quoted(options.node_name)}; expected {expected}.")
        self._options, self._node = options, named[0]

    def note_epoch(self, progress: TrainingState, figures: EpochFigures) -> None:
        value = (figures.validation or figures.training)[self._node.name].mean
        cost_to_beat = as_cost(progress.record[0], self._node)
        if math.isfinite(cost_to_beat):
            cost_to_beat -= self._options.least_improvement * abs(cost_to_beat)
        if as_cost(value, self._node) < cost_to_beat:
            progress.record = value, figures.epoch
        elif not progress.record[1] and figures.epoch >= self._options.patience:
            raise CntkError(
                f"EarlyStopping has no model to keep: {quoted(self._node.name)} is not finite in any epoch."
            )

    def end_if_due(self, progress: TrainingState, epochs_done: int, max_epochs: int) -> None:
        """Sets the `ending` and the `kept_epoch` once patience has run out, or with keepBest after the last epoch."""
        (value, best_epoch), name = progress.record, self._node.name
        if not best_epoch:
            return
        if epochs_done < max_epochs and epochs_done - best_epoch >= self._options.patience:
            reason = f"Stopping early: {name} has not improved for {epochs_done - best_epoch} epochs."
        elif epochs_done == max_epochs and self._options.keeps_best:
            reason = "The last epoch is done."
        else:
            return
        progress.kept_epoch = best_epoch
        progress.ending = f"{reason} The final model is that of epoch {best_epoch}, with {name} = {value:.8f}."
