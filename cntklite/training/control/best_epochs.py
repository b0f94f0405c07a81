"""saveBestModelPerCriterion: notes for each criterion the epoch with the best validation figure."""

import math
from collections.abc import Sequence

from cntklite.nodes.node import ComputationNode
from cntklite.system.log import Log
from cntklite.training.criteria import EpochFigures, as_cost
from cntklite.training.storage.checkpoints import TrainingState


def note_best_epochs(
    progress: TrainingState, nodes: Sequence[ComputationNode], figures: EpochFigures, log: Log
) -> None:
    parts = []
    for node in nodes:
        best, epoch = progress.best_epochs.get(node.name, (math.inf, 0))
        if as_cost(value := figures.validation[node.name].mean, node) < as_cost(best, node):
            best, epoch = progress.best_epochs[node.name] = value, figures.epoch
        parts.append(f"{node.name} = {best:f} (Epoch {epoch})")
    log.line(f"Best epoch per criterion so far: [Validate] {'; '.join(parts)}")
