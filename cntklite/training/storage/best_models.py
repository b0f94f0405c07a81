"""saveBestModelPerCriterion: for each criterion, a copy of the model with the best validation figure."""

import math
from collections.abc import Sequence
from pathlib import Path

from cntklite.network.network import Network
from cntklite.nodes.node import ComputationNode
from cntklite.system.files import atomic_write, read_bytes, remove_leftovers
from cntklite.system.log import Log
from cntklite.training.criteria import EpochFigures, as_cost
from cntklite.training.storage.checkpoints import ModelFiles, TrainingState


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


def copy_model(source: Path, target: Path) -> None:
    model = read_bytes(source, "model")
    with atomic_write(target, "model", copy_of=[source]) as file:
        file.write(model)


def copy_best_models(progress: TrainingState, files: ModelFiles, last: Network, log: Log) -> None:
    """The last epoch's model is saved after these, since a run is over once that exists."""
    for name, (_, epoch) in sorted(progress.best_epochs.items()):
        source, target = files.model(epoch), files.best(name)
        remove_leftovers(target)
        if source == files.path:
            last.Save(target)
        else:
            copy_model(source, target)
        log.line(f"Best epoch for criterion '{name}' is {epoch} and model {source} copied to {target}")
